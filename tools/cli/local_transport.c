/* --transport. It lives in the config files, and the realm's own file is written last. */
#include "common/address.h"
#include "common/rdma/host.h"
#include "tools/cli/files.h"
#include "tools/cli/local.h"

static int find_rdma_host(char **host, struct bh_error *error)
{
    g_autoptr(GArray) interfaces = NULL;
    int rc = bh_rdma_interfaces(&interfaces, error);
    if (rc < 0)
        return rc;
    const struct bh_rdma_interface *first = (const void *)interfaces->data;
    g_autofree char *text = bh_address_format(&first->address);
    *host = g_strdup_printf(first->address.ss_family == AF_INET6 ? "[%s]" : "%s", text);
    return 0;
}

static bool is(const char *transport, const char *name)
{
    return transport && name && g_ascii_strcasecmp(transport, name) == 0;
}

int bh_local_transport_check(const char *asked, struct bh_error *error)
{
    if (asked && !is(asked, "tcp") && !is(asked, "rdma"))
        return bh_fail(error, -EINVAL, "'%s' is not a transport: use --transport tcp or rdma",
                       asked);
    g_autofree char *host = NULL;
    return is(asked, "rdma") ? find_rdma_host(&host, error) : 0;
}

/* RDMA has port numbers of its own, so the server's TCP one is free there. */
static int configure_server(const struct bh_local_daemon *server, const char *transport,
                            struct bh_error *error)
{
    g_autofree char *path = bh_local_path(server, "config");
    g_autofree char *listen = bh_local_port_recorded(server);
    g_autofree char *host = NULL;
    int rc = is(transport, "rdma") ? find_rdma_host(&host, error) : 0;
    if (host && listen && bh_address_valid(listen)) {
        g_autofree char *address = g_strconcat(host, strrchr(listen, ':'), NULL);
        rc = bh_file_set_key(path, "rdma_listen", address, error);
    }
    return rc < 0 ? rc : bh_file_set_key(path, "transport", transport, error);
}

static bool is_in_use(const struct bh_local *local)
{
    for (enum bh_local_kind kind = BH_LOCAL_SERVER; kind <= BH_LOCAL_CLIENT; kind++) {
        for (unsigned i = 0; i < bh_local_count(local, kind); i++) {
            struct bh_local_daemon daemon = bh_local_daemon(local, kind, i);
            g_autoptr(bh_process_t) process = bh_local_find(&daemon);
            if (process)
                return true;
        }
    }
    return false;
}

int bh_local_transport_set(const struct bh_local *local, const char *asked, struct bh_error *error)
{
    g_autofree char *present = bh_config_peek(local->config, "transport");
    /* Without the key, servers on loopback offer only TCP. */
    bool changes = asked && !is(asked, present ?: "tcp");
    if (changes && is_in_use(local))
        return bh_fail(error, -EBUSY,
                       "this realm runs on another transport: run 'bulkhead local down' first, or "
                       "leave out --transport");
    int rc = 0;
    for (unsigned i = 0; rc == 0 && i < local->plan.servers; i++) {
        struct bh_local_daemon server = bh_local_daemon(local, BH_LOCAL_SERVER, i);
        g_autofree char *path = bh_local_path(&server, "config");
        g_autofree char *own = bh_config_peek(path, "transport");
        if (changes || (!own && is(present, "rdma")))
            rc = configure_server(&server, changes ? asked : present, error);
    }
    return rc == 0 && changes ? bh_file_set_key(local->config, "transport", asked, error) : rc;
}
