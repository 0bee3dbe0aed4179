/* PLACEHOLDER */
#include "mds/family/write_once.h"

int bh_write_once_check_free(const struct bh_branch *branch G_GNUC_UNUSED,
                             const char *title G_GNUC_UNUSED, struct bh_error *error G_GNUC_UNUSED)
{
    return 0;
}
int bh_write_once_close(struct bh_family *family G_GNUC_UNUSED,
                        struct bh_error *error G_GNUC_UNUSED)
{
    return 0;
}
