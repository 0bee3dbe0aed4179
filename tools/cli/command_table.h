/* For the tables of commands, each of which ends with a NULL noun. */
#pragma once

#include "tools/cli/command.h"

#define WITH(name) BH_OPTION_BIT(name)
#define REPORTS WITH(JSON)

extern const struct bh_command bh_fleet_commands[], bh_mds_commands[], bh_upkeep_commands[];
/* PLACEHOLDER: weak until each has landed. */
extern const struct bh_command bh_access_commands[] __attribute__((weak)),
    bh_audit_commands[] __attribute__((weak)), bh_network_commands[] __attribute__((weak)),
    bh_erase_commands[] __attribute__((weak)), bh_key_commands[] __attribute__((weak));
