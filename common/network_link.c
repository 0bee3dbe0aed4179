#include "common/network_link.h"

#include "common/log.h"

#include <fcntl.h>
#include <libmnl/libmnl.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define REPLY_BYTES 32768

struct request {
    _Alignas(struct nlmsghdr) char bytes[256];
};

static struct nlmsghdr *begin(struct request *request, uint16_t type, uint16_t flags)
{
    memset(request, 0, sizeof *request);
    struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | flags;
    return message;
}

/* A socket for each request, so that none meets the rest of an earlier answer. */
static int ask(const struct nlmsghdr *message, mnl_cb_t take, void *context)
{
    struct mnl_socket *kernel = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (!kernel)
        return -errno;
    g_autofree char *reply = g_malloc(REPLY_BYTES);
    int step =
        mnl_socket_sendto(kernel, message, message->nlmsg_len) < 0 ? MNL_CB_ERROR : MNL_CB_OK;
    while (step == MNL_CB_OK) {
        ssize_t length = mnl_socket_recvfrom(kernel, reply, REPLY_BYTES);
        step = length < 0 ? MNL_CB_ERROR : mnl_cb_run(reply, length, 0, 0, take, context);
    }
    int rc = step == MNL_CB_ERROR ? -errno : 0;
    mnl_socket_close(kernel);
    return rc;
}

static const struct nlattr *find(const void *start, size_t length, uint16_t type)
{
    for (const struct nlattr *each = start;
         mnl_attr_ok(each, (int)((const char *)start + length - (const char *)each));
         each = mnl_attr_next(each))
        if (mnl_attr_get_type(each) == type)
            return each;
    return NULL;
}

static const struct nlattr *find_top(const struct nlmsghdr *message, size_t header_bytes,
                                     uint16_t type)
{
    const char *start = mnl_nlmsg_get_payload_offset(message, header_bytes);
    return find(start, (const char *)mnl_nlmsg_get_payload_tail(message) - start, type);
}

static const struct nlattr *find_within(const struct nlattr *nest, uint16_t type)
{
    return nest ? find(mnl_attr_get_payload(nest), mnl_attr_get_payload_len(nest), type) : NULL;
}

/* The name is how a device is known to be Bulkhead's, since nothing else is set along with it. */
static void name_vlan(int parent, uint32_t vlan, char name[IF_NAMESIZE])
{
    g_snprintf(name, IF_NAMESIZE, "bh%x.%u", (unsigned)parent, vlan);
}

static int take_device(const struct nlmsghdr *message, void *devices)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    struct bh_device device = {.index = header->ifi_index, .up = header->ifi_flags & IFF_UP};
    const struct nlattr *name = find_top(message, sizeof *header, IFLA_IFNAME);
    const struct nlattr *parent = find_top(message, sizeof *header, IFLA_LINK);
    const struct nlattr *info = find_top(message, sizeof *header, IFLA_LINKINFO);
    const struct nlattr *kind = find_within(info, IFLA_INFO_KIND);
    if (name)
        g_strlcpy(device.name, mnl_attr_get_str(name), sizeof device.name);
    if (parent && kind && strcmp(mnl_attr_get_str(kind), "vlan") == 0 &&
        !find_top(message, sizeof *header, IFLA_LINK_NETNSID)) {
        const struct nlattr *data = find_within(info, IFLA_INFO_DATA);
        const struct nlattr *id = find_within(data, IFLA_VLAN_ID);
        const struct nlattr *protocol = find_within(data, IFLA_VLAN_PROTOCOL);
        if (id && protocol && mnl_attr_get_u16(protocol) == htons(ETH_P_8021Q)) {
            char ours[IF_NAMESIZE];
            device.parent = (int)mnl_attr_get_u32(parent);
            device.vlan = mnl_attr_get_u16(id);
            name_vlan(device.parent, device.vlan, ours);
            device.ours = strcmp(device.name, ours) == 0;
        }
    }
    g_array_append_val(devices, device);
    return MNL_CB_OK;
}

static int take_address(const struct nlmsghdr *message, void *addresses)
{
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *own = find_top(message, sizeof *header, IFA_LOCAL)
                                   ?: find_top(message, sizeof *header, IFA_ADDRESS);
    const struct nlattr *metric = find_top(message, sizeof *header, IFA_RT_PRIORITY);
    if (!own || (header->ifa_family != AF_INET &&
                 (header->ifa_family != AF_INET6 || header->ifa_scope == RT_SCOPE_LINK)))
        return MNL_CB_OK;
    struct bh_device_address address = {
        .device = (int)header->ifa_index,
        .own = {bh_ip_from_bytes(header->ifa_family, mnl_attr_get_payload(own)),
                header->ifa_prefixlen},
        .metric = metric ? mnl_attr_get_u32(metric) : 0};
    g_array_append_val(addresses, address);
    return MNL_CB_OK;
}

