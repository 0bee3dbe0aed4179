#include "common/network.h"

#include "common/address.h"
#include "common/network_plan.h"

#include <glib.h>
#include <string.h>

bool bh_network_admits(const Bh__Network *network, const struct sockaddr_storage *local,
                       const struct sockaddr_storage *remote)
{
    struct bh_subnet subnet;
    return !network ||
           (bh_subnet_parse(network->subnet, &subnet) && bh_subnet_has(subnet, bh_ip_of(local)) &&
            bh_subnet_has(subnet, bh_ip_of(remote)));
}

static char *address_in(const struct bh_network_plan *plan, uint32_t seat, uint16_t port)
{
    struct bh_ip ip;
    if (!bh_network_plan_seat(plan, seat, &ip))
        return NULL;
    struct sockaddr_storage address = bh_ip_with_port(ip, port);
    return bh_address_format(&address);
}

char *bh_network_address(const Bh__Network *network, uint32_t seat, uint16_t port)
{
    struct bh_network_plan plan;
    return bh_network_plan_read(network, &plan, NULL) == 0 ? address_in(&plan, seat, port) : NULL;
}

uint16_t bh_network_port(const char *address)
{
    const char *colon = strrchr(address, ':');
    guint64 port = 0;
    if (colon)
        g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, &port, NULL);
    return (uint16_t)port;
}

static void translate(const struct bh_network_plan *plan, uint32_t seat, char **address)
{
    if (!**address)
        return;
    char *translated = address_in(plan, seat, bh_network_port(*address));
    g_free(*address);
    *address = translated ? translated : g_strdup("");
}

void bh_network_translate_map(const Bh__Network *network, Bh__StorageMap *map)
{
    if (!network)
        return;
    struct bh_network_plan plan;
    bool valid = bh_network_plan_read(network, &plan, NULL) == 0;
    for (size_t i = 0; i < map->n_nodes; i++) {
        Bh__MapNode *node = map->nodes[i];
        translate(&plan, valid ? node->seat : 0, &node->address);
        translate(&plan, valid ? node->seat : 0, &node->rdma_addresses);
        node->up = node->up && *node->address;
    }
}
