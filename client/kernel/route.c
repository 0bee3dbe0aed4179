#include "client/kernel/route.h"

#include "common/clock.h"

#include <endian.h>
#include <netinet/in.h>
#include <string.h>

static int set_address(struct bh_kernel_route *route, const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET) {
        const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
        route->address[10] = route->address[11] = 0xff;
        memcpy(route->address + 12, &v4->sin_addr, sizeof v4->sin_addr);
        route->port = ntohs(v4->sin_port);
    } else if (address->ss_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
        memcpy(route->address, &v6->sin6_addr, sizeof v6->sin6_addr);
        route->scope = v6->sin6_scope_id;
        route->port = ntohs(v6->sin6_port);
    } else {
        return -EHOSTUNREACH;
    }
    return 0;
}

static int fill(const struct bh_fleet_view *view, const struct bh_fleet_target *target,
                enum bh_wire_op op, const struct bh_geometry *geometry, uint32_t shard,
                struct bh_kernel_route *route)
{
    const struct bh_fleet_member *member = &view->map->members[target->member];
    *route = (struct bh_kernel_route){.node = member->id};
    struct sockaddr_storage address;
    int rc = bh_dialer_tcp_address(bh_fleet_node_dialer(member->node), &address)
                 ?: set_address(route, &address);
    if (rc < 0)
        return rc;
    memcpy(route->secret, view->capability.secret, sizeof route->secret);
    bh_request_describe(&route->request, op, &view->capability.token, view->map->epoch, geometry,
                        shard);
    route->request.target = htole64(target->id);
    return 0;
}

int bh_kernel_route_read(const struct bh_fleet_view *view, const struct bh_geometry *geometry,
                         uint32_t shard, struct bh_kernel_route *route)
{
    const struct bh_fleet_map *map = view->map;
    const struct bh_fleet_group *group = bh_fleet_map_group(map, geometry->group);
    uint32_t slot = geometry->slots[shard];
    if (!group || slot >= map->data_shards + map->parity_shards || group->slots[slot]->lost ||
        (group->rebuilds && group->rebuilds[slot].epoch))
        return -ENOENT;
    const struct bh_fleet_target *target = group->slots[slot];
    if (bh_fleet_node_check(map->members[target->member].node, bh_now_ms()) != BH_FLEET_NODE_UP)
        return -EAGAIN;
    return fill(view, target, BH_WIRE_READ, geometry, shard, route);
}

int bh_kernel_route_write(const struct bh_fleet_view *view, const struct bh_geometry *geometry,
                          uint32_t shard, struct bh_kernel_route *route)
{
    const struct bh_fleet_group *group = bh_fleet_map_group(view->map, geometry->group);
    return fill(view, group->slots[geometry->slots[shard]], BH_WIRE_WRITE, geometry, shard, route);
}
