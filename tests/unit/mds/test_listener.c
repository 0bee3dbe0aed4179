/* The channel against the listener, over real TLS on loopback. */
#include "common/address.h"
#include "mds/listener.h"
#include "mds/peer_io.h"
#include "tests/unit/mds/support_site.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define MAX_CONNECTIONS 4
#define MAX_HANDSHAKES 3

static char address[32];
static struct bh_listener *listener;
static GAsyncQueue *held; /* Acquire requests, which get no answer */
static struct bh_peer *_Atomic holder;
static atomic_int requests, closes;

/* Echoes a StoreKey's bytes, and the peer's name. */
static void on_request(void *context, struct bh_peer *peer, struct bh_session *session,
                       Bh__Request *request)
{
    (void)context;
    requests++;
    if (request->body_case == BH__REQUEST__BODY_ACQUIRE) {
        holder = peer;
        g_async_queue_push(held, request);
        return;
    }
    Bh__VolumeInfo volume = BH__VOLUME_INFO__INIT;
    if (request->body_case == BH__REQUEST__BODY_STORE_KEY)
        volume.wrapped_key = request->store_key->wrapped_key;
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.message = session->identity.name;
    reply.volume = &volume;
    bh_peer_send(peer, &reply);
    bh_peer_request_free(peer, request);
}

static void on_closed(void *context, struct bh_peer *peer, const struct bh_session *session)
{
    (void)context, (void)peer, (void)session;
    closes++;
}

static void start(const char *credential_path, uint32_t handshake_timeout_ms)
{
    bh_listener_stop(listener);
    struct bh_credential credential;
    ck_assert_int_eq(bh_credential_load(credential_path, &credential, NULL), 0);
    struct bh_listener_options options = {.credential = &credential,
                                          .max_connections = MAX_CONNECTIONS,
                                          .max_handshakes = MAX_HANDSHAKES,
                                          .handshake_timeout_ms = handshake_timeout_ms};
    struct bh_listener_handler handler = {NULL, on_request, on_closed};
    ck_assert_int_eq(
        bh_listener_start(bh_site_listen(address), &options, &handler, &listener, NULL), 0);
    bh_credential_clear(&credential);
}

static void set_up(void)
{
    bh_site_enter();
    bh_site_credential(BH_ROLE_MDS, "mds");
    bh_site_credential(BH_ROLE_ADMIN, "alice");
    held = g_async_queue_new();
    requests = closes = 0;
    start("mds", 10 * BH_SITE_TIMEOUT_MS);
}

static void tear_down(void)
{
    bh_listener_stop(g_steal_pointer(&listener));
    for (Bh__Request *request; (request = g_async_queue_try_pop(held));)
        bh_peer_request_free(holder, request);
    g_async_queue_unref(held);
    bh_site_leave();
}

static void check_served(struct bh_channel *channel)
{
    Bh__Request request = BH__REQUEST__INIT;
    Bh__Reply *reply;
    ck_assert_int_eq(bh_channel_call(channel, &request, BH_SITE_TIMEOUT_MS, &reply, NULL), 0);
    ck_assert_str_eq(reply->message, "alice");
    bh__reply__free_unpacked(reply, NULL);
}

static int send_bytes(struct bh_channel *channel, uint64_t id, size_t length)
{
    g_autofree uint8_t *bytes = g_malloc(length + 1);
    memset(bytes, (uint8_t)id, length);
    Bh__StoreKey body = BH__STORE_KEY__INIT;
    body.wrapped_key = (ProtobufCBinaryData){length, bytes};
    Bh__Request request = BH__REQUEST__INIT;
    request.id = id;
    request.body_case = BH__REQUEST__BODY_STORE_KEY;
    request.store_key = &body;
    return bh_channel_send(channel, &request);
}

static void send_acquire(struct bh_channel *channel)
{
    Bh__Acquire body = BH__ACQUIRE__INIT;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ACQUIRE;
    request.acquire = &body;
    ck_assert_int_eq(bh_channel_send(channel, &request), 0);
}

