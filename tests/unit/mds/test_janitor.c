/* The janitor's decisions, in a world with downtime, failovers and a clock that is set. */
#include "mds/janitor/abandon.h"
#include "mds/janitor/schedule.h"
#include "mds/realm/name.h"
#include "tests/unit/unit.h"

#include <glib.h>

#define START_SEC 1800000000
#define SEEDS 20

static void free_member(void *member)
{
    g_free(((Bh__MemberInfo *)member)->name);
    g_free(member);
}

/* Takes `name`. */
static Bh__MemberInfo *add_member(GPtrArray *members, char *name, bool scheduled)
{
    Bh__MemberInfo *member = g_new(Bh__MemberInfo, 1);
    bh__member_info__init(member);
    member->name = name;
    member->scheduled = scheduled;
    g_ptr_array_add(members, member);
    return member;
}

static Bh__MemberReply listing_of(const GPtrArray *members)
{
    Bh__MemberReply listing = BH__MEMBER_REPLY__INIT;
    listing.members = (Bh__MemberInfo **)members->pdata;
    listing.n_members = members->len;
    return listing;
}

static bool one_in(GRand *random, int count)
{
    return g_rand_int_range(random, 0, count) == 0;
}

/* `own` is the model: the rule's snapshots by age, each with its period in `id`. */
static void serve_rule(const Bh__SnapshotRule *rule, GPtrArray *members, GPtrArray *own,
                       int64_t now_sec)
{
    uint64_t period = (uint64_t)now_sec / rule->every_sec;
    bool has = false;
    for (guint i = 0; i < own->len; i++)
        has |= ((Bh__MemberInfo *)own->pdata[i])->id == period;
    Bh__MemberReply listing = listing_of(members);
    ck_assert(bh_schedule_is_due(rule, &listing, now_sec) == !has);
    if (!has) {
        Bh__MemberInfo *taken = add_member(members, bh_schedule_name(rule, now_sec), true);
        ck_assert_int_eq(bh_name_check("snapshot", taken->name, &(struct bh_error){0}), 0);
        taken->id = period;
        g_ptr_array_add(own, taken);
    }
    listing = listing_of(members);
    const Bh__MemberInfo *drops[64];
    size_t count = bh_schedule_drops(rule, &listing, drops, G_N_ELEMENTS(drops));
    for (size_t i = 0; i < count; i++) {
        guint index;
        ck_assert(g_ptr_array_find(own, drops[i], &index) && !drops[i]->clients);
        ck_assert_uint_lt(index + rule->keep, own->len);
        g_ptr_array_remove(members, g_ptr_array_remove_index(own, index));
    }
    for (guint i = 0; i + rule->keep < own->len; i++)
        ck_assert(((Bh__MemberInfo *)own->pdata[i])->clients);
}

START_TEST(each_rule_has_one_snapshot_a_period_and_drops_only_its_own_oldest)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    /* The first one's period is spelled as the second's begins. */
    Bh__SnapshotRule rules[] = {{.every_sec = 3600, .keep = 5}, {.every_sec = 5400, .keep = 1}};
    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func(free_member);
    GPtrArray *own[] = {g_ptr_array_new(), g_ptr_array_new()};
    add_member(members, g_strdup(""), false);
    int64_t now_sec = START_SEC;
    for (int step = 0; step < 300; step++) {
        now_sec += one_in(random, 30) ? g_rand_int_range(random, -500000, 500000)
                                      : g_rand_int_range(random, 0, 2000);
        if (one_in(random, 30))
            add_member(members, bh_schedule_name(&rules[0], now_sec + 1), false);
        Bh__MemberInfo *some = members->pdata[g_rand_int_range(random, 0, (int)members->len)];
        some->clients = one_in(random, 4);
        for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
            serve_rule(&rules[i], members, own[i], now_sec);
    }
    g_ptr_array_unref(own[0]);
    g_ptr_array_unref(own[1]);
}

START_TEST(a_name_gives_the_period_and_the_time_in_utc)
{
    g_setenv("TZ", "JST-9", true);
    tzset();
    Bh__SnapshotRule rule = {.every_sec = BH_DAY_SEC, .keep = 1};
    g_autofree char *name = bh_schedule_name(&rule, START_SEC);
    ck_assert_str_eq(name, "auto-1d-20270115t080000z");
    ck_assert_int_eq(bh_schedule_next_sec(&rule, START_SEC), START_SEC + 16 * 3600);
}

struct world {
    Bh__VolumeStatus volume;
    GPtrArray *members;
    int64_t last_used_sec;
    struct bh_vigil vigil;
    int64_t true_sec;
    int64_t error_sec; /* of the wall clock */
    /* In true time. */
    int64_t marked_sec;
    int64_t used_sec;
    int64_t restarted_sec;
    uint64_t wait_sec;
};

