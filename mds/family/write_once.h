/* The rules of write-once volumes. */
#pragma once

#include "mds/family/state.h"

/* -EPERM while any file of the volume is retained. `title` is TENANT/VOLUME. */
int bh_write_once_check_free(const struct bh_branch *branch, const char *title,
                             struct bh_error *error);
/* MemberRequest's CLOSE, as a change of its own. */
int bh_write_once_close(struct bh_family *family, struct bh_error *error);
