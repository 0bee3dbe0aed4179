/* The rules for tenants and volumes. */
#include "mds/realm/admin.h"

#include "common/log.h"
#include "mds/realm/access.h"
#include "mds/realm/backup.h"
#include "mds/realm/erase.h"
#include "mds/realm/name.h"
#include "mds/realm/network.h"

#include <string.h>
#include <time.h>

#define KEY_REFERENCE_MAX_BYTES 1024
#define FIRST_VOLUME 1
#define TENANT_MAX_VOLUMES 1024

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

static bool changes(const Bh__AdminRequest *request, const char *field)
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
        bh_admin_check_new(call, call->realm->tenants, BH_REALM_MAX_TENANTS, "tenant", tenant.name);
    return status < 0 ? status : bh_admin_commit(call, NULL, &tenant.base);
}

int bh_admin_set_tenant(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const struct bh_tenant *found =
        bh_admin_find(call, call->realm->tenants, "tenant", request->tenant);
    if (!found)
        return -ENOENT;
    Bh__TenantRecord tenant = *found->record;
    if (changes(request, "quota_bytes"))
        tenant.quota_bytes = request->quota_bytes;
    if (changes(request, "quota_inodes"))
        tenant.quota_inodes = request->quota_inodes;
    int status = check_changes(call, (const char *[]){"quota_bytes", "quota_inodes", NULL});
    return status < 0 ? status : bh_admin_commit(call, NULL, &tenant.base);
}

int bh_admin_delete_tenant(struct bh_admin_call *call)
{
    const char *name = call->request->tenant;
    const struct bh_tenant *tenant = bh_admin_find(call, call->realm->tenants, "tenant", name);
    if (!tenant)
        return -ENOENT;
    if (tenant->volume_count > 0)
        return bh_fail(call->error, -EBUSY, "tenant %s still has volumes: delete them first", name);
    bh_realm_access_forget(call->realm, name, NULL);
    bh_realm_network_forget(call->realm, name);
    bh_realm_erase_forget(call->realm, name);
    return bh_admin_commit(call, &tenant->record->base, NULL);
}

static bool has_used(const Bh__VolumeRecord *volume, const char *reference)
{
    for (size_t i = 0; i < volume->n_other_key_references; i++) {
        if (strcmp(volume->other_key_references[i], reference) == 0)
            return true;
    }
    return strcmp(volume->key_reference, reference) == 0;
}

/* The message names no volume of another tenant. */
static int check_reference(struct bh_admin_call *call, const Bh__VolumeRecord *own)
{
    const char *reference = call->request->key_reference;
    g_autofree char *flat = g_strdup(reference);
    bh_log_flatten(flat);
    if (!reference[0] || strlen(reference) > KEY_REFERENCE_MAX_BYTES ||
        !g_utf8_validate(reference, -1, NULL) || strcmp(flat, reference) != 0)
        return bh_fail(call->error, -EINVAL,
                       "an encrypted volume needs a key reference: give one line of text, of up to "
                       "%d bytes",
                       KEY_REFERENCE_MAX_BYTES);
    for (GTreeNode *at = g_tree_node_first(call->realm->volumes); at; at = g_tree_node_next(at)) {
        const Bh__VolumeRecord *other = g_tree_node_value(at);
        if (other == own || !has_used(other, reference))
            continue;
        if (strcmp(other->tenant, call->request->tenant) != 0)
            return bh_fail(call->error, -EINVAL,
                           "another volume already uses that key: give each volume its own");
        return bh_fail(call->error, -EINVAL,
                       "volume %s/%s already uses that key: give each volume its own",
                       other->tenant, other->name);
    }
    if (bh_realm_erase_awaits_key(call->realm, reference))
        return bh_records_check(call->realm, call->error)
                   ?: bh_fail(call->error, -EINVAL,
                              "an erasure is about to destroy that key: give the volume a new one");
    return 0;
}

static int check_cipher(struct bh_admin_call *call)
{
    if ((uint32_t)call->request->cipher > BH__CIPHER__NO_CIPHER)
        return bh_fail(call->error, -EINVAL, "the MDS does not know that cipher: upgrade it");
    if (call->request->cipher != BH__CIPHER__NO_CIPHER)
        return check_reference(call, NULL);
    return call->request->key_reference[0]
               ? bh_fail(call->error, -EINVAL,
                         "a volume with no cipher has no key: leave the key out")
               : 0;
}

int bh_admin_check_volume(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    struct bh_realm *realm = call->realm;
    int status = bh_name_check("volume", request->name, call->error);
    if (status < 0)
        return status;
    if (!bh_admin_find(call, realm->storagesets, "StorageSet", request->storageset))
        return -ENOENT;
    if (bh_model_volume(realm, request->tenant, request->name))
        return bh_fail(call->error, -EEXIST, "volume %s/%s already exists: choose another name",
                       request->tenant, request->name);
    const struct bh_tenant *tenant = g_tree_lookup(realm->tenants, request->tenant);
    if (tenant && tenant->volume_count >= TENANT_MAX_VOLUMES)
        return bh_fail(call->error, -ENOSPC, "a tenant has at most %d volumes: delete one first",
                       TENANT_MAX_VOLUMES);
    if (g_tree_nnodes(realm->volumes) >= BH_REALM_MAX_VOLUMES ||
        call->header.last_family == UINT32_MAX)
        return bh_fail(call->error, -ENOSPC, "a realm has at most %d volumes: delete one first",
                       BH_REALM_MAX_VOLUMES);
    return check_cipher(call);
}

