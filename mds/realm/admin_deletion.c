/*
 * The realm's steps in deleting a volume. A record goes only once its family has said that nothing
 * of the volume is left, which then stays true. So the last record takes no member with it.
 */
#include "mds/realm/admin.h"

#include "mds/realm/access.h"
#include "mds/realm/backup.h"

#include <time.h>

#define STATE(name) BH__VOLUME_STATE__##name

int bh_admin_check_unprotected(const Bh__VolumeRecord *volume, struct bh_error *error)
{
    if (!volume->protect)
        return 0;
    return bh_fail(error, -EBUSY,
                   "volume %s/%s is protected: first run `bulkhead volume set %s/%s --protect off`",
                   volume->tenant, volume->name, volume->tenant, volume->name);
}

bool bh_admin_may_retain(const Bh__VolumeRecord *volume)
{
    return volume->retention_sec && volume->state != STATE(DELETED);
}

void bh_admin_stage_tombstone(struct bh_realm *realm, const struct bh_ledger *ledger)
{
    for (guint i = 0; i < ledger->volumes->len; i++) {
        const Bh__VolumeRecord *volume = ledger->volumes->pdata[i];
        bh_realm_access_forget(realm, volume->tenant, volume->name);
        bh_records_delete(realm, &volume->base);
    }
    bh_records_delete(realm, &ledger->record->base);
    Bh__TombstoneRecord tombstone = BH__TOMBSTONE_RECORD__INIT;
    tombstone.family = ledger->family;
    bh_records_put(realm, &tombstone.base);
}

static int end_family(struct bh_admin_call *call, uint64_t family)
{
    bh_admin_stage_tombstone(call->realm, bh_model_ledger(call->realm, family));
    int status = bh_admin_commit(call, NULL, NULL);
    if (status < 0)
        return status;
    bh_link_sweep(call->realm, family);
    bh_families_erase(call->realm->families, family);
    return 0;
}

static size_t count_others(const struct bh_realm *realm, const Bh__VolumeRecord *volume,
                           bool (*counts)(const Bh__VolumeRecord *other))
{
    const GPtrArray *volumes = bh_model_ledger(realm, volume->family)->volumes;
    size_t count = 0;
    for (guint i = 0; i < volumes->len; i++)
        count += volumes->pdata[i] != volume && counts(volumes->pdata[i]);
    return count;
}

static bool stays(const Bh__VolumeRecord *volume)
{
    return !volume->deletion && !volume->emptied_sec && volume->state != STATE(CLONING);
}

static bool is_wanted(const Bh__VolumeRecord *volume)
{
    return !volume->emptied_sec && !(volume->deletion && volume->deletion->given_up);
}

static int check_deletion(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    if (call->request->unused_since_sec && !volume->deletion &&
        (!volume->reclaim_after_sec || !volume->abandoned_sec))
        return bh_fail(call->error, -ECANCELED, "%s/%s is no longer to be reclaimed: leave it",
                       volume->tenant, volume->name);
    /* These were checked when it began, and the family may have acted on that. */
    if (volume->deletion && (volume->deletion->with_snapshots || !call->request->with_snapshots))
        return 0;
    int status = bh_admin_check_unprotected(volume, call->error);
    if (status == 0 && !count_others(call->realm, volume, stays))
        status = bh_realm_backup_allows_delete(call->realm, volume->family, call->error);
    return status;
}

int bh_admin_begin_deletion(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    if (bh_admin_already_applied(call->realm, request))
        return 0;
    const Bh__VolumeRecord *found =
        request->family ? bh_admin_find_same_volume(call) : bh_admin_find_volume(call);
    int status = found ? bh_admin_check_served(call, found) : -ENOENT;
    if (status < 0)
        return status;
    if (found->state == STATE(DELETED) && (found->emptied_sec || !request->with_snapshots))
        return bh_describe_volumes(call);
    Bh__DeletionRecord deletion = BH__DELETION_RECORD__INIT;
    deletion.with_snapshots = request->with_snapshots;
    deletion.unused_since_sec = request->unused_since_sec;
    Bh__VolumeRecord volume = *found;
    volume.deletion = &deletion;
    volume.state_sec = time(NULL);
    return check_deletion(call, found)
               ?: bh_admin_commit(call, NULL, &volume.base) ?: bh_describe_volumes(call);
}

