#include "client/daemon.h"

#include "client/core/succession.h"
#include "client/crypto/guard.h"
#include "client/fuse/handover.h"
#include "client/fuse/metrics.h"
#include "client/kernel/kernel.h"
#include "client/link.h"
#include "client/mount_point.h"
#include "common/clock.h"
#include "common/config.h"
#include "common/log.h"

#include <signal.h>
#include <sodium.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Longer than the MDS may take to evict a client that holds the path's leases. */
#define ROOT_TIMEOUT_MS 120000
/* A predecessor that is stuck in the kernel keeps its port until this daemon has served a while. */
#define METRICS_TRIES 10

struct daemon {
    struct bh_mount mount;
    const struct bh_arguments *arguments;
    struct bh_client_options options;
    struct bh_ports ports;
    struct bh_mount_metrics *metrics;
    unsigned metrics_tries_left;
    bool announced;
};

/*
 * The supervisor's lock on the directory proves that the last client with this identity is dead.
 * The host's name is mixed in, since a copied disk image brings the file along.
 */
static int choose_instance(const char *directory, uint8_t instance[BH_INSTANCE_BYTES],
                           struct bh_error *error)
{
    if (!directory) {
        randombytes_buf(instance, BH_INSTANCE_BYTES);
        return 0;
    }
    g_autofree char *path = g_build_filename(directory, "instance", NULL);
    g_autofree char *text = NULL;
    g_autoptr(GError) problem = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL)) {
        text = g_uuid_string_random();
        if (!g_file_set_contents(path, text, -1, &problem))
            return bh_fail(error, -EIO, "%s; check the state directory", problem->message);
    }
    g_autofree char *identity = g_strjoin("\n", text, g_get_host_name(), directory, NULL);
    crypto_generichash(instance, BH_INSTANCE_BYTES, (uint8_t *)identity, strlen(identity), NULL, 0);
    return 0;
}

static uint64_t root_deadline_ms;

static bool root_is_overdue(G_GNUC_UNUSED struct bh_caller *caller)
{
    return bh_now_ms() > root_deadline_ms;
}

static int find_root(struct bh_mount *mount, const char *subdirectory, struct bh_error *error)
{
    struct bh_caller caller = {.gives_up = root_is_overdue};
    root_deadline_ms = bh_now_ms() + ROOT_TIMEOUT_MS;
    mount->root = FUSE_ROOT_ID;
    g_autofree char *path = g_canonicalize_filename(subdirectory ? subdirectory : "/", "/");
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        struct bh_stat stat;
        if (!**name)
            continue;
        int rc = bh_client_lookup(mount->client, &caller, mount->root, *name, &stat);
        if (rc == 0 && !S_ISDIR(stat.attr.st_mode))
            rc = -ENOTDIR;
        if (rc < 0)
            return bh_fail(error, rc, "cannot mount the subdirectory %s: %s; name one that exists",
                           path, g_strerror(-rc));
        mount->root = stat.attr.st_ino;
    }
    return 0;
}

static int choose_ports(const struct bh_arguments *arguments, const struct bh_settings *settings,
                        struct bh_ports *ports, struct bh_error *error)
{
    if (arguments->metrics)
        return bh_ports_parse(arguments->metrics, "--metrics", ports, error);
    g_autofree char *line = bh_config_origin(settings->path, "metrics_listen");
    g_autofree char *origin = g_strconcat(line, ": metrics_listen", NULL);
    return bh_ports_parse(settings->metrics_listen, origin, ports, error);
}

/* The config file speaks for all of a host's mounts, and one too many should still get its data. */
static int start_metrics(struct daemon *daemon, struct bh_error *error)
{
    int rc = daemon->ports.count ? bh_mount_metrics_start(&daemon->mount, &daemon->options,
                                                          &daemon->ports, &daemon->metrics, error)
                                 : 0;
    if (rc == 0 || daemon->arguments->metrics)
        return rc;
    bh_log_warning("this mount serves no metrics: %s", error->text);
    daemon->mount.tally = NULL;
    return 0;
}