int bh_admin_make_volume(struct bh_admin_call *call, Bh__Credential *credential)
{
    const Bh__AdminRequest *request = call->request;
    struct bh_realm *realm = call->realm;
    const struct bh_storageset *set = g_tree_lookup(realm->storagesets, request->storageset);
    Bh__VolumeRecord volume = BH__VOLUME_RECORD__INIT;
    volume.family = (uint64_t)set->record->id << 32 | ++call->header.last_family;
    volume.volume = FIRST_VOLUME;
    volume.tenant = request->tenant;
    volume.name = request->name;
    volume.cipher = request->cipher;
    volume.key_reference = request->key_reference;
    volume.quota_bytes = request->quota_bytes;
    volume.quota_inodes = request->quota_inodes;
    volume.protect = request->protect;
    volume.audit_opens = request->audit_opens;
    volume.created_sec = time(NULL);
    volume.credentials = &credential;
    volume.last_credential = volume.n_credentials = credential != NULL;
    /* The id is spent first, since other MDS may keep what a failed attempt leaves. */
    bh_records_put(realm, &call->header.base);
    int status = bh_records_commit(realm, call->error);
    if (status < 0)
        return status;
    call->header.id = realm->header->id;
    Bh__VolumeInfo info = bh_export_volume(realm, &volume);
    status = bh_families_create(realm->families, &info, request->root_uid, request->root_gid,
                                call->error);
    if (status < 0)
        return status;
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

int bh_admin_set_volume(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    const Bh__VolumeRecord *found = bh_admin_find_volume(call);
    if (!found)
        return -ENOENT;
    Bh__VolumeRecord volume = *found;
    if (changes(request, "quota_bytes"))
        volume.quota_bytes = request->quota_bytes;
    if (changes(request, "quota_inodes"))
        volume.quota_inodes = request->quota_inodes;
    if (changes(request, "protect"))
        volume.protect = request->protect;
    if (changes(request, "audit_opens"))
        volume.audit_opens = request->audit_opens;
    int status = check_changes(
        call, (const char *[]){"quota_bytes", "quota_inodes", "protect", "audit_opens", NULL});
    return status < 0 ? status : bh_admin_commit(call, NULL, &volume.base);
}

int bh_admin_check_unprotected(const Bh__VolumeRecord *volume, struct bh_error *error)
{
    if (!volume->protect)
        return 0;
    return bh_fail(error, -EBUSY,
                   "volume %s/%s is protected: first run `bulkhead volume set %s/%s --protect off`",
                   volume->tenant, volume->name, volume->tenant, volume->name);
}

int bh_admin_delete_volume(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *volume = bh_admin_find_volume(call);
    if (!volume)
        return -ENOENT;
    Bh__TombstoneRecord tombstone = BH__TOMBSTONE_RECORD__INIT;
    tombstone.family = volume->family;
    int status = bh_admin_check_unprotected(volume, call->error);
    if (status == 0)
        status = bh_realm_backup_allows_delete(call->realm, tombstone.family, call->error);
    if (status == 0)
        status = bh_families_retire(call->realm->families, tombstone.family, call->error);
    if (status < 0)
        return status;
    bh_realm_access_forget(call->realm, volume->tenant, volume->name);
    status = bh_admin_commit(call, &volume->base, &tombstone.base);
    if (status < 0)
        return status;
    bh_link_sweep(call->realm, tombstone.family);
    bh_families_erase(call->realm->families, tombstone.family);
    return 0;
}

/* An old copy of the disks opens under any key that ever wrapped the volume's, so all are kept. */
int bh_admin_reserve_key(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_find_volume(call);
    if (!found)
        return -ENOENT;
    if (found->cipher == BH__CIPHER__NO_CIPHER)
        return bh_fail(call->error, -EINVAL, "a volume with no cipher has no key to wrap");
    int status = check_reference(call, found);
    if (status < 0 || has_used(found, call->request->key_reference))
        return status;
    size_t count = found->n_other_key_references;
    if (count == BH_VOLUME_MAX_KEY_REFERENCES)
        return bh_fail(call->error, -ENOSPC,
                       "a volume's key can be rewrapped under at most %d others: copy its files to "
                       "a new volume",
                       BH_VOLUME_MAX_KEY_REFERENCES);
    Bh__VolumeRecord volume = *found;
    volume.other_key_references = bh_arena_take(call->arena, count + 1, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        volume.other_key_references[i] = found->other_key_references[i];
    volume.other_key_references[volume.n_other_key_references++] = call->request->key_reference;
    return bh_admin_commit(call, NULL, &volume.base);
}

int bh_admin_set_key(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_find_volume(call);
    if (!found)
        return -ENOENT;
    Bh__VolumeRecord volume = *found;
    volume.key_reference = call->request->key_reference;
    if (!has_used(found, volume.key_reference))
        return bh_fail(call->error, -EINVAL, "that key was never reserved: start the rewrap again");
    size_t count = found->n_other_key_references;
    volume.other_key_references = bh_arena_take(call->arena, count, sizeof(char *));
    for (size_t i = 0; i < count; i++) {
        char *other = found->other_key_references[i];
        volume.other_key_references[i] =
            strcmp(other, volume.key_reference) == 0 ? found->key_reference : other;
    }
    return bh_admin_commit(call, NULL, &volume.base);
}