/* A blocking socket to the listener. */
static int dial(void)
{
    struct sockaddr_storage remote;
    socklen_t length;
    ck_assert_int_eq(bh_address_resolve(address, &remote, &length, NULL), 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&remote, length), 0);
    return fd;
}

static void await_hang_up(int fd)
{
    char ignored[256];
    while (read(fd, ignored, sizeof(ignored)) > 0)
        ;
    close(fd);
}

/* Plain OpenSSL, which checks nothing of the listener. Returns how many bytes come back. */
static int converse(const char *credential_path, int version, const void *bytes, int length,
                    uint8_t answer[256])
{
    signal(SIGPIPE, SIG_IGN);
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_max_proto_version(context, version);
    if (credential_path) {
        ck_assert(SSL_CTX_use_certificate_chain_file(context, credential_path));
        ck_assert(SSL_CTX_use_PrivateKey_file(context, credential_path, SSL_FILETYPE_PEM));
    }
    int fd = dial();
    ck_assert_int_eq(write(fd, "B", 1), 1);
    SSL *ssl = SSL_new(context);
    SSL_set_fd(ssl, fd);
    int got = SSL_connect(ssl) == 1 && SSL_write(ssl, bytes, length) == length
                  ? SSL_read(ssl, answer, 256)
                  : 0;
    SSL_free(ssl);
    SSL_CTX_free(context);
    close(fd);
    return MAX(got, 0);
}

#define SENDERS 3
#define MESSAGES 300

static size_t length_for(uint64_t id)
{
    return id % 100 == 7 ? BH_MESSAGE_MAX_BYTES - 64 : id * id * 7919 % 40000;
}

static void *send_many(void *channel)
{
    static atomic_int senders;
    uint64_t first = (uint64_t)(senders++ % SENDERS) * MESSAGES;
    for (uint64_t id = first; id < first + MESSAGES; id++)
        bh_assert(send_bytes(channel, id, length_for(id)) == 0);
    return NULL;
}

START_TEST(threads_share_a_channel_and_order_is_kept)
{
    struct bh_channel *channel = bh_site_connect(address, "alice");
    GThread *threads[SENDERS];
    for (int i = 0; i < SENDERS; i++)
        threads[i] = g_thread_new("sender", send_many, channel);
    uint64_t next[SENDERS] = {0};
    for (int i = 0; i < SENDERS * MESSAGES; i++) {
        Bh__Reply *reply;
        ck_assert_int_eq(bh_channel_receive(channel, BH_SITE_TIMEOUT_MS, &reply), 0);
        ck_assert_uint_eq(reply->id % MESSAGES, next[reply->id / MESSAGES]++);
        ProtobufCBinaryData got = reply->volume->wrapped_key;
        ck_assert_uint_eq(got.len, length_for(reply->id));
        ck_assert(got.len == 0 || (got.data[0] == (uint8_t)reply->id &&
                                   memcmp(got.data, got.data + 1, got.len - 1) == 0));
        bh__reply__free_unpacked(reply, NULL);
    }
    for (int i = 0; i < SENDERS; i++)
        g_thread_join(threads[i]);
    bh_channel_free(channel);
    bh_site_eventually(closes == 1);
}

static void *shut_down_soon(void *channel)
{
    g_usleep(20000);
    bh_channel_shutdown(channel);
    return NULL;
}

START_TEST(a_timeout_keeps_the_channel_and_a_shutdown_breaks_it)
{
    struct bh_channel *channel = bh_site_connect(address, "alice");
    Bh__Reply *reply;
    ck_assert_int_eq(bh_channel_receive(channel, 5, &reply), -ETIMEDOUT);
    ck_assert_int_eq(send_bytes(channel, 99, 1), 0); /* a stray reply, for the call to skip */
    check_served(channel);
    GThread *thread = g_thread_new("shutdown", shut_down_soon, channel);
    ck_assert_int_eq(bh_channel_receive(channel, -1, &reply), -ECONNRESET);
    g_thread_join(thread);
    ck_assert_int_lt(send_bytes(channel, 1, 1), 0);
    bh_channel_free(channel);
}

