#include "mds/realm/network.h"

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
const struct bh_office bh_network_office = {
    'W', BH__REQUEST__BODY_NETWORK, open_office, close_office, serve, NULL};

#pragma GCC diagnostic ignored "-Wunused-parameter" /* PLACEHOLDER */
const Bh__Network *bh_realm_network_of(const struct bh_realm *realm, const char *tenant)
{
    return NULL;
}
int bh_realm_network_check(const struct bh_realm *realm, const char *tenant,
                           const Bh__Network *wanted, struct bh_error *error)
{
    return 0;
}
int bh_realm_network_ensure(struct bh_realm *realm, const char *tenant, const Bh__Network *wanted,
                            struct bh_error *error)
{
    return 0;
}
void bh_realm_network_forget(struct bh_realm *realm, const char *tenant)
{
}
void bh_realm_network_orders(struct bh_realm *realm, const struct bh_node *node,
                             const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders)
{
}
uint32_t bh_realm_network_seat(const struct bh_realm *realm, uint64_t node)
{
    return 0;
}
