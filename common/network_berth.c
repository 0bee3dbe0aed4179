#include "common/network_berth.h"

#include "common/checksum.h"
#include "common/log.h"

#include <string.h>

#define METRIC_BASE 0x42000000U
#define METRIC_MASK 0x00ffffffU

uint32_t bh_berth_metric(const char *own_address)
{
    return METRIC_BASE | (bh_crc32c(0, own_address, strlen(own_address)) & METRIC_MASK);
}

static const struct bh_device *device_at(const struct bh_berth_site *site, guint i)
{
    return &g_array_index(site->survey.devices, struct bh_device, i);
}

static const struct bh_device_address *address_at(const struct bh_berth_site *site, guint i)
{
    return &g_array_index(site->survey.addresses, struct bh_device_address, i);
}

static const struct bh_device *find_parent(const struct bh_berth_site *site)
{
    for (guint i = 0; i < site->survey.devices->len; i++)
        if (strcmp(device_at(site, i)->name, site->parent) == 0)
            return device_at(site, i);
    return NULL;
}

static const struct bh_device *find_device(const struct bh_berth_site *site, uint32_t vlan)
{
    const struct bh_device *parent = find_parent(site);
    for (guint i = 0; parent && vlan && i < site->survey.devices->len; i++)
        if (device_at(site, i)->parent == parent->index && device_at(site, i)->vlan == vlan)
            return device_at(site, i);
    return vlan ? NULL : parent;
}

static bool is_address_of(const struct bh_berth *berth, const struct bh_device_address *address)
{
    struct bh_ip ip;
    return bh_network_plan_seat(&berth->plan, berth->seat, &ip) &&
           ip.family == address->own.base.family && ip.number == address->own.base.number &&
           berth->plan.subnet.bits == address->own.bits;
}

int bh_berths_survey(struct bh_berth_site *site, const GPtrArray *berths)
{
    int rc = bh_netlink_survey(&site->survey);
    if (rc < 0)
        return rc;
    GArray *pins = g_array_new(false, false, sizeof(struct bh_gate_pin));
    /* A wildcard also answers at what other daemons of this host, or an earlier run, have added. */
    for (guint i = 0; i < site->survey.addresses->len; i++) {
        const struct bh_device_address *address = address_at(site, i);
        if ((address->metric & ~METRIC_MASK) == METRIC_BASE)
            g_array_append_vals(pins, &(struct bh_gate_pin){address->own, address->device}, 1);
    }
    for (guint i = 0; i < berths->len; i++) {
        const struct bh_berth *berth = berths->pdata[i];
        if (berth->device)
            g_array_append_vals(pins, &(struct bh_gate_pin){berth->plan.subnet, berth->device}, 1);
    }
    bh_gate_set_pins(site->gate, pins);
    return 0;
}

static bool is_wanted(const struct bh_berth_site *site, const GPtrArray *berths,
                      const struct bh_device_address *address)
{
    for (guint i = 0; i < berths->len; i++) {
        const struct bh_berth *berth = berths->pdata[i];
        if (is_address_of(berth, address)) {
            const struct bh_device *device = find_device(site, berth->plan.vlan);
            return device && device->index == address->device;
        }
    }
    return false;
}

void bh_berths_remove_addresses(struct bh_berth_site *site, const GPtrArray *berths)
{
    for (guint i = 0; i < site->survey.addresses->len; i++) {
        const struct bh_device_address *address = address_at(site, i);
        if (address->metric != site->metric || is_wanted(site, berths, address))
            continue;
        int rc = bh_netlink_delete_address(address);
        if (rc < 0 && rc != -EADDRNOTAVAIL && rc != -ENODEV)
            bh_log_warning("cannot delete the address %s: %s; use 'ip address delete'",
                           bh_ip_format(address->own.base).text, g_strerror(-rc));
    }
}

void bh_berths_remove_devices(struct bh_berth_site *site, const GPtrArray *berths)
{
    const struct bh_device *parent = find_parent(site);
    for (guint i = 0; parent && i < site->survey.devices->len; i++) {
        const struct bh_device *device = device_at(site, i);
        bool keep = !device->ours || device->parent != parent->index;
        for (guint j = 0; !keep && j < berths->len; j++)
            keep = ((const struct bh_berth *)berths->pdata[j])->plan.vlan == device->vlan;
        for (guint j = 0; !keep && j < site->survey.addresses->len; j++)
            keep = address_at(site, j)->device == device->index;
        int rc = keep ? 0 : bh_netlink_delete(device->index);
        if (rc < 0 && rc != -ENODEV)
            bh_log_warning("cannot delete the device %s: %s; use 'ip link delete'", device->name,
                           g_strerror(-rc));
    }
}

