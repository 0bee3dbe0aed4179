/*
 * A new storage node. All that can fail here is done before the token is spent, and the config gets
 * its name last, so a run that was cut off can be repeated.
 */
#include "common/address.h"
#include "common/config.h"
#include "common/credential.h"
#include "common/text.h"
#include "tools/cli/files.h"
#include "tools/cli/fleet.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/setup/commands.h"
#include "tools/cli/setup/hosts.h"
#include "tools/cli/setup/place.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_PORT "7401"
#define CONFIG_MAX_BYTES (1 << 20)

typedef struct join {
    Bh__JoinToken *token;
    struct bh_memory_file token_credential;
    char *directory;
    char *config;
    char *credential;
    bool packaged; /* for bulkhead-server.service, which runs as `user` */
    struct bh_service_user user;
    GPtrArray *targets; /* those that were named */
} join_t;

static void clear_join(struct join *join)
{
    bh__join_token__free_unpacked(join->token, NULL);
    bh_memory_file_close(&join->token_credential);
    g_free(join->directory);
    g_free(join->config);
    g_free(join->credential);
    g_ptr_array_unref(join->targets);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(join_t, clear_join)

static int read_token(const char *option, struct join *join, struct bh_error *error)
{
    bool piped = !option || g_str_equal(option, "-");
    g_autofree char *text = piped ? NULL : g_strdup(option);
    int rc = 0;
    if (piped && (option || !isatty(STDIN_FILENO)))
        rc = bh_text_read(stdin, "standard input", BH_JOIN_TOKEN_MAX_BYTES, &text, error);
    if (rc != 0)
        return rc;
    if (!text || !*text)
        return bh_fail(error, -EINVAL,
                       "standard input has no token: give it what 'bulkhead node token' prints");
    rc = bh_join_token_parse(text, &join->token, error);
    if (rc == 0)
        rc = bh_memory_file_open(&join->token_credential, join->token->credential, error);
    struct bh_identity identity = {0};
    if (rc == 0 && (bh_credential_identity(join->token_credential.path, &identity, NULL) < 0 ||
                    identity.role != BH_ROLE_JOIN))
        return bh_fail(error, -EINVAL,
                       "the token is damaged: copy all that `bulkhead node token` printed");
    return rc;
}

static int add_target(struct join *join, const char *word, struct bh_error *error)
{
    g_autofree char *path = g_canonicalize_filename(word, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    if (!*word || !bh_config_can_hold(path))
        return bh_fail(error, -EINVAL, "a config file cannot name '%s': choose a plainer path",
                       word);
    if (g_ptr_array_find_with_equal_func(join->targets, path, g_str_equal, NULL))
        return bh_fail(error, -EINVAL, "the target %s is named twice: keep one", path);
    /* Or a slip of the keys would put the data on the root file system. */
    if (join->packaged && !g_file_test(parent, G_FILE_TEST_IS_DIR))
        return bh_fail(error, -ENOENT, "there is no directory %s: mount the drive there first",
                       parent);
    g_ptr_array_add(join->targets, g_steal_pointer(&path));
    return 0;
}

static int list_targets(const struct bh_call *call, struct join *join, struct bh_error *error)
{
    g_auto(GStrv) listed = g_strsplit(call->option[BH_OPTION_TARGETS] ?: "", ",", -1);
    int rc = 0;
    for (guint i = 1; rc == 0 && i < call->arguments->len; i++)
        rc = add_target(join, bh_call_argument(call, i), error);
    for (size_t i = 0; rc == 0 && listed[i]; i++)
        rc = add_target(join, g_strstrip(listed[i]), error);
    return rc;
}

static bool is_this_node(const struct join *join)
{
    struct bh_identity identity;
    g_autofree char *own = NULL;
    g_autofree char *inviting = NULL;
    return bh_credential_identity(join->credential, &identity, NULL) == 0 &&
           identity.role == BH_ROLE_NODE && g_str_equal(identity.name, join->token->node) &&
           bh_credential_authority(join->credential, &own, NULL) == 0 &&
           bh_credential_authority(join->token_credential.path, &inviting, NULL) == 0 &&
           g_str_equal(own, inviting);
}

static int check_targets_listed(const struct join *join, struct bh_error *error)
{
    g_autofree char *text = NULL;
    int rc = bh_text_load(join->config, CONFIG_MAX_BYTES, &text, error);
    for (guint i = 0; rc == 0 && i < join->targets->len; i++) {
        const char *path = join->targets->pdata[i];
        g_autofree char *escaped = g_regex_escape_string(path, -1);
        g_autofree char *line = g_strdup_printf("^\\s*(?i:target)\\s*=\\s*%s/?(\\s|$)", escaped);
        if (!g_regex_match_simple(line, text, G_REGEX_MULTILINE, 0))
            return bh_fail(error, -EEXIST,
                           "this node has joined, and %s is kept: to add a drive, write 'target = "
                           "%s' there, give that directory to the server's user, and restart it",
                           join->config, path);
    }
    return rc;
}

static bool is_on_root(const char *path)
{
    struct stat root;
    struct stat status;
    return stat("/", &root) == 0 && stat(path, &status) == 0 && status.st_dev == root.st_dev;
}

static int write_draft(const struct join *join, const char *listen, const char *address,
                       const char *draft, struct bh_error *error)
{
    g_autoptr(GString) text = g_string_new("# For bulkhead-server. Paths start at this file.\n");
    g_string_append_printf(text, "listen = %s\n", listen);
    if (!g_str_equal(listen, address))
        g_string_append_printf(text, "advertise = %s\n", address);
    g_string_append_printf(text, "mds = %s\ncredential = credential\n", join->token->mds);
    int rc = 0;
    for (guint i = 0; rc == 0 && i < join->targets->len; i++) {
        const char *path = join->targets->pdata[i];
        g_string_append_printf(text, "target = %s\n", path);
        rc = join->packaged ? bh_place_data(&join->user, path, error) : 0;
        if (rc == 0 && join->packaged && is_on_root(path))
            bh_report_warning("the target %s is on the root file system: if a drive belongs there, "
                              "mount it and make that directory again before you start the server",
                              path);
    }
    if (!join->targets->len) {
        g_string_append_printf(text, "target = %s\n", join->packaged ? BH_STATE_NODE : "data");
        rc = join->packaged ? bh_place_data(&join->user, BH_STATE_NODE, error) : 0;
    }
    if (rc == 0)
        rc = join->packaged ? bh_place_settings(&join->user, join->directory, error)
                            : bh_directory_make(join->directory, 0700, error);
    return rc < 0 ? rc : bh_file_replace(draft, text->str, error);
}

static int spend_token(const struct join *join, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    admin.settings.mds = g_strdup(join->token->mds);
    admin.settings.credential = g_strdup(join->token_credential.path);
    g_autofree char *path = bh_rest_path("/v1/nodes/%s/join", join->token->node);
    g_autoptr(json_t) body = json_object();
    return bh_admin_certify(&admin, path, body, join->credential, error);
}

static int enter(const struct bh_call *call, const struct join *join, struct bh_error *error)
{
    const char *given = call->option[BH_OPTION_LISTEN];
    g_autofree char *address = bh_host_reachable(given ?: "0.0.0.0:" DEFAULT_PORT);
    if (!bh_address_valid(address) || (given && !bh_address_valid(given)))
        return bh_fail(error, -EINVAL, "'%s' is not an address: give --listen HOST:PORT",
                       given ?: address);
    g_autofree char *listen = given ? g_strdup(given) : bh_host_listen(address);
    g_autofree char *draft = g_strconcat(join->config, ".new", NULL);
    int rc = write_draft(join, listen, address, draft, error);
    if (rc == 0 && !bh_file_exists(join->credential))
        rc = spend_token(join, error);
    if (rc == 0 && join->packaged)
        rc = bh_place_share(&join->user, join->credential, error);
    if (rc == 0)
        rc = bh_place_commit(draft, join->config, error);
    if (rc < 0)
        unlink(draft);
    else
        printf("Joined as the node %s, which clients will reach at %s.", join->token->node,
               address);
    return rc;
}

int bh_run_node_join(const struct bh_call *call, struct bh_error *error)
{
    g_auto(join_t) join = {.targets = g_ptr_array_new_with_free_func(g_free)};
    join.directory = g_canonicalize_filename(bh_call_argument(call, 0) ?: BH_ETC_NODE, NULL);
    join.config = g_build_filename(join.directory, "config", NULL);
    join.credential = g_build_filename(join.directory, "credential", NULL);
    join.packaged = g_str_equal(join.directory, BH_ETC_NODE);
    /* A space or a pattern in the list would make its second drive the DIR. */
    if (!join.packaged && call->option[BH_OPTION_TARGETS])
        return bh_fail(error, -EINVAL,
                       "'%s' does not go with --targets: put commas between the targets, or write "
                       "bulkhead node join DIR TARGET...",
                       bh_call_argument(call, 0));
    int rc = read_token(call->option[BH_OPTION_TOKEN], &join, error);
    if (rc == 0 && join.packaged)
        rc = bh_place_find_user(&join.user, error);
    if (rc == 0)
        rc = list_targets(call, &join, error);
    if (rc != 0)
        return rc;

    bool joined = bh_file_exists(join.config);
    if ((joined || bh_file_exists(join.credential)) && !is_this_node(&join))
        return bh_fail(error, -EEXIST,
                       "%s is not this realm's node %s, and is kept: check the host, or move that "
                       "directory away",
                       join.directory, join.token->node);
    rc = joined ? check_targets_listed(&join, error) : enter(call, &join, error);
    if (rc < 0)
        return rc;
    if (joined)
        printf("Nothing to do: this host is already the node %s.", join.token->node);
    g_autofree char *quoted = g_shell_quote(join.config);
    printf(" Start its server:\n  %s%s\n",
           join.packaged ? "systemctl enable --now bulkhead-server" : "bulkhead-server --config ",
           join.packaged ? "" : quoted);
    return 0;
}
