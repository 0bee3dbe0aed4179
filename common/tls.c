#include "common/tls.h"

#include <glib.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PREFACE 'B' /* no TLS record starts with it, so HTTPS can share the port */
#define READ_AHEAD_BYTES (32 << 10)
#define KEPT_BUFFER_BYTES (256 << 10)

/* Bytes go in at `end` and come out at `start`. */
struct buffer {
    uint8_t *data;
    size_t start;
    size_t end;
    size_t capacity;
};

struct bh_tls {
    int fd;
    SSL *ssl;
    struct buffer input;   /* plaintext */
    struct buffer backlog; /* ciphertext */
    const char *failure;
    bool awaits_preface;
    struct bh_wire_greeting own;
    struct bh_greeting greeting; /* the other end's */
};

static size_t buffer_length(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

static void buffer_reserve(struct buffer *buffer, size_t room)
{
    if (buffer->capacity - buffer->end >= room)
        return;
    size_t length = buffer_length(buffer);
    if (buffer->start > 0)
        memmove(buffer->data, buffer->data + buffer->start, length);
    buffer->start = 0;
    buffer->end = length;
    /* The slack keeps a long queue from being moved for every few bytes added. */
    if (buffer->capacity < length + length / 4 + room) {
        buffer->capacity = length + length / 2 + room;
        buffer->data = g_realloc(buffer->data, buffer->capacity);
    }
}

static void buffer_settle(struct buffer *buffer)
{
    if (buffer_length(buffer) > 0)
        return;
    buffer->start = buffer->end = 0;
    if (buffer->capacity > KEPT_BUFFER_BYTES) {
        g_free(buffer->data);
        *buffer = (struct buffer){0};
    }
}

/* OpenSSL writes to the backlog, so it never waits to write and many records leave in one send. */
static int backlog_write(BIO *bio, const char *data, size_t length, size_t *written)
{
    struct buffer *backlog = BIO_get_data(bio);
    buffer_reserve(backlog, length);
    memcpy(backlog->data + backlog->end, data, length);
    backlog->end += length;
    *written = length;
    return 1;
}

static long backlog_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void *make_backlog_method(void *unused)
{
    (void)unused;
    BIO_METHOD *method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "backlog");
    bh_assert(method && BIO_meth_set_write_ex(method, backlog_write) &&
              BIO_meth_set_ctrl(method, backlog_control));
    return method;
}

/* The greetings ride on the handshake, which authenticates them, and so cost no round trip. */
static int add_greeting(SSL *ssl, unsigned type G_GNUC_UNUSED, unsigned message G_GNUC_UNUSED,
                        const unsigned char **data, size_t *length, X509 *certificate G_GNUC_UNUSED,
                        size_t depth G_GNUC_UNUSED, int *alert G_GNUC_UNUSED,
                        void *context G_GNUC_UNUSED)
{
    const struct bh_tls *tls = SSL_get_app_data(ssl);
    *data = (const unsigned char *)&tls->own;
    *length = sizeof tls->own;
    return 1;
}

static int take_greeting(SSL *ssl, unsigned type G_GNUC_UNUSED, unsigned message G_GNUC_UNUSED,
                         const unsigned char *data, size_t length, X509 *certificate G_GNUC_UNUSED,
                         size_t depth G_GNUC_UNUSED, int *alert, void *context G_GNUC_UNUSED)
{
    struct bh_tls *tls = SSL_get_app_data(ssl);
    *alert = SSL_AD_DECODE_ERROR;
    return bh_greeting_parse(data, length, &tls->greeting);
}

SSL_CTX *bh_tls_context_new(const struct bh_credential *credential)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    bh_assert(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION));
    bh_assert(SSL_CTX_use_certificate(context, credential->certificate) == 1);
    bh_assert(SSL_CTX_use_PrivateKey(context, credential->key) == 1);
    bh_assert(X509_STORE_add_cert(SSL_CTX_get_cert_store(context), credential->authority));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_verify_depth(context, 0);
    SSL_CTX_set_max_cert_list(context, 16 << 10);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    /* Frames carry their length, so a cut connection cannot pass for a shorter message. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
    bh_assert(SSL_CTX_add_custom_ext(context, BH_GREETING_EXTENSION,
                                     SSL_EXT_CLIENT_HELLO | SSL_EXT_TLS1_3_ENCRYPTED_EXTENSIONS,
                                     add_greeting, NULL, NULL, take_greeting, NULL));
    return context;
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

struct bh_tls *bh_tls_new(SSL_CTX *context, int fd, bool accepting)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 30);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 6);

    static GOnce method = G_ONCE_INIT;
    struct bh_tls *tls = g_new0(struct bh_tls, 1);
    tls->fd = fd;
    tls->failure = "no failure";
    tls->own = bh_greeting_own();
    tls->greeting = bh_greeting_absent();
    tls->ssl = SSL_new(context);
    BIO *in = BIO_new_socket(fd, BIO_NOCLOSE);
    BIO *out = BIO_new(g_once(&method, make_backlog_method, NULL));
    bh_assert(tls->ssl && in && out && SSL_set_app_data(tls->ssl, tls));
    BIO_set_data(out, &tls->backlog);
    BIO_set_init(out, 1);
    SSL_set_bio(tls->ssl, in, out);
    tls->awaits_preface = accepting;
    if (accepting) {
        SSL_set_accept_state(tls->ssl);
    } else {
        SSL_set_connect_state(tls->ssl);
        backlog_write(out, &(char){PREFACE}, 1, &(size_t){0});
    }
    return tls;
}

void bh_tls_free(struct bh_tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    close(tls->fd);
    g_free(tls->input.data);
    g_free(tls->backlog.data);
    g_free(tls);
}

static int fail(struct bh_tls *tls, int code, const char *failure)
{
    tls->failure = failure;
    return code;
}

/* Turns the result of an OpenSSL call that did not succeed into an errno. */
static int diagnose(struct bh_tls *tls, int result)
{
    int cause = errno;
    int kind = SSL_get_error(tls->ssl, result);
    if (kind == SSL_ERROR_WANT_READ)
        return -EAGAIN;
    unsigned long first = ERR_get_error();
    ERR_clear_error();
    if (SSL_get_verify_result(tls->ssl) != X509_V_OK)
        return fail(tls, -EACCES, X509_verify_cert_error_string(SSL_get_verify_result(tls->ssl)));
    if (kind == SSL_ERROR_SYSCALL && cause != 0)
        return fail(tls, -ECONNRESET, g_strerror(cause));
    const char *reason = ERR_reason_error_string(first);
    if (kind != SSL_ERROR_SSL || !reason)
        return fail(tls, -ECONNRESET, "the connection was closed");
    switch (ERR_GET_REASON(first)) {
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return fail(tls, -EACCES, reason);
    default:
        return fail(tls, -ECONNRESET, reason);
    }
}

