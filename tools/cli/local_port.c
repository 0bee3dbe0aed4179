/* Ports for a local realm. They stay in the config files, since clients reconnect to them. */
#include "common/address.h"
#include "common/config.h"
#include "tools/cli/local.h"

#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#define LOWEST_PORT 10000
#define CHOICE_ATTEMPTS 10000
#define CHECK_ATTEMPTS 50
#define CHECK_PAUSE_MS 20

/* Judging the rest of the file is left to the daemon, which knows its keys. */
char *bh_local_port_recorded(const struct bh_local_daemon *daemon)
{
    g_autofree char *path = bh_local_path(daemon, "config");
    return bh_config_peek(path, "listen");
}

static int try_address(const char *address)
{
    struct bh_error ignored;
    int fd = bh_address_listen(address, &ignored);
    return fd < 0 ? fd : close(fd);
}

bool bh_local_port_is_taken(const char *address)
{
    return try_address(address) == -EADDRINUSE;
}

static bool is_recorded(const struct bh_local *local, const char *address)
{
    for (enum bh_local_kind kind = BH_LOCAL_ETCD; kind <= BH_LOCAL_CLIENT; kind++) {
        for (unsigned i = 0; i < bh_local_count(local, kind); i++) {
            struct bh_local_daemon daemon = bh_local_daemon(local, kind, i);
            g_autofree char *path = bh_local_path(&daemon, "config");
            g_autofree char *listen = bh_config_peek(path, "listen");
            g_autofree char *peer = bh_config_peek(path, "peer_listen");
            g_autofree char *metrics = bh_local_metrics_recorded(&daemon);
            if (g_strcmp0(listen, address) == 0 || g_strcmp0(peer, address) == 0 ||
                g_strcmp0(metrics, address) == 0)
                return true;
        }
    }
    return false;
}

int bh_local_port_choose(const struct bh_local *local, char **address, struct bh_error *error)
{
    /* Any connection may take a port in this range while its daemon is down. */
    g_autofree char *range = NULL;
    g_file_get_contents("/proc/sys/net/ipv4/ip_local_port_range", &range, NULL, NULL);
    char *rest = NULL;
    unsigned long low = strtoul(range ? range : "32768 60999", &rest, 10);
    unsigned long high = strtoul(rest, NULL, 10);

    for (int attempt = 0; attempt < CHOICE_ATTEMPTS; attempt++) {
        uint32_t port = LOWEST_PORT + randombytes_uniform(UINT16_MAX + 1 - LOWEST_PORT);
        bool desperate = attempt > CHOICE_ATTEMPTS / 2; /* the range may cover them all */
        if (port >= low && port <= high && !desperate)
            continue;
        g_autofree char *candidate = g_strdup_printf("127.0.0.1:%u", port);
        if (try_address(candidate) == 0 && !is_recorded(local, candidate)) {
            *address = g_steal_pointer(&candidate);
            return 0;
        }
    }
    return bh_fail(error, -EADDRNOTAVAIL,
                   "cannot listen on any port of 127.0.0.1: bring up the loopback interface");
}

int bh_local_port_check(const struct bh_local_daemon *daemon, struct bh_error *error)
{
    g_autofree char *address = bh_local_port_recorded(daemon);
    /* The kernel closes a killed daemon's io_uring, and the sockets in it, a moment later. */
    for (int attempt = 0; attempt < CHECK_ATTEMPTS; attempt++) {
        if (!address || !bh_local_port_is_taken(address))
            return 0;
        g_usleep(CHECK_PAUSE_MS * G_TIME_SPAN_MILLISECOND);
    }
    g_autofree char *path = bh_local_path(daemon, "config");
    return bh_fail(error, -EADDRINUSE,
                   "%s is in use: stop the program that has it, or change 'listen' in %s%s",
                   address, path,
                   daemon->kind == BH_LOCAL_MDS    ? " and 'mds' in the other config files"
                   : daemon->kind == BH_LOCAL_ETCD ? " and 'etcd' in each MDS's"
                                                   : "");
}
