/* HTTPS. Each connection has a thread, so a call that waits holds up no other. */
#include "mds/api/api.h"

#include "mds/api/exchange.h"
#include "mds/api/identify.h"
#include "mds/api/watch.h"

#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/x509_vfy.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAX_CONNECTIONS 512U
#define ADDRESS_SHARE 8 /* one address may have this share of them */
#define PARTY_SHARE 4   /* and so may one tenant, or all strangers */
#define STRANGERS "?"
#define DESCRIPTOR_SHARE 16 /* of the limit on open files, since each needs a few */
#define MIN_CONNECTIONS 64U
#define HEAD_BYTES (32U << 10)
#define HEAD_MS 10000
#define TRANSFER_MS 30000
#define IDLE_MS 60000
#define STACK_BYTES (1U << 20)

/*
 * On every response. Trusted Types make the browser refuse to turn any string into markup.
 * Strict-Transport-Security is left out, since it would bind every port of the host, and so also
 * the plain HTTP of /metrics.
 */
static const char *const protections[][2] = {
    {"Cache-Control", "no-store"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
    {"X-Frame-Options", "DENY"},
};

struct bh_api {
    struct bh_api_options options;
    X509_STORE *trust;
    struct bh_api_watch *watch;
    unsigned party_share;
    pthread_mutex_t lock;
    struct MHD_Daemon *daemon; /* under the lock; NULL once stopped */
};

struct connection {
    struct bh_api_watched watched;
    char *target;
    struct bh_api_exchange *exchange;
};

static void end_exchange(struct connection *connection)
{
    g_clear_pointer(&connection->exchange, bh_api_exchange_free);
    g_clear_pointer(&connection->target, g_free);
}

static void on_connection(void *context, struct MHD_Connection *http, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    struct bh_api *api = context;
    struct connection *connection = *slot;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = connection = g_new0(struct connection, 1);
        int fd = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        connection->watched.fd = fd;
        bh_api_caller_init(&connection->watched.caller, &api->options, api->trust, fd);
        bh_api_watch_add(api->watch, &connection->watched);
        bh_api_watch_count(api->watch, &connection->watched, STRANGERS, api->party_share);
        bh_api_watch_allow(api->watch, &connection->watched, HEAD_MS);
    } else if (connection) {
        bh_api_watch_remove(api->watch, &connection->watched);
        end_exchange(connection);
        bh_api_caller_clear(&connection->watched.caller);
        g_free(connection);
    }
}

static struct connection *connection_of(struct MHD_Connection *http)
{
    return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* Only here is the target still escaped, so that %2F and %00 can be told from what they spell. */
static void *on_target(void *context, const char *target, struct MHD_Connection *http)
{
    struct bh_api *api = context;
    struct connection *connection = connection_of(http);
    end_exchange(connection);
    connection->target = g_strdup(target ? target : "");
    bh_api_watch_allow(api->watch, &connection->watched, HEAD_MS);
    return NULL;
}

static void on_completed(void *context, struct MHD_Connection *http, void **slot G_GNUC_UNUSED,
                         enum MHD_RequestTerminationCode why G_GNUC_UNUSED)
{
    struct bh_api *api = context;
    struct connection *connection = connection_of(http);
    end_exchange(connection);
    bh_api_watch_allow(api->watch, &connection->watched, IDLE_MS);
}

static const char *header(struct MHD_Connection *http, const char *name)
{
    return MHD_lookup_connection_value(http, MHD_HEADER_KIND, name);
}

static enum MHD_Result respond(struct bh_api *api, struct MHD_Connection *http)
{
    struct connection *connection = connection_of(http);
    unsigned status;
    const char *media;
    bh_api_watch_allow(api->watch, &connection->watched, 0);
    g_autoptr(GBytes) body = bh_api_exchange_finish(connection->exchange, &status, &media);
    bh_api_watch_allow(api->watch, &connection->watched, TRANSFER_MS);