static int take_preface(struct bh_tls *tls)
{
    char first;
    ssize_t got = recv(tls->fd, &first, 1, MSG_PEEK | MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? -EAGAIN
                                          : fail(tls, -ECONNRESET, "the connection was closed");
    if (first != PREFACE)
        return fail(tls, -ENOPROTOOPT, "it is no control connection");
    tls->awaits_preface = recv(tls->fd, &first, 1, MSG_DONTWAIT) != 1;
    return 0;
}

int bh_tls_handshake(struct bh_tls *tls, struct bh_identity *peer)
{
    int taken = tls->awaits_preface ? take_preface(tls) : 0;
    if (taken < 0)
        return taken;
    ERR_clear_error();
    int result = SSL_do_handshake(tls->ssl);
    int status = result == 1 ? 0 : diagnose(tls, result);
    /* After a failure too: the alert tells the other end why. */
    const char *failure = tls->failure;
    int flushed = bh_tls_flush(tls);
    if (status < 0 && status != -EAGAIN)
        return fail(tls, status, failure);
    if (flushed < 0 || status < 0)
        return flushed < 0 ? flushed : status;
    const X509 *certificate = SSL_get0_peer_certificate(tls->ssl);
    if (!certificate || bh_certificate_identity(certificate, peer) < 0)
        return fail(tls, -EACCES, "the certificate names no role");
    return 0;
}

const struct bh_greeting *bh_tls_greeting(const struct bh_tls *tls)
{
    return &tls->greeting;
}

int bh_tls_queue(struct bh_tls *tls, const void *data, size_t length)
{
    size_t written;
    ERR_clear_error();
    if (SSL_write_ex(tls->ssl, data, length, &written) == 1)
        return 0;
    ERR_clear_error();
    return fail(tls, -ECONNRESET, "the connection was closed");
}

int bh_tls_flush(struct bh_tls *tls)
{
    struct buffer *backlog = &tls->backlog;
    if (buffer_length(backlog) == 0)
        return 0;
    ssize_t sent = send(tls->fd, backlog->data + backlog->start, buffer_length(backlog),
                        MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0)
        return errno == EAGAIN ? 0 : fail(tls, -ECONNRESET, g_strerror(errno));
    backlog->start += (size_t)sent;
    buffer_settle(backlog);
    return 0;
}

size_t bh_tls_backlog_bytes(const struct bh_tls *tls)
{
    return buffer_length(&tls->backlog);
}

/* As bh_frame_measure, but 0 until the whole frame is in. */
static ssize_t whole_frame(const struct buffer *input)
{
    size_t length = buffer_length(input);
    ssize_t size = length ? bh_frame_measure(input->data + input->start, length) : 0;
    return size > 0 && (size_t)size > length ? 0 : size;
}

ssize_t bh_tls_receive(struct bh_tls *tls, const uint8_t **frame)
{
    struct buffer *input = &tls->input;
    buffer_settle(input);
    ssize_t size;
    while ((size = whole_frame(input)) == 0) {
        /* The buffer grows with what has arrived, not with what a header promises. */
        buffer_reserve(input, SSL3_RT_MAX_PLAIN_LENGTH);
        size_t got;
        ERR_clear_error();
        int result =
            SSL_read_ex(tls->ssl, input->data + input->end, SSL3_RT_MAX_PLAIN_LENGTH, &got);
        if (result != 1)
            return diagnose(tls, result);
        input->end += got;
    }
    if (size == -EPROTONOSUPPORT)
        return fail(tls, (int)size, "a message of a newer protocol version");
    if (size < 0)
        return fail(tls, (int)size,
                    size == -EMSGSIZE ? "an oversized message" : "a malformed message");
    *frame = input->data + input->start;
    input->start += (size_t)size;
    return size;
}

bool bh_tls_has_input(const struct bh_tls *tls)
{
    return whole_frame(&tls->input) != 0 || SSL_has_pending(tls->ssl);
}

const char *bh_tls_failure(const struct bh_tls *tls)
{
    return tls->failure;
}
