/* Mount credentials, renewing any certificate, and onboarding, which ends in a credential. */
#include "mds/realm/admin.h"

#include "mds/realm/name.h"
#include "mds/realm/network.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#define LABEL_MAX_BYTES 128
#define DEFAULT_LIFE_SEC (365 * 86400U)
#define LEAST_LIFE_SEC 10U
#define MOST_LIFE_SEC (3650 * 86400U)
#define ONBOARD_LABEL "onboarding"

static int read_wish(struct bh_admin_call *call, Bh__Credential *wish)
{
    const Bh__AdminRequest *request = call->request;
    *wish = request->credential ? *request->credential : (Bh__Credential)BH__CREDENTIAL__INIT;
    wish->base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&bh__credential__descriptor);
    if (!wish->label[0] && request->verb == BH__ADMIN_REQUEST__VERB__VOLUME_ONBOARD)
        wish->label = ONBOARD_LABEL;
    wish->id = 1;
    wish->volume = BH_FIRST_VOLUME;
    wish->created_sec = time(NULL);
    wish->life_sec = wish->life_sec ? wish->life_sec : DEFAULT_LIFE_SEC;
    if (!bh_text_is_line(wish->label, LABEL_MAX_BYTES))
        return bh_fail(call->error, -EINVAL, "a label is one line of text, of up to %d bytes",
                       LABEL_MAX_BYTES);
    if (wish->life_sec < LEAST_LIFE_SEC || wish->life_sec > MOST_LIFE_SEC)
        return bh_fail(call->error, -EINVAL, "a certificate's life is from %u to %u seconds",
                       LEAST_LIFE_SEC, MOST_LIFE_SEC);
    return bh_public_key_check(request->public_key.data, request->public_key.len, call->error);
}

static Bh__Credential *find_labelled(const Bh__VolumeRecord *volume, const char *label)
{
    for (size_t i = 0; label[0] && i < volume->n_credentials; i++) {
        if (strcmp(volume->credentials[i]->label, label) == 0)
            return volume->credentials[i];
    }
    return NULL;
}

/* A label names one credential, so a repeat, or one more host, gets a certificate for the same. */
static int add_credential(struct bh_admin_call *call, const Bh__VolumeRecord *found,
                          Bh__Credential wish)
{
    const Bh__Credential *same = find_labelled(found, wish.label);
    if (same && (same->root_squash != wish.root_squash || same->read_only != wish.read_only ||
                 same->life_sec != wish.life_sec))
        return bh_fail(call->error, -EEXIST,
                       "the credential '%s' exists with other options: choose another label",
                       wish.label);
    if (same)
        return 0;
    const struct bh_ledger *ledger = bh_model_ledger(call->realm, found->family);
    if (bh_ledger_credential_count(ledger) >= BH_FAMILY_MAX_CREDENTIALS)
        return bh_fail(call->error, -ENOSPC,
                       "a volume and its clones have at most %d credentials in all: revoke one, or "
                       "reuse a label",
                       BH_FAMILY_MAX_CREDENTIALS);
    if (found->n_credentials == BH_VOLUME_MAX_CREDENTIALS)
        return bh_fail(call->error, -ENOSPC,
                       "a volume has at most %d credentials: revoke one, or reuse a label",
                       BH_VOLUME_MAX_CREDENTIALS);
    Bh__VolumeRecord volume = *found;
    volume.credentials = bh_arena_take(call->arena, found->n_credentials + 1, sizeof(void *));
    for (size_t i = 0; i < found->n_credentials; i++)
        volume.credentials[i] = found->credentials[i];
    Bh__FamilyRecord family = *ledger->record;
    wish.id = ++family.last_credential;
    wish.volume = volume.volume;
    volume.credentials[volume.n_credentials++] = &wish;
    bh_records_put(call->realm, &family.base);
    return bh_admin_commit(call, NULL, &volume.base);
}

static int certify(struct bh_admin_call *call, uint64_t family, Bh__Credential *credential)
{
    g_autofree char *name = bh_mount_name_format(
        (struct bh_mount_name){.family = family, .credential = credential->id});
    call->reply->credentials = bh_arena_take(call->arena, 1, sizeof(void *));
    call->reply->credentials[call->reply->n_credentials++] = credential;
    return bh_admin_issue_for(call, BH_ROLE_MOUNT, name, credential->life_sec);
}

/* Without a label, that is the request's own token, so that a retry finds its credential. */
static int read_labelled_wish(struct bh_admin_call *call, Bh__Credential *wish)
{
    int status = read_wish(call, wish);
    ProtobufCBinaryData token = call->request->request_token;
    if (status < 0 || wish->label[0])
        return status;
    g_autofree char *digest = g_compute_checksum_for_data(
        G_CHECKSUM_SHA256, token.len ? token.data : call->request->public_key.data,
        token.len ? token.len : call->request->public_key.len);
    wish->label = bh_arena_keep(call->arena, g_strdup_printf("unnamed-%.16s", digest));
    return 0;
}

int bh_admin_add_credential(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *volume = bh_admin_find_volume(call);
    Bh__Credential wish;
    int status = volume ? read_labelled_wish(call, &wish) : -ENOENT;
    return status ?: bh_admin_check_settled(call, volume) ?: add_credential(call, volume, wish);
}

int bh_admin_answer_credential(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *volume = bh_admin_find_volume(call);
    Bh__Credential wish;
    int status = volume ? read_labelled_wish(call, &wish) : -ENOENT;
    if (status < 0)
        return status;
    Bh__Credential *credential = find_labelled(volume, wish.label);
    if (!credential)
        return bh_fail(call->error, -ENOENT, "the credential has been revoked: ask for a new one");
    status = certify(call, volume->family, credential);
    if (status == 0)
        status = bh_describe_tenants(call); /* for its network */
    return status < 0 ? status : bh_describe_volumes(call);
}

