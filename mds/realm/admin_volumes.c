/* The rules for tenants and volumes. */
#include "mds/realm/admin.h"

#include "mds/realm/access.h"
#include "mds/realm/erase.h"
#include "mds/realm/name.h"
#include "mds/realm/network.h"

#include <string.h>
#include <time.h>

static int check_changes(struct bh_admin_call *call, const char *const *known)
{
    for (size_t i = 0; i < call->request->n_changes; i++) {
        if (!g_strv_contains(known, call->request->changes[i]))
            return bh_fail(call->error, -EINVAL, "'%.64s' cannot be set here: leave it out",
                           call->request->changes[i]);
    }
    return call->request->n_changes
               ? 0
               : bh_fail(call->error, -EINVAL, "there is nothing to set: name a setting");
}

bool bh_admin_changes(const Bh__AdminRequest *request, const char *field)
{
    for (size_t i = 0; i < request->n_changes; i++) {
        if (strcmp(request->changes[i], field) == 0)
            return true;
    }
    return false;
}

int bh_admin_create_tenant(struct bh_admin_call *call)
{
    Bh__TenantRecord tenant = BH__TENANT_RECORD__INIT;
    tenant.name = call->request->tenant;
    tenant.quota_bytes = call->request->quota_bytes;
    tenant.quota_inodes = call->request->quota_inodes;
    int status =
        bh_admin_check_new(call, call->realm->tenants, BH_REALM_MAX_TENANTS, "tenant", tenant.name)
            ?: bh_admin_read_default_qos(call, &tenant);
    return status < 0 ? status : bh_admin_commit(call, NULL, &tenant.base);
}

int bh_admin_set_tenant(struct bh_admin_call *call)
{
    static const char *const settings[] = {"quota_bytes",
                                           "quota_inodes",
                                           "default_max_bandwidth",
                                           "default_max_iops",
                                           "default_max_metadata_ops",
                                           NULL};
    const Bh__AdminRequest *request = call->request;
    const struct bh_tenant *found =
        bh_admin_find(call, call->realm->tenants, "tenant", request->tenant);
    if (!found)
        return -ENOENT;
    Bh__TenantRecord tenant = *found->record;
    if (bh_admin_changes(request, "quota_bytes"))
        tenant.quota_bytes = request->quota_bytes;
    if (bh_admin_changes(request, "quota_inodes"))
        tenant.quota_inodes = request->quota_inodes;
    int status = check_changes(call, settings) ?: bh_admin_read_default_qos(call, &tenant);
    return status < 0 ? status : bh_admin_commit(call, NULL, &tenant.base);
}

int bh_admin_delete_tenant(struct bh_admin_call *call)
{
    const char *name = call->request->tenant;
    const struct bh_tenant *tenant = bh_admin_find(call, call->realm->tenants, "tenant", name);
    if (!tenant)
        return -ENOENT;
    if (tenant->volume_count > 0)
        return bh_admin_refuse_occupied(call, "tenant", name, NULL);
    bh_realm_access_forget(call->realm, name, NULL);
    bh_realm_network_forget(call->realm, name);
    bh_realm_erase_forget(call->realm, name);
    return bh_admin_commit(call, &tenant->record->base, NULL);
}

int bh_admin_check_volume_name(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const struct bh_realm *realm = call->realm;
    const Bh__VolumeRecord *taken = bh_model_volume(realm, request->tenant, request->name);
    if (taken && bh_volume_state(taken) != BH__VOLUME_STATE__READY)
        return bh_fail(call->error, -EEXIST, "choose another name, since volume %s/%s %s",
                       taken->tenant, taken->name, bh_volume_advice(taken, call->arena));
    if (taken)
        return bh_fail(call->error, -EEXIST, "volume %s/%s already exists: choose another name",
                       taken->tenant, taken->name);
    const struct bh_tenant *tenant = g_tree_lookup(realm->tenants, request->tenant);
    if (tenant && tenant->volume_count >= BH_TENANT_MAX_VOLUMES)
        return bh_fail(call->error, -ENOSPC, "a tenant has at most %d volumes: delete one first",
                       BH_TENANT_MAX_VOLUMES);
    if (g_tree_nnodes(realm->volumes) >= BH_REALM_MAX_VOLUMES ||
        call->header.last_family == UINT32_MAX)
        return bh_fail(call->error, -ENOSPC, "a realm has at most %d volumes: delete one first",
                       BH_REALM_MAX_VOLUMES);
    return 0;
}

static int read_root(struct bh_admin_call *call, struct bh_root *root)
{
    const Bh__AdminRequest *request = call->request;
    guint64 mode = BH_ROOT_USUAL_MODE;
    if (*request->root_mode &&
        !g_ascii_string_to_unsigned(request->root_mode, 8, 0, 07777, &mode, NULL))
        return bh_fail(call->error, -EINVAL,
                       "'root_mode' cannot be '%.16s': write it in octal, such as 2775",
                       request->root_mode);
    /* To chown that id means "no change", and Linux refuses to write a file that has it. */
    if (request->root_uid == UINT32_MAX || request->root_gid == UINT32_MAX)
        return bh_fail(call->error, -EINVAL,
                       "no user or group has the id %u: give a lower 'root_uid' or 'root_gid'",
                       UINT32_MAX);
    *root = (struct bh_root){
        .uid = request->root_uid, .gid = request->root_gid, .mode = (uint32_t)mode};
    return 0;
}

