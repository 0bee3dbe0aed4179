#include "client/link.h"
#include "client/settings.h"
#include "common/address.h"
#include "tools/cli/local.h"
#include "tools/cli/mount.h"
#include "tools/cli/report.h"

#include <signal.h>
#include <string.h>

static char *network_of(const struct bh_process *process)
{
    g_autofree char *link = g_strdup_printf("/proc/%d/ns/net", (int)process->pid);
    return g_file_read_link(link, NULL);
}

/* True if that cannot be told, since a client that is passed over loses what it buffers. */
static bool share_network(const struct bh_process *first, const struct bh_process *second)
{
    g_autofree char *one = network_of(first);
    g_autofree char *other = network_of(second);
    return !one || !other || strcmp(one, other) == 0;
}

/* An address counts only while this realm's MDS has it, since it then cannot be another's. */
static bool names_running_mds(const struct bh_local *local, const struct bh_process *client,
                              const char *list)
{
    g_auto(GStrv) addresses = bh_address_split(list);
    for (unsigned i = 0; i < local->plan.mds; i++) {
        struct bh_local_daemon mds = bh_local_daemon(local, BH_LOCAL_MDS, i);
        g_autofree char *address = bh_local_port_recorded(&mds);
        if (!address || !g_strv_contains((const char *const *)addresses, address))
            continue;
        g_autoptr(bh_process_t) running = bh_local_find(&mds);
        /* Each network namespace has a loopback of its own. */
        if (running && (!g_str_has_prefix(address, "127.") || share_network(client, running)))
            return true;
    }
    return false;
}

static bool uses_realm(const struct bh_process *client, const struct bh_local *local)
{
    const char *config = bh_process_option(client, "--config");
    if (g_strcmp0(config, local->config) == 0)
        return true;
    struct bh_settings settings;
    struct bh_error ignored;
    if (!config || !g_path_is_absolute(config) || bh_settings_load(config, &settings, &ignored) < 0)
        return false;
    bool same = names_running_mds(local, client, settings.mds);
    bh_settings_clear(&settings);
    return same;
}

/* Those of `bulkhead mount` too: they would hang, and lose what they buffer, with no servers. */
static GPtrArray *list_clients(const struct bh_local *local)
{
    GPtrArray *clients = bh_process_list("bulkhead-client");
    g_ptr_array_extend_and_steal(clients, bh_process_list(BH_SUPERVISOR_NAME));
    for (unsigned i = clients->len; i-- > 0;)
        if (!uses_realm(clients->pdata[i], local))
            g_ptr_array_remove_index(clients, i);
    return clients;
}

/* A client can only drain into daemons that are running. It may have no need of all of them. */
static void revive(const struct bh_local *local)
{
    for (enum bh_local_kind kind = BH_LOCAL_ETCD; kind <= BH_LOCAL_SERVER; kind++) {
        for (unsigned i = 0; i < bh_local_count(local, kind); i++) {
            struct bh_local_daemon daemon = bh_local_daemon(local, kind, i);
            g_autoptr(bh_process_t) process = bh_local_find(&daemon);
            struct bh_error reason;
            if (process && process->stopped)
                bh_process_signal(process, SIGCONT);
            else if (!process && bh_local_start(&daemon, 1, &reason) < 0)
                bh_report_warning("%s", reason.text);
        }
    }
}

static int end_client(const struct bh_process *client, struct bh_error *error)
{
    const char *mount_point = client->argv[g_strv_length(client->argv) - 1];
    int rc = -EAGAIN;
    while (rc == -EAGAIN) {
        rc = bh_mount_is_listed(mount_point) ? bh_mount_remove(mount_point, error) : 0;
        if (rc == 0)
            rc = bh_local_await_drain(client, mount_point, error);
    }
    return rc;
}

/* A client that has exited with an error does not stop the work, and fills `loss`. */
static int end_clients(const struct bh_local *local, struct bh_error *loss, struct bh_error *error)
{
    g_autoptr(GPtrArray) clients = list_clients(local);
    if (clients->len > 0)
        revive(local);
    for (unsigned i = 0; i < clients->len; i++) {
        const struct bh_process *client = clients->pdata[i];
        if (client->stopped)
            bh_process_signal(client, SIGCONT);
    }
    int rc = 0;
    for (unsigned i = 0; rc == 0 && i < clients->len; i++) {
        rc = end_client(clients->pdata[i], error);
        if (rc == -ECANCELED) {
            *loss = *error;
            rc = 0;
        }
    }
    return rc < 0 ? rc : bh_mount_clear_dead(local->mount_point, error);
}

static int stop_realm(const struct bh_local *local, struct bh_error *error)
{
    struct bh_error loss = {""};
    int rc = end_clients(local, &loss, error);
    for (int kind = BH_LOCAL_CLIENT; rc == 0 && kind >= BH_LOCAL_ETCD; kind--)
        rc = bh_local_stop_all(local, (enum bh_local_kind)kind, error);
    if (rc == 0 && *loss.text)
        return bh_fail(error, -EIO, "the realm is stopped, but %s", loss.text);
    return rc;
}

int bh_run_local_down(const struct bh_call *call, struct bh_error *error)
{
    struct bh_local local = {0};
    int rc = bh_local_open(&local, bh_call_argument(call, 0), error);
    if (rc == 0)
        rc = bh_local_load_plan(&local, error);
    if (rc == 0)
        rc = stop_realm(&local, error);
    bh_local_close(&local);
    return rc;
}
