/* One request and its response, apart from how HTTP carries them. */
#pragma once

#include "mds/api/portal.h"
#include "mds/api/route.h"

#define BH_API_BODY_BYTES (64U << 10)
#define BH_API_BULKY_BODY_BYTES (4U << 20)

/* All that comes before the body. The two headers may be NULL. */
struct bh_api_head {
    const char *method;
    const char *target; /* the path and the query, still escaped */
    const char *authorization;
    const char *idempotency_key;
    ProtobufCBinaryData certificate;
};

struct bh_api_exchange {
    struct bh_api_call call;
    Bh__Actor actor;
    struct bh_api_head head;
    uint64_t admitted_ms;
    int result; /* so far */
    char *request_line;
    const struct bh_portal_file *file; /* what it asks for, if that is not a route */
    GString *allowed;                  /* the path's methods */
    GByteArray *body;
    size_t most_body_bytes;
    uint8_t token[16];
};

/* `caller` is NULL where nothing will be sent to an MDS. */
struct bh_api_exchange *bh_api_exchange_new(struct bh_api_caller *caller);
void bh_api_exchange_free(struct bh_api_exchange *exchange);

/* Finds the route and admits the caller, or notes why not. It may wait for the realm. The head's
 * contents must last until the finish. */
void bh_api_exchange_begin(struct bh_api_exchange *exchange, const struct bh_api_head *head);
/* Runs the handler, unless the request is refused. Returns the response's body. */
GBytes *bh_api_exchange_finish(struct bh_api_exchange *exchange, unsigned *status,
                               const char **media);
