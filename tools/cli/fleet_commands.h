#pragma once

#include "tools/cli/command.h"

bh_command_function bh_run_status;
bh_command_function bh_run_node_token, bh_run_node_add, bh_run_node_list, bh_run_node_set,
    bh_run_node_check, bh_run_node_maintenance, bh_run_node_drain, bh_run_node_resume,
    bh_run_node_replace, bh_run_node_scrub, bh_run_node_delete;
bh_command_function bh_run_target_list, bh_run_target_show, bh_run_target_check,
    bh_run_target_drain, bh_run_target_resume, bh_run_target_replace, bh_run_target_delete;
bh_command_function bh_run_storageset_create, bh_run_storageset_list, bh_run_storageset_set,
    bh_run_storageset_add, bh_run_storageset_remove, bh_run_storageset_delete;
