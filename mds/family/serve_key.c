/* The volume's wrapped key, and the reference to the key that wraps it. */
#include "mds/family/calls.h"

#include "mds/family/admission.h"
#include "mds/family/kin.h"
#include "mds/family/trail.h"

static int get_stored(struct bh_family *family, enum bh_tag tag, ProtobufCBinaryData *value)
{
    g_autoptr(GBytes) stored = NULL;
    *value = (ProtobufCBinaryData){0};
    int result = bh_store_get(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(tag), &stored);
    if (result)
        return result == -ENOENT ? 0 : result;
    const void *data = g_bytes_get_data(stored, &value->len);
    value->data = bh_arena_copy(&family->outbox.arena, data, value->len);
    return 0;
}

int bh_serve_key_reference(struct bh_family *family, char **reference)
{
    ProtobufCBinaryData stored;
    int result = get_stored(family, BH_TAG_KEY_SOURCE, &stored);
    g_autofree char *text = stored.len ? g_strndup((const char *)stored.data, stored.len) : NULL;
    *reference = text ? bh_arena_text(&family->outbox.arena, text) : family->info->key_reference;
    return result;
}

int bh_serve_volume(struct bh_family *family, const struct bh_served_call *call, Bh__Reply *reply)
{
    Bh__VolumeInfo *volume = reply->volume = BH_ARENA_CLONE(&family->outbox.arena, *family->info);
    const Bh__Credential *credential = bh_admission_credential(family, call->peer);
    const struct bh_branch *branch = bh_kin_branch(family, call->session->volume);
    volume->volume = call->session->volume;
    volume->snapshot_id = call->session->snapshot;
    volume->retention_sec = branch ? branch->record.retention_sec : 0;
    volume->read_only = (credential && credential->read_only) || (branch && branch->record.closed);
    volume->root_squash = credential && credential->root_squash;
    return bh_serve_key_reference(family, &volume->key_reference)
               ?: get_stored(family, BH_TAG_WRAPPED_KEY, &volume->wrapped_key);
}

static bool same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}

/* Always together: after a restore of the family alone, the realm may have a later reference. */
static void store_pair(struct bh_family *family, ProtobufCBinaryData wrapped, const char *reference)
{
    bh_store_put(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_WRAPPED_KEY),
                 (struct bh_slice){wrapped.data, wrapped.len});
    if (reference[0])
        bh_store_put(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_KEY_SOURCE),
                     (struct bh_slice){reference, strlen(reference)});
    bh_family_commit(family);
}

static int refuse(const struct bh_family *family, struct bh_served_call *call, const char *why)
{
    bh_error_set(&call->error, "%s", why);
    bh_trail_refusal(family, call);
    return -EACCES;
}

static int replace(struct bh_family *family, struct bh_served_call *call,
                   const Bh__VolumeInfo *stored)
{
    const Bh__StoreKey *request = call->request->store_key;
    const char *reference = request->key_reference;
    enum bh_role role = bh_peer_origin(call->peer)->identity.role;
    if (role != BH_ROLE_ADMIN && role != BH_ROLE_MDS)
        return refuse(family, call, "a mount cannot rewrap the key: ask an admin");
    if (stored->cipher == BH__CIPHER__NO_CIPHER)
        return bh_fail(&call->error, -EINVAL, "the volume is not encrypted, so it has no key");
    if (!reference[0] || strlen(reference) > BH_KEY_SOURCE_MAX_BYTES ||
        !g_utf8_validate(reference, -1, NULL))
        return bh_fail(&call->error, -EINVAL, "a key reference is text of 1 to %d bytes",
                       BH_KEY_SOURCE_MAX_BYTES);
    if (same_bytes(stored->wrapped_key, request->wrapped_key) &&
        g_str_equal(stored->key_reference, reference))
        return 0;
    if (!same_bytes(stored->wrapped_key, request->replaces))
        return bh_fail(&call->error, -ESTALE,
                       "the volume's key was rewrapped meanwhile: try again");
    store_pair(family, request->wrapped_key, reference);
    return 0;
}

int bh_serve_store_key(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__StoreKey *request = call->request->store_key;
    if (!request->wrapped_key.len || request->wrapped_key.len > BH_STORED_KEY_MAX_BYTES)
        return bh_fail(&call->error, -EINVAL, "the wrapped key is malformed: upgrade the client");
    int result = bh_serve_volume(family, call, reply);
    if (result)
        return result;
    if (request->key_reference[0] || request->replaces.len)
        return replace(family, call, reply->volume) ?: bh_serve_volume(family, call, reply);
    if (reply->volume->wrapped_key.len)
        return 0;
    if (reply->volume->read_only)
        return refuse(family, call,
                      "a read-only credential cannot give the volume its key: mount it once with "
                      "one that may write");
    store_pair(family, request->wrapped_key, reply->volume->key_reference);
    return bh_serve_volume(family, call, reply);
}
