#include "mds/cluster/etcd.h"

#include <curl/curl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>

#define CONNECT_TIMEOUT_MS 700L
#define SILENCE_SEC 1L
#define TIMEOUT_MS 20000L
#define ANSWER_MAX_BYTES (128U << 20)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

struct bh_etcd {
    char **endpoints;
    uint32_t endpoint_count;
    _Atomic uint32_t preferred;
    char *authority_path;
    char *certificate_path;
    char *key_path;
    GAsyncQueue *idle; /* handles, which keep their connections */
};

static int check_endpoint(const char *endpoint, struct bh_error *error)
{
    g_autoptr(GUri) uri = g_uri_parse(endpoint, G_URI_FLAGS_NONE, NULL);
    const char *scheme = uri && g_uri_get_host(uri) ? g_uri_get_scheme(uri) : "";
    if (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0)
        return 0;
    return bh_fail(error, -EINVAL, "'%.200s' is no etcd endpoint: write https://HOST:PORT",
                   endpoint);
}

int bh_etcd_new(const struct bh_etcd_options *options, struct bh_etcd **etcd,
                struct bh_error *error)
{
    g_auto(GStrv) endpoints = g_strsplit(options->endpoints, ",", 0);
    int result = endpoints[0] ? 0 : check_endpoint("", error);
    for (char **endpoint = endpoints; !result && *endpoint; endpoint++) {
        result = check_endpoint(g_strstrip(*endpoint), error);
        if (g_str_has_suffix(*endpoint, "/"))
            *strrchr(*endpoint, '/') = '\0';
    }
    if (result)
        return result;
    bh_assert(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    struct bh_etcd *made = g_new0(struct bh_etcd, 1);
    made->endpoint_count = g_strv_length(endpoints);
    made->endpoints = g_steal_pointer(&endpoints);
    made->authority_path = g_strdup(options->authority_path);
    made->certificate_path = g_strdup(options->certificate_path);
    made->key_path = g_strdup(options->key_path);
    made->idle = g_async_queue_new_full(curl_easy_cleanup);
    *etcd = made;
    return 0;
}

void bh_etcd_free(struct bh_etcd *etcd)
{
    g_async_queue_unref(etcd->idle);
    curl_global_cleanup();
    g_strfreev(etcd->endpoints);
    g_free(etcd->authority_path);
    g_free(etcd->certificate_path);
    g_free(etcd->key_path);
    g_free(etcd);
}

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    GString *answer = context;
    if (answer->len + size * count > ANSWER_MAX_BYTES)
        return 0;
    g_string_append_len(answer, data, (gssize)(size * count));
    return size * count;
}

static CURL *take_handle(const struct bh_etcd *etcd)
{
    CURL *handle = g_async_queue_try_pop(etcd->idle);
    if (handle)
        return handle;
    handle = curl_easy_init();
    bh_assert(handle);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1024L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, SILENCE_SEC);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(handle, CURLOPT_SSLCERT, etcd->certificate_path);
    curl_easy_setopt(handle, CURLOPT_SSLKEY, etcd->key_path);
    if (etcd->authority_path) {
        curl_easy_setopt(handle, CURLOPT_CAINFO, etcd->authority_path);
        curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    }
    return handle;
}

static int post(struct bh_etcd *etcd, const char *endpoint, const char *method, const char *body,
                GString *answer, struct bh_error *error)
{
    g_autofree char *url = g_strconcat(endpoint, "/v3/kv/", method, NULL);
    CURL *handle = take_handle(etcd);
    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, g_string_truncate(answer, 0));
    CURLcode code = curl_easy_perform(handle);
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    g_async_queue_push_front(etcd->idle, handle);
    if (code == CURLE_OK && status == 200)
        return 0;
    return bh_fail(error, -EHOSTUNREACH,
                   "cannot use etcd at %s: %.200s; check that it runs, and the `etcd` settings",
                   endpoint, code == CURLE_OK ? g_strchomp(answer->str) : curl_easy_strerror(code));
}

