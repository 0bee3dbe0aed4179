/* One HTTPS connection: who is at its other end, and its own ways to the realm and to a volume. */
#pragma once

#include "common/route.h"
#include "mds/api/api.h"
#include "mds/api/route.h"
#include "mds/api/steps.h"

/* Its connection's thread owns it, but for bh_api_caller_cancel. */
struct bh_api_caller {
    const struct bh_api_options *options;
    X509_STORE *trust;
    struct sockaddr_storage local;
    struct sockaddr_storage remote;
    /* Not shared between callers, because a backup's reader ends with its control connection. */
    struct bh_route realm;
    struct bh_route volume;
    GPtrArray *replies; /* of the call under way */
};

void bh_api_caller_init(struct bh_api_caller *caller, const struct bh_api_options *options,
                        X509_STORE *trust, int fd);
void bh_api_caller_cancel(struct bh_api_caller *caller);
void bh_api_caller_clear(struct bh_api_caller *caller);

/* As bh_api_ask_realm, but only once, and to the MDS that gave the last answer. */
int bh_api_ask_again(struct bh_api_call *call, Bh__Request *request, Bh__Reply **reply);

/* Steps in the actor's name. The second takes their result, and gives the handler's. */
struct bh_steps bh_api_steps(struct bh_api_call *call);
int bh_api_steps_end(struct bh_api_call *call, const struct bh_steps *steps, int status);