START_TEST(callers_trust_only_their_own_realms_mds)
{
    struct bh_authority *other;
    ck_assert_int_eq(bh_authority_create("other", NULL), 0);
    ck_assert_int_eq(bh_authority_load("other", &other, NULL), 0);
    ck_assert_int_eq(bh_authority_write_credential(other, BH_ROLE_ADMIN, "bob", "bob", NULL), 0);
    bh_authority_free(other);
    struct bh_channel *channel;
    ck_assert_int_eq(bh_channel_connect(address, "bob", BH_SITE_TIMEOUT_MS, &channel, NULL),
                     -EACCES);
    uint8_t answer[256];
    ck_assert_int_eq(converse("bob", TLS1_3_VERSION, "BKHC\1\0\0\0\0\0\0\0", 12, answer), 0);

    bh_site_credential(BH_ROLE_NODE, "node");
    start("node", BH_SITE_TIMEOUT_MS);
    ck_assert_int_eq(bh_channel_connect(address, "alice", BH_SITE_TIMEOUT_MS, &channel, NULL),
                     -EACCES);
    ck_assert_int_eq(requests, 0);
}

START_TEST(a_silent_server_is_worth_trying_again)
{
    char silent[32];
    int fd = bh_site_listen(silent);
    struct bh_channel *channel;
    ck_assert_int_eq(bh_channel_connect(silent, "alice", 50, &channel, NULL), -EHOSTUNREACH);
    ck_assert_int_eq(bh_channel_connect(silent, "absent", 50, &channel, NULL), -ENOENT);
    close(fd);
}

START_TEST(bad_input_closes_only_its_own_connection)
{
    struct bh_channel *bystander = bh_site_connect(address, "alice");
    int fd = dial();
    ck_assert_int_eq(write(fd, "GET / HTTP/1.0\r\n\r\n", 18), 18);
    await_hang_up(fd);
    uint8_t answer[256];
    const char good[] = "BKHC\1\0\0\0\0\0\0\0";
    ck_assert_int_eq(converse(NULL, TLS1_3_VERSION, good, 12, answer), 0);
    ck_assert_int_eq(converse("alice", TLS1_2_VERSION, good, 12, answer), 0);
    ck_assert_int_eq(converse("alice", TLS1_3_VERSION, "not a frame at all", 18, answer), 0);
    ck_assert_int_eq(converse("alice", TLS1_3_VERSION, "BKHC\1\0\0\0\1\0\100\0", 12, answer), 0);
    ck_assert_int_eq(converse("alice", TLS1_3_VERSION, "BKHC\1\0\0\0\1\0\0\0\377", 13, answer), 0);
    ck_assert_int_eq(requests, 0);
    ck_assert_int_gt(converse("alice", TLS1_3_VERSION, good, 12, answer), 0);

    int size = converse("alice", TLS1_3_VERSION, "BKHC\2\0\0\0\0\0\0\0", 12, answer);
    ck_assert_int_eq(bh_frame_measure(answer, size), size);
    Bh__Reply *refusal = (void *)bh_frame_unpack(&bh__reply__descriptor, answer, size, NULL);
    ck_assert_uint_eq(refusal->error, EPROTONOSUPPORT);
    ck_assert_ptr_nonnull(strstr(refusal->message, "upgrade"));
    bh__reply__free_unpacked(refusal, NULL);

    check_served(bystander);
    ck_assert_int_eq(send_bytes(bystander, 1, BH_MESSAGE_MAX_BYTES), -EMSGSIZE);
    bh_channel_free(bystander);
}

