#include "tools/cli/command_table.h"
#include "tools/cli/upkeep.h"

const struct bh_command bh_upkeep_commands[] = {
    {"backup", "create", "", 0, 0, WITH(OUT), WITH(FORCE) | REPORTS, bh_run_backup_create,
     "Copy all metadata to a new directory, and pin the data that it names"},
    {"backup", "list", "", 0, 0, 0, REPORTS, bh_run_backup_list, "List the backups that pin data"},
    {"backup", "show", "ID|DIR", 1, 1, 0, REPORTS, bh_run_backup_show,
     "Show a backup and its volumes"},
    {"backup", "verify", "DIR", 1, 1, 0, WITH(DEEP) | REPORTS, bh_run_backup_verify,
     "Check a backup's files, its pins and the data that it names"},
    {"backup", "delete", "ID|DIR", 1, 1, 0, 0, bh_run_backup_delete,
     "Free the data that only this backup keeps; its files stay, and are useless"},
    {"backup", "release", "TENANT/VOLUME", 1, 1, 0, 0, bh_run_backup_release,
     "Take a volume, its snapshots and its clones out of all backups, so that they can go"},
    {"backup", "resume", "", 0, 0, 0, WITH(FORCE), bh_run_backup_resume,
     "After bulkhead-mds --restore: find and check the data, then allow mounts"},

    {"fsck", NULL, "[TENANT/VOLUME]", 0, 1, 0,
     WITH(DEEP) | WITH(KEY_FILE) | WITH(PASSPHRASE_FILE) | REPORTS, bh_run_fsck,
     "Check metadata and shards, and list damaged files; exits 2 if degraded, 3 if damaged"},
    {0},
};
