/* Seeded histories of a family, against a model that knows what each member's one file names. */
#include "mds/family/chunks.h"
#include "mds/family/clients.h"
#include "mds/family/extents.h"
#include "mds/family/pins.h"
#include "mds/family/reclaim.h"
#include "mds/family/shares.h"
#include "tests/unit/mds/stand_in_peer.h"
#include "tests/unit/mds/support_stepped.h"
#include "tests/unit/unit.h"

#define SEEDS 4
#define STEPS 400
#define PLACES 16 /* of one unit each */
#define MAX_UNITS 4
#define MAX_MEMBERS 8
#define BACKUPS 2
#define DAY_SEC 86400

/* Chunks and shards are numbered from 1 as they are made. A chunk's first shards have its number.
 */
struct shards {
    uint64_t id;
    uint32_t units;
    int stored_as; /* of a chunk; 0 for the copy of one */
    bool pinned[BACKUPS];
    bool was_dead;
};

struct member {
    uint64_t id;
    struct place {
        int chunk;
        uint32_t unit;
    } places[PLACES];
};

static struct model {
    struct shards shards[STEPS + 1];
    int shard_count;
    struct member members[MAX_MEMBERS];
    int member_count;
    bool pins[BACKUPS];
    uint64_t last_volume;
} model;
static GRand *chance;

static int below(int bound)
{
    return g_rand_int_range(chance, 0, bound);
}

static struct bh_member *real(const struct member *member)
{
    return bh_kin_find(stepped.family, member->id);
}

/* NULL if there is none. */
static struct member *pick(enum bh_member_kind kind)
{
    for (int i = 0, start = below(MAX_MEMBERS * PLACES); i < model.member_count; i++) {
        struct member *member = &model.members[(start + i) % model.member_count];
        if (real(member)->record.kind == kind)
            return member;
    }
    return NULL;
}

static uint32_t part_of(const struct member *member, int chunk)
{
    uint32_t count = 0;
    for (int i = 0; i < PLACES; i++)
        count += member->places[i].chunk == chunk;
    return MIN(count, model.shards[chunk].units);
}

/* `without` may be NULL. */
static uint32_t charge_of(int chunk, const struct member *without)
{
    uint32_t largest = 0;
    for (const struct member *member = model.members; member < model.members + model.member_count;
         member++)
        largest = MAX(largest, member == without ? 0 : part_of(member, chunk));
    return largest;
}

static bool is_held(int shards)
{
    for (int chunk = 1; chunk <= model.shard_count; chunk++) {
        if (model.shards[chunk].stored_as == shards)
            return charge_of(chunk, NULL) > 0;
    }
    return false;
}

static bool is_open(int shards)
{
    return bh_clients_chunk_is_open(stepped.family, model.shards[shards].id);
}

static bool is_needed(int shards)
{
    return is_held(shards) || is_open(shards) || model.shards[shards].pinned[0] ||
           model.shards[shards].pinned[1];
}

static Bh__Chunk describe(int shards)
{
    static uint8_t slots[] = {1, 2, 3};
    return *RIG_MESSAGE(Chunk, chunk, .id = model.shards[shards].id, .group = 1,
                        .units = model.shards[shards].units, .data_shards = 1,
                        .slots = {sizeof slots, slots});
}

static int add_shards(const struct bh_tenant_client *client, uint32_t units)
{
    struct bh_id_range open = client->progress.chunks.ranges[0];
    for (int i = 1; i <= model.shard_count; i++) {
        if (model.shards[i].id < open.end)
            open.first = MAX(open.first, model.shards[i].id + 1);
    }
    model.shards[++model.shard_count] = (struct shards){.id = open.first, .units = units};
    return model.shard_count;
}

static void put(struct member *member, int index, struct place place)
{
    Bh__Attr attr = {
        .ino = 2, .size = (uint64_t)PLACES * BH_UNIT_BYTES, .allocated_bytes = INT32_MAX};
    struct bh_extent extent = {.offset = (uint64_t)index * BH_UNIT_BYTES,
                               .length = BH_UNIT_BYTES,
                               .chunk = model.shards[place.chunk].id,
                               .unit = place.unit,
                               .unit_number = place.unit};
    REQUIRE(bh_extents_write(&real(member)->volume, &attr, &extent) == 0);
    member->places[index] = place;
}

