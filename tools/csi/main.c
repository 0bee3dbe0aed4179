/* bulkhead-csi: the CSI driver's controller and node, and the mounter that holds a node's clients.
 */
#include "client/crypto/guard.h"
#include "common/daemon.h"
#include "common/log.h"
#include "tools/csi/keys.h"
#include "tools/csi/mounter.h"
#include "tools/csi/server.h"
#include "tools/csi/system.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENDPOINT_SCHEME "unix://"
#define NODE_ID_MAX_BYTES 256

struct arguments {
    char *endpoint;
    char *node_id;
    char *run_directory;
    char *client_config;
    char *pkcs11_module;
    char *ready_file;
    gboolean version;
    char **words;
};

static int parse(int argc, char **argv, struct arguments *arguments, struct bh_error *error)
{
    const GOptionEntry entries[] = {
        {"endpoint", 0, 0, G_OPTION_ARG_FILENAME, &arguments->endpoint,
         "controller, node: serve CSI here (default: $CSI_ENDPOINT)", "unix:///PATH"},
        {"node-id", 0, 0, G_OPTION_ARG_FILENAME, &arguments->node_id, "node: this node's name",
         "NAME"},
        {"run-directory", 0, 0, G_OPTION_ARG_FILENAME, &arguments->run_directory,
         "Keep keys and records here, in memory (default: /run/bulkhead)", "DIR"},
        {"client-config", 0, 0, G_OPTION_ARG_FILENAME, &arguments->client_config,
         "node: add these lines to each mount's config", "FILE"},
        {"pkcs11-module", 0, 0, G_OPTION_ARG_FILENAME, &arguments->pkcs11_module,
         "controller, node: the module for the tokens that Secrets name", "FILE"},
        {"ready-file", 0, 0, G_OPTION_ARG_FILENAME, &arguments->ready_file,
         "mounter: make this file once every live mount is taken over", "FILE"},
        {"version", 0, 0, G_OPTION_ARG_NONE, &arguments->version, "Print the version", NULL},
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &arguments->words, NULL, "MODE"},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(
        context, "Provides Bulkhead's volumes to Kubernetes. MODE is one of:\n"
                 "  controller            makes, expands, snapshots and deletes volumes\n"
                 "  node                  stages and publishes them on this node\n"
                 "  mounter               runs this node's clients, so that they outlive 'node'\n"
                 "  derive-key REFERENCE  reads a master key, and prints a volume's key");
    g_option_context_add_main_entries(context, entries, NULL);
    g_autoptr(GError) problem = NULL;
    if (!g_option_context_parse(context, &argc, &argv, &problem))
        return bh_fail(error, -EINVAL, "%s: see --help", problem->message);
    return 0;
}

static int derive_key(const char *reference, struct bh_error *error)
{
    g_autoptr(bh_secret_t) master = NULL;
    int rc = bh_secret_read("/dev/stdin", "master key", &master, error);
    if (rc != 0)
        return rc;
    master->text[master->length] = '\0';
    char *key = bh_guarded_new(BH_CSI_KEY_TEXT_BYTES);
    rc = bh_csi_key_derive(master->text, reference, key, error);
    if (rc == 0 && dprintf(STDOUT_FILENO, "%s\n", key) < 0)
        rc = bh_fail(error, -EIO, "cannot print the key: %m; send it elsewhere");
    bh_guarded_free(key);
    return rc;
}

/* A driver that was killed has left its calls' Secrets. */
static void sweep(const char *scratch)
{
    g_autoptr(GDir) directory = g_dir_open(scratch, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *path = g_build_filename(scratch, name, NULL);
        struct bh_error error;
        if (bh_csi_directory_remove(path, &error) < 0)
            bh_log_warning("%s", error.text);
    }
}

static int run_driver(const struct arguments *arguments, const char *run_directory,
                      struct bh_error *error)
{
    const char *mode = arguments->words[0];
    const char *endpoint = arguments->endpoint ?: g_getenv("CSI_ENDPOINT") ?: "";
    g_autofree char *scratch = g_build_filename(run_directory, "csi", mode, NULL);
    g_autofree char *module =
        arguments->pkcs11_module ? g_canonicalize_filename(arguments->pkcs11_module, NULL) : NULL;
    const struct bh_csi_driver driver = {.is_node = g_str_equal(mode, "node"),
                                         .node_id = arguments->node_id ?: "",
                                         .run_directory = run_directory,
                                         .scratch_directory = scratch,
                                         .client_config = arguments->client_config,
                                         .pkcs11_module = module};
    if (!g_str_has_prefix(endpoint, ENDPOINT_SCHEME "/"))
        return bh_fail(error, -EINVAL, "no socket is named: give --endpoint unix:///PATH");
    if (driver.is_node && (!*driver.node_id || strlen(driver.node_id) > NODE_ID_MAX_BYTES ||
                           !g_utf8_validate(driver.node_id, -1, NULL)))
        return bh_fail(error, -EINVAL, "a node needs a name of 1 to %d bytes: give --node-id",
                       NODE_ID_MAX_BYTES);
    int lock = bh_daemon_lock(scratch, error);
    if (lock < 0)
        return lock;
    sweep(scratch);
    /* Each call's token is its Secret's. */
    g_unsetenv("BULKHEAD_TOKEN");
    bh_assert(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    int rc = bh_csi_server_run(&driver, endpoint + strlen(ENDPOINT_SCHEME), error);
    curl_global_cleanup();
    close(lock);
    return rc;
}

static int run(const struct arguments *arguments, struct bh_error *error)
{
    guint count = arguments->words ? g_strv_length(arguments->words) : 0;
    const char *mode = count ? arguments->words[0] : "";
    g_autofree char *run_directory =
        g_canonicalize_filename(arguments->run_directory ?: "/run/bulkhead", NULL);
    if (!g_utf8_validate(run_directory, -1, NULL))
        return bh_fail(error, -EINVAL, "the run directory's path is not UTF-8: choose another");
    bh_guard_process(&(struct bh_settings){0});
    umask(077);
    if (count == 1 && (g_str_equal(mode, "controller") || g_str_equal(mode, "node")))
        return run_driver(arguments, run_directory, error);
    if (count == 1 && g_str_equal(mode, "mounter"))
        return bh_csi_mounter_run(run_directory, arguments->ready_file, error);
    if (count == 2 && g_str_equal(mode, "derive-key"))
        return derive_key(arguments->words[1], error);
    return bh_fail(error, -EINVAL,
                   "give controller, node, mounter or derive-key REFERENCE: see --help");
}

int main(int argc, char **argv)
{
    static struct arguments arguments;
    struct bh_error error;
    bh_daemon_init();
    int rc = parse(argc, argv, &arguments, &error);
    if (rc == 0 && arguments.version)
        puts("bulkhead-csi " BH_VERSION);
    else if (rc == 0)
        rc = run(&arguments, &error);
    return rc < 0 ? bh_daemon_failed(-1, &error) : EXIT_SUCCESS;
}
