/* From a bearer token to who is asking. For any thread. */
#pragma once

#include "common/error.h"
#include "proto/control.pb-c.h"

#define BH_SECRET_DIGEST_BYTES 32

/* 0 and a reply for bh__reply__free_unpacked, or the realm's error and no reply. */
typedef int bh_api_realm_caller(void *context, Bh__Request *request, Bh__Reply **reply,
                                struct bh_error *error);

/*
 * `token` is what follows "Bearer ", and `address` is the caller's. Free the actor with
 * bh__actor__free_unpacked. -EKEYREJECTED if the token is unknown, expired or revoked; any other
 * error is that of reaching the realm. Nothing is cached, so a revocation holds at once.
 */
int bh_api_authenticate(const char *token, const char *address, bh_api_realm_caller *call,
                        void *context, Bh__Actor **actor, struct bh_error *error);

/* What the realm knows a token, an invitation or a recovery code by. */
ProtobufCBinaryData bh_api_secret_digest(const char *secret,
                                         uint8_t digest[BH_SECRET_DIGEST_BYTES]);
