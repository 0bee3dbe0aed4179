#include "server/repair/site.h"

#include "common/clock.h"
#include "common/order.h"

#include <sodium.h>

#define ASK_TIMEOUT_MS 5000
#define ASK_PAUSE_MS 5000

void bh_courier_clear(struct bh_courier *courier)
{
    bh_fleet_free(courier->fleet);
    *courier = (struct bh_courier){.writes = courier->writes};
}

int bh_courier_aim(struct bh_courier *courier, const struct bh_site *site,
                   const struct bh_chart *chart, uint64_t family)
{
    /* A fleet takes no earlier map, and a verdict must rest on the very map that was asked for. */
    if (courier->storageset != chart->storageset || courier->map_epoch > chart->map->epoch)
        bh_courier_clear(courier);
    bool fresh = !courier->fleet;
    if (fresh)
        courier->fleet = bh_fleet_new(BH_FLEET_ANY_FAMILY, site->fabric);
    if ((fresh || courier->map_epoch != chart->map->epoch) &&
        bh_fleet_set_map(courier->fleet, chart->message) < 0) {
        bh_courier_clear(courier);
        return -EPROTO;
    }
    courier->storageset = chart->storageset;
    courier->map_epoch = chart->map->epoch;

    struct bh_fleet_capability minted;
    enum bh_wire_class class = courier->writes ? BH_WIRE_COMPACTION : BH_WIRE_REPAIR;
    int rc = bh_service_mint(site->service, family, class, &minted.token, minted.secret);
    Bh__Capability capability = BH__CAPABILITY__INIT;
    capability.token = (ProtobufCBinaryData){sizeof minted.token, (uint8_t *)&minted.token};
    capability.secret = (ProtobufCBinaryData){sizeof minted.secret, minted.secret};
    if (rc == 0)
        rc = bh_fleet_set_capability(courier->fleet, &capability);
    sodium_memzero(&minted, sizeof minted);
    return rc;
}

void bh_agent_start(struct bh_agent *agent, const struct bh_site *site, const char *name,
                    GThreadFunc run, void *context)
{
    agent->site = site;
    agent->uplink.settings = site->settings;
    agent->block = g_aligned_alloc(1, bh_record_bytes(BH_SHARD_MAX_UNITS), BH_UNIT_BYTES);
    agent->thread = g_thread_new(name, run, context);
}

void bh_agent_stop(struct bh_agent *agent)
{
    bh_uplink_cancel(&agent->uplink);
    g_thread_join(agent->thread);
    bh_uplink_close(&agent->uplink);
    bh_courier_clear(&agent->courier);
    g_aligned_free(agent->block);
}

int bh_agent_ask_dead(struct bh_agent *agent, uint64_t family, const uint64_t *chunks, size_t count,
                      bool *dead)
{
    memset(dead, 0, count * sizeof *dead);
    if (bh_now_ms() < agent->ask_after_ms)
        return -EHOSTUNREACH;
    uint8_t realm[BH_REALM_MAX_BYTES];
    Bh__ChunkList list = BH__CHUNK_LIST__INIT;
    list.family = family;
    list.chunks = (uint64_t *)chunks;
    list.n_chunks = count;
    Bh__AskDead question = BH__ASK_DEAD__INIT;
    question.list = &list;
    question.realm = (ProtobufCBinaryData){bh_sweeper_realm(agent->site->sweeper, realm), realm};
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ASK_DEAD;
    request.ask_dead = &question;

    Bh__Reply *reply;
    struct bh_error error;
    int rc = bh_uplink_call(&agent->uplink, &request, ASK_TIMEOUT_MS, &reply, &error);
    if (rc == -EHOSTUNREACH)
        agent->ask_after_ms = bh_now_ms() + ASK_PAUSE_MS;
    if (rc < 0)
        return rc;
    const Bh__ChunkList *verdict = reply->dead_chunks;
    for (size_t i = 0; verdict && verdict->family == family && i < verdict->n_chunks; i++) {
        const uint64_t *found =
            bsearch(&verdict->chunks[i], chunks, count, sizeof *chunks, bh_compare_u64);
        if (found)
            dead[found - chunks] = true;
    }
    bh__reply__free_unpacked(reply, NULL);
    return 0;
}
