/* The settings that each volume has of its own. */
#include "mds/realm/admin.h"

#include <inttypes.h>

#define MAX_YEARS 100
#define MAX_SEC (UINT64_C(366) * 86400 * MAX_YEARS)
#define MAX_RULES 4
#define MAX_KEPT 1000 /* by all rules; it leaves a volume room for some other snapshots */

static int check_duration(struct bh_admin_call *call, const char *what, uint64_t seconds)
{
    return seconds <= MAX_SEC ? 0
                              : bh_fail(call->error, -EINVAL, "%s is too long: give up to %d years",
                                        what, MAX_YEARS);
}

static int check_rule(struct bh_admin_call *call, size_t index)
{
    Bh__SnapshotRule *const *rules = call->request->schedule;
    if (!rules[index]->every_sec || !rules[index]->keep)
        return bh_fail(call->error, -EINVAL,
                       "a rule of a schedule needs a period and a number to keep: make both 1 or "
                       "more");
    for (size_t earlier = 0; earlier < index; earlier++) {
        if (rules[earlier]->every_sec == rules[index]->every_sec)
            return bh_fail(call->error, -EINVAL,
                           "two rules of the schedule have the period of %" PRIu64
                           " seconds: leave one out",
                           rules[index]->every_sec);
    }
    return check_duration(call, "the period of a schedule", rules[index]->every_sec);
}

static int read_schedule(struct bh_admin_call *call, Bh__VolumeRecord *volume)
{
    const Bh__AdminRequest *request = call->request;
    if (request->n_schedule > MAX_RULES)
        return bh_fail(call->error, -EINVAL, "a schedule has at most %d rules: leave some out",
                       MAX_RULES);
    volume->schedule = bh_arena_take(call->arena, request->n_schedule, sizeof(void *));
    volume->n_schedule = request->n_schedule;
    uint64_t kept = 0;
    for (size_t i = 0; i < request->n_schedule; i++) {
        int status = check_rule(call, i);
        if (status < 0)
            return status;
        volume->schedule[i] = bh_arena_message(call->arena, &bh__snapshot_rule__descriptor);
        volume->schedule[i]->every_sec = request->schedule[i]->every_sec;
        volume->schedule[i]->keep = request->schedule[i]->keep;
        kept += request->schedule[i]->keep;
    }
    return kept <= MAX_KEPT
               ? 0
               : bh_fail(call->error, -EINVAL,
                         "a schedule keeps at most %d snapshots in all: keep fewer", MAX_KEPT);
}

static bool gives(const Bh__AdminRequest *request, const char *field)
{
    return request->verb != BH__ADMIN_REQUEST__VERB__VOLUME_SET || bh_admin_changes(request, field);
}

/* Under a new policy the grace time starts anew. */
static int read_abandonment(struct bh_admin_call *call, Bh__VolumeRecord *volume)
{
    const Bh__AdminRequest *request = call->request;
    uint64_t abandon_sec = gives(request, "abandon_after_sec") ? request->abandon_after_sec
                                                               : volume->abandon_after_sec;
    uint64_t reclaim_sec = abandon_sec ? volume->reclaim_after_sec : 0;
    if (gives(request, "reclaim_after_sec"))
        reclaim_sec = request->reclaim_after_sec;
    if (reclaim_sec && !abandon_sec)
        return bh_fail(call->error, -EINVAL,
                       "only an abandoned volume is reclaimed: also say after how long without use "
                       "it is abandoned");
    if (abandon_sec != volume->abandon_after_sec || reclaim_sec != volume->reclaim_after_sec)
        volume->abandoned_sec = 0;
    volume->abandon_after_sec = abandon_sec;
    volume->reclaim_after_sec = reclaim_sec;
    return check_duration(call, "the time until a volume is abandoned", abandon_sec)
               ?: check_duration(call, "the grace time", reclaim_sec);
}

int bh_admin_read_settings(struct bh_admin_call *call, Bh__VolumeRecord *volume)
{
    const Bh__AdminRequest *request = call->request;
    if (gives(request, "protect"))
        volume->protect = request->protect;
    if (gives(request, "audit_opens"))
        volume->audit_opens = request->audit_opens;
    if (gives(request, "retention_sec"))
        volume->retention_sec = request->retention_sec;
    return check_duration(call, "the retention", volume->retention_sec)
               ?: read_abandonment(call, volume)
               ?: gives(request, "schedule") ? read_schedule(call, volume)
                                             : 0;
}

bool bh_admin_has_settings(const Bh__AdminRequest *request, const Bh__VolumeRecord *volume)
{
    bool same = volume->protect == request->protect &&
                volume->audit_opens == request->audit_opens &&
                volume->abandon_after_sec == request->abandon_after_sec &&
                volume->reclaim_after_sec == request->reclaim_after_sec &&
                volume->n_schedule == request->n_schedule && bh_admin_has_qos(request, volume);
    for (size_t i = 0; same && i < volume->n_schedule; i++)
        same = volume->schedule[i]->every_sec == request->schedule[i]->every_sec &&
               volume->schedule[i]->keep == request->schedule[i]->keep;
    return same;
}

int bh_admin_mark_volume(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_find_same_volume(call);
    if (!found)
        return -ENOENT;
    int64_t since_sec = call->request->abandoned_sec;
    if (since_sec < 0 || (since_sec && !found->abandon_after_sec))
        return bh_fail(call->error, -ECANCELED,
                       "%s/%s is never taken for abandoned: give it such a policy first",
                       found->tenant, found->name);
    if (!since_sec == !found->abandoned_sec)
        return 0;
    Bh__VolumeRecord volume = *found;
    volume.abandoned_sec = since_sec;
    return bh_admin_commit(call, NULL, &volume.base);
}
