#include "tools/cli/admin.h"

#include "tools/cli/describe.h"
#include "tools/cli/https.h"
#include "tools/cli/report.h"

#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#define CALL_TIMEOUT_MS 30000
#define VACANCY_MS 15000
#define MAX_PAGES 100000

int bh_admin_open(struct bh_admin *admin, const char *config_path, struct bh_error *error)
{
    *admin = (struct bh_admin){0};
    return bh_settings_load(config_path, &admin->settings, error);
}

void bh_admin_clear(struct bh_admin *admin)
{
    g_clear_pointer(&admin->https, bh_https_free);
    g_clear_pointer(&admin->token, g_free);
    bh_settings_clear(&admin->settings);
}

void bh_admin_attach(struct bh_admin *admin, const struct bh_volume_name *name)
{
    bh_route_attach(admin->settings.route, name->tenant, name->volume);
}

void bh_reply_free(Bh__Reply *reply)
{
    bh__reply__free_unpacked(reply, NULL);
}

int bh_admin_call(struct bh_admin *admin, Bh__Request *request, Bh__Reply **reply,
                  struct bh_error *error)
{
    struct bh_route *route = admin->settings.route;
    if (request->body_case == BH__REQUEST__BODY_ATTACH)
        bh_route_attach(route, request->attach->tenant, request->attach->volume);
    struct bh_route_terms terms = {.timeout_ms = MAX(CALL_TIMEOUT_MS, admin->patience_ms),
                                   .patience_ms = admin->patience_ms,
                                   .vacancy_ms = MAX(VACANCY_MS, admin->patience_ms),
                                   .insistent = true};
    int rc = bh_route_call(route, request, terms, reply, error);
    admin->reply_lost = route->reply_lost;
    return rc == -EREMOTE ? -EHOSTUNREACH : rc;
}

static int call_admin(struct bh_admin *admin, Bh__AdminRequest *body, Bh__Reply **reply,
                      struct bh_error *error)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ADMIN;
    request.admin = body;
    return bh_admin_call(admin, &request, reply, error);
}

int bh_admin_change(struct bh_admin *admin, Bh__AdminRequest request, char **certificate,
                    struct bh_error *error)
{
    uint8_t token[16];
    randombytes_buf(token, sizeof token);
    request.request_token = (ProtobufCBinaryData){sizeof token, token};
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = call_admin(admin, &request, &reply, error);
    if (rc == -EHOSTUNREACH && admin->reply_lost)
        return bh_fail(error, rc, "%s; then check whether the change was made", error->text);
    if (rc != 0)
        return rc;
    if (reply->admin && *reply->admin->warning)
        bh_report_warning("%s", reply->admin->warning);
    if (certificate)
        *certificate = g_strdup(reply->admin ? reply->admin->certificate : "");
    return 0;
}

int bh_admin_certify(struct bh_admin *admin, Bh__AdminRequest request, const char *path,
                     struct bh_error *error)
{
    g_autofree char *authority = NULL;
    int rc = bh_credential_authority(admin->settings.credential, &authority, error);
    if (rc < 0)
        return rc;

    struct bh_key_pair *pair = bh_key_pair_new();
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &request.public_key.len);
    request.public_key.data = public_key;
    g_autofree char *certificate = NULL;
    rc = bh_admin_change(admin, request, &certificate, error);
    if (rc == 0)
        rc = bh_credential_write(path, pair, certificate, authority, error);
    bh_key_pair_free(pair);
    return rc;
}

int bh_admin_query(struct bh_admin *admin, Bh__AdminRequest request, json_t **report,
                   struct bh_error *error)
{
    g_autoptr(json_t) all = json_object();
    g_autofree char *after = g_strdup("");
    for (int page = 0; page < MAX_PAGES; page++) {
        request.after = after;
        g_autoptr(Bh__Reply) reply = NULL;
        int rc = call_admin(admin, &request, &reply, error);
        if (rc != 0)
            return rc;
        if (!reply->admin)
            break;
        bh_describe_reply(reply->admin, all);
        if (!*reply->admin->next) {
            *report = g_steal_pointer(&all);
            return 0;
        }
        g_free(after);
        after = g_strdup(reply->admin->next);
    }
    return bh_fail(error, -EPROTO, "the MDS at %s sent a malformed list: check its version",
                   admin->settings.mds);
}

int bh_admin_change_once(const struct bh_call *call, Bh__AdminRequest request,
                         struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_admin_change(&admin, request, NULL, error);
}

int bh_admin_certify_once(const struct bh_call *call, Bh__AdminRequest request,
                          struct bh_error *error)
{
    const char *path = call->option[BH_OPTION_OUT];
    struct stat status;
    if (lstat(path, &status) == 0)
        return bh_fail(error, -EEXIST, "%s exists: give --out a new file", path);
    g_autofree char *directory = g_path_get_dirname(path);
    if (errno != ENOENT || access(directory, W_OK | X_OK) < 0)
        return bh_fail(error, -EIO, "cannot write %s: %m; give --out another path", path);

    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_admin_certify(&admin, request, path, error);
}

int bh_admin_query_once(const struct bh_call *call, Bh__AdminRequest request, json_t **report,
                        struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_admin_query(&admin, request, report, error);
}

Bh__AdminRequest bh_admin_request(Bh__AdminRequest__Verb verb, const char *tenant, const char *name)
{
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    request.verb = verb;
    if (tenant)
        request.tenant = (char *)tenant;
    if (name)
        request.name = (char *)name;
    return request;
}