static struct world new_world(void)
{
    struct world world = {.volume = BH__VOLUME_STATUS__INIT,
                          .members = g_ptr_array_new_with_free_func(free_member),
                          .last_used_sec = START_SEC,
                          .true_sec = START_SEC};
    world.volume.abandon_after_sec = 30 * BH_DAY_SEC;
    world.volume.reclaim_after_sec = 7 * BH_DAY_SEC;
    add_member(world.members, g_strdup(""), false);
    add_member(world.members, g_strdup("auto"), true);
    return world;
}

static bool reclaims(struct world *world)
{
    Bh__MemberReply listing = listing_of(world->members);
    listing.last_used_sec = world->last_used_sec;
    struct bh_moment now = {world->true_sec + world->error_sec,
                            (uint64_t)(world->true_sec - world->restarted_sec) * 1000};
    for (;;) {
        enum bh_abandon_step step =
            bh_abandon_decide(&world->volume, &listing, now, &world->vigil, &world->wait_sec);
        if (step != BH_ABANDON_MARK && step != BH_ABANDON_UNMARK)
            return step == BH_ABANDON_RECLAIM;
        world->volume.abandoned_sec = step == BH_ABANDON_MARK ? now.wall_sec : 0;
        world->marked_sec = world->true_sec;
    }
}

/* Comes back only when it is told to. */
static bool is_reclaimed_within(struct world *world, uint64_t length_sec)
{
    for (int64_t end_sec = world->true_sec + (int64_t)length_sec; world->true_sec <= end_sec;
         world->true_sec += (int64_t)world->wait_sec) {
        if (reclaims(world))
            return true;
        ck_assert_uint_gt(world->wait_sec, 0);
    }
    return false;
}

START_TEST(an_unused_volume_goes_on_time_unless_something_keeps_it)
{
    struct world world = new_world();
    world.volume.protect = _i == 1;
    if (_i == 2)
        world.volume.retained_until_sec = START_SEC + 2 * BH_YEAR_SEC;
    if (_i == 3)
        add_member(world.members, g_strdup("by-hand"), false);
    if (_i == 4)
        world.volume.reclaim_after_sec = 0;
    ((Bh__MemberInfo *)world.members->pdata[1])->clients = _i == 5;
    ck_assert(is_reclaimed_within(&world, BH_YEAR_SEC) == (_i == 0));
    ck_assert_int_eq(world.volume.abandoned_sec, _i == 5 ? 0 : START_SEC + 30 * BH_DAY_SEC);
    if (_i == 0) {
        ck_assert_int_eq(world.true_sec, START_SEC + 37 * BH_DAY_SEC);
        ck_assert(!reclaims(&world));
    }
    g_ptr_array_unref(world.members);
}

START_TEST(no_clock_and_no_failover_cuts_the_grace_short)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    struct world world = new_world();
    int64_t set_sec = 0;
    for (int step = 0; step < 3000; step++) {
        world.true_sec += g_rand_int_range(random, 1, (int)BH_DAY_SEC);
        if (one_in(random, 40)) {
            world.error_sec = one_in(random, 2) ? 0 : g_rand_int_range(random, -9999999, 99999999);
            set_sec = world.true_sec;
        }
        if (one_in(random, 20)) {
            world.vigil = (struct bh_vigil){0};
            world.restarted_sec = world.true_sec;
        }
        if (one_in(random, 80)) {
            world.last_used_sec = world.true_sec + world.error_sec;
            world.used_sec = world.true_sec;
        }
        if (!reclaims(&world))
            continue;
        /* A janitor cannot know of a clock that was set before it began. */
        bool misled = world.marked_sec < set_sec && world.marked_sec < world.restarted_sec;
        ck_assert_int_ge(world.true_sec - world.restarted_sec, BH_ABANDON_WATCH_SEC);
        ck_assert(misled || world.true_sec - world.marked_sec >= (int64_t)(7 * BH_DAY_SEC));
        ck_assert_int_ge(world.true_sec - world.used_sec, BH_ABANDON_WATCH_SEC);
    }
    world.error_sec = 0;
    ck_assert(is_reclaimed_within(&world, 4 * BH_YEAR_SEC));
    g_ptr_array_unref(world.members);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_rule_has_one_snapshot_a_period_and_drops_only_its_own_oldest, 0,
                        SEEDS);
    tcase_add_test(tests, a_name_gives_the_period_and_the_time_in_utc);
    tcase_add_loop_test(tests, an_unused_volume_goes_on_time_unless_something_keeps_it, 0, 6);
    tcase_add_loop_test(tests, no_clock_and_no_failover_cuts_the_grace_short, 0, SEEDS);
}
