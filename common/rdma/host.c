#include "common/rdma/host.h"

#include "common/address.h"
#include "common/size.h"
#include "proto/wire.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define PINNING_CURE "raise 'ulimit -l', or LimitMEMLOCK in a systemd unit"

int bh_rdma_channel_open(struct rdma_event_channel **channel, struct bh_error *error)
{
    /* librdmacm keeps the devices that it opened, and a child may not use its parent's. */
    static _Atomic pid_t owner;
    if (owner && owner != getpid())
        return bh_fail(error, -ENOTSUP,
                       "this process was forked from one that uses RDMA: connect only after the "
                       "fork, or start workers with spawn");
    *channel = rdma_create_event_channel();
    if (!*channel && (errno == ENODEV || errno == ENOSYS))
        return bh_fail(error, -ENODEV,
                       "this host has no RDMA device: load its driver and install "
                       "ibverbs-providers, or use the transport tcp");
    if (!*channel && bh_address_lacks_descriptors(-errno))
        return bh_rdma_failure(errno, "open a channel", error);
    if (!*channel)
        return bh_fail(error, -ENODEV,
                       "cannot open /dev/infiniband/rdma_cm: %m; run 'modprobe rdma_ucm', or give "
                       "the container /dev/infiniband");
    owner = getpid();
    bh_assert(fcntl((*channel)->fd, F_SETFL, O_NONBLOCK) == 0);
    return 0;
}

int bh_rdma_query(const struct rdma_cm_id *id, struct ibv_device_attr *limits,
                  struct bh_error *error)
{
    struct ibv_port_attr port;
    int code = ibv_query_device(id->verbs, limits);
    if (!code)
        code = ibv_query_port(id->verbs, id->port_num, &port);
    if (code)
        return bh_rdma_failure(code, "query the device", error);

    const char *lack = NULL;
    if (id->verbs->device->transport_type != IBV_TRANSPORT_IB)
        lack = "is neither InfiniBand nor RoCE";
    else if (limits->max_qp_wr < BH_RDMA_MIN_QUEUE_DEPTH ||
             limits->max_cqe < 4 * BH_RDMA_MIN_QUEUE_DEPTH)
        lack = "has queues that are too short";
    else if (limits->max_qp_rd_atom < 1 || limits->max_qp_init_rd_atom < 1)
        lack = "cannot do RDMA READ";
    else if (port.max_msg_sz < (BH_SHARD_MAX_UNITS + 1) * BH_UNIT_BYTES)
        lack = "cannot move a shard in one message";
    return lack ? bh_fail(error, -ENOTSUP,
                          "the RDMA device %s %s: use another, or the transport tcp",
                          ibv_get_device_name(id->verbs->device), lack)
                : 0;
}

/* The kernel judges a lock as it judges a registration, and this one touches no page. */
int bh_rdma_check_pinning(uint64_t length_bytes, struct bh_error *error)
{
    void *memory =
        mmap(NULL, length_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return bh_fail(error, -ENOMEM, "cannot map memory for RDMA: %m; raise 'ulimit -v'");
    int rc = mlock2(memory, length_bytes, MLOCK_ONFAULT);
    munmap(memory, length_bytes);
    if (rc == 0)
        return 0;
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return bh_fail(error, -ENOMEM,
                   "RDMA needs %" PRIu64 " KiB of locked memory, and the limit is %" PRIu64
                   " KiB: " PINNING_CURE,
                   length_bytes / BH_KIB, (uint64_t)limit.rlim_cur / BH_KIB);
}

int bh_rdma_failure(int code, const char *deed, struct bh_error *error)
{
    code = code > 0 ? code : EIO;
    const char *cure = code == ENOMEM                        ? PINNING_CURE
                       : bh_address_lacks_descriptors(-code) ? "raise 'ulimit -n'"
                                                             : "run 'bulkhead doctor'";
    return bh_fail(error, -code, "RDMA cannot %s: %s; %s", deed, g_strerror(code), cure);
}

int bh_rdma_set_traffic_class(struct rdma_cm_id *id, uint8_t traffic_class, struct bh_error *error)
{
    if (traffic_class && rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                                         sizeof traffic_class) != 0)
        return bh_rdma_failure(errno, "set the traffic class", error);
    return 0;
}

