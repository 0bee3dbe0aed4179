#include "client/settings.h"
#include "tools/cli/local.h"
#include "tools/cli/mount.h"
#include "tools/cli/report.h"

#include <signal.h>
#include <string.h>

/* `mds` is the realm's address if its MDS is running, and so cannot be another realm's. */
static bool uses_realm(const struct bh_process *client, const struct bh_local *local,
                       const char *mds)
{
    const char *config = bh_process_option(client, "--config");
    if (g_strcmp0(config, local->config) == 0)
        return true;
    struct bh_settings settings;
    struct bh_error ignored;
    if (!mds || !config || !g_path_is_absolute(config) ||
        bh_settings_load(config, &settings, &ignored) < 0)
        return false;
    bool same = strcmp(settings.mds, mds) == 0;
    bh_settings_clear(&settings);
    return same;
}

/* Those of `bulkhead mount` too: they would hang, and lose what they buffer, with no servers. */
static GPtrArray *list_clients(const struct bh_local *local, const struct bh_local_daemon *mds)
{
    g_autoptr(bh_process_t) running = bh_local_find(mds);
    g_autofree char *address = running ? bh_local_port_recorded(mds) : NULL;
    GPtrArray *clients = bh_process_list("bulkhead-client");
    for (unsigned i = clients->len; i-- > 0;)
        if (!uses_realm(clients->pdata[i], local, address))
            g_ptr_array_remove_index(clients, i);
    return clients;
}

/* A client can only drain into daemons that are running. It may have no need of all of them. */
static void revive(const struct bh_local *local, const struct bh_local_daemon *mds)
{
    for (unsigned i = 0; i <= local->plan.servers; i++) {
        struct bh_local_daemon daemon =
            i == 0 ? *mds : bh_local_daemon(local, BH_LOCAL_SERVER, i - 1);
        g_autoptr(bh_process_t) process = bh_local_find(&daemon);
        if (process && process->stopped) {
            bh_process_signal(process, SIGCONT);
        } else if (!process) {
            struct bh_error reason;
            if (bh_local_start(&daemon, 1, &reason) < 0)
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
static int end_clients(const struct bh_local *local, const struct bh_local_daemon *mds,
                       struct bh_error *loss, struct bh_error *error)
{
    g_autoptr(GPtrArray) clients = list_clients(local, mds);
    if (clients->len > 0)
        revive(local, mds);
    for (unsigned i = 0; i < clients->len; i++)
        bh_process_signal(clients->pdata[i], SIGCONT);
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
    struct bh_local_daemon mds = bh_local_daemon(local, BH_LOCAL_MDS, 0);
    struct bh_local_daemon client = bh_local_daemon(local, BH_LOCAL_CLIENT, 0);
    struct bh_error loss = {""};
    int rc = end_clients(local, &mds, &loss, error);
    if (rc == 0)
        rc = bh_local_stop(&client, 1, error);
    if (rc == 0)
        rc = bh_local_stop_servers(local, error);
    if (rc == 0)
        rc = bh_local_stop(&mds, 1, error);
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
