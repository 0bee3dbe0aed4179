/* What admins do to users and tokens. */
#include "tools/cli/access.h"
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>
#include <string.h>

static const struct bh_column user_columns[] = {
    {"name", "USER"},
    {"role", "ROLE"},
    {"volume", "VOLUME"},
    {"enrolled", "ENROLLED"},
    {"expires", "EXPIRES"},
    {"last_login", "LAST LOGIN"},
    {0},
};
static const struct bh_column token_columns[] = {
    {"id", "ID"},           {"role", "ROLE"},       {"tenant", "TENANT"}, {"volume", "VOLUME"},
    {"expires", "EXPIRES"}, {"creator", "CREATOR"}, {"label", "LABEL"},   {0},
};

static bool is_about_users(const struct bh_call *call)
{
    return strcmp(call->noun, "user") == 0;
}

static char *path_of_item(const struct bh_call *call)
{
    return bh_rest_path("/v1/%ss/%s", call->noun, bh_call_argument(call, 0));
}

static int list(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/%ss", call->noun);
    bh_rest_path_add(&path, "tenant", call->option[BH_OPTION_TENANT]);
    g_autoptr(json_t) items = NULL;
    int rc = bh_rest_list_once(call, path, &items, error);
    if (rc == 0)
        bh_report_list(call, items, is_about_users(call) ? user_columns : token_columns);
    return rc;
}

static int show_path(const struct bh_call *call, const char *path, struct bh_error *error)
{
    g_autoptr(json_t) item = NULL;
    int rc = bh_rest_call_once(call, "GET", path, NULL, &item, error);
    if (rc == 0)
        bh_report_object(call, item);
    return rc;
}

static int show(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = path_of_item(call);
    return show_path(call, path, error);
}

static int whoami(const struct bh_call *call, struct bh_error *error)
{
    return show_path(call, "/v1/whoami", error);
}

static int delete_item(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = path_of_item(call);
    return bh_rest_call_once(call, "DELETE", path, NULL, NULL, error);
}

/* Without --json only the secret is printed, so that it can be sent straight to a file. */
static int post_for_secret(const struct bh_call *call, const char *path, const json_t *body,
                           struct bh_error *error)
{
    g_autoptr(json_t) reply = NULL;
    int rc = bh_rest_call_once(call, "POST", path, body, &reply, error);
    if (rc == 0 && call->option[BH_OPTION_JSON])
        bh_report_json(reply);
    else if (rc == 0)
        puts(bh_text_of(reply, is_about_users(call) ? "invitation" : "secret"));
    return rc;
}

static void put_given(json_t *body, const char *key, const char *text)
{
    if (text)
        json_object_set_new(body, key, bh_describe_text(text));
}

static int describe_scope(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    const char *tenant = call->option[BH_OPTION_TENANT], *volume = call->option[BH_OPTION_VOLUME];
    struct bh_volume_name name;
    if (!tenant && volume && strchr(volume, '/')) {
        int rc = bh_spelling_volume(volume, &name, error);
        if (rc < 0)
            return rc;
        tenant = name.tenant;
        volume = name.volume;
    }
    put_given(body, "role", call->option[BH_OPTION_ROLE]);
    put_given(body, "tenant", tenant);
    put_given(body, "volume", volume);
    return 0;
}

static int create_user(const struct bh_call *call, struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0), *at = strchr(name, '@');
    g_autoptr(json_t) body = json_object();
    put_given(body, "name", name);
    put_given(body, "tenant", at ? at + 1 : NULL);
    int rc = describe_scope(call, body, error);
    return rc < 0 ? rc : post_for_secret(call, "/v1/users", body, error);
}

static int reset_user(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/users/%s/reset", bh_call_argument(call, 0));
    return post_for_secret(call, path, NULL, error);
}

static int create_token(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = json_object();
    put_given(body, "label", call->option[BH_OPTION_LABEL]);
    int rc = describe_scope(call, body, error);
    if (rc == 0 && call->option[BH_OPTION_EXPIRES]) {
        uint64_t life_sec = 0;
        rc = bh_spelling_number("--expires", call->option[BH_OPTION_EXPIRES], 1, UINT32_MAX,
                                &life_sec, error);
        json_object_set_new(body, "life_sec", json_integer((json_int_t)life_sec));
    }
    return rc < 0 ? rc : post_for_secret(call, "/v1/tokens", body, error);
}

#define SCOPED (WITH(TENANT) | WITH(VOLUME) | REPORTS)

const struct bh_command bh_access_commands[] = {
    {"login", NULL, "USER", 1, 1, 0, WITH(PASSWORD_FILE), bh_run_login,
     "Give a password and a code, and keep an hour's token in the config's token_file"},
    {"logout", NULL, "", 0, 0, 0, 0, bh_run_logout, "End that login, and remove the file"},
    {"whoami", NULL, "", 0, 0, 0, REPORTS, whoami, "Show who the realm takes you for"},

    {"user", "create", "NAME[@TENANT]", 1, 1, WITH(ROLE), SCOPED, create_user,
     "Add a user, and print its invitation"},
    {"user", "enrol", "USER", 1, 1, 0, WITH(PASSWORD_FILE), bh_run_user_enrol,
     "Spend an invitation: set a password and an authenticator, and print recovery codes"},
    {"user", "list", "", 0, 0, 0, WITH(TENANT) | REPORTS, list, "List the users"},
    {"user", "show", "USER", 1, 1, 0, REPORTS, show, "Show a user"},
    {"user", "password", "USER", 1, 1, 0, WITH(PASSWORD_FILE), bh_run_user_password,
     "Change your password, which ends your logins"},
    {"user", "recovery-codes", "USER", 1, 1, 0, WITH(PASSWORD_FILE), bh_run_user_recovery_codes,
     "Replace your recovery codes, and print them"},
    {"user", "reset", "USER", 1, 1, 0, REPORTS, reset_user,
     "Void a user's password, codes and logins, and print a new invitation"},
    {"user", "delete", "USER", 1, 1, 0, 0, delete_item,
     "Remove a user, its logins and the tokens that it made"},

    {"token", "create", "", 0, 0, WITH(ROLE), SCOPED | WITH(LABEL) | WITH(EXPIRES), create_token,
     "Make a token for automation, and print it this once"},
    {"token", "list", "", 0, 0, 0, WITH(TENANT) | REPORTS, list, "List the tokens"},
    {"token", "show", "ID", 1, 1, 0, REPORTS, show, "Show a token, without its secret"},
    {"token", "revoke", "ID", 1, 1, 0, 0, delete_item,
     "End a token at once, and the tokens that it made"},
    {"token", "delete", "ID", 1, 1, 0, 0, delete_item, "The same as 'token revoke'"},
    {0},
};
