/* Who may ask what, and where each request goes. */
#pragma once

#include "mds/families.h"
#include "mds/listener.h"
#include "mds/realm/thread.h"

struct bh_dispatch {
    struct bh_realm *realm;
    struct bh_realm_thread *realm_thread;
    struct bh_families *families;
};

/* `dispatch` outlives the listener that is given the handler. */
struct bh_listener_handler bh_dispatch_handler(struct bh_dispatch *dispatch);

/* By role alone. Which volume or family a peer may name is checked after this. */
bool bh_dispatch_allows(enum bh_role role, Bh__Request__BodyCase kind);
