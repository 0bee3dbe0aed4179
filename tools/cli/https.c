#include "tools/cli/https.h"

#include "common/address.h"
#include "common/clock.h"
#include "common/size.h"
#include "common/text.h"

#include <curl/curl.h>
#include <string.h>

#define CONNECT_TIMEOUT_MS 5000L
#define CREDENTIAL_MAX_BYTES (16 * BH_KIB)
#define HEAD_START_MS 200 /* of each connection over the next */
#define PULSE_MS 500
#define SUSPECT_MS 1500
#define REST_MIN_MS 20
#define REST_MAX_MS 500
#define REST_SHARE 16 /* between those two, a rest is this share of the time spent so far */
#define POLL_MS 20
#define CONTENT_MAX_BYTES (64 * BH_MIB)

struct station {
    struct bh_https *https;
    const char *address;
    CURL *attempt; /* NULL while it is idle */
    CURL *pulse;   /* a bare handshake, which tells a slow MDS from a frozen one */
    bool sent;
    bool failed; /* in this exchange */
    uint64_t heard_ms;
    uint64_t pulse_due_ms;
    uint64_t rest_until_ms;
    GByteArray *content;
    char detail[CURL_ERROR_SIZE];
};

struct bh_https {
    CURLM *multi; /* keeps the connections between exchanges */
    char *authority;
    char **addresses;
    unsigned count;
    struct station stations[BH_ADDRESS_LIST_MAX];
    unsigned latest;
    unsigned turn;

    /* About the exchange under way. */
    struct bh_https_exchange *exchange;
    struct curl_slist *headers;
    uint64_t began_ms;
    uint64_t next_start_ms;
    int fault; /* the most telling failure so far */
    struct bh_error cause;
};

struct bh_https *bh_https_new(const char *list, const char *authority)
{
    bh_assert(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    struct bh_https *https = g_new0(struct bh_https, 1);
    https->multi = curl_multi_init();
    https->authority = g_strdup(authority);
    https->addresses = bh_address_split(list);
    bh_assert(https->multi && https->addresses);
    https->count = g_strv_length(https->addresses);
    for (unsigned i = 0; i < https->count; i++)
        https->stations[i] = (struct station){.https = https, .address = https->addresses[i]};
    return https;
}

void bh_https_free(struct bh_https *https)
{
    curl_multi_cleanup(https->multi);
    curl_global_cleanup();
    g_strfreev(https->addresses);
    g_free(https->authority);
    g_free(https);
}

const char *bh_https_latest(const struct bh_https *https)
{
    return https->addresses[https->latest];
}

void bh_https_pass_on(struct bh_https *https)
{
    https->turn = https->latest + 1;
}

/* Whether an MDS other than `except` has the request, and can be expected to answer. */
static bool is_taken(const struct bh_https *https, const struct station *except)
{
    for (const struct station *at = https->stations; at < https->stations + https->count; at++)
        if (at != except && at->sent &&
            (https->exchange->single_copy || bh_now_ms() < at->heard_ms + SUSPECT_MS))
            return true;
    return false;
}

static int before_sending(void *context, char *peer G_GNUC_UNUSED, char *own G_GNUC_UNUSED,
                          int peer_port G_GNUC_UNUSED, int own_port G_GNUC_UNUSED)
{
    struct station *station = context;
    if (is_taken(station->https, station))
        return CURL_PREREQFUNC_ABORT;
    /* libcurl sends it again by itself if a connection that it had kept breaks. */
    station->https->exchange->reply_lost |= station->sent;
    station->sent = true;
    station->heard_ms = bh_now_ms();
    station->pulse_due_ms = station->heard_ms + PULSE_MS;
    return CURL_PREREQFUNC_OK;
}

static size_t collect(char *data, size_t size, size_t count, void *context)
{
    struct station *station = context;
    if (station->content->len + size * count > CONTENT_MAX_BYTES)
        return 0;
    station->heard_ms = bh_now_ms();
    g_byte_array_append(station->content, (const guint8 *)data, (guint)(size * count));
    return size * count;
}

/* curl would not take one that is indented. It is left the path, to say why it cannot be read. */
static void show_credential(CURL *easy, const char *path)
{
    g_autofree char *text = NULL;
    curl_easy_setopt(easy, CURLOPT_SSLCERT, path);
    if (bh_text_load(path, CREDENTIAL_MAX_BYTES, &text, NULL) < 0)
        return;
    struct curl_blob blob = {.data = text, .len = strlen(text), .flags = CURL_BLOB_COPY};
    bh_assert(curl_easy_setopt(easy, CURLOPT_SSLCERT_BLOB, &blob) == CURLE_OK);
    explicit_bzero(text, blob.len);
}

static CURL *new_transfer(struct station *station, const char *path)
{
    const struct bh_https *https = station->https;
    g_autofree char *url = g_strconcat("https://", station->address, path, NULL);
    struct curl_blob authority = {https->authority, strlen(https->authority), CURL_BLOB_COPY};
    CURL *easy = curl_easy_init();
    bh_assert(easy);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, station);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_3);
    curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
    curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    bh_assert(curl_easy_setopt(easy, CURLOPT_CAINFO_BLOB, &authority) == CURLE_OK);
    /* Only an MDS can have a server's certificate from this authority, so any name will do. */
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    if (https->exchange->credential)
        show_credential(easy, https->exchange->credential);
    return easy;
}