static int refusal(int rc, const char *deed, const char *object, struct bh_error *error)
{
    const char *cure = rc == -EPERM        ? "give this daemon CAP_NET_ADMIN"
                       : rc == -EOPNOTSUPP ? "run 'modprobe 8021q', or use an untagged subnet"
                       : rc == -EADDRINUSE ? "stop the program that has the port"
                       : rc == -EMFILE     ? "raise the limit on open files"
                                           : "see 'ip address' and 'dmesg' on this host";
    return bh_fail(error, rc, "cannot %s %s: %s; %s", deed, object, g_strerror(-rc), cure);
}

/* A second route to the subnet would draw off another network's traffic, or send this one there. */
static int check_free(const struct bh_berth_site *site, const struct bh_berth *berth,
                      const struct bh_device *device, struct bh_error *error)
{
    for (guint i = 0; i < site->survey.addresses->len; i++) {
        const struct bh_device_address *other = address_at(site, i);
        if ((!device || other->device != device->index) &&
            bh_subnets_overlap(other->own, berth->plan.subnet))
            return bh_fail(error, -EADDRINUSE,
                           "the subnet overlaps %s/%u on another device: choose another subnet, or "
                           "delete that address",
                           bh_ip_format(other->own.base).text, other->own.bits);
    }
    return 0;
}

static int build_device(const struct bh_berth_site *site, const struct bh_berth *berth,
                        struct bh_device *device, struct bh_error *error)
{
    const struct bh_device *parent = find_parent(site);
    const struct bh_device *found = find_device(site, berth->plan.vlan);
    if (!parent)
        return bh_fail(error, -ENODEV, "this host has no device %.32s: correct network_parent",
                       site->parent);
    const struct bh_device *down = !parent->up                           ? parent
                                   : found && !found->up && !found->ours ? found
                                                                         : NULL;
    if (down)
        return bh_fail(error, -ENETDOWN, "the device %s is down: use 'ip link set %s up'",
                       down->name, down->name);
    int rc = check_free(site, berth, found, error);
    if (rc < 0)
        return rc;
    if (found)
        *device = *found;
    else
        rc = bh_netlink_add_vlan(parent->index, berth->plan.vlan, device);
    if (rc == 0 && !device->up)
        rc = bh_netlink_raise(device);
    return rc < 0 ? refusal(rc, "make the VLAN device", device->name, error) : 0;
}

static int build_address(struct bh_berth_site *site, const struct bh_berth *berth, int device,
                         struct bh_ip ip, struct bh_error *error)
{
    bh_gate_add_pin(site->gate, (struct bh_gate_pin){berth->plan.subnet, device});
    for (guint i = 0; i < site->survey.addresses->len; i++)
        if (address_at(site, i)->device == device && is_address_of(berth, address_at(site, i)))
            return 0;
    int rc = bh_netlink_add_address(
        &(struct bh_device_address){device, {ip, berth->plan.subnet.bits}, site->metric});
    return rc < 0 ? refusal(rc, "add the address", bh_ip_format(ip).text, error) : 0;
}

int bh_berth_build(struct bh_berth_site *site, struct bh_berth *berth, struct bh_error *error)
{
    struct bh_ip ip;
    if (!bh_network_plan_seat(&berth->plan, berth->seat, &ip))
        return bh_fail(error, -ENOSPC,
                       "the range for servers has no address left for this host: delete the "
                       "network, and create it with a longer one");
    struct bh_device device = {0};
    int rc = build_device(site, berth, &device, error);
    if (rc == 0)
        rc = build_address(site, berth, device.index, ip, error);
    if (rc < 0 || berth->device != device.index)
        bh_berth_shut(site, berth);
    if (rc < 0)
        return rc;
    if (!berth->device) {
        struct sockaddr_storage address = bh_ip_with_port(ip, site->port);
        rc = bh_gate_open(site->gate, &address, device.index, &berth->fd);
        if (rc < 0)
            return refusal(rc, "listen on", bh_ip_format(ip).text, error);
        berth->device = device.index;
    }
    if (site->door.open && !berth->door_open) {
        rc = site->door.open(site->door.context, ip, error);
        berth->door_open = rc == 0;
    }
    return rc;
}

void bh_berth_shut(struct bh_berth_site *site, struct bh_berth *berth)
{
    struct bh_ip ip;
    if (berth->door_open && bh_network_plan_seat(&berth->plan, berth->seat, &ip))
        site->door.close(site->door.context, ip);
    if (berth->device && berth->fd >= 0)
        bh_gate_close(site->gate, berth->fd);
    berth->device = 0;
    berth->door_open = false;
}