/* Takes `request`. Every request here is safe to repeat. */
static int call(struct bh_etcd *etcd, const char *method, json_t *request, GString *answer,
                struct bh_error *error)
{
    g_autofree char *body = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    bh_assert(body);
    uint32_t first = etcd->preferred;
    int result = 0;
    for (uint32_t i = 0; i < etcd->endpoint_count; i++) {
        uint32_t choice = (first + i) % etcd->endpoint_count;
        result = post(etcd, etcd->endpoints[choice], method, body, answer, error);
        if (result == 0) {
            etcd->preferred = choice;
            break;
        }
    }
    return result;
}

static json_t *encode(const char *text)
{
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    return json_string(encoded);
}

static char *decode(const char *encoded)
{
    gsize length = 0;
    g_autofree char *bytes = (char *)g_base64_decode(encoded, &length);
    return g_strndup(length ? bytes : "", length);
}

static void clear_pair(void *pointer)
{
    struct bh_etcd_pair *pair = pointer;
    g_free(pair->key);
    g_free(pair->value);
}

static bool parse_revision(const char *text, uint64_t *revision)
{
    return g_ascii_string_to_unsigned(text, 10, 1, INT64_MAX, revision, NULL);
}

int bh_etcd_parse_list(const char *body, size_t length, GArray **pairs, uint64_t *revision)
{
    g_autoptr(json_t) answer = json_loadb(body, length, 0, NULL);
    const char *number = NULL;
    json_t *items = NULL;
    if (!answer ||
        json_unpack(answer, "{s:{s:s},s?o}", "header", "revision", &number, "kvs", &items) ||
        !parse_revision(number, revision) || (items && !json_is_array(items)))
        return -EPROTO;
    g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct bh_etcd_pair));
    g_array_set_clear_func(found, clear_pair);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *key = NULL;
        const char *value = "";
        struct bh_etcd_pair pair;
        if (json_unpack(json_array_get(items, i), "{s:s,s?s,s:s}", "key", &key, "value", &value,
                        "mod_revision", &number) ||
            !parse_revision(number, &pair.revision))
            return -EPROTO;
        pair.key = decode(key);
        pair.value = decode(value);
        g_array_append_val(found, pair);
    }
    *pairs = g_steal_pointer(&found);
    return 0;
}

static int malformed(struct bh_error *error)
{
    return bh_fail(error, -EHOSTUNREACH,
                   "etcd's answer is malformed: check that `etcd` names version 3.4 or later");
}

int bh_etcd_list(struct bh_etcd *etcd, const char *prefix, GArray **pairs, uint64_t *revision,
                 struct bh_error *error)
{
    g_autofree char *end = g_strconcat(prefix, "\x7f", NULL);
    g_autoptr(GString) answer = g_string_new(NULL);
    int result =
        call(etcd, "range", json_pack("{s:o,s:o}", "key", encode(prefix), "range_end", encode(end)),
             answer, error);
    if (!result && bh_etcd_parse_list(answer->str, answer->len, pairs, revision))
        return malformed(error);
    return result;
}

int bh_etcd_put_if(struct bh_etcd *etcd, const char *key, const char *value, uint64_t revision,
                   struct bh_error *error)
{
    json_t *request =
        json_pack("{s:[{s:o,s:s,s:s,s:I}],s:[{s:{s:o,s:o}}]}", "compare", "key", encode(key),
                  "target", "MOD", "result", "EQUAL", "mod_revision", (json_int_t)revision,
                  "success", "request_put", "key", encode(key), "value", encode(value));
    g_autoptr(GString) body = g_string_new(NULL);
    int result = call(etcd, "txn", request, body, error);
    if (result)
        return result;
    g_autoptr(json_t) answer = json_loadb(body->str, body->len, 0, NULL);
    if (!json_object_get(answer, "header"))
        return malformed(error);
    if (json_is_true(json_object_get(answer, "succeeded")))
        return 0;
    return bh_fail(error, -EAGAIN, "another MDS has just changed that in etcd: try again");
}

int bh_etcd_delete(struct bh_etcd *etcd, const char *key, struct bh_error *error)
{
    g_autoptr(GString) answer = g_string_new(NULL);
    return call(etcd, "deleterange", json_pack("{s:o}", "key", encode(key)), answer, error);
}
