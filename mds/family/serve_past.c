/* PLACEHOLDER */
#include "mds/family/calls.h"

int bh_serve_past(struct bh_family *family G_GNUC_UNUSED, struct bh_served_call *call G_GNUC_UNUSED,
                  Bh__Reply *reply G_GNUC_UNUSED)
{
    return -EOPNOTSUPP;
}
