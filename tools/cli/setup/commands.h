#pragma once

#include "tools/cli/command.h"

bh_command_function bh_run_realm_init, bh_run_mds_invite, bh_run_mds_join, bh_run_node_join,
    bh_run_client_invite, bh_run_client_join;
