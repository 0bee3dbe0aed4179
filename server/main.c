#include "common/daemon.h"
#include "common/log.h"
#include "server/server.h"

#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Before any thread starts, so that all of them inherit the mask. */
static int catch_signals(void)
{
    signal(SIGXFSZ, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    bh_assert(fd >= 0);
    return fd;
}

static int serve(const char *config_path, bool replace_targets, int ready_fd)
{
    int signal_fd = catch_signals();
    struct bh_error error;
    struct bh_server_settings settings;
    struct bh_server *server = NULL;
    int rc = bh_server_settings_load(config_path, &settings, &error);
    settings.replace_targets = replace_targets;
    if (rc == 0)
        rc = bh_server_start(&settings, signal_fd, &server, &error);

    int status = EXIT_SUCCESS;
    if (rc == 0) {
        bh_daemon_ready(ready_fd);
        struct signalfd_siginfo caught;
        TEMP_FAILURE_RETRY(read(signal_fd, &caught, sizeof caught));
        bh_server_stop(server);
        bh_log_info("stopped");
    } else if (rc == -EINTR) {
        bh_log_info("%s", error.text);
    } else {
        status = bh_daemon_failed(ready_fd, &error);
    }
    bh_server_settings_clear(&settings);
    close(signal_fd);
    return status;
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "");
    bh_daemon_init();
    g_autofree char *config_path = NULL;
    int ready_fd = -1;
    gboolean replace_targets = FALSE;
    gboolean version = FALSE;
    const GOptionEntry options[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &config_path, "The config file", "FILE"},
        {"replace-targets", 0, 0, G_OPTION_ARG_NONE, &replace_targets,
         "Make new targets where drives were replaced; check first that all are mounted", NULL},
        {"ready-fd", 0, 0, G_OPTION_ARG_INT, &ready_fd,
         "Write \"ready\", or why not, to this descriptor", "N"},
        {"version", 0, 0, G_OPTION_ARG_NONE, &version, "Print the version", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new("--config FILE");
    g_option_context_set_summary(context, "Store and serve the shards of one Bulkhead node.");
    g_option_context_set_description(
        context,
        "Config keys: listen, advertise, mds, credential, "
        "target, target_capacity, threads,\n"
        "sweep_interval_sec, rack, rebuild_bandwidth, repair_reserve_percent, "
        "scrub_interval_sec,\nscrub_bandwidth, compact_bandwidth, queue_depth, metrics_listen.");
    g_option_context_add_main_entries(context, options, NULL);

    struct bh_error error;
    g_autoptr(GError) problem = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &problem)) {
        bh_error_set(&error, "%s: see bulkhead-server --help", problem->message);
    } else if (version) {
        puts("bulkhead-server " BH_VERSION);
        return EXIT_SUCCESS;
    } else if (argc > 1) {
        bh_error_set(&error, "unexpected argument '%s': see bulkhead-server --help", argv[1]);
    } else if (!config_path) {
        bh_error_set(&error, "no config file: run bulkhead-server --config FILE");
    } else {
        return serve(config_path, replace_targets, ready_fd);
    }
    return bh_daemon_failed(ready_fd, &error);
}
