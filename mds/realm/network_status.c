/* How each host stands with a network. */
#include "mds/realm/network_state.h"

#include <string.h>

static const Bh__NetworkTrouble *find_trouble(const Bh__NetworkReport *report, uint32_t network)
{
    const Bh__NetworkTrouble *general = NULL;
    for (size_t i = 0; i < report->n_troubles; i++) {
        if (report->troubles[i]->network == network)
            return report->troubles[i];
        if (report->troubles[i]->network == 0)
            general = report->troubles[i];
    }
    return general;
}

static Bh__NetworkHost judge(const struct bh_realm *realm, const struct bh_seat *seat,
                             const struct bh_tenant_network *network)
{
    const struct bh_node *node = seat->record.node ? bh_model_node(realm, seat->record.node) : NULL;
    const Bh__NetworkReport *report = seat->report;
    Bh__NetworkHost host = BH__NETWORK_HOST__INIT;
    host.name = node ? node->record->name : seat->record.mds;
    host.kind = node ? "node" : "mds";
    if (node ? !node->connection && !node->awaited
             : realm->now_ms > seat->heard_ms + BH_NODE_SILENCE_MS) {
        host.state = "down";
    } else if (!report || report->applied_serial < network->serial ||
               report->applied_serial > realm->networks->serial) {
        host.state = "pending";
    } else {
        const Bh__NetworkTrouble *trouble = find_trouble(report, network->plan.id);
        host.state = trouble && !trouble->serving ? "failed" : "ready";
        host.trouble = trouble ? trouble->text : "";
    }
    return host;
}

Bh__NetworkStatus *bh_network_describe(const struct bh_realm *realm, const char *tenant,
                                       const struct bh_tenant_network *network, bool with_hosts,
                                       GPtrArray *arena)
{
    const GPtrArray *seats = realm->networks->seats;
    Bh__NetworkStatus *status = bh_arena_message(arena, &bh__network_status__descriptor);
    status->tenant = (char *)tenant;
    status->vlan = network->shown.vlan;
    status->subnet = network->shown.subnet;
    status->servers = network->shown.servers;
    status->mds = network->shown.mds;
    status->n_mds = network->shown.n_mds;
    status->ready = true;
    status->hosts = bh_arena_take(arena, with_hosts ? seats->len : 0, sizeof(void *));
    for (guint i = 0; i < seats->len; i++) {
        const struct bh_seat *seat = seats->pdata[i];
        if (!bh_seat_is_held(realm, seat))
            continue;
        Bh__NetworkHost host = judge(realm, seat, network);
        if (strcmp(host.state, "ready") != 0 && strcmp(host.state, "down") != 0)
            status->ready = false;
        if (!with_hosts)
            continue;
        struct bh_ip ip;
        if (bh_network_plan_seat(&network->plan, seat->record.seat, &ip))
            host.address = bh_arena_keep(arena, g_strdup(bh_ip_format(ip).text));
        Bh__NetworkHost *kept = bh_arena_take(arena, 1, sizeof host);
        *kept = host;
        status->hosts[status->n_hosts++] = kept;
    }
    return status;
}
