/* The commands for users, logins and tokens. */
#pragma once

#include "tools/cli/command.h"

bh_command_function bh_run_login, bh_run_logout, bh_run_user_enrol, bh_run_user_password,
    bh_run_user_recovery_codes;
