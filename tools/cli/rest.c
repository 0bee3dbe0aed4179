#include "tools/cli/rest.h"

#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/https.h"
#include "tools/cli/report.h"
#include "tools/cli/rest_identity.h"

#include <sodium.h>
#include <string.h>

#define CALL_TIMEOUT_MS 30000
#define SINGLE_COPY_TIMEOUT_MS 120000
#define VACANCY_MS 15000
#define VACANCY_PAUSE_MS 100
#define MAX_PAGES 100000
#define ERRNO_MAX 255
#define FIRST_FAILING_STATUS 300

char *bh_rest_path(const char *format, ...)
{
    GString *path = g_string_new(NULL);
    va_list values;
    va_start(values, format);
    for (const char *mark; (mark = strchr(format, '%')); format = mark + 2) {
        bh_assert(mark[1] == 's');
        g_string_append_len(path, format, mark - format);
        g_string_append_uri_escaped(path, va_arg(values, const char *), NULL, FALSE);
    }
    va_end(values);
    return g_string_free(g_string_append(path, format), FALSE);
}

void bh_rest_path_add(char **path, const char *key, const char *value)
{
    if (!value || !*value)
        return;
    g_autofree char *old = *path;
    g_autofree char *pair = bh_rest_path("%s=%s", key, value);
    *path = g_strconcat(old, strchr(old, '?') ? "&" : "?", pair, NULL);
}

int bh_rest_malformed(const struct bh_admin *admin, struct bh_error *error)
{
    return bh_fail(error, -EPROTO, "the MDS at %s sent a malformed reply: check its version",
                   bh_rest_latest(admin));
}

const char *bh_rest_latest(const struct bh_admin *admin)
{
    return bh_https_latest(admin->https);
}

static json_t *parse(GBytes *content)
{
    size_t length;
    const char *text = g_bytes_get_data(content, &length);
    return length ? json_loadb(text, length, 0, NULL) : json_object();
}

static int read_refusal(const struct bh_admin *admin, struct bh_https_exchange *exchange,
                        struct bh_error *error)
{
    g_autoptr(GBytes) content = g_steal_pointer(&exchange->content);
    g_autoptr(json_t) reply = parse(content);
    const json_t *refusal = json_object_get(reply, "error");
    if (!*bh_text_of(refusal, "message"))
        return bh_fail(error, -EPROTO,
                       "the MDS at %s answered with HTTP status %ld: check its version and log",
                       bh_rest_latest(admin), exchange->status);
    exchange->reply_lost |= bh_flag_of(refusal, "maybe_applied");
    int code = (int)CLAMP(bh_number_of(refusal, "errno"), 1, ERRNO_MAX);
    return bh_fail(error, code == EREMOTE ? -EHOSTUNREACH : -code, "%s",
                   bh_text_of(refusal, "message"));
}

/* An MDS that is cut off from the others refuses, so the next one is asked. */
static int insist(struct bh_admin *admin, struct bh_https_exchange *exchange,
                  struct bh_error *error)
{
    uint64_t began_ms = bh_now_ms();
    uint64_t timeout_ms = admin->single_copy ? SINGLE_COPY_TIMEOUT_MS : CALL_TIMEOUT_MS;
    exchange->deadline_ms = began_ms + MAX(timeout_ms, admin->patience_ms) + admin->slack_ms;
    exchange->patient_until_ms = began_ms + admin->patience_ms;
    exchange->single_copy = admin->single_copy;
    for (;;) {
        int rc = bh_https_exchange(admin->https, exchange, error);
        if (rc < 0 || exchange->status < FIRST_FAILING_STATUS)
            return rc;
        rc = read_refusal(admin, exchange, error);
        uint64_t until_ms = exchange->reply_lost ? exchange->deadline_ms
                                                 : began_ms + MAX(VACANCY_MS, admin->patience_ms);
        if (rc != -EHOSTUNREACH || bh_now_ms() + (uint64_t)2 * VACANCY_PAUSE_MS >= until_ms)
            return rc;
        bh_https_pass_on(admin->https);
        g_usleep(VACANCY_PAUSE_MS * G_TIME_SPAN_MILLISECOND);
    }
}

