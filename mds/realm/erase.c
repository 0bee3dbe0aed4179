#include "mds/realm/erase.h"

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
const struct bh_office bh_erase_office = {
    'E', BH__REQUEST__BODY_ERASE, open_office, close_office, serve, NULL};

#pragma GCC diagnostic ignored "-Wunused-parameter" /* PLACEHOLDER */
void bh_realm_erase_orders(struct bh_realm *realm, const struct bh_node *node,
                           const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders)
{
}
