#include "mds/janitor/visit.h"

#include "common/clock.h"
#include "common/log.h"
#include "mds/janitor/schedule.h"

#include <endian.h>
#include <sodium.h>

#define CALL_TIMEOUT_MS 25000
#define VACANCY_MS 15000
#define WAIT_MAX_MS 3600000 /* the clock may be set meanwhile */
#define DROPS_PER_VISIT 32
#define SURPLUS_MS 60000 /* until snapshots that could not go are looked at again */
#define TOKEN_BYTES 16

static void free_reply(void *reply)
{
    bh__reply__free_unpacked(reply, NULL);
}

void bh_errand_init(struct bh_errand *errand, const struct bh_janitor_options *options)
{
    errand->options = options;
    bh_route_init(&errand->realm, options->address, options->credential_path, NULL);
    bh_route_init(&errand->volume, options->address, options->credential_path, NULL);
    bh__actor__init(&errand->actor);
    errand->actor.name = "janitor";
    errand->actor.role = BH__ROLE__REALM_ADMIN;
    errand->error.text[0] = '\0';
    errand->steps = (struct bh_steps){
        .realm = &errand->realm,
        .volume = &errand->volume,
        /* A snapshot may have to wait out a writer's lease. */
        .terms = {.timeout_ms = CALL_TIMEOUT_MS + options->lease_ms, .vacancy_ms = VACANCY_MS},
        .actor = &errand->actor,
        .replies = g_ptr_array_new_with_free_func(free_reply),
        .error = &errand->error,
    };
}

void bh_errand_cancel(struct bh_errand *errand)
{
    bh_route_cancel(&errand->realm);
    bh_route_cancel(&errand->volume);
}

void bh_errand_rest(struct bh_errand *errand)
{
    bh_route_close(&errand->realm);
    bh_route_close(&errand->volume);
    g_ptr_array_set_size(errand->steps.replies, 0);
}

void bh_errand_clear(struct bh_errand *errand)
{
    bh_errand_rest(errand);
    g_ptr_array_unref(errand->steps.replies);
}

int bh_errand_ask(struct bh_errand *errand, Bh__AdminRequest *request, Bh__AdminReply **reply)
{
    Bh__Request envelope = BH__REQUEST__INIT;
    envelope.actor = &errand->actor;
    envelope.body_case = BH__REQUEST__BODY_ADMIN;
    envelope.admin = request;
    Bh__Reply *answer = NULL;
    int rc = bh_route_call(&errand->realm, &envelope, errand->steps.terms, &answer, &errand->error);
    if (rc != 0)
        return rc;
    g_ptr_array_add(errand->steps.replies, answer);
    *reply = answer->admin;
    return *reply ? 0
                  : bh_fail(&errand->error, -EPROTO,
                            "the realm sent an empty reply: check its version");
}

struct visit {
    struct bh_errand *errand;
    struct bh_ward *ward;
    const Bh__VolumeStatus *volume;
    Bh__MemberReply *listing;
    uint64_t due_ms;
    int result; /* the first failure, which does not keep the other jobs from being done */
    struct bh_error cause;
};

static void come_back_in(struct visit *visit, uint64_t wait_ms)
{
    visit->due_ms = MIN(visit->due_ms, bh_now_ms() + MIN(wait_ms, WAIT_MAX_MS));
}

static void come_back_at(struct visit *visit, int64_t wall_sec)
{
    come_back_in(visit, (uint64_t)MAX(wall_sec * 1000 - g_get_real_time() / 1000, 0) + 1);
}

static int64_t wall_sec(void)
{
    return g_get_real_time() / G_USEC_PER_SEC;
}

static bool went_well(struct visit *visit, int rc)
{
    if (rc != 0 && !visit->result) {
        visit->result = rc;
        visit->cause = visit->errand->error;
    }
    return rc == 0;
}

