/* Finding a volume, and saying what state it is in. */
#include "mds/realm/admin.h"

#include "mds/qos/rates.h"
#include "mds/realm/name.h"

#include <time.h>

#define STATE(name) BH__VOLUME_STATE__##name

Bh__VolumeRecord *bh_admin_find_named_volume(struct bh_admin_call *call, const char *tenant,
                                             const char *name)
{
    Bh__VolumeRecord *volume = bh_model_volume(call->realm, tenant, name);
    if (!volume && bh_name_check("tenant", tenant, call->error) == 0 &&
        bh_name_check("volume", name, call->error) == 0)
        bh_error_set(call->error, "there is no volume %s/%s: see `bulkhead volume list`", tenant,
                     name);
    return volume;
}

Bh__VolumeRecord *bh_admin_find_volume(struct bh_admin_call *call)
{
    return bh_admin_find_named_volume(call, call->request->tenant, call->request->name);
}

Bh__VolumeRecord *bh_admin_same_volume(const struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    Bh__VolumeRecord *volume = bh_model_volume(call->realm, request->tenant, request->name);
    return volume && volume->family == request->family && volume->volume == request->volume_id
               ? volume
               : NULL;
}

Bh__VolumeRecord *bh_admin_find_same_volume(struct bh_admin_call *call)
{
    Bh__VolumeRecord *volume = bh_admin_same_volume(call);
    if (!volume)
        bh_error_set(call->error, "volume %.64s/%.64s has been deleted: see `bulkhead volume list`",
                     call->request->tenant, call->request->name);
    return volume;
}

int bh_describe_same_volume(struct bh_admin_call *call)
{
    return bh_admin_same_volume(call) ? bh_describe_volumes(call) : 0;
}

char *bh_volume_advice(const Bh__VolumeRecord *volume, GPtrArray *arena)
{
    Bh__VolumeState state = bh_volume_state(volume);
    if (state == STATE(READY))
        return "";
    if (state == STATE(CLONING))
        return bh_arena_keep(arena, g_strdup_printf("is being cloned from %s: wait, repeat "
                                                    "`bulkhead volume clone`, or delete it",
                                                    volume->origin));
    if (state == STATE(DELETING) && volume->deletion->given_up)
        return "is given up, but shares its stopped store with other volumes: it goes when they "
               "are given up too, or when the store is served again";
    if (state == STATE(DELETING))
        return "is being deleted: wait, or repeat `bulkhead volume delete`";
    if (volume->emptied_sec)
        return "is deleted, and keeps its name while a backup may have it: delete those backups, "
               "or see `bulkhead backup release`";
    return "is deleted, and keeps its name while its snapshots remain: remove them with `bulkhead "
           "volume delete --snapshots`";
}

int bh_admin_refuse_state(struct bh_admin_call *call, const Bh__VolumeRecord *volume, int status)
{
    return bh_fail(call->error, status, "volume %s/%s %s", volume->tenant, volume->name,
                   bh_volume_advice(volume, call->arena));
}

/* `volume list` leaves deleted volumes out, so if only those are left, one is named. */
int bh_admin_refuse_occupied(struct bh_admin_call *call, const char *noun, const char *name,
                             const struct bh_storageset *set)
{
    const Bh__VolumeRecord *deleted = NULL;
    for (GTreeNode *at = g_tree_node_first(call->realm->volumes); at; at = g_tree_node_next(at)) {
        const Bh__VolumeRecord *volume = g_tree_node_value(at);
        if (set ? bh_model_storageset_of(call->realm, volume->family) != set
                : !g_str_equal(volume->tenant, name))
            continue;
        if (bh_volume_state(volume) != STATE(DELETED))
            return bh_fail(call->error, -EBUSY, "%s %s still has volumes: delete them first", noun,
                           name);
        deleted = volume;
    }
    bh_assert(deleted);
    return bh_fail(call->error, -EBUSY, "%s %s still has %s/%s, which %s", noun, name,
                   deleted->tenant, deleted->name, bh_volume_advice(deleted, call->arena));
}

int bh_admin_check_settled(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    return volume->deletion || volume->state == STATE(CLONING)
               ? bh_admin_refuse_state(call, volume, -EBUSY)
               : 0;
}

int bh_admin_check_served(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    struct bh_family_stats stats = bh_families_stats(call->realm->families, volume->family);
    return stats.failure.text[0] ? bh_fail(call->error, -EBUSY, "volume %s/%s is stopped: %s",
                                           volume->tenant, volume->name, stats.failure.text)
                                 : 0;
}

/* What only waits for backups to go needs no tending, unless a restore has brought it back. */
static bool is_tended(struct bh_realm *realm, const Bh__VolumeRecord *volume)
{
    if (volume->emptied_sec && !volume->deletion) {
        struct bh_volume_stats left =
            bh_families_volume_stats(realm->families, volume->family, volume->volume);
        return left.inodes || left.snapshots ||
               bh_admin_check_unheld(realm, volume, &(struct bh_error){0}) == 0;
    }
    return volume->n_schedule || volume->abandon_after_sec ||
           bh_volume_state(volume) != STATE(READY);
}