int bh_admin_list_credentials(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *volume = bh_admin_find_volume(call);
    if (!volume)
        return -ENOENT;
    call->reply->credentials = volume->credentials;
    call->reply->n_credentials = volume->n_credentials;
    return 0;
}

int bh_admin_revoke_credential(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *found = bh_admin_find_volume(call);
    if (!found)
        return -ENOENT;
    uint64_t id = call->request->credential ? call->request->credential->id : 0;
    if (!bh_volume_credential(found, id))
        return bh_fail(call->error, -ENOENT,
                       "%s/%s has no credential %" PRIu64 ": see `bulkhead credential list`",
                       found->tenant, found->name, id);
    Bh__VolumeRecord volume = *found;
    volume.credentials = bh_arena_take(call->arena, found->n_credentials, sizeof(void *));
    volume.n_credentials = 0;
    for (size_t i = 0; i < found->n_credentials; i++) {
        if (found->credentials[i]->id != id)
            volume.credentials[volume.n_credentials++] = found->credentials[i];
    }
    return bh_admin_commit(call, NULL, &volume.base);
}

static Bh__Credential *find_shown(struct bh_admin_call *call, const Bh__VolumeRecord **volume)
{
    struct bh_mount_name name = bh_mount_name_of_actor(call->request->name);
    *volume = bh_model_volume_opened_by(call->realm, name);
    Bh__Credential *credential = bh_volume_credential(*volume, name.credential);
    if (!credential)
        bh_error_set(call->error, "this credential has been revoked: ask for a new one");
    return credential;
}

int bh_admin_identify_credential(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *volume;
    if (!find_shown(call, &volume))
        return -EACCES;
    Bh__AdminRequest own = BH__ADMIN_REQUEST__INIT;
    own.tenant = volume->tenant;
    own.name = volume->name;
    struct bh_admin_call inner = *call;
    inner.request = &own;
    return bh_describe_volumes(&inner);
}

int bh_admin_renew(struct bh_admin_call *call)
{
    g_auto(GStrv) parts = g_strsplit(call->request->name, ":", 2);
    const char *role = g_strv_length(parts) == 2 ? parts[0] : "";
    if (g_str_equal(role, bh_role_name(BH_ROLE_ADMIN)))
        return bh_admin_issue(call, BH_ROLE_ADMIN, parts[1]);
    if (g_str_equal(role, bh_role_name(BH_ROLE_NODE)) &&
        g_tree_lookup(call->realm->nodes, parts[1]))
        return bh_admin_issue(call, BH_ROLE_NODE, parts[1]);
    if (!g_str_equal(role, bh_role_name(BH_ROLE_MOUNT)))
        return bh_fail(
            call->error, -EACCES,
            "only the certificate of a mount, an admin or a present node can be renewed");
    const Bh__VolumeRecord *volume;
    Bh__Credential *credential = find_shown(call, &volume);
    return credential ? certify(call, volume->family, credential) : -EACCES;
}

static int check_same(struct bh_admin_call *call, const Bh__VolumeRecord *volume)
{
    const Bh__AdminRequest *request = call->request;
    if (bh_volume_state(volume) != BH__VOLUME_STATE__READY)
        return bh_admin_check_volume_name(call);
    const Bh__FamilyRecord *family = bh_model_ledger(call->realm, volume->family)->record;
    const char *set = bh_model_storageset_of(call->realm, volume->family)->record->name;
    const char *other = strcmp(set, request->storageset) != 0                        ? "StorageSet"
                        : family->cipher != (uint32_t)request->cipher                ? "cipher"
                        : strcmp(family->key_reference, request->key_reference) != 0 ? "key"
                        : family->quota_bytes != request->quota_bytes ||
                                family->quota_inodes != request->quota_inodes
                            ? "quota"
                        : volume->retention_sec != request->retention_sec ? "retention"
                        : !bh_admin_has_settings(request, volume)         ? "setting"
                                                                          : NULL;
    return other ? bh_fail(call->error, -EEXIST,
                           "volume %s/%s exists with another %s: choose another name, or change "
                           "that volume",
                           volume->tenant, volume->name, other)
                 : 0;
}

/* All is checked before the first commit. After a crash between two, a repeat does the rest. */
int bh_admin_onboard(struct bh_admin_call *call)
{
    const Bh__AdminRequest *request = call->request;
    struct bh_realm *realm = call->realm;
    const Bh__VolumeRecord *volume = bh_model_volume(realm, request->tenant, request->name);
    bool new_tenant = !g_tree_lookup(realm->tenants, request->tenant);
    Bh__Credential wish;
    int status = read_wish(call, &wish);
    if (status == 0 && new_tenant)
        status = bh_admin_check_new(call, realm->tenants, BH_REALM_MAX_TENANTS, "tenant",
                                    request->tenant);
    if (status == 0)
        status = volume ? check_same(call, volume) : bh_admin_check_volume(call);
    if (status == 0 && request->network)
        status = bh_realm_network_check(realm, request->tenant, request->network, call->error);

    if (status == 0 && new_tenant) {
        Bh__TenantRecord tenant = BH__TENANT_RECORD__INIT;
        tenant.name = request->tenant;
        bh_records_put(realm, &tenant.base);
        status = bh_records_commit(realm, call->error);
    }
    if (status == 0 && request->network)
        status = bh_realm_network_ensure(realm, request->tenant, request->network, call->error);
    if (status < 0)
        return status;
    call->header = *realm->header;
    call->reply->created = !volume;
    return volume ? add_credential(call, volume, wish) : bh_admin_make_volume(call, &wish);
}