int bh_admin_check_unheld(struct bh_realm *realm, const Bh__VolumeRecord *volume,
                          struct bh_error *error)
{
    if (bh_model_ledger(realm, volume->family)->volumes->len == 1)
        return bh_realm_backup_allows_delete(realm, volume->family, error);
    return bh_realm_backup_allows_forgetting(realm, volume->family, volume->created_sec,
                                             volume->emptied_sec, error);
}

/* The family's word counts in any state: another caller may have taken the intent back. */
int bh_admin_finish_deletion(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const Bh__VolumeRecord *found = bh_admin_same_volume(call);
    if (!found)
        return 0;
    Bh__VolumeRecord volume = *found;
    if (bh_volume_state(found) != STATE(DELETED))
        volume.state_sec = time(NULL);
    volume.state = STATE(DELETED);
    volume.deletion = NULL;
    volume.abandoned_sec = 0;
    bh_admin_keep_only_caps(call, &volume);
    /* A restore can bring snapshots back. If the answer is only stale, the janitor asks again. */
    volume.emptied_sec = request->snapshots ? 0 : volume.emptied_sec ?: time(NULL);
    int status =
        volume.emptied_sec ? bh_admin_check_unheld(call->realm, &volume, call->error) : -EBUSY;
    if (status == -EBUSY && volume.emptied_sec)
        bh_admin_warn(call, "%s/%s %s", volume.tenant, volume.name,
                      bh_volume_advice(&volume, call->arena));
    if (status == -EBUSY)
        return bh_admin_commit(call, NULL, &volume.base);
    if (status < 0)
        return status;
    if (bh_model_ledger(call->realm, volume.family)->volumes->len > 1) {
        bh_realm_access_forget(call->realm, volume.tenant, volume.name);
        return bh_admin_commit(call, &volume.base, NULL);
    }
    if (request->others)
        return bh_fail(call->error, -EAGAIN,
                       "another volume of the family of %s/%s was still there: delete this one "
                       "again",
                       volume.tenant, volume.name);
    return end_family(call, volume.family);
}

/* The family lists snapshots of a deleted volume, which after a restore may be news. */
static int note_snapshots(struct bh_admin_call *call, const Bh__VolumeRecord *found)
{
    Bh__VolumeRecord volume = *found;
    volume.emptied_sec = 0;
    return found->emptied_sec ? bh_admin_commit(call, NULL, &volume.base) : 0;
}

int bh_admin_cancel_deletion(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_same_volume(call);
    if (found && call->request->on && call->request->snapshots)
        return note_snapshots(call, found);
    bool revives = found && call->request->on && found->state == STATE(DELETED);
    if (!found || (!found->deletion && !revives))
        return 0;
    if (found->deletion && found->deletion->given_up && bh_admin_check_served(call, found) < 0)
        return 0;
    Bh__VolumeRecord volume = *found;
    volume.deletion = NULL;
    volume.state_sec = time(NULL);
    if (revives) {
        volume.state = STATE(READY);
        volume.emptied_sec = 0;
    }
    return bh_admin_commit(call, NULL, &volume.base);
}

static int check_giving_up(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    int status = bh_admin_check_unprotected(volume, call->error);
    if (status < 0)
        return status;
    if (bh_admin_check_served(call, volume) == 0)
        return bh_fail(call->error, -EBUSY,
                       "volume %s/%s is not stopped, so it cannot be given up: run `bulkhead "
                       "volume delete` again",
                       volume->tenant, volume->name);
    if (bh_admin_may_retain(volume))
        return bh_fail(call->error, -EPERM, BH_STOPPED_WRITE_ONCE, volume->tenant, volume->name);
    return bh_realm_backup_allows_delete(call->realm, volume->family, call->error);
}

/* A family may yet be cured, so each volume keeps its name until all are given up. */
int bh_admin_give_up_volume(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_find_volume(call);
    int status = found ? check_giving_up(call, found) : -ENOENT;
    if (status < 0)
        return status;
    if (!count_others(call->realm, found, is_wanted))
        return bh_families_retire(call->realm->families, found->family, call->error)
                   ?: end_family(call, found->family);
    Bh__DeletionRecord deletion = BH__DELETION_RECORD__INIT;
    deletion.with_snapshots = deletion.given_up = true;
    Bh__VolumeRecord volume = *found;
    volume.deletion = &deletion;
    volume.state_sec = time(NULL);
    bh_admin_keep_only_caps(call, &volume);
    bh_admin_warn(call, "%s/%s %s", volume.tenant, volume.name,
                  bh_volume_advice(&volume, call->arena));
    return bh_admin_commit(call, NULL, &volume.base);
}
