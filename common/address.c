#include "common/address.h"

#include "common/config.h"

#include <glib.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

/* Returns the port's text, or NULL. */
static const char *split(const char *host_port, char host[BH_ADDRESS_MAX_BYTES])
{
    const char *colon = strrchr(host_port, ':');
    if (!colon || strlen(host_port) > BH_ADDRESS_MAX_BYTES ||
        !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, NULL, NULL))
        return NULL;
    const char *start = host_port;
    size_t length = (size_t)(colon - start);
    bool bracketed = length >= 2 && start[0] == '[' && colon[-1] == ']';
    if (bracketed) {
        start++;
        length -= 2;
    }
    for (size_t i = 0; i < length; i++) {
        if (!g_ascii_isalnum(start[i]) && !strchr(bracketed ? ".-_:%" : ".-_", start[i]))
            return NULL;
        host[i] = start[i];
    }
    host[length] = '\0';
    return length ? colon + 1 : NULL;
}

bool bh_address_valid(const char *host_port)
{
    char host[BH_ADDRESS_MAX_BYTES];
    return split(host_port, host) != NULL;
}

char **bh_address_split(const char *list)
{
    g_auto(GStrv) addresses = g_strsplit(list, ",", BH_ADDRESS_LIST_MAX);
    for (char **address = addresses; *address; address++)
        if (!bh_address_valid(g_strstrip(*address)))
            return NULL;
    return addresses[0] ? g_steal_pointer(&addresses) : NULL;
}

bool bh_address_rdma_list_valid(const char *list)
{
    if (strlen(list) > (size_t)BH_NODE_MAX_RDMA_ADDRESSES * BH_ADDRESS_MAX_BYTES)
        return false;
    g_auto(GStrv) addresses = bh_address_split(list);
    return !*list || (addresses && g_strv_length(addresses) <= BH_NODE_MAX_RDMA_ADDRESSES);
}

int bh_address_check_mds(const char *path, const char *list, struct bh_error *error)
{
    g_auto(GStrv) addresses = bh_address_split(list);
    if (addresses)
        return 0;
    return bh_config_fail(
        error, path, "mds",
        "mds is '%.200s': write it as HOST:PORT, or up to %d of those with commas between", list,
        BH_ADDRESS_LIST_MAX);
}

int bh_address_resolve(const char *host_port, struct sockaddr_storage *address, socklen_t *length,
                       struct bh_error *error)
{
    char host[BH_ADDRESS_MAX_BYTES];
    const char *port = split(host_port, host);
    if (!port)
        return bh_fail(error, -EINVAL, "'%s' is not an address: write HOST:PORT or [IPV6]:PORT",
                       host_port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    errno = 0;
    int status = getaddrinfo(host, port, &hints, &found);
    int rc = -errno;
    if (status != 0 && bh_address_lacks_descriptors(rc))
        return bh_fail(error, rc, "cannot resolve %s: %s; raise the limit on open files", host,
                       g_strerror(-rc));
    if (status != 0)
        return bh_fail(error, -EHOSTUNREACH, "cannot resolve %s: %s; check the name and DNS", host,
                       gai_strerror(status));
    memset(address, 0, sizeof(*address));
    memcpy(address, found->ai_addr, found->ai_addrlen);
    *length = found->ai_addrlen;
    freeaddrinfo(found);
    return 0;
}

char *bh_address_format(const struct sockaddr_storage *address)
{
    char host[NI_MAXHOST] = "?";
    char port[NI_MAXSERV] = "0";
    getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    if (strcmp(port, "0") == 0)
        return g_strdup(host);
    return g_strdup_printf(address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

/*
 * BBR paces a burst at the rate of the traffic before it, which holds the end of a reply back for
 * up to milliseconds. Reno is the one that Linux lets every user choose.
 */
int bh_address_socket(int family, int flags)
{
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    char name[16] = "";
    socklen_t length = sizeof name - 1;
    if (fd >= 0 && getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &length) == 0 &&
        g_str_has_prefix(name, "bbr"))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    return fd;
}

int bh_address_listen(const char *host_port, struct bh_error *error)
{
    struct sockaddr_storage address;
    socklen_t length;
    int status = bh_address_resolve(host_port, &address, &length, error);
    if (status < 0)
        return status;
    int on = 1;
    int fd = bh_address_socket(address.ss_family, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    if (fd >= 0)
        close(fd);
    if (cause == EADDRINUSE)
        return bh_fail(error, -EADDRINUSE,
                       "cannot listen on %s: the port is in use; stop the program that has it, or "
                       "choose another port",
                       host_port);
    return bh_fail(error, -cause,
                   "cannot listen on %s: %s; choose an address of this host and a port above 1023",
                   host_port, g_strerror(cause));
}