static void start_attempt(struct station *station)
{
    const struct bh_https_exchange *exchange = station->https->exchange;
    CURL *easy = station->attempt = new_transfer(station, exchange->path);
    station->content = g_byte_array_new();
    station->detail[0] = '\0';
    if (exchange->body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, exchange->body);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, station->https->headers);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_sending);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, station);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, station);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, station->detail);
    bh_assert(curl_multi_add_handle(station->https->multi, easy) == CURLM_OK);
}

static void start_pulse(struct station *station)
{
    station->pulse = new_transfer(station, "/");
    curl_easy_setopt(station->pulse, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(station->pulse, CURLOPT_FRESH_CONNECT, 1L);
    bh_assert(curl_multi_add_handle(station->https->multi, station->pulse) == CURLM_OK);
}

static void end_transfer(struct bh_https *https, CURL **easy)
{
    if (!*easy)
        return;
    curl_multi_remove_handle(https->multi, *easy);
    curl_easy_cleanup(g_steal_pointer(easy));
}

static void end_attempt(struct station *station)
{
    station->https->exchange->reply_lost |= station->sent;
    station->sent = false;
    end_transfer(station->https, &station->attempt);
    end_transfer(station->https, &station->pulse);
    g_clear_pointer(&station->content, g_byte_array_unref);
}

static void start_what_is_due(struct bh_https *https)
{
    uint64_t now_ms = bh_now_ms();
    for (struct station *at = https->stations; at < https->stations + https->count; at++)
        if (at->sent && !at->pulse && now_ms >= at->pulse_due_ms && https->count > 1)
            start_pulse(at);
    if (now_ms < https->next_start_ms || is_taken(https, NULL))
        return;
    for (unsigned tried = 0; tried < https->count; tried++) {
        struct station *station = &https->stations[https->turn++ % https->count];
        if (!station->attempt && now_ms >= station->rest_until_ms) {
            start_attempt(station);
            https->next_start_ms = now_ms + HEAD_START_MS;
            return;
        }
    }
}

static int unreachable(const char *address, const char *cause, struct bh_error *error)
{
    return bh_fail(error, -EHOSTUNREACH,
                   "cannot reach the MDS at %s: %s; check the address and that bulkhead-mds runs",
                   address, cause);
}

static int explain(const struct station *station, CURLcode code, struct bh_error *error)
{
    const char *detail = station->detail[0] ? station->detail : curl_easy_strerror(code);
    long cause = 0;
    curl_easy_getinfo(station->attempt, CURLINFO_OS_ERRNO, &cause);
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CERTPROBLEM:
        return bh_fail(error, -EACCES,
                       "the MDS at %s and this credential do not trust each other (%s): use a "
                       "credential of that realm, and check both clocks",
                       station->address, detail);
    case CURLE_WRITE_ERROR:
        return bh_fail(error, -EMSGSIZE, "the MDS at %s sent more than 64 MiB: ask for less",
                       station->address);
    case CURLE_OPERATION_TIMEDOUT:
        return unreachable(station->address, "it does not answer", error);
    case CURLE_GOT_NOTHING:
        return unreachable(station->address, "the connection was closed", error);
    default:
        return unreachable(station->address, cause ? g_strerror((int)cause) : detail, error);
    }
}

