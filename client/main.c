/* bulkhead-client: mounts one volume through FUSE, with or without bulkhead.ko on top. */
#include "client/crypto/guard.h"
#include "client/fuse/metrics.h"
#include "client/fuse/mount.h"
#include "client/kernel/kernel.h"
#include "common/clock.h"
#include "common/daemon.h"
#include "common/log.h"

#include <glib.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>

/* Longer than the MDS may take to evict a client that holds the path's leases. */
#define ROOT_TIMEOUT_MS 120000

struct arguments {
    char *config;
    char *state_directory;
    char *key_file;
    char *subdirectory;
    char *metrics;
    gboolean read_only;
    gboolean commit_on_close;
    gboolean kernel;
    gboolean version;
    int ready_fd;
    char **words;
};

static int parse(int argc, char **argv, struct arguments *arguments, struct bh_error *error)
{
    const GOptionEntry entries[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &arguments->config,
         "The config file (default: $BULKHEAD_CONFIG)", "FILE"},
        {"key-file", 0, 0, G_OPTION_ARG_FILENAME, &arguments->key_file,
         "Use this key, not the one that the volume names", "FILE"},
        {"read-only", 0, 0, G_OPTION_ARG_NONE, &arguments->read_only, "Allow no changes", NULL},
        {"subdirectory", 0, 0, G_OPTION_ARG_FILENAME, &arguments->subdirectory,
         "Mount only this directory of the volume", "PATH"},
        {"commit-on-close", 0, 0, G_OPTION_ARG_NONE, &arguments->commit_on_close,
         "Make close work like fsync", NULL},
        {"kernel", 0, 0, G_OPTION_ARG_NONE, &arguments->kernel, "Let bulkhead.ko carry file data",
         NULL},
        {"metrics", 0, 0, G_OPTION_ARG_FILENAME, &arguments->metrics,
         "Serve /metrics here, on the first free port of HOST:FIRST-LAST, or not with 'off'",
         "HOST:PORT"},
        {"state-directory", 0, 0, G_OPTION_ARG_FILENAME, &arguments->state_directory,
         "Keep an identity here, to take over at once after a crash", "DIR"},
        {"ready-fd", 0, 0, G_OPTION_ARG_INT, &arguments->ready_fd,
         "Write 'ready', or why not, to this descriptor", "N"},
        {"version", 0, 0, G_OPTION_ARG_NONE, &arguments->version, "Print the version", NULL},
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &arguments->words, NULL,
         "TENANT/VOLUME[@SNAPSHOT] PATH"},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, "Mounts a Bulkhead volume, and serves it until umount.");
    g_option_context_add_main_entries(context, entries, NULL);
    g_autoptr(GError) problem = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &problem))
        return bh_fail(error, -EINVAL, "%s: see --help", problem->message);
    if (!arguments->version && (!arguments->words || g_strv_length(arguments->words) != 2 ||
                                !strchr(arguments->words[0], '/')))
        return bh_fail(error, -EINVAL, "give TENANT/VOLUME and a directory: see --help");
    return 0;
}

/*
 * The directory's lock proves that the last client with this identity is dead. The host's name is
 * mixed in, since a copied disk image brings the file along.
 */