static void resume_metrics(struct bh_mount *mount)
{
    struct daemon *daemon = (struct daemon *)mount;
    struct bh_error error;
    if (!daemon->metrics_tries_left)
        return;
    if (bh_mount_metrics_start(mount, &daemon->options, &daemon->ports, &daemon->metrics, &error) ==
        0)
        daemon->metrics_tries_left = 0;
    else if (--daemon->metrics_tries_left == 0)
        bh_log_warning("this mount serves no metrics: %s", error.text);
}

static void announce(struct bh_mount *mount)
{
    struct daemon *daemon = (struct daemon *)mount;
    /* Not before, since an automount lets only its own process group near the path. */
    if (daemon->arguments->ready_fd >= 0 && !mount->inherited)
        setsid();
    daemon->announced = true;
    bh_link_say(mount->link_fd, BH_LINK_SERVING, mount->device, BH_VERSION);
}

static int finish(struct daemon *daemon, int rc, struct bh_error *error)
{
    /* A new mount can have the port while this one drains. */
    bh_mount_metrics_stop(daemon->metrics);
    int stopped = bh_client_stop(daemon->mount.client, rc == 0 ? error : NULL);
    if (daemon->mount.session)
        bh_mount_detach(&daemon->mount);
    if (rc == 0 && stopped == 0)
        bh_log_info("unmounted; everything is committed");
    return rc ?: stopped;
}

/* Of what the kernel has been told, or takes for granted. */
static void digest_options(const struct bh_arguments *arguments, uint8_t *digest, size_t length)
{
    g_autofree char *root = g_canonicalize_filename(arguments->subdirectory ?: "/", "/");
    g_autofree char *text =
        g_strdup_printf("%s %d %s", arguments->words[0], arguments->read_only, root);
    crypto_generichash(digest, length, (const uint8_t *)text, strlen(text), NULL, 0);
}

static int mount_and_serve(struct daemon *daemon, struct bh_error *error)
{
    struct bh_mount *mount = &daemon->mount;
    const char *source = daemon->arguments->words[0];
    int rc = find_root(mount, daemon->arguments->subdirectory, error);
    if (rc == 0)
        rc = start_metrics(daemon, error);
    if (rc == 0)
        rc = bh_mount_attach(mount, source, bh_client_is_read_only(mount->client), error);
    if (rc < 0)
        return rc;
    if (mount->kernel)
        return bh_kernel_serve(mount->kernel, source, error);

    struct bh_ledger_mount *kept = &mount->ledger->file->header.mount;
    memcpy(kept->instance, daemon->options.instance, sizeof kept->instance);
    digest_options(daemon->arguments, kept->options, sizeof kept->options);
    kept->root = mount->root;
    bh_link_send(mount->link_fd,
                 &(struct bh_letter){.kind = BH_LINK_MOUNTED,
                                     .fd_count = 2,
                                     .fds = {fuse_session_fd(mount->session), mount->ledger->fd}});
    bh_mount_serve(mount);
    return 0;
}

static int begin(struct daemon *daemon, struct bh_error *error)
{
    struct bh_mount *mount = &daemon->mount;
    struct bh_kernel kernel;
    int rc =
        daemon->arguments->kernel ? bh_kernel_open(&kernel, mount, &daemon->options, error) : 0;
    if (rc == 0)
        rc = bh_mount_check(mount->path, error);
    if (rc == 0)
        rc = choose_instance(daemon->arguments->state_directory, daemon->options.instance, error);
    if (rc == 0)
        rc = bh_ledger_create(&mount->ledger, error);
    daemon->options.ledger = mount->ledger;
    if (rc == 0)
        rc = bh_client_start(&daemon->options, &mount->client, error);
    if (rc == 0)
        rc = finish(daemon, mount_and_serve(daemon, error), error);
    if (mount->kernel)
        bh_kernel_close(g_steal_pointer(&mount->kernel));
    return rc;
}

static int take_over_and_serve(struct daemon *daemon, int device_fd, struct bh_error *error)
{
    struct bh_mount *mount = &daemon->mount;
    int rc = bh_mount_adopt(mount, daemon->arguments->words[0], device_fd, error);
    if (rc == 0)
        rc = bh_handover_succeed(mount, error);
    if (rc == -EINTR) {
        daemon->announced = true;
        bh_handover_end(mount);
        bh_mount_cut_off(mount);
        mount->serving = false;
        return 0;
    }
    if (rc < 0 && mount->serving) {
        /* Stopping the client would close the files, which the next daemon needs. */
        bh_link_say(mount->link_fd, BH_LINK_FAILED, 0, error->text);
        _exit(EXIT_FAILURE);
    }
    if (rc < 0)
        return rc;
    bh_log_info("release " BH_VERSION " has taken the mount over");
    daemon->metrics_tries_left = daemon->ports.count ? METRICS_TRIES : 0;
    resume_metrics(mount);
    bh_mount_serve(mount);
    return 0;
}