    struct MHD_Response *response = MHD_create_response_from_buffer(
        g_bytes_get_size(body), (void *)g_bytes_get_data(body, NULL), MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, media);
    for (size_t i = 0; i < G_N_ELEMENTS(protections); i++)
        MHD_add_response_header(response, protections[i][0], protections[i][1]);
    g_autofree char *pause = g_strdup_printf("%u", connection->exchange->call.retry_after_sec);
    if (connection->exchange->call.retry_after_sec)
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, pause);
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW,
                                connection->exchange->allowed->str);
    enum MHD_Result result = MHD_queue_response(http, status, response);
    MHD_destroy_response(response);
    return result;
}

/* A body that fits is read even after a refusal, as a close with input unread could lose that. */
static enum MHD_Result begin(struct bh_api *api, struct MHD_Connection *http, const char *method)
{
    struct connection *connection = connection_of(http);
    struct bh_api_head head = {method, connection->target,
                               header(http, MHD_HTTP_HEADER_AUTHORIZATION),
                               header(http, "Idempotency-Key")};
    unsigned count = 0;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session, &count);
    /* A browser that holds a credential would show it for any site's form or script. */
    if (chain && count && !header(http, "Origin"))
        head.certificate = (ProtobufCBinaryData){chain->size, chain->data};

    struct bh_api_exchange *exchange = bh_api_exchange_new(&connection->watched.caller);
    connection->exchange = exchange;
    bh_api_watch_allow(api->watch, &connection->watched, 0);
    bh_api_exchange_begin(exchange, &head);
    if (*exchange->actor.name)
        bh_api_watch_count(api->watch, &connection->watched,
                           exchange->actor.role ? exchange->actor.tenant : STRANGERS,
                           api->party_share);
    bh_api_watch_allow(api->watch, &connection->watched, TRANSFER_MS);

    const char *length = header(http, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (!length || g_ascii_strtoull(length, NULL, 10) <= exchange->most_body_bytes)
        return MHD_YES;
    if (exchange->result == 0)
        exchange->result =
            bh_fail(&exchange->call.error, -EMSGSIZE, "the body exceeds %zu bytes: make it shorter",
                    exchange->most_body_bytes);
    return respond(api, http);
}

static enum MHD_Result on_request(void *api, struct MHD_Connection *http,
                                  const char *path G_GNUC_UNUSED, const char *method,
                                  const char *version G_GNUC_UNUSED, const char *data, size_t *size,
                                  void **slot G_GNUC_UNUSED)
{
    struct connection *connection = connection_of(http);
    struct bh_api_exchange *exchange = connection->exchange;
    if (!exchange)
        return connection->target ? begin(api, http, method) : MHD_NO;
    if (*size == 0)
        return respond(api, http);
    /* In mid-body, the library can close the connection but not respond. */
    if (*size > exchange->most_body_bytes - exchange->body->len)
        return MHD_NO;
    g_byte_array_append(exchange->body, (const guint8 *)data, (guint)*size);
    *size = 0;
    return MHD_YES;
}

static void add_host_of(GStrvBuilder *hosts, const char *address)
{
    const char *colon = address ? strrchr(address, ':') : NULL;
    if (!colon)
        return;
    size_t bracket = address[0] == '[';
    g_autofree char *host = g_strndup(address + bracket, (size_t)(colon - address) - 2 * bracket);
    g_strv_builder_add(hosts, host);
}

