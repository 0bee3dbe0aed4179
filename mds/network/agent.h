/* The thread that asks the realm each second for tenants' networks, and keeps this MDS on them. */
#pragma once

#include "common/network_gate.h"

struct bh_network_agent;

/* What the pointers lead to outlives the agent. */
struct bh_network_agent_options {
    const char *own_address; /* where this MDS listens */
    const char *advertised;  /* its name in referrals */
    const char *credential_path;
    const char *parent; /* or NULL */
    bool alone;
    struct bh_gate *gate;
};

int bh_network_agent_start(const struct bh_network_agent_options *options,
                           struct bh_network_agent **agent, struct bh_error *error);
/* The first before the listener stops, and the second after. Both take NULL. */
void bh_network_agent_stop(struct bh_network_agent *agent);
void bh_network_agent_free(struct bh_network_agent *agent);

/* Has the agents of this process ask at once. Any thread; it does not wait. */
void bh_network_agents_wake(void);

/*
 * For a peer that came to `local`: takes over the address of an MDS, and returns for g_free the one
 * that it has on the peer's network, which is empty if it has none. Any thread; it does not wait.
 */
char *bh_network_agent_refer(struct bh_network_agent *agent, const struct sockaddr_storage *local,
                             char *address);
