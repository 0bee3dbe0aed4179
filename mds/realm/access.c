#include "mds/realm/access.h"

static int open_office(struct bh_realm *realm G_GNUC_UNUSED, struct bh_error *error G_GNUC_UNUSED)
{
    return 0;
}
static void close_office(struct bh_realm *realm G_GNUC_UNUSED)
{
}
static int serve(struct bh_office_call *call)
{
    return bh_fail(call->error, -ENOSYS, "PLACEHOLDER");
}
const struct bh_office bh_access_office = {
    'U', BH__REQUEST__BODY_ACCESS, open_office, close_office, serve, NULL};

#pragma GCC diagnostic ignored "-Wunused-parameter" /* PLACEHOLDER */
void bh_realm_access_forget(struct bh_realm *realm, const char *tenant, const char *volume)
{
}