int bh_rdma_bind(struct rdma_cm_id *id, const struct sockaddr_storage *address,
                 struct bh_error *error)
{
    int code = rdma_bind_addr(id, (struct sockaddr *)address) == 0 ? 0 : errno;
    if (!code && id->verbs)
        return 0;
    g_autofree char *text = bh_address_format(address);
    if (code == EADDRINUSE)
        return bh_fail(error, -EADDRINUSE,
                       "cannot listen for RDMA on %s: the port is in use; stop the program that "
                       "has it, or choose another port",
                       text);
    /* A wildcard or loopback address binds, but to no device. */
    if (!code || code == ENODEV || code == EADDRNOTAVAIL)
        return bh_fail(error, -EADDRNOTAVAIL,
                       "%s is on no RDMA device of this host: set rdma_listen to an address that "
                       "'bulkhead doctor' lists",
                       text);
    return bh_fail(error, -code, "cannot listen for RDMA on %s: %s; choose a port above 1023", text,
                   g_strerror(code));
}

static size_t address_bytes(sa_family_t family)
{
    return family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

/* A link-local address means nothing to a peer without its scope. */
static bool is_candidate(const struct ifaddrs *entry)
{
    const struct sockaddr *address = entry->ifa_addr;
    return address && entry->ifa_netmask && !(entry->ifa_flags & IFF_LOOPBACK) &&
           (address->sa_family == AF_INET ||
            (address->sa_family == AF_INET6 &&
             !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr)));
}

/* Leaves `error` alone unless the address is on a device that will not do. */
static void add_interface(struct rdma_event_channel *channel, const struct ifaddrs *entry,
                          GArray *interfaces, struct bh_error *error)
{
    struct bh_rdma_interface found = {0};
    memcpy(&found.address, entry->ifa_addr, address_bytes(entry->ifa_addr->sa_family));
    memcpy(&found.netmask, entry->ifa_netmask, address_bytes(entry->ifa_addr->sa_family));
    struct rdma_cm_id *id;
    if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) != 0) {
        bh_rdma_failure(errno, "make an endpoint", error);
        return;
    }
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    if (bh_rdma_bind(id, &found.address, NULL) == 0 && bh_rdma_query(id, &limits, error) == 0 &&
        ibv_query_port(id->verbs, id->port_num, &port) == 0) {
        g_strlcpy(found.name, entry->ifa_name, sizeof found.name);
        g_strlcpy(found.device, ibv_get_device_name(id->verbs->device), sizeof found.device);
        found.active = port.state == IBV_PORT_ACTIVE;
        found.mtu_bytes = 128U << port.active_mtu;
        found.ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        g_array_append_val(interfaces, found);
    }
    rdma_destroy_id(id);
}

static gint compare_interfaces(gconstpointer first, gconstpointer second)
{
    const struct bh_rdma_interface *a = first;
    const struct bh_rdma_interface *b = second;
    return a->active != b->active ? b->active - a->active
                                  : a->address.ss_family - b->address.ss_family;
}

int bh_rdma_interfaces(GArray **interfaces, struct bh_error *error)
{
    struct rdma_event_channel *channel;
    int rc = bh_rdma_channel_open(&channel, error);
    if (rc < 0)
        return rc;
    struct bh_error cause = {"no RDMA device of this host has an IP address on a link that is up: "
                             "see 'rdma link', then use 'ip address add' and 'ip link set up'"};
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct bh_rdma_interface));
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        bh_rdma_failure(errno, "list the addresses", &cause);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (is_candidate(entry))
            add_interface(channel, entry, found, &cause);
    freeifaddrs(all);
    rdma_destroy_event_channel(channel);
    if (found->len == 0)
        return bh_fail(error, -EADDRNOTAVAIL, "%s", cause.text);
    g_array_sort(found, compare_interfaces);
    *interfaces = g_steal_pointer(&found);
    return 0;
}

bool bh_rdma_interface_reaches(const struct bh_rdma_interface *interface,
                               const struct sockaddr_storage *address)
{
    if (interface->address.ss_family != address->ss_family)
        return false;
    bool old = address->ss_family == AF_INET;
    size_t start =
        old ? offsetof(struct sockaddr_in, sin_addr) : offsetof(struct sockaddr_in6, sin6_addr);
    const uint8_t *own = (const uint8_t *)&interface->address + start;
    const uint8_t *mask = (const uint8_t *)&interface->netmask + start;
    const uint8_t *other = (const uint8_t *)address + start;
    for (size_t i = 0; i < (old ? sizeof(struct in_addr) : sizeof(struct in6_addr)); i++)
        if ((own[i] ^ other[i]) & mask[i])
            return false;
    return true;
}