int bh_api_check_names(const char *list, struct bh_error *error)
{
    g_auto(GStrv) names = g_strsplit(list ? list : "", ",", 0);
    for (char **name = names; *name; name++) {
        if (!*g_strstrip(*name) ||
            (*name)[strspn(*name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.:*")])
            return bh_fail(error, -EINVAL,
                           "'%.64s' in api_names is no host: list names and IP addresses, with "
                           "commas between",
                           *name);
    }
    return 0;
}

static int list_hosts(const struct bh_api_options *options, char ***list, struct bh_error *error)
{
    if (bh_api_check_names(options->names, error) < 0)
        return -EINVAL;
    g_autoptr(GStrvBuilder) hosts = g_strv_builder_new();
    add_host_of(hosts, options->advertised);
    add_host_of(hosts, options->address);
    g_strv_builder_add_many(hosts, "localhost", "127.0.0.1", "::1", NULL);
    if (g_str_is_ascii(g_get_host_name()) && *g_get_host_name())
        g_strv_builder_add(hosts, g_get_host_name());
    g_auto(GStrv) names = g_strsplit(options->names ? options->names : "", ",", 0);
    for (char **name = names; *name; name++)
        g_strv_builder_add(hosts, g_strstrip(*name));
    *list = g_strv_builder_end(hosts);
    return 0;
}

static struct MHD_Daemon *start_daemon(struct bh_api *api, const char *key, const char *certificate)
{
    struct rlimit files;
    bh_assert(getrlimit(RLIMIT_NOFILE, &files) == 0);
    unsigned most =
        (unsigned)CLAMP(files.rlim_cur / DESCRIPTOR_SHARE, MIN_CONNECTIONS, MAX_CONNECTIONS);
    api->party_share = most / PARTY_SHARE;
    g_autofree char *authority = bh_authority_certificate(api->options.authority);
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)certificate},
        {MHD_OPTION_HTTPS_MEM_TRUST, 0, authority},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3"},
        {MHD_OPTION_CONNECTION_LIMIT, most},
        {MHD_OPTION_PER_IP_CONNECTION_LIMIT, most / ADDRESS_SHARE},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEAD_BYTES},
        {MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES},
        {MHD_OPTION_END},
    };
    return MHD_start_daemon(MHD_USE_TLS | MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC |
                                MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION,
                            0, NULL, NULL, on_request, api, MHD_OPTION_ARRAY, options,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, api,
                            MHD_OPTION_URI_LOG_CALLBACK, on_target, api,
                            MHD_OPTION_NOTIFY_COMPLETED, on_completed, api, MHD_OPTION_END);
}

int bh_api_start(const struct bh_api_options *options, struct bh_api **api, struct bh_error *error)
{
    g_auto(GStrv) hosts = NULL;
    int status = list_hosts(options, &hosts, error);
    if (status < 0)
        return status;
    g_autofree char *key = NULL;
    g_autofree char *certificate = NULL;
    bh_authority_issue_web(options->authority, (const char *const *)hosts, &key, &certificate);
    json_object_seed(0);

    struct bh_api *made = g_new0(struct bh_api, 1);
    made->options = *options;
    made->trust = bh_api_trust_new(options->authority);
    made->watch = bh_api_watch_new();
    pthread_mutex_init(&made->lock, NULL);
    made->daemon = start_daemon(made, key, certificate);
    sodium_memzero(key, strlen(key));
    if (!made->daemon) {
        bh_api_free(made);
        return bh_fail(error, -EIO,
                       "cannot start HTTPS: check the limit on open files, and that libmicrohttpd "
                       "has TLS 1.3");
    }
    *api = made;
    return 0;
}

void bh_api_stop(struct bh_api *api)
{
    if (!api)
        return;
    pthread_mutex_lock(&api->lock);
    struct MHD_Daemon *daemon = g_steal_pointer(&api->daemon);
    pthread_mutex_unlock(&api->lock);
    bh_api_watch_cancel(api->watch);
    if (daemon)
        MHD_stop_daemon(daemon);
}

void bh_api_free(struct bh_api *api)
{
    if (!api)
        return;
    bh_api_watch_free(api->watch);
    X509_STORE_free(api->trust);
    pthread_mutex_destroy(&api->lock);
    g_free(api);
}

void bh_api_adopt(struct bh_api *api, int fd)
{
    struct sockaddr_storage remote;
    socklen_t length = sizeof remote;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    pthread_mutex_lock(&api->lock);
    if (api->daemon && getpeername(fd, (struct sockaddr *)&remote, &length) == 0)
        MHD_add_connection(api->daemon, fd, (struct sockaddr *)&remote, length);
    else
        close(fd);
    pthread_mutex_unlock(&api->lock);
}
