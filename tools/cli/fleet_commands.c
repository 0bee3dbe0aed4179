#include "tools/cli/fleet_commands.h"

#include "tools/cli/command_table.h"

#include <limits.h>

const struct bh_command bh_fleet_commands[] = {
    {"status", NULL, "", 0, 0, 0, WITH(WAIT) | WITH(TIMEOUT) | REPORTS, bh_run_status,
     "Show the StorageSets and nodes, and whether data is protected"},

    {"node", "add", "NAME", 1, 1, WITH(OUT), 0, bh_run_node_add,
     "Admit a storage node and write its credential"},
    {"node", "list", "", 0, 0, 0, REPORTS, bh_run_node_list, "List the storage nodes"},
    {"node", "show", "NAME", 1, 1, 0, REPORTS, bh_run_node_list, "Show a node and its targets"},
    {"node", "delete", "NAME", 1, 1, 0, 0, bh_run_node_delete,
     "Remove a node that is in no StorageSet"},

    {"storageset", "create", "NAME NODE...", 2, UINT_MAX, WITH(EC), 0, bh_run_storageset_create,
     "Group at least K+M nodes under one erasure code"},
    {"storageset", "list", "", 0, 0, 0, REPORTS, bh_run_storageset_list, "List the StorageSets"},
    {"storageset", "show", "NAME", 1, 1, 0, REPORTS, bh_run_storageset_list, "Show a StorageSet"},
    {"storageset", "delete", "NAME", 1, 1, 0, 0, bh_run_storageset_delete,
     "Remove a StorageSet that has no volumes"},

    {0},
};
