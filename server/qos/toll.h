/* What a request owes the turnstile and the traffic's books. Each belongs to one event loop. */
#pragma once

#include "server/service.h"

/* The flow and the account of a connection's requests, while they name the same client. */
struct bh_payer;

struct bh_toll {
    struct bh_pass pass;
    struct bh_payer *payer;
    struct bh_served served;
};

/* A valid request's kind, bytes and milliops, if its StorageSet has that many parity shards. */
struct bh_served bh_toll_price(const struct bh_wire_request *request, uint32_t parity_shards);

/*
 * For the request that the session has just been admitted with. `*payer` is the connection's, NULL
 * at first. The pass is ready to enter.
 */
struct bh_toll *bh_toll_new(struct bh_service *service, const struct bh_session *session,
                            const struct bh_wire_request *request, struct bh_payer **payer);
/* Books it and frees it. Returns as bh_turnstile_leave does. */
bool bh_toll_pay(struct bh_service *service, struct bh_toll *toll, bool failed);

/* When its connection ends. Takes NULL too. */
void bh_payer_release(struct bh_service *service, struct bh_payer *payer);
