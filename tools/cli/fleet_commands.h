#pragma once

#include "tools/cli/command.h"

bh_command_function bh_run_status;
bh_command_function bh_run_node_add, bh_run_node_list, bh_run_node_delete;
bh_command_function bh_run_storageset_create, bh_run_storageset_list, bh_run_storageset_delete;
