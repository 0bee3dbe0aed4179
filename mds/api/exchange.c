#include "mds/api/exchange.h"

#include "common/clock.h"
#include "mds/api/caller.h"
#include "mds/api/fields.h"
#include "mds/api/identify.h"
#include "mds/api/router.h"
#include "mds/audit/sender.h"

#include <netdb.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define LOGGED_LINE_BYTES 256
#define ADMISSION_MS 500

static const struct {
    int code;
    unsigned status;
} statuses[] = {
    {EINVAL, 400},  {ERANGE, 400},       {ENAMETOOLONG, 400}, {EKEYREJECTED, 401}, {EACCES, 403},
    {ENOENT, 404},  {EEXIST, 409},       {EBUSY, 409},        {EPERM, 409},        {ENOTEMPTY, 409},
    {ESTALE, 409},  {ENOSYS, 409},       {EALREADY, 409},     {EADDRINUSE, 409},   {ENOSPC, 409},
    {EDQUOT, 409},  {EROFS, 409},        {ENODATA, 409},      {ETIME, 409},        {EMSGSIZE, 413},
    {E2BIG, 413},   {EUSERS, 429},       {EOPNOTSUPP, 501},   {EAGAIN, 503},       {ETIMEDOUT, 503},
    {EREMOTE, 503}, {EHOSTUNREACH, 503}, {ECANCELED, 409},    {EXDEV, 409},
};