static void note_failure(struct station *station, CURLcode code)
{
    struct bh_https *https = station->https;
    if (!https->fault || https->fault == -EHOSTUNREACH)
        https->fault = explain(station, code, &https->cause);
    if (!station->failed)
        https->next_start_ms = 0;
    station->failed = true;
    uint64_t now_ms = bh_now_ms();
    station->rest_until_ms =
        now_ms + CLAMP((now_ms - https->began_ms) / REST_SHARE, REST_MIN_MS, REST_MAX_MS);
}

/* Returns true once there is an answer. */
static bool take_results(struct bh_https *https)
{
    int left;
    for (const CURLMsg *result; (result = curl_multi_info_read(https->multi, &left));) {
        struct station *station = NULL;
        curl_easy_getinfo(result->easy_handle, CURLINFO_PRIVATE, (char **)&station);
        CURLcode code = result->data.result;
        if (result->easy_handle == station->pulse) {
            if (code == CURLE_OK)
                station->heard_ms = bh_now_ms();
            station->pulse_due_ms = bh_now_ms() + PULSE_MS;
            end_transfer(https, &station->pulse);
        } else if (code == CURLE_OK) {
            curl_easy_getinfo(station->attempt, CURLINFO_RESPONSE_CODE, &https->exchange->status);
            https->exchange->content =
                g_byte_array_free_to_bytes(g_steal_pointer(&station->content));
            https->turn = https->latest = (unsigned)(station - https->stations);
            station->sent = false;
            return true;
        } else {
            if (code != CURLE_ABORTED_BY_CALLBACK)
                note_failure(station, code);
            end_attempt(station);
        }
    }
    return false;
}

/* -EAGAIN while it is worth going on. */
static int check_prospects(struct bh_https *https)
{
    const struct station *awaited = NULL;
    bool all_failed = true;
    for (const struct station *at = https->stations; at < https->stations + https->count; at++) {
        all_failed &= at->failed && !at->sent;
        if (at->sent || (!awaited && !https->fault))
            awaited = at;
    }
    const struct bh_https_exchange *exchange = https->exchange;
    uint64_t now_ms = bh_now_ms();
    if (now_ms >= exchange->deadline_ms)
        return awaited ? unreachable(awaited->address, "it does not answer", &https->cause)
                       : https->fault;
    bool may_pass = https->fault == -EHOSTUNREACH &&
                    (exchange->reply_lost || now_ms < exchange->patient_until_ms);
    return all_failed && !may_pass ? https->fault : -EAGAIN;
}

int bh_https_exchange(struct bh_https *https, struct bh_https_exchange *exchange,
                      struct bh_error *error)
{
    https->exchange = exchange;
    https->headers = curl_slist_append(NULL, "Expect:");
    for (const char *const *header = exchange->headers; *header; header++)
        https->headers = curl_slist_append(https->headers, *header);
    https->began_ms = https->next_start_ms = bh_now_ms();
    https->fault = 0;
    int rc = -EAGAIN;
    while (rc == -EAGAIN) {
        int running;
        start_what_is_due(https);
        curl_multi_poll(https->multi, NULL, 0, POLL_MS, NULL);
        curl_multi_perform(https->multi, &running);
        rc = take_results(https) ? 0 : check_prospects(https);
    }
    for (struct station *at = https->stations; at < https->stations + https->count; at++) {
        end_attempt(at);
        at->failed = false;
        at->rest_until_ms = 0;
    }
    g_clear_pointer(&https->headers, curl_slist_free_all);
    return rc < 0 ? bh_fail(error, rc, "%s", https->cause.text) : 0;
}
