#include "client/settings.h"

#include "common/config.h"
#include "common/op.h"
#include "common/route.h"

#include <glib.h>
#include <unistd.h>

#define DEFAULT_PATH "/etc/bulkhead/config"

static const char *variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

int bh_settings_load(const char *path, struct bh_settings *settings, struct bh_error *error)
{
    *settings = (struct bh_settings){.memory_limit_bytes = 512 * BH_MIB,
                                     .read_timeout_sec = 15,
                                     .max_file_extents = BH_FILE_MAX_EXTENTS,
                                     .key_timeout_sec = 10,
                                     .fabric = BH_FABRIC_DEFAULTS(BH_CLIENT_RDMA_MEMORY_BYTES)};
    if (!path)
        path = g_getenv("BULKHEAD_CONFIG");
    if (!path || !*path) {
        path = DEFAULT_PATH;
        if (access(path, F_OK) < 0)
            return bh_fail(error, -ENOENT,
                           "there is no %s: set BULKHEAD_CONFIG to your realm's config file, "
                           "which is DIR/config after 'bulkhead local up DIR'",
                           path);
    }

    const struct bh_config_key keys[] = {
        {"mds", BH_CONFIG_TEXT, true, &settings->mds, 0, 0},
        {"credential", BH_CONFIG_PATH, false, &settings->credential, 0, 0},
        {"token_file", BH_CONFIG_PATH, false, &settings->token_file, 0, 0},
        {"authority", BH_CONFIG_PATH, false, &settings->authority, 0, 0},
        {"key_directory", BH_CONFIG_PATH, false, &settings->key_directory, 0, 0},
        {"passphrase_file", BH_CONFIG_PATH, false, &settings->passphrase_file, 0, 0},
        {"kmip", BH_CONFIG_PATHS, false, &settings->kmip, 0, 0},
        {"pkcs11", BH_CONFIG_PATHS, false, &settings->pkcs11, 0, 0},
        {"key_timeout_sec", BH_CONFIG_NUMBER, false, &settings->key_timeout_sec, 1, 100},
        {"log_directory", BH_CONFIG_PATH, false, &settings->log_directory, 0, 0},
        {"metrics_listen", BH_CONFIG_TEXT, false, &settings->metrics_listen, 0, 0},
        {"memory_limit", BH_CONFIG_SIZE, false, &settings->memory_limit_bytes,
         BH_MEMORY_LIMIT_MIN_BYTES, BH_MEMORY_LIMIT_MAX_BYTES},
        {"read_timeout_sec", BH_CONFIG_NUMBER, false, &settings->read_timeout_sec, 1, 86400},
        {"max_file_extents", BH_CONFIG_NUMBER, false, &settings->max_file_extents, 64,
         BH_FILE_MAX_EXTENTS},
        {"allow_unencrypted", BH_CONFIG_SWITCH, false, &settings->allow_unencrypted, 0, 0},
        {"allow_core_dumps", BH_CONFIG_SWITCH, false, &settings->allow_core_dumps, 0, 0},
        BH_FABRIC_KEYS(&settings->fabric),
    };
    settings->path = g_canonicalize_filename(path, NULL);
    int rc = bh_config_load(path, keys, G_N_ELEMENTS(keys), error);
    if (rc == 0 && !settings->credential && !settings->token_file && !variable("BULKHEAD_TOKEN"))
        rc = bh_fail(error, -EINVAL,
                     "%s lacks the key credential: add a line 'credential = ...', or for a token "
                     "'token_file = ...'",
                     path);
    if (rc == 0)
        rc = bh_address_check_mds(path, settings->mds, error);
    if (rc < 0) {
        bh_settings_clear(settings);
        return rc;
    }
    if (variable("BULKHEAD_PASSPHRASE_FILE")) {
        g_free(settings->passphrase_file);
        settings->passphrase_file =
            g_canonicalize_filename(variable("BULKHEAD_PASSPHRASE_FILE"), NULL);
    }
    settings->route = g_new(struct bh_route, 1);
    bh_route_init(settings->route, settings->mds, settings->credential, settings->path);
    return 0;
}

int bh_settings_need_credential(const struct bh_settings *settings, struct bh_error *error)
{
    if (settings->credential)
        return 0;
    return bh_fail(error, -EINVAL,
                   "a token is not enough for this: get a credential with 'bulkhead volume "
                   "credential', and add 'credential = FILE' to %s",
                   settings->path);
}

void bh_settings_clear(struct bh_settings *settings)
{
    if (settings->route)
        bh_route_close(settings->route);
    g_free(settings->route);
    g_free(settings->path);
    g_free(settings->mds);
    g_free(settings->credential);
    g_free(settings->token_file);
    g_free(settings->authority);
    g_free(settings->key_directory);
    g_free(settings->passphrase_file);
    g_clear_pointer(&settings->kmip, g_ptr_array_unref);
    g_clear_pointer(&settings->pkcs11, g_ptr_array_unref);
    g_free(settings->log_directory);
    g_free(settings->metrics_listen);
    *settings = (struct bh_settings){0};
}
