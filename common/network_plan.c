#include "common/network_plan.h"

#include <arpa/inet.h>
#include <glib.h>
#include <string.h>

#define MIN_BITS 8

static unsigned width_bits(sa_family_t family)
{
    return family == AF_INET ? 32 : 128;
}

struct bh_ip bh_ip_from_bytes(sa_family_t family, const void *bytes)
{
    struct bh_ip ip = {.family = family};
    for (unsigned i = 0; i < width_bits(family) / 8; i++)
        ip.number = ip.number << 8 | ((const uint8_t *)bytes)[i];
    return ip;
}

size_t bh_ip_to_bytes(struct bh_ip ip, void *bytes)
{
    size_t count = width_bits(ip.family) / 8;
    for (size_t i = count; i-- > 0; ip.number >>= 8)
        ((uint8_t *)bytes)[i] = (uint8_t)ip.number;
    return count;
}

struct bh_ip bh_ip_of(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return bh_ip_from_bytes(AF_INET, &((const struct sockaddr_in *)address)->sin_addr);
    if (address->ss_family != AF_INET6)
        return (struct bh_ip){.family = AF_UNSPEC};
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_V4MAPPED(six) ? bh_ip_from_bytes(AF_INET, &six->s6_addr[12])
                                     : bh_ip_from_bytes(AF_INET6, six);
}

struct sockaddr_storage bh_ip_with_port(struct bh_ip ip, uint16_t port)
{
    union {
        struct sockaddr_storage any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } address = {.any.ss_family = ip.family};
    if (ip.family == AF_INET) {
        address.four.sin_port = htons(port);
        bh_ip_to_bytes(ip, &address.four.sin_addr);
    } else {
        address.six.sin6_port = htons(port);
        bh_ip_to_bytes(ip, &address.six.sin6_addr);
    }
    return address.any;
}

bool bh_ip_parse(const char *text, struct bh_ip *ip)
{
    sa_family_t family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr bytes;
    if (inet_pton(family, text, &bytes) != 1)
        return false;
    *ip = bh_ip_from_bytes(family, &bytes);
    return true;
}

struct bh_ip_text bh_ip_format(struct bh_ip ip)
{
    struct bh_ip_text made = {"?"};
    struct in6_addr bytes;
    bh_ip_to_bytes(ip, &bytes);
    inet_ntop(ip.family, &bytes, made.text, sizeof made.text);
    return made;
}

static unsigned __int128 host_mask(struct bh_subnet subnet)
{
    unsigned width = width_bits(subnet.base.family);
    return subnet.bits >= width ? 0 : ~(unsigned __int128)0 >> (128 - width + subnet.bits);
}

bool bh_subnet_has(struct bh_subnet subnet, struct bh_ip ip)
{
    return ip.family == subnet.base.family &&
           ((ip.number ^ subnet.base.number) & ~host_mask(subnet)) == 0;
}

bool bh_subnets_overlap(struct bh_subnet a, struct bh_subnet b)
{
    return bh_subnet_has(a, b.base) || bh_subnet_has(b, a.base);
}

bool bh_subnet_parse(const char *text, struct bh_subnet *subnet)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    guint64 bits = 0;
    bool valid =
        g_strv_length(parts) == 2 && bh_ip_parse(parts[0], &subnet->base) &&
        g_ascii_string_to_unsigned(parts[1], 10, 0, width_bits(subnet->base.family), &bits, NULL);
    subnet->bits = (unsigned)bits;
    return valid;
}

/* Unspecified, loopback, mapped, link-local, multicast and reserved addresses. */
static bool is_special(struct bh_subnet subnet)
{
    static const char *const specials[] = {"0.0.0.0/8",   "127.0.0.0/8", "169.254.0.0/16",
                                           "224.0.0.0/3", "::/8",        "fe80::/10",
                                           "ff00::/8"};
    for (size_t i = 0; i < G_N_ELEMENTS(specials); i++) {
        struct bh_subnet special;
        if (bh_subnet_parse(specials[i], &special) && bh_subnets_overlap(subnet, special))
            return true;
    }
    return false;
}

static int read_subnet(const char *text, struct bh_subnet *subnet, struct bh_error *error)
{
    if (!bh_subnet_parse(text, subnet))
        return bh_fail(error, -EINVAL, "'%.64s' is not a subnet: write it like 10.20.0.0/24", text);
    unsigned most_bits = width_bits(subnet->base.family) - 3;
    if (subnet->bits < MIN_BITS || subnet->bits > most_bits)
        return bh_fail(error, -EINVAL, "the subnet %.64s is too %s: use from /%d to /%u", text,
                       subnet->bits < MIN_BITS ? "large" : "small", MIN_BITS, most_bits);
    struct bh_ip base = {subnet->base.family, subnet->base.number & ~host_mask(*subnet)};
    if (base.number != subnet->base.number)
        return bh_fail(error, -EINVAL, "%.64s names a host: write the subnet as %s/%u", text,
                       bh_ip_format(base).text, subnet->bits);
    if (is_special(*subnet))
        return bh_fail(error, -EINVAL,
                       "%.64s has loopback, link-local, multicast or reserved addresses: choose a "
                       "subnet of ordinary ones",
                       text);
    return 0;
}

static int read_servers(const char *text, struct bh_network_plan *plan, struct bh_error *error)
{
    struct bh_ip base = plan->subnet.base;
    unsigned __int128 mask = host_mask(plan->subnet);
    struct bh_ip top = {base.family, base.number + mask - 1};
    plan->first = (struct bh_ip){base.family, base.number + mask / 2 + 1};
    plan->last = top;
    if (!*text)
        return 0;
    g_auto(GStrv) ends = g_strsplit(text, "-", 2);
    if (g_strv_length(ends) == 2 && bh_ip_parse(ends[0], &plan->first) &&
        bh_ip_parse(ends[1], &plan->last) && plan->first.family == base.family &&
        plan->last.family == base.family && base.number < plan->first.number &&
        plan->first.number <= plan->last.number && plan->last.number <= top.number)
        return 0;
    base.number++;
    return bh_fail(error, -EINVAL,
                   "'%.100s' is no range for the servers: write FIRST-LAST, within %s-%s", text,
                   bh_ip_format(base).text, bh_ip_format(top).text);
}

int bh_network_plan_read(const Bh__Network *network, struct bh_network_plan *plan,
                         struct bh_error *error)
{
    *plan = (struct bh_network_plan){.id = network->id, .vlan = network->vlan};
    if (network->vlan > BH_NETWORK_MAX_VLAN)
        return bh_fail(error, -EINVAL, "there is no VLAN %u: use 1 to %d, or none for untagged",
                       network->vlan, BH_NETWORK_MAX_VLAN);
    int status = read_subnet(network->subnet, &plan->subnet, error);
    return status < 0 ? status : read_servers(network->servers, plan, error);
}

bool bh_network_plan_seat(const struct bh_network_plan *plan, uint32_t seat, struct bh_ip *ip)
{
    *ip = (struct bh_ip){plan->first.family, plan->first.number + seat - 1};
    return seat > 0 && seat - 1 <= plan->last.number - plan->first.number;
}
