#include "tools/cli/setup/commands.h"

#include "tools/cli/command_table.h"

#include <limits.h>

const struct bh_command bh_setup_commands[] = {
    {"realm", "init", "[DIR]", 0, 1, 0, WITH(MDS) | WITH(LISTEN), bh_run_realm_init,
     "Make a realm, with this host as its first MDS; with DIR, only write its files there"},
    {"mds", "invite", "HOST[:PORT]", 1, 1, 0, WITH(OUT), bh_run_mds_invite,
     "On an MDS: print the secrets that 'mds join' needs on that host"},
    {"mds", "join", "", 0, 0, 0, WITH(LISTEN), bh_run_mds_join,
     "Set this host up as an MDS, from an invitation on standard input"},
    {"node", "join", "[DIR [TARGET...]]", 0, UINT_MAX, 0,
     WITH(TOKEN) | WITH(LISTEN) | WITH(TARGETS), bh_run_node_join,
     "Set this host up as a storage node, from a token on standard input"},
    {"client", "invite", "[TENANT/VOLUME]", 0, 1, 0,
     WITH(ADMIN) | WITH(OUT) | WITH(LABEL) | WITH(ROOT_SQUASH) | WITH(READ_ONLY) | WITH(EXPIRES),
     bh_run_client_invite, "Print a new credential and the volume's key, for 'client join'"},
    {"client", "join", "[DIR]", 0, 1, 0, 0, bh_run_client_join,
     "Set this host up to mount or administer, from an invitation on standard input"},
    {0},
};
