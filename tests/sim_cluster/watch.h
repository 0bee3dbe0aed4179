/* What must hold of replication at every step, and once faults have ended. */
#pragma once

#include "tests/sim_cluster/mds.h"

void watch_start(void);
/* After any change to the set, to a member's log, or to what is released. */
void watch_set(enum family family);
/* When it begins to serve, or its lease changes. */
void watch_leases(const struct holding *holding);

/* The primary that etcd names, if it serves and runs. */
struct holding *watch_server(enum family family);
/* What is still amiss, or NULL if each family is served and has three copies. */
const char *watch_unhealed(void);