static int inherit(struct daemon *daemon, int device_fd, int ledger_fd, struct bh_error *error)
{
    struct bh_mount *mount = &daemon->mount;
    int rc = bh_ledger_open(ledger_fd, &mount->ledger, error);
    if (rc < 0)
        return rc;
    mount->inherited = true;
    daemon->options.ledger = mount->ledger;
    const struct bh_ledger_mount *kept = &mount->ledger->file->header.mount;
    memcpy(daemon->options.instance, kept->instance, sizeof kept->instance);
    uint8_t options[sizeof kept->options];
    digest_options(daemon->arguments, options, sizeof options);
    if (memcmp(options, kept->options, sizeof options) != 0)
        return bh_fail(error, -EINVAL,
                       "%s was mounted with another volume, --subdirectory or --read-only: give "
                       "the same, or unmount it first",
                       mount->path);
    rc = bh_client_prepare(&daemon->options, &mount->client, error);
    return rc < 0 ? rc : finish(daemon, take_over_and_serve(daemon, device_fd, error), error);
}

static int run(struct daemon *daemon, const struct bh_settings *settings, struct bh_error *error)
{
    const struct bh_arguments *arguments = daemon->arguments;
    struct bh_letter order;
    if (bh_link_receive(BH_DAEMON_LINK_FD, &order) < 0)
        return bh_fail(error, -EINVAL, "this daemon has no supervisor: leave --supervised out");
    bool inherits = order.kind == BH_LINK_INHERIT && order.fd_count == 2;
    if (!inherits && order.kind != BH_LINK_BEGIN)
        return bh_fail(error, -EPROTO, "the supervisor is of a newer release: install that again");
    int rc = choose_ports(arguments, settings, &daemon->ports, error);
    if (rc < 0)
        return rc;

    struct bh_tally *tally = daemon->ports.count ? bh_tally_new() : NULL;
    g_auto(GStrv) names = g_strsplit(arguments->words[0], "/", 2);
    g_autofree char *path = bh_mount_resolve(arguments->words[1]);
    daemon->mount.path = path;
    daemon->mount.tally = tally;
    daemon->options = (struct bh_client_options){
        .settings = settings,
        .tenant = names[0],
        .volume = names[1],
        .key_path = arguments->key_file,
        .mount_point = path,
        .read_only = arguments->read_only,
        .commit_on_close = arguments->commit_on_close,
        .outer = bh_mount_outer_cache(&daemon->mount),
        .tally = tally,
    };
    rc = inherits ? inherit(daemon, order.fds[0], order.fds[1], error) : begin(daemon, error);
    bh_ledger_free(daemon->mount.ledger);
    bh_tally_free(tally);
    return rc;
}

int bh_daemon_run(const struct bh_arguments *arguments)
{
    prctl(PR_SET_NAME, "bulkhead-client");
    /* The core's threads inherit this, which leaves the signals to the mount's main thread. */
    sigset_t stopping;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGHUP);
    pthread_sigmask(SIG_SETMASK, &stopping, NULL);
    signal(SIGUSR2, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (int fd = BH_DAEMON_LINK_FD; fd < BH_DAEMON_END_FD; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);

    struct daemon daemon = {
        .mount = {.link_fd = BH_DAEMON_LINK_FD, .tick = resume_metrics, .announce = announce},
        .arguments = arguments,
    };
    struct bh_settings settings = {0};
    struct bh_error error;
    int rc = bh_settings_load(arguments->config, &settings, &error);
    if (rc == 0) {
        bh_guard_process(&settings);
        rc = run(&daemon, &settings, &error);
    }
    bh_settings_clear(&settings);
    if (rc < 0 && (daemon.announced ||
                   bh_link_say(BH_DAEMON_LINK_FD, BH_LINK_FAILED, rc == -EIDRM, error.text) < 0))
        bh_log_error("%s", error.text);
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