int bh_admin_check_volume(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    int status = bh_name_check("volume", request->name, call->error);
    if (status < 0)
        return status;
    const struct bh_storageset *set =
        bh_admin_find(call, call->realm->storagesets, "StorageSet", request->storageset);
    if (!set)
        return -ENOENT;
    Bh__VolumeRecord trial = BH__VOLUME_RECORD__INIT;
    return bh_admin_check_volume_name(call) ?: read_root(call, &(struct bh_root){0})
               ?: bh_admin_read_settings(call, &trial) ?: bh_admin_first_qos(call, set, NULL, &trial)
               ?: bh_admin_check_cipher(call);
}

static Bh__FamilyRecord draft_family(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const struct bh_storageset *set = g_tree_lookup(call->realm->storagesets, request->storageset);
    Bh__FamilyRecord family = BH__FAMILY_RECORD__INIT;
    family.family = (uint64_t)set->record->id << 32 | ++call->header.last_family;
    family.tenant = request->tenant;
    family.cipher = request->cipher;
    family.key_reference = request->key_reference;
    family.quota_bytes = request->quota_bytes;
    family.quota_inodes = request->quota_inodes;
    family.created_sec = time(NULL);
    family.last_volume = BH_FIRST_VOLUME;
    return family;
}

int bh_admin_make_volume(struct bh_admin_call *call, Bh__Credential *credential)
{
    const Bh__AdminRequest *request = call->request;
    struct bh_realm *realm = call->realm;
    Bh__FamilyRecord family = draft_family(call);
    Bh__VolumeRecord volume = BH__VOLUME_RECORD__INIT;
    const struct bh_storageset *set = bh_model_storageset_of(realm, family.family);
    struct bh_root root = {0};
    int status = read_root(call, &root) ?:
        bh_admin_read_settings(call, &volume) ?: bh_admin_first_qos(call, set, NULL, &volume);
    if (status < 0)
        return status;
    volume.family = family.family;
    volume.volume = BH_FIRST_VOLUME;
    volume.tenant = request->tenant;
    volume.name = request->name;
    volume.state_sec = volume.created_sec = family.created_sec;
    volume.credentials = &credential;
    family.last_credential = volume.n_credentials = credential != NULL;
    /* The id is spent first, since other MDS may keep what a failed attempt leaves. */
    bh_records_put(realm, &call->header.base);
    status = bh_records_commit(realm, call->error);
    if (status < 0)
        return status;
    call->header.id = realm->header->id;
    Bh__VolumeInfo info = bh_export_family(realm, &family);
    info.retention_sec = volume.retention_sec;
    status = bh_families_create(realm->families, &info, root, call->error);
    if (status < 0)
        return status;
    bh_records_put(realm, &family.base);
    status = bh_admin_commit(call, NULL, &volume.base);
    /* The files stay, since the record may have reached the disk after all. */
    if (status < 0)
        bh_families_retire(realm->families, volume.family, &(struct bh_error){0});
    return status;
}

int bh_admin_create_volume(struct bh_admin_call *call)
{
    int status = bh_name_check("volume", call->request->name, call->error);
    if (status == 0 && !bh_admin_find(call, call->realm->tenants, "tenant", call->request->tenant))
        return -ENOENT;
    if (status == 0)
        status = bh_admin_check_volume(call);
    return status < 0 ? status : bh_admin_make_volume(call, NULL);
}

void bh_admin_warn_of_sharing(struct bh_admin_call *call, const struct bh_ledger *ledger,
                              const char *what)
{
    if (ledger->volumes->len > 1)
        bh_admin_warn(call,
                      "%s/%s shares its %s with %u other volume(s) of its family, so it has "
                      "changed for them too",
                      call->request->tenant, call->request->name, what, ledger->volumes->len - 1);
}

int bh_admin_set_volume(struct bh_admin_call *call)
{
    static const char *const settings[] = {
        "quota_bytes",       "quota_inodes",      "protect",          "audit_opens",   "schedule",
        "abandon_after_sec", "reclaim_after_sec", "max_bandwidth",    "min_bandwidth", "max_iops",
        "min_iops",          "max_metadata_ops",  "min_metadata_ops", "weight",        NULL};
    const Bh__AdminRequest *request = call->request;
    const Bh__VolumeRecord *found = bh_admin_find_volume(call);
    if (!found)
        return -ENOENT;
    if (bh_admin_changes(request, "retention_sec"))
        return bh_fail(call->error, -EINVAL,
                       "the retention is fixed when a volume is made: create another volume");
    Bh__VolumeRecord volume = *found;
    int status = check_changes(call, settings)
                     ?: bh_admin_check_settled(call, found) ?: bh_admin_read_settings(call, &volume) ?: bh_admin_change_qos(call, found, &volume);
    if (status < 0)
        return status;
    const struct bh_ledger *ledger = bh_model_ledger(call->realm, found->family);
    Bh__FamilyRecord family = *ledger->record;
    if (bh_admin_changes(request, "quota_bytes"))
        family.quota_bytes = request->quota_bytes;
    if (bh_admin_changes(request, "quota_inodes"))
        family.quota_inodes = request->quota_inodes;
    if (family.quota_bytes != ledger->record->quota_bytes ||
        family.quota_inodes != ledger->record->quota_inodes) {
        bh_admin_warn_of_sharing(call, ledger, "quota");
        bh_records_put(call->realm, &family.base);
    }
    return bh_admin_commit(call, NULL, &volume.base);
}
