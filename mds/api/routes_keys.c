/* A volume's wrapped key. It is wrapped and unwrapped by the caller, and opaque here. */
#include "mds/api/route.h"

#include <string.h>

#define KEY_PATH "/v1/tenants/{tenant}/volumes/{volume}/key"
#define RECORD_ATTEMPTS 4

static const char *const ciphers[] = {"aes-256-xts", "aes-256-gcm", "none", NULL};

static const struct bh_api_field key_fields[] = {
    {"realm", BH_API_BYTES, 0, "The wrapping is bound to this, the family and the cipher"},
    {"family", BH_API_ID},
    {"cipher", BH_API_TEXT, .choices = ciphers},
    {"key_reference", BH_API_TEXT, 0, "The outer key that mounts use"},
    {"wrapped_key", BH_API_BYTES, 0, "Empty until one is stored, or the volume is first mounted"},
    {0},
};

static const struct bh_api_field store_fields[] = {
    {"key_reference", BH_API_TEXT, BH_API_REQUIRED, "The volume's, which it was wrapped under"},
    {"wrapped_key", BH_API_BYTES, BH_API_REQUIRED},
    {0},
};

static const struct bh_api_field rewrap_fields[] = {
    {"key_reference", BH_API_TEXT, BH_API_REQUIRED, "The new outer key"},
    {"wrapped_key", BH_API_BYTES, BH_API_REQUIRED, "The same volume key, under the new one"},
    {"replaces", BH_API_BYTES, BH_API_REQUIRED, "The wrapped key that is stored now"},
    {0},
};

static int ask_family(struct bh_api_call *call, Bh__Request *request, const Bh__VolumeInfo **volume)
{
    Bh__Reply *reply = NULL;
    int rc = bh_api_ask_volume(call, request, &reply);
    if (rc < 0)
        return rc;
    *volume = reply->volume;
    return *volume ? 0
                   : bh_fail(&call->error, -EPROTO,
                             "the volume's MDS sent a malformed reply: check its version");
}

static int fetch(struct bh_api_call *call, const Bh__VolumeInfo **volume)
{
    Bh__Attach attach = BH__ATTACH__INIT;
    attach.tenant = (char *)call->tenant;
    attach.volume = (char *)call->volume;
    return ask_family(call, BH_API_REQUEST(ATTACH, attach, &attach), volume);
}

static int show_key(struct bh_api_call *call)
{
    const Bh__VolumeInfo *volume;
    int rc = fetch(call, &volume);
    if (rc == 0)
        bh_api_answer(call, volume);
    return rc;
}

static bool same(ProtobufCBinaryData one, ProtobufCBinaryData other)
{
    return one.len == other.len && (!one.len || !memcmp(one.data, other.data, one.len));
}

/* The family decides. Looking first spares a hopeless rewrap one of the volume's references. */
static int read_change(struct bh_api_call *call, Bh__StoreKey *change,
                       const Bh__VolumeInfo **volume)
{
    int rc = bh_api_fill(call, &change->base);
    if (rc < 0 || (rc = fetch(call, volume)) < 0)
        return rc;
    if (!change->wrapped_key.len || !*change->key_reference)
        return bh_fail(&call->error, -EINVAL, "wrapped_key and key_reference may not be empty");
    if (same((*volume)->wrapped_key, change->replaces) ||
        (same((*volume)->wrapped_key, change->wrapped_key) &&
         strcmp((*volume)->key_reference, change->key_reference) == 0))
        return 0;
    call->status = 409;
    return bh_fail(&call->error, -ESTALE,
                   "the volume has another wrapped key by now: read it, and rewrap that one");
}

static int store_key(struct bh_api_call *call)
{
    Bh__StoreKey change = BH__STORE_KEY__INIT;
    const Bh__VolumeInfo *volume;
    int rc = read_change(call, &change, &volume);
    if (rc == 0 && strcmp(volume->key_reference, change.key_reference) != 0)
        return bh_fail(&call->error, -EINVAL,
                       "that is not the volume's key reference: use its own, or rewrap");
    if (rc == 0)
        rc = ask_family(call, BH_API_REQUEST(STORE_KEY, store_key, &change), &volume);
    if (rc == 0)
        bh_api_answer(call, volume);
    return rc;
}

/* Both verbs are safe to repeat, and a token would make the second pass for the first. */
static int tell_realm(struct bh_api_call *call, int verb, char *reference)
{
    Bh__AdminRequest request = bh_api_admin_request(call, verb);
    request.request_token = (ProtobufCBinaryData){0};
    request.key_reference = reference;
    return bh_api_ask_admin(call, &request, NULL);
}

/*
 * The realm lists the new key before the family uses it, so that an erasure knows every key, come
 * what may. Of two rewraps at once, the earlier may record last: so each looks again afterwards.
 */
static int rewrap(struct bh_api_call *call)
{
    Bh__StoreKey change = BH__STORE_KEY__INIT;
    const Bh__VolumeInfo *volume;
    int rc = read_change(call, &change, &volume);
    if (rc == 0)
        rc = tell_realm(call, BH__ADMIN_REQUEST__VERB__VOLUME_RESERVE_KEY, change.key_reference);
    if (rc == 0)
        rc = ask_family(call, BH_API_REQUEST(STORE_KEY, store_key, &change), &volume);
    for (int i = 0; rc == 0 && i < RECORD_ATTEMPTS; i++) {
        char *recorded = volume->key_reference;
        rc = tell_realm(call, BH__ADMIN_REQUEST__VERB__VOLUME_SET_KEY, recorded);
        if (rc == 0 && (rc = fetch(call, &volume)) == 0 &&
            strcmp(recorded, volume->key_reference) == 0) {
            bh_api_answer(call, volume);
            return 0;
        }
    }
    return rc < 0
               ? rc
               : bh_fail(
                     &call->error, -EBUSY,
                     "others are rewrapping this volume's key too: try again when they are done");
}

const struct bh_api_route bh_api_keys_routes[] = {
    {"GET", KEY_PATH, "Read a volume's wrapped key", BH_API_ADMINS, show_key, .reply = key_fields},
    {"PUT", KEY_PATH, "Store a volume's first wrapped key", BH_API_ADMINS, store_key,
     .body = store_fields,
     .example = "{\"key_reference\": \"file:example.key\", \"wrapped_key\": \"AQID\"}",
     .reply = key_fields},
    {"POST", KEY_PATH "/rewrap", "Replace a volume's wrapped key and its key reference",
     BH_API_ADMINS, rewrap, .body = rewrap_fields,
     .example = "{\"key_reference\": \"kmip:vault/42\", \"wrapped_key\": \"BAUG\", \"replaces\": "
                "\"AQID\"}",
     .reply = key_fields},
    {0},
};