struct bh_api_exchange *bh_api_exchange_new(struct bh_api_caller *caller)
{
    struct bh_api_exchange *exchange = g_new0(struct bh_api_exchange, 1);
    exchange->call = (struct bh_api_call){
        .actor = &exchange->actor,
        .tenant = "",
        .volume = "",
        .path = json_object(),
        .query = json_object(),
        .body = json_object(),
        .after = "",
        .request_token = {sizeof exchange->token, exchange->token},
        .arena = g_ptr_array_new_with_free_func(g_free),
        .reply = json_object(),
        .caller = caller,
    };
    bh__actor__init(&exchange->actor);
    exchange->actor.address = g_malloc0(NI_MAXHOST);
    g_ptr_array_add(exchange->call.arena, exchange->actor.address);
    if (caller)
        getnameinfo((struct sockaddr *)&caller->remote, sizeof caller->remote,
                    exchange->actor.address, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
    exchange->allowed = g_string_new(NULL);
    exchange->body = g_byte_array_new();
    exchange->most_body_bytes = BH_API_BODY_BYTES;
    return exchange;
}

void bh_api_exchange_free(struct bh_api_exchange *exchange)
{
    struct bh_api_call *call = &exchange->call;
    json_decref(call->path);
    json_decref(call->query);
    json_decref(call->body);
    json_decref(call->reply);
    g_bytes_unref(call->raw);
    g_ptr_array_unref(call->arena);
    if (call->caller)
        g_ptr_array_set_size(call->caller->replies, 0);
    g_string_free(exchange->allowed, TRUE);
    g_byte_array_unref(exchange->body);
    g_free(exchange->request_line);
    g_free(exchange);
}

static void choose_token(struct bh_api_exchange *exchange, const char *key)
{
    if (!key) {
        randombytes_buf(exchange->token, sizeof exchange->token);
        return;
    }
    g_autofree char *scope =
        g_strjoin("\n", exchange->actor.name, exchange->request_line, key, NULL);
    crypto_generichash(exchange->token, sizeof exchange->token, (uint8_t *)scope, strlen(scope),
                       NULL, 0);
}

static int admit(struct bh_api_exchange *exchange)
{
    struct bh_api_call *call = &exchange->call;
    unsigned standing = 0;
    int status = call->route->roles & BH_API_ANYONE
                     ? 0
                     : bh_api_identify(call, exchange->head.authorization,
                                       exchange->head.certificate, &standing);
    exchange->admitted_ms = bh_now_ms();
    return status == 0 ? bh_api_authorise(call, standing) : status;
}

static int allow_reading(struct bh_api_exchange *exchange, const char *method)
{
    if (g_str_equal(method, "GET") || g_str_equal(method, "HEAD"))
        return 0;
    g_string_assign(exchange->allowed, "GET, HEAD");
    exchange->call.status = 405;
    return bh_fail(&exchange->call.error, -EOPNOTSUPP, "that is a file of the portal: use GET");
}

void bh_api_exchange_begin(struct bh_api_exchange *exchange, const struct bh_api_head *head)
{
    struct bh_api_call *call = &exchange->call;
    const char *mark = strchrnul(head->target, '?');
    g_autofree char *path = g_strndup(head->target, (size_t)(mark - head->target));
    exchange->request_line = g_strconcat(head->method, " ", path, NULL);
    exchange->head = *head;
    exchange->file = bh_portal_find(path);
    if (exchange->file) {
        exchange->result = allow_reading(exchange, head->method);
        return;
    }
    int status = bh_api_find_route(call, head->method, path, exchange->allowed);
    if (status == 0)
        status = admit(exchange);
    if (status == 0)
        status = bh_api_parse_query(call, *mark ? mark + 1 : "");
    if (status == 0 && call->route->flags & BH_API_BULKY)
        exchange->most_body_bytes = BH_API_BULKY_BODY_BYTES;
    choose_token(exchange, head->idempotency_key);
    call->reply_lost = false;
    exchange->result = status;
}

static int handle(struct bh_api_exchange *exchange)
{
    struct bh_api_call *call = &exchange->call;
    /* A body that was held back must not carry the call past a revocation. */
    int status = bh_now_ms() > exchange->admitted_ms + ADMISSION_MS ? admit(exchange) : 0;
    if (status == 0)
        status = bh_api_parse_body(call, (char *)exchange->body->data, exchange->body->len);
    if (status < 0)
        return status;
    if (call->route->list) {
        json_object_set_new(call->reply, call->route->list, json_array());
        json_object_set_new(call->reply, "next", json_null());
    }
    return call->route->handle(call);
}

static unsigned status_of(const struct bh_api_call *call, int result)
{
    if (call->status && (call->status >= 400) == (result < 0))
        return call->status;
    if (result == 0)
        return call->route->flags & BH_API_CREATES ? 201 : 200;
    for (size_t i = 0; i < G_N_ELEMENTS(statuses); i++) {
        if (statuses[i].code == -result)
            return statuses[i].status;
    }
    return 500;
}

/* Someone may give a token's secret in place of its id. */
static char *without_secrets(const char *text)
{
    g_autoptr(GRegex) secret = g_regex_new("\\b(bh[til]_)[0-9a-f_]{16,}", 0, 0, NULL);
    return g_regex_replace(secret, text, -1, 0, "\\1...", 0, NULL);
}

static void audit_refusal(const struct bh_api_exchange *exchange, char *message)
{
    const struct bh_api_call *call = &exchange->call;
    g_autofree char *line = g_utf8_make_valid(
        exchange->request_line, (gssize)strnlen(exchange->request_line, LOGGED_LINE_BYTES));
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.actor = call->actor;
    event.action = "api.call";
    event.tenant = *call->tenant ? (char *)call->tenant : call->actor->tenant;
    event.volume = (char *)call->volume;
    g_autofree char *subject = without_secrets(line);
    event.subject = subject;
    event.refusal = message;
    bh_audit_post(&event);
}

static json_t *describe_failure(const struct bh_api_exchange *exchange, unsigned status)
{
    const struct bh_api_call *call = &exchange->call;
    int code = -exchange->result;
    const char *name = strerrorname_np(code);
    g_autofree char *message =
        g_utf8_make_valid(*call->error.text ? call->error.text : g_strerror(code), -1);
    if ((status == 401 || status == 403) && !call->recorded)
        audit_refusal(exchange, message);
    return json_pack("{s{ss si ss sb}}", "error", "code", name ? name : "EIO", "errno", code,
                     "message", message, "maybe_applied",
                     call->reply_lost && strcmp(call->route->method, "GET") != 0);
}

static int append(const char *text, size_t length, void *output)
{
    g_string_append_len(output, text, (gssize)length);
    return 0;
}

GBytes *bh_api_exchange_finish(struct bh_api_exchange *exchange, unsigned *status,
                               const char **media)
{
    struct bh_api_call *call = &exchange->call;
    if (exchange->result == 0 && exchange->file) {
        *status = 200;
        *media = exchange->file->media;
        return g_bytes_new_static(exchange->file->bytes, exchange->file->length);
    }
    if (exchange->result == 0)
        exchange->result = handle(exchange);
    *status = status_of(call, exchange->result);
    if (exchange->result == 0 && call->route->media) {
        *media = call->route->media;
        return call->raw ? g_bytes_ref(call->raw) : g_bytes_new_static("", 0);
    }
    *media = "application/json";
    g_autoptr(json_t) reply =
        exchange->result == 0 ? json_incref(call->reply) : describe_failure(exchange, *status);
    GString *text = g_string_new(NULL);
    bh_assert(json_dump_callback(reply, append, text, 0) == 0);
    return g_string_free_to_bytes(g_string_append_c(text, '\n'));
}
