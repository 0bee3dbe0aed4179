#include "tools/cli/setup/hosts.h"

#include "common/address.h"

#include <glib.h>
#include <string.h>
#include <unistd.h>

#define MDS_PORT "7400"
#define PLAIN_ADDRESS "^([A-Za-z0-9_][A-Za-z0-9_.-]*|\\[[0-9A-Fa-f:.]+\\]):[1-9][0-9]*$"

static bool is_wildcard(const char *address)
{
    return g_str_has_prefix(address, "0.0.0.0:") || g_str_has_prefix(address, "[::]:");
}

static bool is_reachable(const char *address)
{
    if (!g_str_is_ascii(address) || !bh_address_valid(address) || is_wildcard(address) ||
        !g_regex_match_simple(PLAIN_ADDRESS, address, G_REGEX_DOLLAR_ENDONLY, 0))
        return false;
    /* A number is what `local up --mds` takes, and would resolve as an old form of IPv4. */
    g_autofree char *host = bh_host_bare(address);
    return g_hostname_is_ip_address(host) || (*address != '[' && host[strspn(host, "0123456789.")]);
}

int bh_host_address(const char *given, char **address, struct bh_error *error)
{
    bool has_port = strchr(given, ':') && !g_str_has_suffix(given, "]");
    g_autofree char *whole = has_port ? g_strdup(given) : g_strconcat(given, ":" MDS_PORT, NULL);
    if (!is_reachable(whole))
        return bh_fail(error, -EINVAL,
                       "'%.262s' is not an address that others can reach: write HOST or HOST:PORT, "
                       "as in mds1, 10.0.0.1:7400 or [fd00::1]",
                       given);
    *address = g_steal_pointer(&whole);
    return 0;
}

int bh_host_addresses(const char *list, char ***addresses, struct bh_error *error)
{
    g_auto(GStrv) words = g_strsplit(list, ",", BH_ADDRESS_LIST_MAX + 1);
    guint count = g_strv_length(words);
    if (count < 1 || count > BH_ADDRESS_LIST_MAX)
        return bh_fail(error, -EINVAL, "a realm has 1 to %d MDS: name that many hosts",
                       BH_ADDRESS_LIST_MAX);
    g_auto(GStrv) found = g_new0(char *, count + 1);
    for (guint i = 0; i < count; i++) {
        int rc = bh_host_address(g_strstrip(words[i]), &found[i], error);
        if (rc != 0)
            return rc;
        for (guint earlier = 0; earlier < i; earlier++) {
            if (bh_host_same(found[earlier], found[i]))
                return bh_fail(error, -EINVAL, "%s is named twice: give each MDS a host of its own",
                               words[i]);
        }
    }
    *addresses = g_steal_pointer(&found);
    return 0;
}

char *bh_host_of(const char *address)
{
    return g_strndup(address, (size_t)(strrchr(address, ':') - address));
}

char *bh_host_bare(const char *address)
{
    g_autofree char *host = bh_host_of(address);
    return *host == '[' ? g_strndup(host + 1, strlen(host) - 2) : g_steal_pointer(&host);
}

bool bh_host_same(const char *address, const char *other)
{
    g_autofree char *first = bh_host_of(address);
    g_autofree char *second = bh_host_of(other);
    return g_ascii_strcasecmp(first, second) == 0;
}

char *bh_host_reachable(const char *listen)
{
    return is_wildcard(listen) ? g_strconcat(g_get_host_name(), strrchr(listen, ':'), NULL)
                               : g_strdup(listen);
}

char *bh_host_listen(const char *address)
{
    g_autofree char *host = bh_host_bare(address);
    if (g_hostname_is_ip_address(host))
        return g_strdup(address);
    struct sockaddr_storage found;
    socklen_t length;
    bool is_ipv6 =
        bh_address_resolve(address, &found, &length, NULL) == 0 && found.ss_family == AF_INET6;
    return g_strconcat(is_ipv6 ? "[::]" : "0.0.0.0", strrchr(address, ':'), NULL);
}

int bh_host_check_own(const char *address, struct bh_error *error)
{
    struct sockaddr_storage found;
    socklen_t length;
    int rc = bh_address_resolve(address, &found, &length, error);
    if (rc < 0)
        return rc;
    /* By UDP, so that an MDS that has the port does not matter. */
    int fd = socket(found.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool own = fd >= 0 && (bind(fd, (struct sockaddr *)&found, length) == 0 || errno == EADDRINUSE);
    if (fd >= 0)
        close(fd);
    if (!own)
        return bh_fail(error, -EADDRNOTAVAIL,
                       "%s is not an address of this host, %s: run this there, or if that address "
                       "is forwarded here, add --listen HOST:PORT",
                       address, g_get_host_name());
    return 0;
}