static Bh__AdminRequest about(const struct bh_ward *ward, Bh__AdminRequest__Verb verb)
{
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    request.verb = verb;
    request.tenant = ward->tenant;
    request.name = ward->name;
    request.family = ward->family;
    request.volume_id = ward->id;
    return request;
}

/* False also if it is gone. */
static bool find_volume(struct visit *visit)
{
    const struct bh_ward *ward = visit->ward;
    Bh__AdminRequest request = about(ward, BH__ADMIN_REQUEST__VERB__VOLUME_LIST);
    Bh__AdminReply *reply = NULL;
    int rc = bh_errand_ask(visit->errand, &request, &reply);
    if (rc == -ENOENT || !went_well(visit, rc) || reply->n_volumes != 1)
        return false;
    visit->volume = reply->volumes[0];
    return visit->volume->family == ward->family && visit->volume->id == ward->id;
}

static bool list_members(struct visit *visit)
{
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    return went_well(visit, bh_steps_ask_members(&visit->errand->steps, visit->volume, &request,
                                                 &visit->listing));
}

/* Janitors that overlap in a failover send the same token, so the family takes only one. */
static bool take_snapshot(struct visit *visit, const Bh__SnapshotRule *rule, int64_t now_sec)
{
    uint64_t occasion[] = {htole64(visit->ward->id), htole64(rule->every_sec),
                           htole64((uint64_t)bh_schedule_period(rule, now_sec))};
    uint8_t token[TOKEN_BYTES];
    crypto_generichash(token, sizeof token, (const uint8_t *)occasion, sizeof occasion, NULL, 0);
    g_autofree char *name = bh_schedule_name(rule, now_sec);
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    request.verb = BH__MEMBER_REQUEST__VERB__SNAPSHOT;
    request.name = name;
    request.scheduled = true;
    request.request_token = (ProtobufCBinaryData){sizeof token, token};
    return went_well(visit,
                     bh_steps_ask_members(&visit->errand->steps, visit->volume, &request, NULL));
}

/* Returns whether the listing is still good. */
static bool take_snapshots(struct visit *visit)
{
    int64_t now_sec = wall_sec();
    int64_t served_sec = visit->ward->served_sec;
    bool asked = false;
    bool served = true;
    for (size_t i = 0; i < visit->volume->n_schedule; i++) {
        const Bh__SnapshotRule *rule = visit->volume->schedule[i];
        come_back_at(visit, bh_schedule_next_sec(rule, now_sec));
        if ((served_sec &&
             bh_schedule_period(rule, served_sec) == bh_schedule_period(rule, now_sec)) ||
            !bh_schedule_is_due(rule, visit->listing, now_sec))
            continue;
        asked = true;
        served &= take_snapshot(visit, rule, now_sec);
    }
    if (served)
        visit->ward->served_sec = now_sec;
    return !asked;
}

static void drop_surplus(struct visit *visit, const Bh__SnapshotRule *rule)
{
    const Bh__MemberInfo *drops[DROPS_PER_VISIT];
    size_t count = bh_schedule_drops(rule, visit->listing, drops, G_N_ELEMENTS(drops));
    if (count < bh_schedule_surplus(rule, visit->listing))
        come_back_in(visit, count == G_N_ELEMENTS(drops) ? 0 : SURPLUS_MS);
    for (size_t i = 0; i < count; i++) {
        Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
        request.verb = BH__MEMBER_REQUEST__VERB__DELETE_SNAPSHOT;
        request.name = drops[i]->name;
        request.id = drops[i]->id;
        int rc = bh_steps_ask_members(&visit->errand->steps, visit->volume, &request, NULL);
        if (rc != -ENOENT && !went_well(visit, rc))
            return;
    }
}

