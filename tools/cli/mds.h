/* `bulkhead mds`, and the parts of it that other commands use. */
#pragma once

#include "tools/cli/admin.h"

/* As GET /v1/mds: the members in "mds", and the realm's placement. */
int bh_mds_survey(struct bh_admin *admin, json_t **survey, struct bh_error *error);
/* Whether the MDS runs without etcd. */
bool bh_mds_is_alone(const json_t *survey);
/* NULL if no member has that address. */
const json_t *bh_mds_find(const json_t *survey, const char *address);

/* Writes into `directory` what one more MDS needs, after the config file `model`; its config last.
 */
int bh_mds_write_files(const char *model, const char *listen, const char *directory,
                       struct bh_error *error);

bh_command_function bh_run_mds_list, bh_run_mds_show, bh_run_mds_handover, bh_run_mds_resume,
    bh_run_mds_add, bh_run_mds_remove, bh_run_mds_rebuild;