static void commit(struct member *head, uint64_t closed_below)
{
    struct bh_tenant_client *client = stepped_writer(real(head));
    uint64_t foreseen = bh_shares_foresee(stepped.family, real(head));
    bh_clients_close_chunks(stepped.family, client, closed_below);
    bh_clients_save(stepped.family, client);
    bh_member_commit(stepped.family, real(head));
    REQUIRE(bh_shares_held_units(stepped.family) == foreseen);
}

/* Some or none of a chunk, which is new or was left open. */
static void write_some(struct member *head)
{
    struct bh_tenant_client *client = stepped_writer(real(head));
    int chunk = model.shard_count;
    while (chunk && !bh_ranges_contain(&client->progress.chunks, model.shards[chunk].id))
        chunk--;
    if (!chunk || !below(3)) {
        chunk = add_shards(client, 1 + below(MAX_UNITS));
        model.shards[chunk].stored_as = chunk;
    }
    Bh__Chunk geometry = describe(chunk);
    REQUIRE(bh_reclaim_put_geometry(stepped.family, &geometry) == 0);
    int start = below(PLACES);
    for (uint32_t unit = below(2); unit < geometry.units; unit++)
        put(head, (start + (int)unit) % PLACES, (struct place){chunk, unit});
    commit(head, below(3) ? geometry.id + 1 : 0);
}

/* A hole, or a copy from itself or from any other member; some of them are rolled back. */
static void rearrange(struct member *head)
{
    stepped_writer(real(head));
    struct member before = *head;
    const struct member *source = below(3) ? head : &model.members[below(model.member_count)];
    bool hole = below(2);
    for (int left = 1 + below(3); left; left--)
        put(head, below(PLACES), hole ? (struct place){0} : source->places[below(PLACES)]);
    if (below(8)) {
        commit(head, 0);
        return;
    }
    bh_volume_rollback(&real(head)->volume);
    *head = before;
}

static void move(struct member *head)
{
    int chunk = model.members[below(model.member_count)].places[below(PLACES)].chunk;
    if (!chunk)
        return;
    int shards = add_shards(stepped_writer(real(head)), model.shards[chunk].units);
    Bh__Chunk copy = describe(shards);
    commit(head, copy.id + 1);
    int result = bh_reclaim_move(stepped.family, model.shards[chunk].id, &copy);
    REQUIRE(result == (is_open(chunk) ? -EBUSY : 0));
    bh_family_commit(stepped.family);
    if (!result)
        model.shards[chunk].stored_as = shards;
}

static void add_member(const struct member *source, const struct bh_member *made)
{
    REQUIRE(made);
    model.members[model.member_count] = *source;
    model.members[model.member_count++].id = made->volume.id;
}

static void delete_member(struct member *member)
{
    stepped_dismiss(real(member));
    *member = model.members[--model.member_count];
}

static void roll_back(const struct member *snapshot)
{
    struct bh_member *head = real(snapshot)->branch->head;
    for (struct member *member = model.members; member < model.members + model.member_count;
         member++) {
        if (real(member) != head)
            continue;
        stepped_end_clients(head);
        REQUIRE(bh_kin_roll_back(stepped.family, real(snapshot)) == 0);
        *member = *snapshot;
        member->id = head->volume.id;
        return;
    }
}

static void set_pin(int backup, bool pinned)
{
    if (pinned)
        REQUIRE(bh_pins_add(stepped.family, 1 + backup, DAY_SEC) == 0);
    else
        bh_pins_remove(stepped.family, 1 + backup);
    model.pins[backup] = pinned;
    for (int i = 1; i <= model.shard_count; i++)
        model.shards[i].pinned[backup] = pinned && is_held(i);
}

static void crash(void)
{
    stepped_round();
    stepped_crash();
    g_autoptr(GList) clients = g_hash_table_get_values(stepped.family->clients);
    for (GList *link = clients; link; link = link->next)
        bh_clients_stop_awaiting(stepped.family, link->data);
}

