/* For the tables of commands, each of which ends with a NULL noun. */
#pragma once

#include "tools/cli/command.h"

#define WITH(name) BH_OPTION_BIT(name)
#define REPORTS WITH(JSON)

extern const struct bh_command bh_fleet_commands[], bh_mds_commands[], bh_upkeep_commands[],
    bh_access_commands[], bh_audit_commands[], bh_network_commands[], bh_erase_commands[],
    bh_key_commands[], bh_snapshot_commands[], bh_du_commands[], bh_top_commands[],
    bh_seal_commands[], bh_usage_commands[], bh_import_commands[], bh_setup_commands[];