int bh_netlink_survey(struct bh_netlink_survey *survey)
{
    bh_netlink_survey_clear(survey);
    survey->devices = g_array_new(false, false, sizeof(struct bh_device));
    survey->addresses = g_array_new(false, false, sizeof(struct bh_device_address));
    struct request request;
    struct nlmsghdr *message = begin(&request, RTM_GETLINK, NLM_F_DUMP);
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
    int rc = ask(message, take_device, survey->devices);
    message = begin(&request, RTM_GETADDR, NLM_F_DUMP);
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifaddrmsg));
    return rc < 0 ? rc : ask(message, take_address, survey->addresses);
}

void bh_netlink_survey_clear(struct bh_netlink_survey *survey)
{
    g_clear_pointer(&survey->devices, g_array_unref);
    g_clear_pointer(&survey->addresses, g_array_unref);
}

int bh_netlink_add_vlan(int parent, uint32_t vlan, struct bh_device *device)
{
    *device = (struct bh_device){.parent = parent, .vlan = vlan, .ours = true};
    name_vlan(parent, vlan, device->name);
    struct request request;
    struct nlmsghdr *message = begin(&request, RTM_NEWLINK, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL);
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
    mnl_attr_put_strz(message, IFLA_IFNAME, device->name);
    mnl_attr_put_u32(message, IFLA_LINK, (uint32_t)parent);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "vlan");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    mnl_attr_put_u16(message, IFLA_VLAN_ID, (uint16_t)vlan);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    int rc = ask(message, NULL, NULL);
    if (rc < 0 && rc != -EEXIST) /* another daemon of this host may have been quicker */
        return rc;
    device->index = (int)if_nametoindex(device->name);
    return device->index ? 0 : rc ?: -ENODEV;
}

/* Netlink cannot set those of IPv6. */
static void harden(const char *device)
{
    static const char *const settings[][3] = {
        {"ipv4", "forwarding", "0"},       {"ipv4", "arp_ignore", "1"},
        {"ipv4", "rp_filter", "1"},        {"ipv4", "promote_secondaries", "1"},
        {"ipv4", "accept_redirects", "0"}, {"ipv6", "accept_ra", "0"},
        {"ipv6", "accept_redirects", "0"}};
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        g_autofree char *path =
            g_strdup_printf("/proc/sys/net/%s/conf/%s/%s", settings[i][0], device, settings[i][1]);
        int fd = open(path, O_WRONLY | O_CLOEXEC);
        if (fd < 0 ? errno != ENOENT : write(fd, settings[i][2], 1) != 1)
            bh_log_warning("cannot set %s to %s: %m; make that the host's default", path,
                           settings[i][2]);
        if (fd >= 0)
            close(fd);
    }
}

static int change_device(uint16_t type, int device, unsigned flags)
{
    struct request request;
    struct nlmsghdr *message = begin(&request, type, NLM_F_ACK);
    struct ifinfomsg *header = mnl_nlmsg_put_extra_header(message, sizeof *header);
    header->ifi_index = device;
    header->ifi_flags = header->ifi_change = flags;
    return ask(message, NULL, NULL);
}

int bh_netlink_raise(const struct bh_device *device)
{
    harden(device->name);
    return change_device(RTM_SETLINK, device->index, IFF_UP);
}

int bh_netlink_delete(int device)
{
    return change_device(RTM_DELLINK, device, 0);
}

static int change_address(uint16_t type, uint16_t flags, const struct bh_device_address *address)
{
    struct request request;
    struct nlmsghdr *message = begin(&request, type, NLM_F_ACK | flags);
    struct ifaddrmsg *header = mnl_nlmsg_put_extra_header(message, sizeof *header);
    header->ifa_family = (uint8_t)address->own.base.family;
    header->ifa_prefixlen = (uint8_t)address->own.bits;
    header->ifa_flags = header->ifa_family == AF_INET6 ? IFA_F_NODAD : 0;
    header->ifa_index = (uint32_t)address->device;
    struct in6_addr bytes;
    mnl_attr_put(message, IFA_LOCAL, bh_ip_to_bytes(address->own.base, &bytes), &bytes);
    mnl_attr_put_u32(message, IFA_RT_PRIORITY, address->metric);
    return ask(message, NULL, NULL);
}

int bh_netlink_add_address(const struct bh_device_address *address)
{
    return change_address(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, address);
}

int bh_netlink_delete_address(const struct bh_device_address *address)
{
    return change_address(RTM_DELADDR, 0, address);
}

int bh_netlink_watch(void)
{
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups =
                                     RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&groups, sizeof groups) == 0)
        return fd;
    int rc = -errno;
    if (fd >= 0)
        close(fd);
    return rc;
}

void bh_netlink_drain(int watch_fd)
{
    char ignored;
    while (recv(watch_fd, &ignored, 1, 0) >= 0 || errno == ENOBUFS)
        continue;
}
