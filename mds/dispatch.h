/* Who may ask what, and where each request goes. */
#pragma once

#include "mds/cluster/cluster.h"
#include "mds/listener.h"
#include "mds/network/agent.h"
#include "mds/realm/thread.h"

struct bh_dispatch {
    struct bh_families *families;
    struct bh_network_agent *networks;
    struct bh_cluster *cluster; /* NULL on an MDS that runs alone */
    GMutex lock;                /* held while the next two are used */
    struct bh_realm *realm;     /* NULL while another MDS has it */
    struct bh_realm_thread *realm_thread;
};

/* bh_cluster_options.host_realm */
void bh_dispatch_host_realm(void *context, struct bh_realm *realm, struct bh_realm_thread *thread);

/* `dispatch` outlives the listener that is given the handler. */
struct bh_listener_handler bh_dispatch_handler(struct bh_dispatch *dispatch);

/* By role alone. Which volume or family a peer may name is checked after this. */
bool bh_dispatch_allows(enum bh_role role, Bh__Request__BodyCase kind);
