/* `bulkhead mds`, and the parts of it that other commands use. */
#pragma once

#include "tools/cli/admin.h"

/*
 * On success `reply` has `cluster`, which also locates `family`; the realm is family 0. -ENOSYS if
 * the MDS runs alone.
 */
int bh_mds_survey(struct bh_admin *admin, uint64_t family, Bh__Reply **reply,
                  struct bh_error *error);
/* NULL if no member has that address. */
const Bh__MdsStatus *bh_mds_find(const Bh__ClusterReply *cluster, const char *address);

/* Writes into `directory` what one more MDS needs, after the config file `model`; its config last.
 */
int bh_mds_write_files(const char *model, const char *listen, const char *directory,
                       struct bh_error *error);

bh_command_function bh_run_mds_list, bh_run_mds_show, bh_run_mds_handover, bh_run_mds_resume,
    bh_run_mds_add, bh_run_mds_remove, bh_run_mds_rebuild;
