#include "mds/api/authenticate.h"

#include <glib.h>
#include <sodium.h>
#include <string.h>

ProtobufCBinaryData bh_api_secret_digest(const char *secret, uint8_t digest[BH_SECRET_DIGEST_BYTES])
{
    crypto_generichash(digest, BH_SECRET_DIGEST_BYTES, (const uint8_t *)secret, strlen(secret),
                       NULL, 0);
    return (ProtobufCBinaryData){BH_SECRET_DIGEST_BYTES, digest};
}

static Bh__Actor *copy_actor(const Bh__Actor *actor)
{
    g_autofree uint8_t *packed = g_malloc(bh__actor__get_packed_size(actor) + 1);
    size_t length = bh__actor__pack(actor, packed);
    Bh__Actor *copy = bh__actor__unpack(NULL, length, packed);
    bh_assert(copy);
    return copy;
}

int bh_api_authenticate(const char *token, const char *address, bh_api_realm_caller *call,
                        void *context, Bh__Actor **actor, struct bh_error *error)
{
    uint8_t digest[BH_SECRET_DIGEST_BYTES];
    Bh__AccessRequest access = BH__ACCESS_REQUEST__INIT;
    access.verb = BH__ACCESS_REQUEST__VERB__AUTHENTICATE;
    access.digest = bh_api_secret_digest(token, digest);
    Bh__Actor stranger = BH__ACTOR__INIT;
    stranger.address = (char *)address;
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = &stranger;
    request.body_case = BH__REQUEST__BODY_ACCESS;
    request.access = &access;

    Bh__Reply *reply = NULL;
    int status = call(context, &request, &reply, error);
    if (status < 0)
        return status;
    if (reply->access && reply->access->actor) {
        Bh__Actor found = *reply->access->actor;
        found.address = (char *)address;
        *actor = copy_actor(&found);
    } else {
        status =
            bh_fail(error, -EPROTO, "the realm did not say whose token it is: upgrade the MDS");
    }
    bh__reply__free_unpacked(reply, NULL);
    return status;
}
