/*
 * Join tokens. A token carries a credential of its own, with which the new host and the MDS
 * authenticate each other. The MDS lets that credential ask for one thing, once.
 */
#include "common/address.h"
#include "common/config.h"
#include "tools/cli/describe.h"
#include "tools/cli/fleet.h"
#include "tools/cli/fleet_commands.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define TOKEN_PREFIX "bulkhead-join-"
#define TOKEN_VERSION 1
#define TOKEN_ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING
#define DEFAULT_EXPIRES_SEC 3600

static void free_token(Bh__JoinToken *token)
{
    bh__join_token__free_unpacked(token, NULL);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__JoinToken, free_token)

int bh_join_token_parse(const char *text, Bh__JoinToken **token, struct bh_error *error)
{
    size_t length = strlen(text);
    g_autofree uint8_t *packed = g_malloc(length + 1);
    g_autoptr(Bh__JoinToken) read = NULL;
    if (g_str_has_prefix(text, TOKEN_PREFIX) && length <= BH_JOIN_TOKEN_MAX_BYTES &&
        sodium_base642bin(packed, length, text + strlen(TOKEN_PREFIX),
                          length - strlen(TOKEN_PREFIX), " \r\n", &length, NULL,
                          TOKEN_ENCODING) == 0)
        read = bh__join_token__unpack(NULL, length, packed);
    if (read && read->version > TOKEN_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the token is of a newer version: upgrade bulkhead");
    g_auto(GStrv) addresses = read ? bh_address_split(read->mds) : NULL;
    if (!addresses || read->version != TOKEN_VERSION || !*read->credential ||
        !bh_config_can_hold(read->mds) || !bh_config_can_hold(read->node))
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