static int choose_instance(const char *directory, uint8_t instance[BH_INSTANCE_BYTES],
                           struct bh_error *error)
{
    if (!directory) {
        randombytes_buf(instance, BH_INSTANCE_BYTES);
        return 0;
    }
    int rc = bh_daemon_lock(directory, error);
    if (rc < 0)
        return rc;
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

static int choose_ports(const struct arguments *arguments, const struct bh_settings *settings,
                        struct bh_ports *ports, struct bh_error *error)
{
    if (arguments->metrics)
        return bh_ports_parse(arguments->metrics, "--metrics", ports, error);
    g_autofree char *origin = g_strconcat(settings->path, ": metrics_listen", NULL);
    return bh_ports_parse(settings->metrics_listen, origin, ports, error);
}

/* The config file speaks for all of a host's mounts, and one too many should still get its data. */
static int start_metrics(const struct arguments *arguments, struct bh_mount *mount,
                         const struct bh_client_options *options, const struct bh_ports *ports,
                         struct bh_mount_metrics **metrics, struct bh_error *error)
{
    int rc = ports->count ? bh_mount_metrics_start(mount, options, ports, metrics, error) : 0;
    if (rc == 0 || arguments->metrics)
        return rc;
    bh_log_warning("this mount serves no metrics: %s", error->text);
    mount->tally = NULL;
    return 0;
}

/* Clears arguments->ready_fd once it has been used. */
static int serve(struct arguments *arguments, struct bh_mount *mount,
                 const struct bh_client_options *options, const struct bh_ports *ports,
                 struct bh_error *error)
{
    const char *source = arguments->words[0];
    struct bh_mount_metrics *metrics = NULL;
    int rc = find_root(mount, arguments->subdirectory, error);
    if (rc == 0)
        rc = start_metrics(arguments, mount, options, ports, &metrics, error);
    if (rc == 0)
        rc = bh_mount_attach(mount, source, options->mount_point,
                             bh_client_is_read_only(mount->client), error);
    if (rc < 0) {
        bh_mount_metrics_stop(metrics);
        bh_client_stop(mount->client, NULL);
        return rc;
    }
    if (mount->kernel)
        rc = bh_kernel_serve(mount->kernel, source, error);
    else
        bh_mount_serve(mount);
    if (rc == 0)
        arguments->ready_fd = -1;
    /* A new mount can have the port while this one drains. */
    bh_mount_metrics_stop(metrics);
    int stopped = bh_client_stop(mount->client, rc == 0 ? error : NULL);
    bh_mount_detach(mount);
    if (rc == 0 && stopped == 0)
        bh_log_info("unmounted; everything is committed");
    return rc ?: stopped;
}

static int run(struct arguments *arguments, const struct bh_settings *settings,
               struct bh_error *error)
{
    struct bh_ports ports;
    int rc = choose_ports(arguments, settings, &ports, error);
    if (rc < 0)
        return rc;
    struct bh_tally *tally = ports.count ? bh_tally_new() : NULL;
    g_auto(GStrv) names = g_strsplit(arguments->words[0], "/", 2);
    g_autofree char *path = realpath(arguments->words[1], NULL);
    struct bh_mount mount = {.ready_fd = arguments->ready_fd, .tally = tally};
    struct bh_client_options options = {
        .settings = settings,
        .tenant = names[0],
        .volume = names[1],
        .key_path = arguments->key_file,
        .mount_point = path,
        .read_only = arguments->read_only,
        .commit_on_close = arguments->commit_on_close,
        .outer = bh_mount_outer_cache(&mount),
        .tally = tally,
    };
    struct bh_kernel kernel;
    rc = arguments->kernel ? bh_kernel_open(&kernel, &mount, &options, error) : 0;
    if (rc == 0)
        rc = bh_mount_check(path ? path : arguments->words[1], error);
    if (rc == 0)
        rc = choose_instance(arguments->state_directory, options.instance, error);
    if (rc == 0)
        rc = bh_client_start(&options, &mount.client, error);
    if (rc == 0)
        rc = serve(arguments, &mount, &options, &ports, error);
    if (mount.kernel)
        bh_kernel_close(&kernel);
    bh_tally_free(tally);
    return rc;
}

int main(int argc, char **argv)
{
    bh_daemon_init();
    struct arguments arguments = {.ready_fd = -1};
    struct bh_settings settings = {0};
    struct bh_error error;
    int rc = parse(argc, argv, &arguments, &error);
    if (rc == 0 && arguments.version) {
        puts("bulkhead-client " BH_VERSION);
    } else if (rc == 0 && (rc = bh_settings_load(arguments.config, &settings, &error)) == 0) {
        bh_guard_process(&settings);
        /* The core's threads inherit this, which leaves the signals to the mount's main thread. */
        sigset_t stopping;
        sigemptyset(&stopping);
        sigaddset(&stopping, SIGTERM);
        sigaddset(&stopping, SIGINT);
        sigaddset(&stopping, SIGHUP);
        pthread_sigmask(SIG_BLOCK, &stopping, NULL);
        rc = run(&arguments, &settings, &error);
    }
    bh_settings_clear(&settings);
    g_free(arguments.config);
    g_free(arguments.state_directory);
    g_free(arguments.key_file);
    g_free(arguments.subdirectory);
    g_free(arguments.metrics);
    g_strfreev(arguments.words);
    return rc < 0 ? bh_daemon_failed(arguments.ready_fd, &error) : EXIT_SUCCESS;
}
