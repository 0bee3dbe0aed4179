#include "common/address.h"
#include "common/config.h"
#include "common/daemon.h"
#include "common/log.h"
#include "mds/api/api.h"
#include "mds/cluster/etcd.h"
#include "mds/service.h"

#include <glib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static int serve(const char *address, const struct bh_service_options *options, int ready_fd,
                 struct bh_error *error)
{
    /* Blocked before any thread starts, so that only sigwait sees them. */
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);

    int fd = bh_address_listen(address, error);
    if (fd < 0)
        return fd;
    struct bh_service *service;
    int status = bh_service_start(fd, options, &service, error);
    if (status < 0)
        return status;
    bh_log_info("listening on %s", address);
    bh_daemon_ready(ready_fd);
    int received;
    sigwait(&stop, &received);
    bh_service_stop(service);
    bh_log_info("stopped");
    return 0;
}

static int check_address(const char *path, const char *key, const char *address,
                         struct bh_error *error)
{
    if (!address || bh_address_valid(address))
        return 0;
    return bh_config_fail(error, path, key, "%s is '%.200s': write it as HOST:PORT", key, address);
}

static int check_cluster(const char *path, const char *address,
                         const struct bh_service_options *options, struct bh_error *error)
{
    const char *advertise = options->advertise;
    if (g_str_has_prefix(advertise, "0.0.0.0:") || g_str_has_prefix(advertise, "[::]:"))
        return bh_config_fail(error, path, advertise == address ? "listen" : "advertise",
                              "the other MDS cannot reach '%.262s': set `advertise` to HOST:PORT",
                              advertise);
    struct bh_etcd *etcd;
    if (bh_etcd_new(&options->etcd, &etcd, error) < 0)
        return bh_config_fail(error, path, "etcd", "%s", error->text);
    bh_etcd_free(etcd);
    return 0;
}

static int check_config(const char *path, const char *address,
                        const struct bh_service_options *options, struct bh_error *error)
{
    if (check_address(path, "listen", address, error) < 0 ||
        check_address(path, "advertise", options->advertise, error) < 0 ||
        check_address(path, "metrics_listen", options->metrics_listen, error) < 0)
        return -EINVAL;
    if (bh_api_check_names(options->api_names, error) < 0)
        return bh_config_fail(error, path, "api_names", "%s", error->text);
    if (options->client_timeout_ms < options->lease_ms)
        return bh_config_fail(error, path, "client_timeout_ms",
                              "client_timeout_ms is below lease_ms: raise it");
    return options->etcd.endpoints ? check_cluster(path, address, options, error) : 0;
}

/* What to do instead of serving. */
struct errand {
    gboolean init;
    char *backup;
    char *volume;
};

