/* What this client has seen of one storage node. Shared by all lanes and maps; any thread. */
#pragma once

#include "common/dialer.h"
#include "proto/storage.pb-c.h"

struct bh_fleet_timing {
    uint32_t hedge_ms;   /* the most silence after which a read looks for another way */
    uint32_t silence_ms; /* silence after which a request fails */
    uint32_t retry_ms;   /* the least time for which a node that failed is avoided */
    uint32_t target_ms;  /* the time for which a full or failing target is avoided */
};

enum bh_fleet_node_state {
    BH_FLEET_NODE_UP,
    BH_FLEET_NODE_SLOW, /* reads go around it if they can; writes still use it */
    BH_FLEET_NODE_DOWN, /* used only when nothing else will do */
};

struct bh_fleet_node_counts {
    uint64_t node;
    enum bh_fleet_node_state state;
    uint64_t failures; /* times that it refused, hung up or did not answer */
    uint64_t hedges;   /* reads that went around it because it was late */
};

struct bh_fleet_node;

/* `timing` must outlive it. */
struct bh_fleet_node *bh_fleet_node_new(const Bh__MapNode *source, struct bh_fabric *fabric,
                                        const struct bh_fleet_timing *timing);
struct bh_fleet_node *bh_fleet_node_ref(struct bh_fleet_node *node);
void bh_fleet_node_unref(struct bh_fleet_node *node);

/* Whether it is still at the addresses of `source`. */
bool bh_fleet_node_is_at(const struct bh_fleet_node *node, const Bh__MapNode *source);
struct bh_dialer *bh_fleet_node_dialer(const struct bh_fleet_node *node);

/*
 * For a node that is not up, this also moves a probe along: a connection that waits for the
 * hello between calls, so that no request has to.
 */
enum bh_fleet_node_state bh_fleet_node_check(struct bh_fleet_node *node, uint64_t now_ms);

/* How long ago it last answered a request, on any lane. */
uint64_t bh_fleet_node_unheard_ms(const struct bh_fleet_node *node, uint64_t now_ms);

/* Notes how long a read took it. */
void bh_fleet_node_timed(struct bh_fleet_node *node, uint64_t took_ms, uint64_t now_ms);
/* About how long its reads take; UINT32_MAX if it has had none lately. */
uint32_t bh_fleet_node_pace_ms(const struct bh_fleet_node *node, uint64_t now_ms);

/* Notes a BH_WIRE_HELD. That is no answer: a node with a hung drive sends it too. */
void bh_fleet_node_held(struct bh_fleet_node *node, uint64_t now_ms);
/* Whether its last one, on any lane, is still fresh. */
bool bh_fleet_node_is_holding(const struct bh_fleet_node *node, uint64_t now_ms);

void bh_fleet_node_hedged(struct bh_fleet_node *node);
void bh_fleet_node_count(const struct bh_fleet_node *node, struct bh_fleet_node_counts *counts);

void bh_fleet_node_answered(struct bh_fleet_node *node, uint64_t now_ms);
void bh_fleet_node_stalled(struct bh_fleet_node *node, uint64_t now_ms);
void bh_fleet_node_failed(struct bh_fleet_node *node, int code, const char *cause, uint64_t now_ms);

/* The realm's opinion. Only a change of it counts, and only until the node shows otherwise. */
void bh_fleet_node_hint(struct bh_fleet_node *node, bool up, uint64_t now_ms);
