/* What users do for themselves. None of it shows the config's credential or token. */
#include "common/text.h"
#include "tools/cli/access.h"
#include "tools/cli/access_prompt.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TOKEN_FILE_MAX_BYTES 4096
#define LOGIN_PREFIX "bhl_"

static int open_as_stranger(struct bh_admin *admin, const struct bh_call *call, json_t **body,
                            struct bh_error *error)
{
    *body = json_pack("{s:o}", "user", bh_describe_text(bh_call_argument(call, 0)));
    int rc = bh_admin_open(admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        bh_rest_show_token(admin, NULL);
    return rc;
}

static int ask_password(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    return bh_prompt_secret(body, "password", "password", call->option[BH_OPTION_PASSWORD_FILE],
                            error);
}

/* Always last, since it soon runs out. */
static int post_with_code(struct bh_admin *admin, const char *path, json_t *body, json_t **reply,
                          struct bh_error *error)
{
    int rc = bh_prompt_secret(body, "code", "code", NULL, error);
    return rc < 0 ? rc : bh_rest_call(admin, "POST", path, body, reply, error);
}

static int check_token_file(const struct bh_settings *settings, struct bh_error *error)
{
    if (settings->token_file && !settings->credential)
        return 0;
    return bh_fail(error, -EINVAL,
                   "a login needs a config with 'token_file' and 'authority' in place of "
                   "'credential': make one beside %s, and name it with --config",
                   settings->path);
}

/* Before a code is spent. A token for automation was shown only once, so it is not overwritten. */
static int prepare_token_file(const char *path, struct bh_error *error)
{
    g_autofree char *old = NULL;
    int rc = bh_text_load(path, TOKEN_FILE_MAX_BYTES, &old, NULL);
    if (rc == -EINVAL || rc == -EFBIG || (rc == 0 && *old && !g_str_has_prefix(old, LOGIN_PREFIX)))
        return bh_fail(error, -EEXIST,
                       "%s holds something other than a login: move it, or choose another "
                       "token_file",
                       path);
    g_autofree char *directory = g_path_get_dirname(path);
    rc = bh_directory_make(directory, 0700, error);
    if (rc == 0 && access(directory, W_OK) < 0)
        return bh_fail(error, -EACCES, "cannot write in %s: %m; choose another token_file",
                       directory);
    return rc;
}

static int remove_token_file(const char *path, struct bh_error *error)
{
    if (unlink(path) < 0 && errno != ENOENT)
        return bh_fail(error, -EIO, "cannot remove %s: %m; check the directory's owner", path);
    return 0;
}

/* The old file goes first, or its mode might be kept. */
static int write_token_file(const char *path, const char *token, struct bh_error *error)
{
    g_autofree char *line = g_strconcat(token, "\n", NULL);
    g_autoptr(GError) problem = NULL;
    int rc = remove_token_file(path, error);
    if (rc == 0 &&
        !g_file_set_contents_full(path, line, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, &problem))
        return bh_fail(error, -EIO, "%s; check the directory's owner and free space",
                       problem->message);
    return rc;
}

int bh_run_login(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) body = NULL;
    g_autoptr(json_t) reply = NULL;
    int rc = open_as_stranger(&admin, call, &body, error);
    if (rc == 0)
        rc = check_token_file(&admin.settings, error);
    if (rc == 0)
        rc = prepare_token_file(admin.settings.token_file, error);
    if (rc == 0)
        rc = ask_password(call, body, error);
    if (rc == 0)
        rc = post_with_code(&admin, "/v1/login", body, &reply, error);
    if (rc == 0)
        rc = write_token_file(admin.settings.token_file, bh_text_of(reply, "secret"), error);
    if (rc < 0)
        return rc;
    const char *variable = g_getenv("BULKHEAD_TOKEN");
    if (variable && *variable)
        bh_report_warning("$BULKHEAD_TOKEN is used in place of this login: unset it");
    if (bh_number_of(json_object_get(reply, "user"), "recovery_codes_left") <= 2)
        bh_report_warning("few recovery codes are left: run 'bulkhead user recovery-codes'");
    return 0;
}

int bh_run_logout(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = check_token_file(&admin.settings, error);
    if (rc < 0)
        return rc;
    const char *path = admin.settings.token_file;
    g_autofree char *token = NULL;
    if (bh_text_load(path, TOKEN_FILE_MAX_BYTES, &token, NULL) < 0 ||
        !g_regex_match_simple("^" LOGIN_PREFIX "[0-9a-f]+$", token, G_REGEX_RAW, 0))
        return bh_fail(error, -ENOENT,
                       "%s holds no login: to end a token, use 'bulkhead token revoke'", path);
    bh_rest_show_token(&admin, token);
    rc = bh_rest_call(&admin, "POST", "/v1/logout", NULL, NULL, error);
    return rc < 0 && rc != -EKEYREJECTED ? rc : remove_token_file(path, error);
}

static int post_for_recovery_codes(struct bh_admin *admin, const char *path, json_t *body,
                                   struct bh_error *error)
{
    g_autoptr(json_t) reply = NULL;
    int rc = post_with_code(admin, path, body, &reply, error);
    if (rc < 0)
        return rc;
    puts("Keep these recovery codes. Each works once in place of a code:");
    const json_t *codes = json_object_get(reply, "recovery_codes");
    for (size_t i = 0; i < json_array_size(codes); i++)
        puts(json_string_value(json_array_get(codes, i)) ?: "");
    return 0;
}

int bh_run_user_enrol(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) body = NULL;
    g_autoptr(json_t) start = NULL;
    int rc = open_as_stranger(&admin, call, &body, error);
    if (rc == 0)
        rc = bh_prompt_secret(body, "invitation", "invitation", NULL, error);
    if (rc == 0)
        rc = bh_rest_call(&admin, "POST", "/v1/enrol/start", body, &start, error);
    if (rc == 0)
        rc = bh_prompt_new_secret(body, "password", "new password (12 characters or more)",
                                  call->option[BH_OPTION_PASSWORD_FILE], error);
    if (rc < 0)
        return rc;
    printf("Add this secret to your authenticator, then give the code that it shows:\n%s\n%s\n",
           bh_text_of(start, "totp_secret"), bh_text_of(start, "totp_uri"));
    fflush(stdout);
    return post_for_recovery_codes(&admin, "/v1/enrol", body, error);
}

int bh_run_user_password(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) body = NULL;
    int rc = open_as_stranger(&admin, call, &body, error);
    if (rc == 0)
        rc = ask_password(call, body, error);
    if (rc == 0)
        rc = bh_prompt_new_secret(body, "new_password", "new password", NULL, error);
    return rc < 0 ? rc : post_with_code(&admin, "/v1/password", body, NULL, error);
}

int bh_run_user_recovery_codes(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) body = NULL;
    int rc = open_as_stranger(&admin, call, &body, error);
    if (rc == 0)
        rc = ask_password(call, body, error);
    return rc < 0 ? rc : post_for_recovery_codes(&admin, "/v1/recovery-codes", body, error);
}
