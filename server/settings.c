#include "server/settings.h"

#include "common/address.h"
#include "common/config.h"
#include "common/size.h"
#include "server/net/network.h"

#define DAY_SEC UINT64_C(86400)

static int check_address(const char *path, const char *key, const char *address,
                         struct bh_error *error)
{
    if (bh_address_valid(address))
        return 0;
    return bh_config_fail(error, path, key, "%s is '%.200s': write it as HOST:PORT", key, address);
}

static int check(const char *path, const struct bh_server_settings *settings,
                 struct bh_error *error)
{
    if (check_address(path, "listen", settings->listen, error) < 0 ||
        check_address(path, "advertise", settings->advertise, error) < 0 ||
        (settings->metrics_listen &&
         check_address(path, "metrics_listen", settings->metrics_listen, error) < 0) ||
        bh_address_check_mds(path, settings->mds, error) < 0)
        return -EINVAL;
    if (g_str_has_prefix(settings->advertise, "0.0.0.0:") ||
        g_str_has_prefix(settings->advertise, "[::]:"))
        return bh_config_fail(error, path,
                              g_str_equal(settings->advertise, settings->listen) ? "listen"
                                                                                 : "advertise",
                              "clients cannot connect to %s: set advertise to this host's address",
                              settings->advertise);

    if (settings->rdma_listen && !bh_address_rdma_list_valid(settings->rdma_listen))
        return bh_config_fail(error, path, "rdma_listen",
                              "rdma_listen is '%.200s': write it as HOST:PORT, or up to %d of "
                              "those with commas between",
                              settings->rdma_listen, BH_NODE_MAX_RDMA_ADDRESSES);

    GPtrArray *targets = settings->targets;
    if (targets->len > BH_SERVICE_MAX_TARGETS)
        return bh_fail(error, -EINVAL, "%s names %u targets: give one server at most %d", path,
                       targets->len, BH_SERVICE_MAX_TARGETS);
    return 0;
}

int bh_server_settings_load(const char *path, struct bh_server_settings *settings,
                            struct bh_error *error)
{
    *settings = (struct bh_server_settings){.path = g_canonicalize_filename(path, NULL),
                                            .fabric = BH_FABRIC_DEFAULTS(64 * BH_MIB),
                                            .threads = MIN(g_get_num_processors(), 4),
                                            .sweep_interval_sec = 600,
                                            .queue_depth_bytes = BH_TURNSTILE_DEPTH_BYTES,
                                            .repair_reserve_percent = 5,
                                            .scrub_interval_sec = 7 * DAY_SEC,
                                            .scrub_bandwidth_bytes = 50 * BH_MIB,
                                            .compact_bandwidth_bytes = 50 * BH_MIB};
    const struct bh_config_key keys[] = {
        {"listen", BH_CONFIG_TEXT, true, &settings->listen, 0, 0},
        {"advertise", BH_CONFIG_TEXT, false, &settings->advertise, 0, 0},
        {"rdma_listen", BH_CONFIG_TEXT, false, &settings->rdma_listen, 0, 0},
        {"network_parent", BH_CONFIG_TEXT, false, &settings->network_parent, 0, 0},
        {"metrics_listen", BH_CONFIG_TEXT, false, &settings->metrics_listen, 0, 0},
        BH_FABRIC_KEYS(&settings->fabric),
        {"mds", BH_CONFIG_TEXT, true, &settings->mds, 0, 0},
        {"credential", BH_CONFIG_PATH, true, &settings->credential, 0, 0},
        {"target", BH_CONFIG_PATHS, true, &settings->targets, 0, 0},
        {"target_capacity", BH_CONFIG_SIZE, false, &settings->target_capacity_bytes, 2 * BH_MIB, 0},
        {"threads", BH_CONFIG_NUMBER, false, &settings->threads, 1, BH_NETWORK_MAX_THREADS},
        {"sweep_interval_sec", BH_CONFIG_NUMBER, false, &settings->sweep_interval_sec, 1,
         7 * DAY_SEC},
        {"queue_depth", BH_CONFIG_SIZE, false, &settings->queue_depth_bytes, 64 * BH_KIB,
         1024 * BH_MIB},
        {"rack", BH_CONFIG_TEXT, false, &settings->rack, 0, 0},
        {"rebuild_bandwidth", BH_CONFIG_SIZE, false, &settings->rebuild_bandwidth_bytes,
         64 * BH_KIB, 0},
        {"repair_reserve_percent", BH_CONFIG_NUMBER, false, &settings->repair_reserve_percent, 0,
         50},
        {"scrub_interval_sec", BH_CONFIG_NUMBER, false, &settings->scrub_interval_sec, 1,
         366 * DAY_SEC},
        {"scrub_bandwidth", BH_CONFIG_SIZE, false, &settings->scrub_bandwidth_bytes, 64 * BH_KIB,
         0},
        {"compact_bandwidth", BH_CONFIG_SIZE, false, &settings->compact_bandwidth_bytes,
         64 * BH_KIB, 0},
    };
    int rc = bh_config_load(path, keys, G_N_ELEMENTS(keys), error);
    if (rc < 0)
        return rc;
    if (!settings->advertise)
        settings->advertise = g_strdup(settings->listen);
    return check(path, settings, error);
}

void bh_server_settings_clear(struct bh_server_settings *settings)
{
    g_free(settings->path);
    g_free(settings->rack);
    g_free(settings->listen);
    g_free(settings->advertise);
    g_free(settings->rdma_listen);
    g_free(settings->network_parent);
    g_free(settings->metrics_listen);
    g_free(settings->mds);
    g_free(settings->credential);
    if (settings->targets)
        g_ptr_array_unref(settings->targets);
    *settings = (struct bh_server_settings){0};
}
