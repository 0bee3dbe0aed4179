#include "tools/cli/command_table.h"

const struct bh_command bh_mds_commands[] = {
    {0},
};
