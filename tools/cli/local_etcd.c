/* The etcd of a local realm with several MDS: one member, on loopback. */
#include "common/address.h"
#include "common/clock.h"
#include "common/config.h"
#include "tools/cli/files.h"
#include "tools/cli/local.h"

#include <sys/wait.h>
#include <unistd.h>

#define READY_TIMEOUT_MS 60000
#define POLL_MS 10

int bh_local_etcd_find(char **path, struct bh_error *error)
{
    *path = g_find_program_in_path("etcd");
    return *path ? 0
                 : bh_fail(error, -ENOENT,
                           "several MDS need the program etcd, which is not on the PATH: install "
                           "the package etcd-server");
}

int bh_local_etcd_configure(const struct bh_local_daemon *etcd, struct bh_error *error)
{
    g_autofree char *home = bh_local_path(etcd, NULL);
    g_autofree char *path = bh_local_path(etcd, "config");
    if (bh_file_exists(path))
        return 0;
    g_autofree char *listen = NULL;
    g_autofree char *peer = NULL;
    int rc = bh_directory_make(home, 0700, error);
    if (rc == 0)
        rc = bh_local_port_choose(etcd->local, &listen, error);
    while (rc == 0 && (!peer || g_str_equal(peer, listen))) {
        g_clear_pointer(&peer, g_free);
        rc = bh_local_port_choose(etcd->local, &peer, error);
    }
    if (rc < 0)
        return rc;
    g_autofree char *text = g_strdup_printf("# Where 'bulkhead local up' has etcd listen.\n"
                                            "listen = %s\n"
                                            "peer_listen = %s\n",
                                            listen, peer);
    return bh_file_replace(path, text, error);
}

static bool accepts(const char *host_port)
{
    struct sockaddr_storage address;
    socklen_t length;
    if (bh_address_resolve(host_port, &address, &length, NULL) < 0)
        return false;
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool connected = connect(fd, (struct sockaddr *)&address, length) == 0;
    close(fd);
    return connected;
}

/* It may not serve yet, but the MDS wait for that themselves. */
static int await_start(const struct bh_local_daemon *etcd, pid_t pid, const char *listen,
                       struct bh_error *error)
{
    g_autofree char *journal = bh_local_path(etcd, "data/member/wal");
    g_autofree char *log = bh_local_path(etcd, "log");
    uint64_t deadline_ms = bh_now_ms() + READY_TIMEOUT_MS;
    while (!bh_file_exists(journal) || !accepts(listen)) {
        if (waitpid(pid, NULL, WNOHANG) != 0 || bh_now_ms() >= deadline_ms)
            return bh_fail(error, -EIO, "it did not start: see why in %s", log);
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}

int bh_local_etcd_launch(const struct bh_local_daemon *etcd, pid_t *pid, struct bh_error *error)
{
    g_autofree char *config = bh_local_path(etcd, "config");
    g_autofree char *program = NULL;
    g_autofree char *listen = NULL;
    g_autofree char *peer = NULL;
    const struct bh_config_key keys[] = {
        {"listen", BH_CONFIG_TEXT, true, &listen, 0, 0},
        {"peer_listen", BH_CONFIG_TEXT, true, &peer, 0, 0},
    };
    int rc = bh_config_load(config, keys, G_N_ELEMENTS(keys), error);
    if (rc == 0)
        rc = bh_local_etcd_find(&program, error);
    if (rc == 0)
        rc = bh_local_port_check(etcd, error);
    if (rc != 0)
        return rc;

    g_autofree char *data = bh_local_path(etcd, "data");
    g_autofree char *log = bh_local_path(etcd, "log");
    g_autofree char *words =
        g_strdup_printf("--name=local --logger=zap --auto-compaction-retention=1h "
                        "--listen-client-urls=http://%s --advertise-client-urls=http://%s "
                        "--listen-peer-urls=http://%s --initial-advertise-peer-urls=http://%s "
                        "--initial-cluster=local=http://%s",
                        listen, listen, peer, peer, peer);
    g_auto(GStrv) options = g_strsplit(words, " ", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, program, "--data-dir", data, NULL);
    g_strv_builder_addv(builder, (const char **)options);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    rc = bh_launch_foreign(argv, log, pid, error);
    return rc < 0 ? rc : await_start(etcd, *pid, listen, error);
}
