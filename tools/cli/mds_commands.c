#include "tools/cli/command_table.h"
#include "tools/cli/mds.h"

const struct bh_command bh_mds_commands[] = {
    {"mds", "list", "", 0, 0, 0, WITH(WAIT) | WITH(TIMEOUT) | REPORTS, bh_run_mds_list,
     "List the metadata servers; with --wait, once all are up and in sync"},
    {"mds", "show", "[ADDRESS | TENANT/VOLUME]", 0, 1, 0, REPORTS, bh_run_mds_show,
     "Show one MDS, or which of them have a volume or the realm"},
    {"mds", "handover", "ADDRESS", 1, 1, 0, WITH(TIMEOUT), bh_run_mds_handover,
     "Move an MDS's primaries to the others, so that it can stop unnoticed"},
    {"mds", "resume", "ADDRESS", 1, 1, 0, 0, bh_run_mds_resume,
     "Let an MDS be a primary again, after a handover"},
    {"mds", "add", "[MDS_CONFIG]", 0, 1, WITH(LISTEN) | WITH(OUT), 0, bh_run_mds_add,
     "Write a directory for one more MDS, after another's config file"},
    {"mds", "remove", "ADDRESS", 1, 1, 0, WITH(TIMEOUT), bh_run_mds_remove,
     "Move an MDS's copies to the others and forget it; it may be dead"},
    {"mds", "delete", "ADDRESS", 1, 1, 0, WITH(TIMEOUT), bh_run_mds_remove, "The same as remove"},
    {"mds", "rebuild-etcd", "", 0, 0, WITH(MEMBERS), WITH(FORCE), bh_run_mds_rebuild,
     "Fill an etcd that has lost its data, from what the MDS hold"},
    {0},
};
