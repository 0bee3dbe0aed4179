/* What repair's threads share, and what each of them has to reach the peers and the MDS. */
#pragma once

#include "common/fleet.h"
#include "server/repair/atlas.h"
#include "server/sweeper.h"
#include "server/uplink.h"

/* Set before any thread starts. */
struct bh_site {
    const struct bh_server_settings *settings;
    struct bh_fabric *fabric;
    GPtrArray *targets;
    struct bh_service *service;
    struct bh_sweeper *sweeper;
    struct bh_atlas *atlas;
    struct bh_crew *crew;
    struct bh_ledger *ledger;
};

/* One thread's way to the other nodes. Zero it. */
struct bh_courier {
    struct bh_fleet *fleet;
    uint32_t storageset;
    uint64_t map_epoch;
    bool writes; /* its capabilities allow that too */
};

/* Makes `fleet` ready for calls about `family`, under the chart. -ENOKEY without its key. */
int bh_courier_aim(struct bh_courier *courier, const struct bh_site *site,
                   const struct bh_chart *chart, uint64_t family);
void bh_courier_clear(struct bh_courier *courier);

/* A thread of repair. Zero it. */
struct bh_agent {
    const struct bh_site *site;
    GThread *thread;
    struct bh_uplink uplink;
    struct bh_courier courier;
    uint64_t ask_after_ms; /* the MDS was away */
    uint8_t *block;        /* room for one record */
};

void bh_agent_start(struct bh_agent *agent, const struct bh_site *site, const char *name,
                    GThreadFunc run, void *context);
/* The atlas must be closed. */
void bh_agent_stop(struct bh_agent *agent);

/*
 * Sets each of `dead` for the chunk at the same place in `chunks`, which are in order and 4096 at
 * most. After a failure, nothing is known of them.
 */
int bh_agent_ask_dead(struct bh_agent *agent, uint64_t family, const uint64_t *chunks, size_t count,
                      bool *dead);