bool bh_describe_lists_volume(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    if (call->request->which == BH__ADMIN_REQUEST__WHICH__TENDED)
        return is_tended(call->realm, volume);
    return call->request->which == BH__ADMIN_REQUEST__WHICH__ALL ||
           bh_volume_state(volume) != STATE(DELETED);
}

static void add_figures(struct bh_admin_call *call, Bh__VolumeStatus *status)
{
    struct bh_families *families = call->realm->families;
    struct bh_family_stats family = bh_families_stats(families, status->family);
    struct bh_volume_stats own = bh_families_volume_stats(families, status->family, status->id);
    status->failure = bh_arena_keep(call->arena, g_strdup(family.failure.text));
    status->held_bytes = family.used_bytes;
    status->compacting = family.compacting;
    status->compacted_bytes = family.compacted_bytes;
    status->used_bytes = own.used_bytes;
    status->own_bytes = own.own_bytes;
    status->inodes = own.inodes;
    status->clients = status->failure[0] ? 0 : own.clients;
    status->snapshots = own.snapshots;
    status->last_used_sec = status->clients ? time(NULL) : own.last_used_sec;
    status->retained_until_sec = own.retained_until_sec;
}

static void add_state(struct bh_admin_call *call, const struct bh_ledger *ledger,
                      const Bh__VolumeRecord *volume, Bh__VolumeStatus *status)
{
    status->state = bh_volume_state(volume);
    status->state_sec = volume->state_sec;
    if (status->state != STATE(READY))
        status->advice = bh_arena_keep(
            call->arena, g_strconcat("it ", bh_volume_advice(volume, call->arena), NULL));
    status->origin = volume->origin;
    if (status->state == STATE(CLONING))
        status->origin_id = bh_ledger_volume(ledger, volume->origin_volume) ? volume->origin_volume
                                                                            : volume->volume;
    if (volume->deletion) {
        status->with_snapshots = volume->deletion->with_snapshots;
        status->unused_since_sec = volume->deletion->unused_since_sec;
    }
    status->abandoned_sec = volume->abandoned_sec;
}

static void add_qos(struct bh_admin_call *call, const Bh__VolumeRecord *volume,
                    Bh__VolumeStatus *status)
{
    struct bh_rates rates = bh_rates_of(volume->qos);
    status->max_bandwidth = rates.max[BH_RESOURCE_BYTES];
    status->min_bandwidth = rates.min[BH_RESOURCE_BYTES];
    status->max_iops = rates.max[BH_RESOURCE_OPS];
    status->min_iops = rates.min[BH_RESOURCE_OPS];
    status->max_metadata_ops = rates.max[BH_RESOURCE_METADATA];
    status->min_metadata_ops = rates.min[BH_RESOURCE_METADATA];
    status->weight = (uint32_t)rates.weight;
    struct bh_rates allowance = bh_rates_of(volume->allowance);
    status->allowance = bh_arena_take(call->arena, 1, sizeof *status->allowance);
    *status->allowance = bh_rates_message(&allowance);
}

Bh__VolumeStatus *bh_describe_volume(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    const struct bh_ledger *ledger = bh_model_ledger(call->realm, volume->family);
    const Bh__FamilyRecord *family = ledger->record;
    Bh__VolumeStatus *status = bh_arena_message(call->arena, &bh__volume_status__descriptor);
    status->tenant = volume->tenant;
    status->name = volume->name;
    status->family = volume->family;
    status->id = volume->volume;
    status->created_sec = volume->created_sec;
    status->family_volumes = ledger->volumes->len;
    status->storageset = bh_model_storageset_of(call->realm, volume->family)->record->name;
    status->cipher = (Bh__Cipher)family->cipher;
    status->key_reference = family->key_reference;
    status->other_key_references = family->other_key_references;
    status->n_other_key_references = family->n_other_key_references;
    status->quota_bytes = family->quota_bytes;
    status->quota_inodes = family->quota_inodes;
    status->protect = volume->protect;
    status->audit_opens = volume->audit_opens;
    status->retention_sec = volume->retention_sec;
    status->schedule = volume->schedule;
    status->n_schedule = volume->n_schedule;
    status->abandon_after_sec = volume->abandon_after_sec;
    status->reclaim_after_sec = volume->reclaim_after_sec;
    add_qos(call, volume, status);
    add_state(call, ledger, volume, status);
    add_figures(call, status);
    return status;
}

void bh_describe_tenant_usage(struct bh_admin_call *call, Bh__TenantStatus *status)
{
    const struct bh_realm *realm = call->realm;
    g_autofree char *prefix = g_strconcat(status->name, "/", NULL);
    for (GTreeNode *at = g_tree_lower_bound(realm->volumes, prefix);
         at && g_str_has_prefix(g_tree_node_key(at), prefix); at = g_tree_node_next(at)) {
        const Bh__VolumeRecord *volume = g_tree_node_value(at);
        status->volumes += bh_volume_state(volume) != STATE(DELETED);
        if (volume != bh_model_ledger(realm, volume->family)->volumes->pdata[0])
            continue;
        struct bh_family_stats stats = bh_families_stats(realm->families, volume->family);
        status->used_bytes += stats.used_bytes;
        status->inodes += stats.inodes;
    }
}
