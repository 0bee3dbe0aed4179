#include "tools/cli/command_table.h"

const struct bh_command bh_import_commands[] = {{0}};
