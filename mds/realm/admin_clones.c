/* The realm's steps in cloning. A clone has its record before its family may make it. */
#include "mds/realm/admin.h"

#include "mds/realm/metering.h"
#include "mds/realm/name.h"

#include <string.h>
#include <time.h>

#define STATE(name) BH__VOLUME_STATE__##name

static char *origin_of(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    return bh_arena_keep(call->arena,
                         g_strconcat(request->origin_volume, "@", request->origin_snapshot, NULL));
}

/* Nothing here depends on what another tenant has. */
static int check_request(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const char *tenant = request->origin_tenant[0] ? request->origin_tenant : request->tenant;
    int status = bh_name_check("tenant", tenant, call->error)
                     ?: bh_name_check("volume", request->origin_volume, call->error)
                     ?: bh_name_check("snapshot", request->origin_snapshot, call->error)
                     ?: bh_name_check("volume", request->name, call->error);
    if (status < 0)
        return status;
    if (strcmp(tenant, request->tenant) != 0)
        return bh_fail(call->error, -EINVAL,
                       "a clone shares its source's key, so it stays in tenant %s: clone it there, "
                       "or mount the snapshot and copy its files to the other tenant's volume",
                       tenant);
    if (request->quota_bytes || request->quota_inodes)
        return bh_fail(call->error, -EINVAL,
                       "a clone shares its source's quota: leave it out, and change it for both "
                       "with `bulkhead volume set`");
    if (request->retention_sec)
        return bh_fail(call->error, -EINVAL,
                       "a clone cannot be write-once: leave the retention out, or create a "
                       "write-once volume and copy the files");
    return 0;
}

static int record_clone(struct bh_admin_call *call, const Bh__VolumeRecord *source)
{
    Bh__VolumeRecord clone = BH__VOLUME_RECORD__INIT;
    const struct bh_storageset *set = bh_model_storageset_of(call->realm, source->family);
    int status = bh_admin_check_settled(call, source)
                     ?: bh_admin_check_served(call, source)
                     ?: bh_admin_check_volume_name(call) ?: bh_admin_read_settings(call, &clone) ?: bh_admin_first_qos(call, set, source, &clone);
    if (status < 0)
        return status;
    Bh__FamilyRecord family = *bh_model_ledger(call->realm, source->family)->record;
    clone.family = source->family;
    do
        clone.volume = ++family.last_volume;
    while (bh_realm_metering_knows(call->realm, clone.family, clone.volume));
    clone.tenant = source->tenant;
    clone.name = call->request->name;
    clone.state = STATE(CLONING);
    clone.state_sec = clone.created_sec = time(NULL);
    clone.origin = origin_of(call);
    clone.origin_volume = source->volume;
    /* Otherwise a clone would be a way to read the same files unseen. */
    clone.audit_opens |= source->audit_opens;
    bh_records_put(call->realm, &family.base);
    return bh_admin_commit(call, NULL, &clone.base);
}

int bh_admin_begin_clone(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    int status = check_request(call);
    if (status < 0)
        return status;
    const Bh__VolumeRecord *begun = bh_model_volume(call->realm, request->tenant, request->name);
    if (begun && strcmp(begun->origin, origin_of(call)) == 0 &&
        bh_admin_already_applied(call->realm, request))
        return 0;
    if (begun && strcmp(begun->origin, origin_of(call)) == 0 &&
        bh_volume_state(begun) == STATE(CLONING)) {
        Bh__VolumeRecord clone = *begun;
        clone.state_sec = time(NULL);
        return bh_admin_commit(call, NULL, &clone.base);
    }
    const Bh__VolumeRecord *source =
        bh_admin_find_named_volume(call, request->tenant, request->origin_volume);
    if (!source)
        return -ENOENT;
    /* A late repeat must not make again what has been deleted since. */
    if (!begun && bh_admin_already_applied(call->realm, request))
        return 0;
    return record_clone(call, source);
}

int bh_admin_finish_clone(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_same_volume(call);
    if (!found || found->state == STATE(DELETED) ||
        (found->state == STATE(CLONING) && found->deletion))
        return bh_fail(call->error, -ECANCELED, "the clone was deleted meanwhile: make it again");
    Bh__VolumeRecord clone = *found;
    if (clone.state == STATE(CLONING))
        clone.state_sec = time(NULL);
    clone.state = STATE(READY);
    return bh_admin_commit(call, NULL, &clone.base);
}

/* Its record stays until the family has promised never to make it. */
int bh_admin_cancel_clone(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_same_volume(call);
    if (!found || bh_volume_state(found) != STATE(CLONING))
        return 0;
    Bh__DeletionRecord deletion = BH__DELETION_RECORD__INIT;
    Bh__VolumeRecord clone = *found;
    clone.deletion = &deletion;
    clone.state_sec = time(NULL);
    return bh_admin_commit(call, NULL, &clone.base);
}
