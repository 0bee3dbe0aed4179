#include "tools/cli/fleet_commands.h"

#include "tools/cli/command_table.h"

#include <limits.h>

#define WAITS (WITH(WAIT) | WITH(TIMEOUT))
#define THROUGHPUT (WITH(BANDWIDTH) | WITH(IOPS) | WITH(METADATA_OPS))

const struct bh_command bh_fleet_commands[] = {
    {"status", NULL, "", 0, 0, 0, WAITS | REPORTS, bh_run_status,
     "Show the StorageSets and nodes, and whether data is protected"},

    {"node", "token", "NAME", 1, 1, 0, WITH(EXPIRES) | WITH(RACK), bh_run_node_token,
     "Print a token with which that node can join, once"},
    {"node", "add", "NAME", 1, 1, WITH(OUT), WITH(RACK), bh_run_node_add,
     "Admit a storage node and write its credential"},
    {"node", "list", "", 0, 0, 0, WAITS | REPORTS, bh_run_node_list,
     "List the storage nodes; with --wait, once all are up"},
    {"node", "show", "NAME", 1, 1, 0, REPORTS, bh_run_node_list, "Show a node and its targets"},
    {"node", "set", "NAME", 1, 1, WITH(RACK), 0, bh_run_node_set,
     "Label a node with its rack; 'none' takes the label off"},
    {"node", "check", "NAME", 1, 1, 0, REPORTS, bh_run_node_check,
     "Succeed only if the node may be stopped now"},
    {"node", "maintenance", "NAME on|off", 2, 2, 0, 0, bh_run_node_maintenance,
     "While on, the node is not rebuilt elsewhere, however long it is down"},
    {"node", "drain", "NAME", 1, 1, 0, WAITS, bh_run_node_drain,
     "Move all of a node's data to other nodes"},
    {"node", "resume", "NAME", 1, 1, 0, 0, bh_run_node_resume,
     "End a node's drain, and use it again"},
    {"node", "replace", "OLD NEW", 2, 2, 0, WAITS, bh_run_node_replace,
     "Add NEW to the StorageSets of OLD, and drain OLD"},
    {"node", "scrub", "[NAME]", 0, 1, 0, WAITS, bh_run_node_scrub,
     "Verify and mend the shards of a node, or of all, now"},
    {"node", "remove", "NAME", 1, 1, 0, WITH(FORCE), bh_run_node_delete,
     "Forget a node that holds no data; with --force, give up what it holds"},
    {"node", "delete", "NAME", 1, 1, 0, WITH(FORCE), bh_run_node_delete,
     "The same as 'node remove'"},

    {"target", "list", "[NODE]", 0, 1, 0, REPORTS, bh_run_target_list, "List the targets"},
    {"target", "show", "ID", 1, 1, 0, REPORTS, bh_run_target_show, "Show a target"},
    {"target", "check", "ID", 1, 1, 0, REPORTS, bh_run_target_check,
     "Succeed only if the target's drive may be pulled now"},
    {"target", "drain", "ID", 1, 1, 0, WAITS, bh_run_target_drain,
     "Move all of a target's data to other targets"},
    {"target", "resume", "ID", 1, 1, 0, WITH(FORCE), bh_run_target_resume,
     "Undo a target's drain, replace or remove"},
    {"target", "replace", "ID", 1, 1, 0, WITH(FORCE), bh_run_target_replace,
     "Let a new drive take the target's path, and its data"},
    {"target", "remove", "ID", 1, 1, 0, WITH(FORCE), bh_run_target_delete,
     "Retire a target that holds no data; with --force, give up what it holds"},
    {"target", "delete", "ID", 1, 1, 0, WITH(FORCE), bh_run_target_delete,
     "The same as 'target remove'"},

    {"storageset", "create", "NAME NODE...", 2, UINT_MAX, WITH(EC), THROUGHPUT,
     bh_run_storageset_create, "Group at least K+M nodes under one erasure code"},
    {"storageset", "list", "", 0, 0, 0, REPORTS, bh_run_storageset_list, "List the StorageSets"},
    {"storageset", "show", "NAME", 1, 1, 0, REPORTS, bh_run_storageset_list, "Show a StorageSet"},
    {"storageset", "set", "NAME [KEY=VALUE...]", 1, UINT_MAX, 0, THROUGHPUT, bh_run_storageset_set,
     "State its throughput, or change grace_sec, rebuilds_per_target or spare_targets"},
    {"storageset", "add", "NAME NODE...", 2, UINT_MAX, 0, 0, bh_run_storageset_add,
     "Add nodes to a StorageSet; they attract new writes"},
    {"storageset", "remove", "NAME NODE...", 2, UINT_MAX, 0, WAITS, bh_run_storageset_remove,
     "Move a StorageSet's data off these nodes, and take them out of it"},
    {"storageset", "delete", "NAME", 1, 1, 0, 0, bh_run_storageset_delete,
     "Remove a StorageSet that has no volumes"},

    {0},
};