static void mark(struct visit *visit, int64_t abandoned_sec)
{
    const struct bh_ward *ward = visit->ward;
    Bh__AdminRequest request = about(ward, BH__ADMIN_REQUEST__VERB__VOLUME_MARK);
    request.abandoned_sec = abandoned_sec;
    if (!went_well(visit, bh_errand_ask(visit->errand, &request, &(Bh__AdminReply *){NULL})))
        return;
    come_back_in(visit, 1000);
    g_autofree char *idle = bh_duration_format(visit->volume->abandon_after_sec);
    g_autofree char *grace = bh_duration_format(visit->volume->reclaim_after_sec);
    if (!abandoned_sec)
        bh_log_info("volume %s/%s no longer counts as abandoned", ward->tenant, ward->name);
    else if (visit->volume->reclaim_after_sec)
        bh_log_warning("volume %s/%s has not been used for %s, and may be deleted in %s: to keep "
                       "it, mount or protect it",
                       ward->tenant, ward->name, idle, grace);
    else
        bh_log_warning("volume %s/%s has not been used for %s: delete it if nobody needs it",
                       ward->tenant, ward->name, idle);
}

/* The family refuses if the volume has been used since the listing, so a late mount wins. */
static void reclaim(struct visit *visit)
{
    const struct bh_ward *ward = visit->ward;
    Bh__AdminRequest begin = about(ward, BH__ADMIN_REQUEST__VERB__DELETE_BEGIN);
    begin.unused_since_sec = visit->listing->last_used_sec;
    begin.with_snapshots = true;
    if (went_well(visit, bh_steps_delete(&visit->errand->steps, &begin, NULL)))
        bh_log_warning("deleted the abandoned volume %s/%s", ward->tenant, ward->name);
}

static void check_use(struct visit *visit)
{
    struct bh_moment now = {wall_sec(), bh_now_ms()};
    uint64_t wait_sec;
    enum bh_abandon_step step =
        bh_abandon_decide(visit->volume, visit->listing, now, &visit->ward->vigil, &wait_sec);
    come_back_in(visit, MIN(wait_sec, WAIT_MAX_MS / 1000) * 1000);
    if (step == BH_ABANDON_RECLAIM)
        reclaim(visit);
    else if (step != BH_ABANDON_WAIT)
        mark(visit, step == BH_ABANDON_MARK ? now.wall_sec : 0);
}

static void apply_policies(struct visit *visit)
{
    const Bh__VolumeStatus *volume = visit->volume;
    if (!volume->n_schedule && !volume->abandon_after_sec)
        return;
    if (!list_members(visit) || (!take_snapshots(visit) && !list_members(visit)))
        return;
    for (size_t i = 0; i < volume->n_schedule; i++)
        drop_surplus(visit, volume->schedule[i]);
    check_use(visit);
}

/* Whoever began the job may still be at it. */
static void finish_job(struct visit *visit)
{
    const Bh__VolumeStatus *volume = visit->volume;
    int64_t now_sec = wall_sec();
    int64_t stale_sec = volume->state_sec + 1 + visit->errand->options->patience_ms / 1000;
    if (volume->state_sec <= now_sec && now_sec < stale_sec) {
        come_back_at(visit, stale_sec);
        return;
    }
    if (volume->state != BH__VOLUME_STATE__DELETED)
        bh_log_info("going on with the %s of %s/%s, which was cut short",
                    volume->state == BH__VOLUME_STATE__CLONING ? "cloning" : "deletion",
                    volume->tenant, volume->name);
    went_well(visit, bh_steps_resume(&visit->errand->steps, volume));
}

int bh_visit(struct bh_errand *errand, struct bh_ward *ward, uint64_t *wait_ms)
{
    struct visit visit = {.errand = errand, .ward = ward, .due_ms = bh_now_ms() + WAIT_MAX_MS};
    bool found = find_volume(&visit);
    if (found && visit.volume->state == BH__VOLUME_STATE__READY)
        apply_policies(&visit);
    else if (found)
        finish_job(&visit);
    uint64_t now_ms = bh_now_ms();
    *wait_ms = MAX(visit.due_ms, now_ms) - now_ms;
    errand->error = visit.cause;
    return visit.result;
}