START_TEST(connections_and_handshakes_are_bounded)
{
    int idle[MAX_HANDSHAKES];
    for (int i = 0; i < MAX_HANDSHAKES; i++)
        idle[i] = dial();
    struct bh_channel *channels[MAX_CONNECTIONS];
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        channels[i] = bh_site_connect(address, "alice");
        check_served(channels[i]);
    }
    await_hang_up(idle[0]);
    struct bh_channel *extra;
    ck_assert_int_eq(bh_channel_connect(address, "alice", BH_SITE_TIMEOUT_MS, &extra, NULL),
                     -EHOSTUNREACH);
    for (int i = 0; i < MAX_CONNECTIONS; i++)
        bh_channel_free(channels[i]);
    start("mds", 20);
    for (int i = 1; i < MAX_HANDSHAKES; i++)
        await_hang_up(idle[i]);
    await_hang_up(dial());
}

START_TEST(unfreed_requests_pause_a_peer)
{
    struct bh_channel *channel = bh_site_connect(address, "alice");
    for (int i = 0; i < BH_CLIENT_MAX_REQUESTS; i++)
        send_acquire(channel);
    check_served(channel);
    for (int i = BH_CLIENT_MAX_REQUESTS; i < BH_PEER_MAX_REQUESTS; i++)
        send_acquire(channel);
    ck_assert_int_eq(send_bytes(channel, 77, 1), 0);
    Bh__Reply *reply;
    bh_site_eventually(bh_channel_receive(channel, 0, &reply) == -ETIMEDOUT &&
                       g_async_queue_length(held) == BH_PEER_MAX_REQUESTS);
    ck_assert_int_eq(bh_channel_receive(channel, 100, &reply), -ETIMEDOUT);

    bh_peer_request_free(holder, g_async_queue_pop(held));
    ck_assert_int_eq(bh_channel_receive(channel, BH_SITE_TIMEOUT_MS, &reply), 0);
    ck_assert_uint_eq(reply->id, 77);
    bh__reply__free_unpacked(reply, NULL);

    send_acquire(channel);
    bh_site_eventually(g_async_queue_length(held) == BH_PEER_MAX_REQUESTS);
    bh_channel_free(channel);
    bh_site_eventually(closes == 1);
}

START_TEST(a_last_reply_arrives_before_the_close)
{
    struct bh_channel *channel = bh_site_connect(address, "alice");
    send_acquire(channel);
    bh_site_eventually(g_async_queue_length(held) == 1);
    Bh__Reply notice = BH__REPLY__INIT;
    notice.error = ESHUTDOWN;
    bh_peer_send(holder, &notice);
    bh_peer_close(holder);
    bh_site_eventually(closes == 1 && send_bytes(channel, 1, 1) < 0);
    bh_peer_send(holder, &notice);
    Bh__Request request = BH__REQUEST__INIT;
    Bh__Reply *reply;
    ck_assert_int_eq(bh_channel_call(channel, &request, -1, &reply, NULL), -ESHUTDOWN);
    ck_assert_int_eq(bh_channel_call(channel, &request, -1, &reply, NULL), -EHOSTUNREACH);
    bh_channel_free(channel);
}

START_TEST(a_peer_that_never_reads_is_closed)
{
    struct bh_channel *channel = bh_site_connect(address, "alice");
    send_acquire(channel);
    bh_site_eventually(g_async_queue_length(held) == 1);
    g_autofree char *megabyte = g_strnfill(1 << 20, 'x');
    Bh__Reply reply = BH__REPLY__INIT;
    reply.message = megabyte;
    for (int i = 0; i < 128; i++)
        bh_peer_send(holder, &reply);
    bh_site_eventually(closes == 1);
    bh_channel_free(channel);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, threads_share_a_channel_and_order_is_kept);
    tcase_add_test(tests, a_timeout_keeps_the_channel_and_a_shutdown_breaks_it);
    tcase_add_test(tests, callers_trust_only_their_own_realms_mds);
    tcase_add_test(tests, a_silent_server_is_worth_trying_again);
    tcase_add_test(tests, bad_input_closes_only_its_own_connection);
    tcase_add_test(tests, connections_and_handshakes_are_bounded);
    tcase_add_test(tests, unfreed_requests_pause_a_peer);
    tcase_add_test(tests, a_last_reply_arrives_before_the_close);
    tcase_add_test(tests, a_peer_that_never_reads_is_closed);
}
