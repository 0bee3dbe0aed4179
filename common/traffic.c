/* PLACEHOLDER, so that the branch links. */
#include "common/traffic.h"

struct bh_traffic *bh_traffic_new(void)
{
    return NULL;
}
void bh_traffic_free(struct bh_traffic *traffic G_GNUC_UNUSED)
{
}
struct bh_traffic_account *bh_traffic_open(struct bh_traffic *traffic G_GNUC_UNUSED,
                                           struct bh_flow_id id G_GNUC_UNUSED,
                                           uint64_t client G_GNUC_UNUSED)
{
    return NULL;
}
void bh_traffic_close(struct bh_traffic_account *account G_GNUC_UNUSED)
{
}
void bh_traffic_begin(struct bh_traffic_account *account G_GNUC_UNUSED)
{
}
void bh_traffic_end(struct bh_traffic_account *account G_GNUC_UNUSED,
                    const struct bh_served *served G_GNUC_UNUSED)
{
}
Bh__TrafficReport *bh_traffic_report(struct bh_traffic *traffic G_GNUC_UNUSED)
{
    return NULL;
}
void bh_traffic_obey(struct bh_traffic *traffic G_GNUC_UNUSED,
                     const Bh__TrafficOrders *orders G_GNUC_UNUSED)
{
}
GArray *bh_traffic_flows(struct bh_traffic *traffic G_GNUC_UNUSED)
{
    return g_array_new(false, false, sizeof(struct bh_traffic_flow));
}
Bh__TrafficReport *bh_traffic_last_report(struct bh_traffic *traffic G_GNUC_UNUSED)
{
    return NULL;
}
