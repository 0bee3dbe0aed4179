#include "tools/cli/command_table.h"
#include "tools/cli/realm.h"

const struct bh_command bh_setup_commands[] = {
    {"realm", "init", "DIR", 1, 1, WITH(LISTEN), 0, bh_run_realm_init,
     "Write the credentials and config files of a new realm"},
    {0},
};