static int run(const char *config_path, const struct errand *errand, int ready_fd,
               struct bh_error *error)
{
    g_autofree char *address = NULL;
    g_autofree char *advertise = NULL;
    g_autofree char *directory = NULL;
    g_autofree char *credential = NULL;
    g_autofree char *authority = NULL;
    g_autofree char *api_names = NULL;
    g_autofree char *network_parent = NULL;
    g_autofree char *metrics_listen = NULL;
    g_autofree char *etcd = NULL;
    g_autofree char *etcd_authority = NULL;
    g_autofree char *etcd_certificate = NULL;
    g_autofree char *etcd_key = NULL;
    uint64_t threads = MIN(g_get_num_processors(), 16U);
    uint64_t lease_ms = 10000;
    uint64_t client_timeout_ms = 60000;
    uint64_t failover_ms = 1000;
    const struct bh_config_key keys[] = {
        {"listen", BH_CONFIG_TEXT, true, &address, 0, 0},
        {"advertise", BH_CONFIG_TEXT, false, &advertise, 0, 0},
        {"data_directory", BH_CONFIG_PATH, true, &directory, 0, 0},
        {"credential", BH_CONFIG_PATH, true, &credential, 0, 0},
        {"authority", BH_CONFIG_PATH, true, &authority, 0, 0},
        {"threads", BH_CONFIG_NUMBER, false, &threads, 1, 256},
        {"lease_ms", BH_CONFIG_NUMBER, false, &lease_ms, 100, 600000},
        {"client_timeout_ms", BH_CONFIG_NUMBER, false, &client_timeout_ms, 100, 86400000},
        {"api_names", BH_CONFIG_TEXT, false, &api_names, 0, 0},
        {"network_parent", BH_CONFIG_TEXT, false, &network_parent, 0, 0},
        {"metrics_listen", BH_CONFIG_TEXT, false, &metrics_listen, 0, 0},
        {"etcd", BH_CONFIG_TEXT, false, &etcd, 0, 0},
        {"etcd_authority", BH_CONFIG_PATH, false, &etcd_authority, 0, 0},
        {"etcd_certificate", BH_CONFIG_PATH, false, &etcd_certificate, 0, 0},
        {"etcd_key", BH_CONFIG_PATH, false, &etcd_key, 0, 0},
        {"failover_ms", BH_CONFIG_NUMBER, false, &failover_ms, 200, 60000},
    };
    int status = bh_config_load(config_path, keys, G_N_ELEMENTS(keys), error);
    if (status < 0)
        return status;
    struct bh_service_options options = {
        .data_directory = directory,
        .credential_path = credential,
        .authority_path = authority,
        .threads = (uint32_t)threads,
        .lease_ms = (uint32_t)lease_ms,
        .client_timeout_ms = (uint32_t)client_timeout_ms,
        .api_names = api_names,
        .network_parent = network_parent,
        .metrics_listen = metrics_listen,
        .etcd = {etcd, etcd_authority, etcd_certificate, etcd_key},
        .advertise = advertise ? advertise : address,
        .failover_ms = (uint32_t)failover_ms,
    };
    if (check_config(config_path, address, &options, error) < 0)
        return -EINVAL;
    if (!errand->init && !errand->backup)
        return serve(address, &options, ready_fd, error);
    status = errand->init ? bh_service_init(&options, error)
                          : bh_service_restore(&options, errand->backup, errand->volume, error);
    if (status == 0)
        bh_daemon_ready(ready_fd);
    return status;
}

int main(int argc, char **argv)
{
    bh_daemon_init();
    g_autofree char *config_path = NULL;
    int ready_fd = -1;
    gboolean version = FALSE;
    gboolean init = FALSE;
    g_autofree char *backup = NULL;
    g_autofree char *volume = NULL;
    const GOptionEntry entries[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &config_path, "Read settings from FILE", "FILE"},
        {"init", 0, 0, G_OPTION_ARG_NONE, &init,
         "Make a new realm for the first of several MDS, and exit", NULL},
        {"restore", 0, 0, G_OPTION_ARG_FILENAME, &backup,
         "Fill an empty data directory from the backup in DIR, and exit", "DIR"},
        {"volume", 0, 0, G_OPTION_ARG_FILENAME, &volume,
         "With --restore: put back only this volume, in a realm that exists", "TENANT/VOLUME"},
        {"ready-fd", 0, 0, G_OPTION_ARG_INT, &ready_fd,
         "Write \"ready\", or why not, to descriptor N", "N"},
        {"version", 0, 0, G_OPTION_ARG_NONE, &version, "Print the version", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) parser = g_option_context_new("--config FILE");
    g_option_context_set_summary(parser, "Serve a Bulkhead realm and its volumes' namespaces.");
    g_option_context_add_main_entries(parser, entries, NULL);

    g_autoptr(GError) misuse = NULL;
    struct bh_error error;
    int status = 0;
    if (!g_option_context_parse(parser, &argc, &argv, &misuse))
        status = bh_fail(&error, -EINVAL, "%s: see bulkhead-mds --help", misuse->message);
    else if (version)
        puts("bulkhead-mds " BH_VERSION);
    else if (argc > 1)
        status = bh_fail(&error, -EINVAL, "unexpected '%s': see bulkhead-mds --help", argv[1]);
    else if (!config_path)
        status = bh_fail(&error, -EINVAL, "no config file: name one with --config FILE");
    else if (init && backup)
        status = bh_fail(&error, -EINVAL, "--init does not go with --restore: leave it out");
    else if (volume && !backup)
        status = bh_fail(&error, -EINVAL, "--volume needs a backup: add --restore DIR");
    else
        status = run(config_path, &(struct errand){init, backup, volume}, ready_fd, &error);
    return status < 0 ? bh_daemon_failed(ready_fd, &error) : EXIT_SUCCESS;
}