static void check_safety(void)
{
    REQUIRE(!bh_store_failure(stepped.family->store));
    for (int i = 1; i <= model.shard_count; i++) {
        struct shards *shards = &model.shards[i];
        int dead = bh_reclaim_is_dead(stepped.family, shards->id);
        REQUIRE(dead == 1 ? !is_needed(i) : dead == 0 && !shards->was_dead);
        shards->was_dead = dead;
        for (guint hint = 0; hint < stepped.died->len; hint++)
            REQUIRE(dead || g_array_index(stepped.died, uint64_t, hint) != shards->id);
        if (!shards->stored_as || !charge_of(i, NULL))
            continue;
        struct bh_geometry_record record;
        REQUIRE(bh_chunks_get(stepped.family, shards->id, &record) == 0);
        REQUIRE(bh_chunks_stored_id(shards->id, &record) == model.shards[shards->stored_as].id);
        REQUIRE(le32toh(record.held_units) >= charge_of(i, NULL));
        const struct bh_member *sole = bh_shares_sole_holder(stepped.family, &record);
        for (int m = 0; sole && m < model.member_count; m++)
            REQUIRE(real(&model.members[m]) == sole || !part_of(&model.members[m], i));
    }
    g_array_set_size(stepped.died, 0);
}

static uint64_t held_units(const struct member *without)
{
    uint64_t units = 0;
    for (int i = 1; i <= model.shard_count; i++)
        units += charge_of(i, without);
    return units;
}

static void check_figures(void)
{
    uint64_t held = held_units(NULL);
    REQUIRE(bh_shares_held_units(stepped.family) == held);
    for (int i = 0; i < model.member_count; i++)
        REQUIRE(real(&model.members[i])->record.own_units == held - held_units(&model.members[i]));
    REQUIRE(g_tree_nnodes(stepped.family->members) == model.member_count);
    bool unpinned = !model.pins[0] && !model.pins[1] && !stepped.family->upkeep->record.releasing;
    for (int i = 1; unpinned && i <= model.shard_count; i++)
        REQUIRE(is_needed(i) || bh_reclaim_is_dead(stepped.family, model.shards[i].id) == 1);
}

static void act(void)
{
    struct member *head = pick(BH_MEMBER_HEAD);
    struct member *snapshot = pick(BH_MEMBER_SNAPSHOT);
    bool room = model.member_count < MAX_MEMBERS;
    int choice = below(100);
    if (head && choice < 30)
        write_some(head);
    else if (head && choice < 50)
        rearrange(head);
    else if (head && choice < 54)
        move(head);
    else if (head && choice < 56)
        stepped_end_clients(real(head));
    else if (head && room && choice < 63)
        add_member(head, stepped_snapshot(real(head)));
    else if (snapshot && room && choice < 65)
        add_member(snapshot, bh_kin_clone(stepped.family, real(snapshot), ++model.last_volume));
    else if (snapshot && choice >= 65 && choice < 67)
        roll_back(snapshot);
    else if (model.member_count > 2 && choice >= 67 && choice < 75)
        delete_member(&model.members[below(model.member_count)]);
    else if (choice >= 75 && choice < 79)
        set_pin(below(BACKUPS), !below(3));
    else if (choice >= 79 && choice < 83)
        stepped_settle();
}

static int refuse_any(void *context G_GNUC_UNUSED, struct bh_slice key,
                      struct bh_slice value G_GNUC_UNUSED)
{
    return strchr("GARQM", *(const char *)key.data) != NULL;
}

START_TEST(what_is_held_lives_and_all_else_dies)
{
    chance = g_rand_new_with_seed((guint32)_i);
    model = (struct model){.members[0].id = RIG_VOLUME, .member_count = 1, .last_volume = 1000};
    for (int step = 1; step <= STEPS; step++) {
        act();
        if (below(3))
            stepped_round();
        if (step % (STEPS / 2) == STEPS / 4)
            crash();
        check_safety();
        if (!bh_shares_settling(stepped.family))
            check_figures();
    }
    for (int backup = 0; backup < BACKUPS; backup++)
        set_pin(backup, false);
    while (model.member_count) {
        delete_member(&model.members[below(model.member_count)]);
        stepped_settle();
        check_safety();
        check_figures();
    }
    ck_assert_int_eq(bh_store_scan(stepped.family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY('A'),
                                   BH_BARE_KEY('Z'), refuse_any, NULL),
                     0);
    ck_assert_uint_eq(stepped.family->upkeep->record.retained_units, 0);
    g_rand_free(chance);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, scratch_setup, scratch_teardown);
    tcase_add_checked_fixture(tests, stepped_start, stepped_stop);
    const char *seeds = g_getenv("BULKHEAD_SIM_SEEDS");
    tcase_add_loop_test(tests, what_is_held_lives_and_all_else_dies, 0,
                        seeds ? (int)g_ascii_strtoll(seeds, NULL, 10) : SEEDS);
}
