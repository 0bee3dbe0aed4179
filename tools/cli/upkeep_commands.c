#include "tools/cli/command_table.h"

const struct bh_command bh_upkeep_commands[] = {
    {0},
};
