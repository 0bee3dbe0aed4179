/*
 * Join tokens. A token carries a credential of its own, with which the new host and the MDS
 * authenticate each other. The MDS lets that credential ask for one thing, once.
 */
#include "common/address.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/fleet.h"
#include "tools/cli/fleet_commands.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TOKEN_PREFIX "bulkhead-join-"
#define TOKEN_VERSION 1
#define TOKEN_MAX_BYTES 32768
#define TOKEN_ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING
#define DEFAULT_EXPIRES_SEC 3600
#define DEFAULT_PORT "7401"
#define CONFIG_VALUE_MAX_BYTES 20000

static void free_token(Bh__JoinToken *token)
{
    bh__join_token__free_unpacked(token, NULL);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__JoinToken, free_token)

/* Whether a config file would give it back unchanged. */
static bool fits_config(const char *value)
{
    size_t length = strlen(value);
    for (size_t i = 0; i < length; i++) {
        if (g_ascii_iscntrl(value[i]) ||
            (value[i] == ' ' && (!value[i + 1] || strchr(";#", value[i + 1]))))
            return false;
    }
    return length > 0 && length <= CONFIG_VALUE_MAX_BYTES && value[0] != ' ';
}

int bh_join_token_parse(const char *text, Bh__JoinToken **token, struct bh_error *error)
{
    size_t length = strlen(text);
    g_autofree uint8_t *packed = g_malloc(length + 1);
    g_autoptr(Bh__JoinToken) read = NULL;
    if (g_str_has_prefix(text, TOKEN_PREFIX) && length <= TOKEN_MAX_BYTES &&
        sodium_base642bin(packed, length, text + strlen(TOKEN_PREFIX),
                          length - strlen(TOKEN_PREFIX), " \r\n", &length, NULL,
                          TOKEN_ENCODING) == 0)
        read = bh__join_token__unpack(NULL, length, packed);
    if (read && read->version > TOKEN_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the token is of a newer version: upgrade bulkhead");
    g_auto(GStrv) addresses = read ? bh_address_split(read->mds) : NULL;
    if (!addresses || read->version != TOKEN_VERSION || !*read->credential ||
        !fits_config(read->mds) || !fits_config(read->node))
        return bh_fail(
            error, -EINVAL,
            "that is not a whole join token: copy all that `bulkhead node token` printed");
    *token = g_steal_pointer(&read);
    return 0;
}

int bh_run_node_token(const struct bh_call *call, struct bh_error *error)
{
    const char *expires = call->option[BH_OPTION_EXPIRES];
    uint64_t expires_sec = DEFAULT_EXPIRES_SEC;
    if (expires && bh_spelling_number("--expires", expires, 1, BH_JOIN_MAX_DAYS * UINT64_C(86400),
                                      &expires_sec, error))
        return -EINVAL;
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    g_autofree char *path = bh_rest_path("/v1/nodes/%s/token", bh_call_argument(call, 0));
    g_autoptr(json_t) body = bh_fleet_rack(call);
    json_object_set_new(body, "expires_sec", json_integer((json_int_t)expires_sec));
    bh_put_text(body, "mds", admin.settings.mds);
    g_autoptr(json_t) reply = NULL;
    rc = bh_rest_call(&admin, "POST", path, body, &reply, error);
    if (rc == 0)
        puts(bh_text_of(reply, "token"));
    return rc;
}

static int read_token(const char *option, Bh__JoinToken **token, struct bh_error *error)
{
    if (strcmp(option, "-") != 0)
        return bh_join_token_parse(option, token, error);
    g_autofree char *text = g_malloc0(TOKEN_MAX_BYTES + 2);
    if (!fgets(text, TOKEN_MAX_BYTES + 2, stdin))
        return bh_fail(error, -EINVAL, "standard input has no token: pass it there, on one line");
    return bh_join_token_parse(g_strstrip(text), token, error);
}

static int compose_config(const struct bh_call *call, const Bh__JoinToken *token, GString *config,
                          struct bh_error *error)
{
    const char *given = call->option[BH_OPTION_LISTEN];
    g_autofree char *listen =
        given ? g_strdup(given) : g_strconcat(g_get_host_name(), ":" DEFAULT_PORT, NULL);
    if (!bh_address_valid(listen))
        return bh_fail(error, -EINVAL, "'%s' is not an address: give --listen HOST:PORT", listen);
    g_string_printf(config, "# For bulkhead-server. Paths start at this file.\nlisten = %s\n",
                    listen);
    if (g_str_has_prefix(listen, "0.0.0.0:") || g_str_has_prefix(listen, "[::]:"))
        g_string_append_printf(config, "advertise = %s%s\n", g_get_host_name(),
                               strrchr(listen, ':'));
    g_string_append_printf(config, "mds = %s\ncredential = credential\n", token->mds);
    for (guint i = 1; i < call->arguments->len; i++) {
        g_autofree char *path = g_canonicalize_filename(bh_call_argument(call, i), NULL);
        if (!fits_config(path))
            return bh_fail(error, -EINVAL, "a config file cannot name '%s': choose a plainer path",
                           path);
        g_string_append_printf(config, "target = %s\n", path);
    }
    if (call->arguments->len == 1)
        g_string_append(config, "target = data\n");
    return 0;
}

/* The token's credential stays in memory. */
static int spend(const Bh__JoinToken *token, const char *credential_path, struct bh_error *error)
{
    int fd = memfd_create("join", MFD_CLOEXEC);
    size_t length = strlen(token->credential);
    int rc = 0;
    if (fd < 0 || write(fd, token->credential, length) != (ssize_t)length)
        rc = bh_fail(error, -EIO, "cannot hold the token in memory: %m; free some");
    g_auto(bh_admin_t) admin = {0};
    admin.settings.mds = g_strdup(token->mds);
    admin.settings.credential = g_strdup_printf("/proc/self/fd/%d", fd);
    struct bh_identity identity = {0};
    if (rc == 0 && (bh_credential_identity(admin.settings.credential, &identity, error) < 0 ||
                    identity.role != BH_ROLE_JOIN))
        rc = bh_fail(error, -EINVAL,
                     "the token is damaged: copy all that `bulkhead node token` printed");
    g_autofree char *path = bh_rest_path("/v1/nodes/%s/join", token->node);
    g_autoptr(json_t) body = json_object();
    if (rc == 0)
        rc = bh_admin_certify(&admin, path, body, credential_path, error);
    if (fd >= 0)
        close(fd);
    return rc;
}

int bh_run_node_join(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *directory = g_canonicalize_filename(bh_call_argument(call, 0), NULL);
    g_autofree char *config_path = g_build_filename(directory, "config", NULL);
    g_autofree char *credential_path = g_build_filename(directory, "credential", NULL);
    if (bh_file_exists(config_path) || bh_file_exists(credential_path))
        return bh_fail(error, -EEXIST,
                       "%s has a config or a credential, which is kept: choose a new directory",
                       directory);
    g_autoptr(Bh__JoinToken) token = NULL;
    g_autoptr(GString) config = g_string_new(NULL);
    int rc = read_token(call->option[BH_OPTION_TOKEN], &token, error);
    if (rc != 0)
        return rc;
    rc = compose_config(call, token, config, error);
    if (rc == 0)
        rc = bh_directory_make(directory, 0700, error);
    /* First, so that a directory that cannot be written does not cost the token. */
    if (rc == 0)
        rc = bh_file_replace(config_path, config->str, error);
    if (rc < 0)
        return rc;
    rc = spend(token, credential_path, error);
    if (rc < 0) {
        unlink(config_path);
        return rc;
    }
    g_autofree char *quoted = g_shell_quote(config_path);
    printf("Joined as the node %s. Start its server:\n  bulkhead-server --config %s\n", token->node,
           quoted);
    return 0;
}