static int send_request(struct bh_admin *admin, const char *method, const char *path,
                        const json_t *body, GBytes **content, struct bh_error *error)
{
    admin->reply_lost = false;
    int rc = bh_rest_prepare(admin, error);
    if (rc < 0)
        return rc;
    bool changes = strcmp(method, "GET") != 0;
    uint8_t key[16];
    char key_text[2 * sizeof key + 1];
    randombytes_buf(key, sizeof key);
    sodium_bin2hex(key_text, sizeof key_text, key, sizeof key);
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    if (changes)
        g_ptr_array_add(headers, g_strconcat("Idempotency-Key: ", key_text, NULL));
    g_autofree char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    if (!text && changes && strcmp(method, "DELETE") != 0)
        text = g_strdup("{}");
    if (text)
        g_ptr_array_add(headers, g_strdup("Content-Type: application/json"));
    if (admin->token)
        g_ptr_array_add(headers, g_strconcat("Authorization: Bearer ", admin->token, NULL));
    g_ptr_array_add(headers, NULL);

    struct bh_https_exchange exchange = {
        .method = method,
        .path = path,
        .body = text,
        .headers = (const char *const *)headers->pdata,
        .credential = admin->token_chosen ? NULL : admin->settings.credential};
    rc = insist(admin, &exchange, error);
    admin->reply_lost = exchange.reply_lost;
    *content = exchange.content;
    if (rc == -EHOSTUNREACH && changes && admin->reply_lost)
        return bh_fail(error, rc, "%s; then check whether the change was made", error->text);
    return rc;
}

int bh_rest_fetch(struct bh_admin *admin, const char *path, GBytes **content,
                  struct bh_error *error)
{
    return send_request(admin, "GET", path, NULL, content, error);
}

int bh_rest_call(struct bh_admin *admin, const char *method, const char *path, const json_t *body,
                 json_t **reply, struct bh_error *error)
{
    g_autoptr(GBytes) content = NULL;
    int rc = send_request(admin, method, path, body, &content, error);
    if (rc != 0)
        return rc;
    g_autoptr(json_t) object = parse(content);
    if (!json_is_object(object))
        return bh_rest_malformed(admin, error);
    if (*bh_text_of(object, "warning"))
        bh_report_warning("%s", bh_text_of(object, "warning"));
    json_object_del(object, "warning");
    if (reply)
        *reply = g_steal_pointer(&object);
    return 0;
}

static void merge_page(json_t *all, json_t *page)
{
    const char *key;
    json_t *value;
    json_object_foreach(page, key, value)
    {
        if (json_object_get(all, key))
            json_array_extend(json_object_get(all, key), value);
        else
            json_object_set(all, key, value);
    }
}

int bh_rest_pages(struct bh_admin *admin, const char *path, json_t **report, struct bh_error *error)
{
    g_autoptr(json_t) all = json_object();
    g_autoptr(json_t) page = NULL;
    for (int count = 0; count < MAX_PAGES; count++) {
        g_autofree char *page_path = g_strdup(path);
        bh_rest_path_add(&page_path, "after", bh_text_of(page, "next"));
        g_clear_pointer(&page, json_decref);
        int rc = bh_rest_call(admin, "GET", page_path, NULL, &page, error);
        if (rc < 0)
            return rc;
        merge_page(all, page);
        if (!*bh_text_of(page, "next")) {
            json_object_del(all, "next");
            *report = g_steal_pointer(&all);
            return 0;
        }
    }
    return bh_rest_malformed(admin, error);
}

int bh_rest_list(struct bh_admin *admin, const char *path, json_t **items, struct bh_error *error)
{
    g_autoptr(json_t) report = NULL;
    int rc = bh_rest_pages(admin, path, &report, error);
    if (rc < 0)
        return rc;
    for (void *at = json_object_iter(report); at; at = json_object_iter_next(report, at)) {
        if (json_is_array(json_object_iter_value(at))) {
            *items = json_incref(json_object_iter_value(at));
            return 0;
        }
    }
    return bh_rest_malformed(admin, error);
}

int bh_rest_call_once(const struct bh_call *call, const char *method, const char *path,
                      const json_t *body, json_t **reply, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_rest_call(&admin, method, path, body, reply, error);
}

int bh_rest_list_once(const struct bh_call *call, const char *path, json_t **items,
                      struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_rest_list(&admin, path, items, error);
}

void bh_rest_show_token(struct bh_admin *admin, const char *token)
{
    g_free(admin->token);
    admin->token = g_strdup(token);
    admin->token_chosen = true;
}
