#include "server/qos/toll.h"

#include "common/clock.h"
#include "common/stripe.h"

#include <endian.h>

struct bh_payer {
    struct bh_flow_id id;
    uint64_t client;
    struct bh_flow *flow;
    struct bh_traffic_account *account;
    uint32_t references;
};

/* One of `count` parts that add up to the whole. */
static uint64_t part(uint64_t whole, uint32_t index, uint32_t count)
{
    return whole / count + (index % count < whole % count);
}

struct bh_served bh_toll_price(const struct bh_wire_request *request, uint32_t parity_shards)
{
    if (request->op != BH_WIRE_WRITE)
        return (struct bh_served){.kind = BH_TRAFFIC_READ,
                                  .bytes = (uint64_t)le32toh(request->unit_count) * BH_UNIT_BYTES,
                                  .milliops = 1000};
    /* Claiming more shards than such a chunk is written with makes one no cheaper. */
    uint32_t units = le32toh(request->chunk_units);
    uint32_t width = bh_stripe_data_shards(units, request->data_shards) +
                     MIN(request->parity_shards, parity_shards);
    uint64_t chunk_bytes = (uint64_t)units * BH_UNIT_BYTES;
    return (struct bh_served){.kind = BH_TRAFFIC_WRITE,
                              .bytes = part(chunk_bytes, request->shard, width),
                              .milliops = part(1000, request->shard, width)};
}

void bh_payer_release(struct bh_service *service, struct bh_payer *payer)
{
    if (!payer || --payer->references > 0)
        return;
    bh_turnstile_close(bh_service_turnstile(service), payer->flow);
    bh_traffic_close(payer->account);
    g_free(payer);
}

static struct bh_payer *find_payer(struct bh_service *service,
                                   const struct bh_wire_capability *capability,
                                   struct bh_payer *known)
{
    struct bh_flow_id id = {le64toh(capability->family), le32toh(capability->volume)};
    uint64_t client = le64toh(capability->client);
    if (bh_flow_is_background(id)) /* its work for all families is one flow */
        id.family &= ~(uint64_t)UINT32_MAX;
    if (known && bh_flow_id_equal(&known->id, &id) && known->client == client)
        return known;
    bh_payer_release(service, known);
    struct bh_payer *payer = g_new(struct bh_payer, 1);
    *payer = (struct bh_payer){id, client, bh_turnstile_open(bh_service_turnstile(service), id),
                               bh_traffic_open(bh_service_traffic(service), id, client), 1};
    return payer;
}

struct bh_toll *bh_toll_new(struct bh_service *service, const struct bh_session *session,
                            const struct bh_wire_request *request, struct bh_payer **payer)
{
    *payer = find_payer(service, &request->capability, *payer);
    struct bh_toll *toll = g_new(struct bh_toll, 1);
    *toll =
        (struct bh_toll){.payer = *payer, .served = bh_toll_price(request, session->parity_shards)};
    toll->payer->references++;
    struct bh_ticket *ticket = &toll->pass.ticket;
    ticket->flow = toll->payer->flow;
    ticket->amounts[BH_RESOURCE_BYTES] = (double)toll->served.bytes;
    ticket->amounts[BH_RESOURCE_OPS] = (double)toll->served.milliops / 1000;
    ticket->load = bh_turnstile_load(le32toh(request->unit_count));
    bh_traffic_begin(toll->payer->account);
    return toll;
}

bool bh_toll_pay(struct bh_service *service, struct bh_toll *toll, bool failed)
{
    bool others_wait = bh_turnstile_leave(bh_service_turnstile(service), &toll->pass);
    const struct bh_ticket *ticket = &toll->pass.ticket;
    uint64_t now_ns = bh_now_ns();
    toll->served.failed = failed;
    toll->served.latency_ns = now_ns - ticket->entered_ns;
    if (toll->pass.starved)
        toll->served.throttled_ns = (ticket->started_ns ?: now_ns) - ticket->entered_ns;
    bh_traffic_end(toll->payer->account, &toll->served);
    bh_payer_release(service, toll->payer);
    g_free(toll);
    return others_wait;
}
