#include "client/crypto/kmip_link.h"

#include "client/crypto/ttlv.h"
#include "common/address.h"
#include "common/clock.h"
#include "common/config.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_."
#define RECORD_PIECE_BYTES 2048

struct bh_kmip_link {
    const char *path;
    char *name;
    char *servers;
    char *authority;
    char *certificate;
    char *key; /* NULL if it is in the certificate's file */

    SSL_CTX *context;
    SSL *ssl; /* over memory, since OpenSSL's own sockets raise SIGPIPE */
    int fd;
    uint64_t deadline_ms;
    const char *failure; /* of TLS */
    uint8_t *message;    /* guarded */
};

static int load_settings(struct bh_kmip_link *link, struct bh_error *error)
{
    const struct bh_config_key keys[] = {
        {"name", BH_CONFIG_TEXT, true, &link->name, 0, 0},
        {"server", BH_CONFIG_TEXT, true, &link->servers, 0, 0},
        {"authority", BH_CONFIG_PATH, true, &link->authority, 0, 0},
        {"certificate", BH_CONFIG_PATH, true, &link->certificate, 0, 0},
        {"key", BH_CONFIG_PATH, false, &link->key, 0, 0},
    };
    int rc = bh_config_load(link->path, keys, G_N_ELEMENTS(keys), error);
    if (rc == 0 && link->name[strspn(link->name, NAME_CHARACTERS)])
        return bh_config_fail(error, link->path, "name",
                              "write the name in letters, digits, '-', '_' and '.'");
    return rc;
}

/* Leaves nothing in the thread's queue, which in the library is the program's too. */
static const char *take_tls_error(void)
{
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? g_strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "TLS failed";
}

static int make_context(struct bh_kmip_link *link, struct bh_error *error)
{
    SSL_CTX *context = link->context = SSL_CTX_new(TLS_client_method());
    bh_assert(context && SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION));
    SSL_CTX_set_options(context,
                        SSL_OP_CLEANSE_PLAINTEXT | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* else OpenSSL would ask the terminal */

    const char *key = link->key ? link->key : link->certificate;
    const char *bad = NULL;
    if (!SSL_CTX_load_verify_file(context, link->authority))
        bad = link->authority;
    else if (!SSL_CTX_use_certificate_chain_file(context, link->certificate))
        bad = link->certificate;
    else if (!SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) ||
             !SSL_CTX_check_private_key(context))
        bad = key;
    if (bad)
        return bh_fail(
            error, -ENOKEY,
            "cannot use %s: %s; name readable, unencrypted PEM files (UTF-8, not indented) in %s",
            bad, take_tls_error(), link->path);
    return 0;
}

static int await(const struct bh_kmip_link *link, short events)
{
    for (uint64_t now_ms; (now_ms = bh_now_ms()) < link->deadline_ms;) {
        int count =
            poll(&(struct pollfd){link->fd, events, 0}, 1, (int)(link->deadline_ms - now_ms));
        if (count > 0)
            return 0;
        if (count < 0 && errno != EINTR)
            return -errno;
    }
    return -ETIMEDOUT;
}

static int flush(struct bh_kmip_link *link)
{
    char piece[RECORD_PIECE_BYTES];
    for (int length; (length = BIO_read(SSL_get_wbio(link->ssl), piece, sizeof piece)) > 0;) {
        for (ssize_t sent = 0; sent < length;) {
            int rc = await(link, POLLOUT);
            if (rc < 0)
                return rc;
            ssize_t count = send(link->fd, piece + sent, (size_t)(length - sent), MSG_NOSIGNAL);
            if (count < 0 && errno != EAGAIN && errno != EINTR)
                return -errno;
            sent += MAX(count, 0);
        }
    }
    return 0;
}

/* After an SSL_ call that did not finish: does the I/O that lets it go on. */
static int pump(struct bh_kmip_link *link, int result)
{
    int cause = SSL_get_error(link->ssl, result);
    if (cause == SSL_ERROR_ZERO_RETURN)
        return -ECONNRESET;
    if (cause != SSL_ERROR_WANT_READ) {
        long verdict = SSL_get_verify_result(link->ssl);
        link->failure = take_tls_error();
        if (verdict != X509_V_OK)
            link->failure = X509_verify_cert_error_string(verdict);
        return -EACCES;
    }
    int rc = flush(link);
    if (rc < 0 || (rc = await(link, POLLIN)) < 0)
        return rc;
    char piece[RECORD_PIECE_BYTES];
    ssize_t count = recv(link->fd, piece, sizeof piece, 0);
    if (count < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    if (count == 0)
        return -ECONNRESET;
    return BIO_write(SSL_get_rbio(link->ssl), piece, (int)count) == count ? 0 : -ENOMEM;
}

static int shake_hands(struct bh_kmip_link *link, const char *address)
{
    bool bracketed = *address == '[';
    g_autofree char *host = g_strndup(
        address + bracketed, (size_t)(strrchr(address, ':') - address) - (bracketed ? 2 : 0));
    BIO *in = BIO_new(BIO_s_mem());
    BIO *out = BIO_new(BIO_s_mem());
    link->ssl = SSL_new(link->context);
    bh_assert(in && out && link->ssl);
    SSL_set_bio(link->ssl, in, out);
    bool named = g_hostname_is_ip_address(host)
                     ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(link->ssl), host)
                     : SSL_set1_host(link->ssl, host) && SSL_set_tlsext_host_name(link->ssl, host);
    int rc = named ? 0 : -EINVAL;
    ERR_clear_error();
    for (int result; rc == 0 && (result = SSL_connect(link->ssl)) != 1;)
        rc = pump(link, result);
    return rc;
}

static int connect_to(struct bh_kmip_link *link, const char *address)
{
    struct sockaddr_storage peer;
    socklen_t length;
    int rc = bh_address_resolve(address, &peer, &length, NULL);
    if (rc < 0)
        return rc;
    link->fd = socket(peer.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link->fd < 0 ||
        (connect(link->fd, (struct sockaddr *)&peer, length) < 0 && errno != EINPROGRESS))
        return -errno;
    if ((rc = await(link, POLLOUT)) < 0)
        return rc;
    int problem = 0;
    length = sizeof problem;
    getsockopt(link->fd, SOL_SOCKET, SO_ERROR, &problem, &length);
    return problem ? -problem : shake_hands(link, address);
}

static void hang_up(struct bh_kmip_link *link)
{
    g_clear_pointer(&link->ssl, SSL_free);
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
}

static int explain(const struct bh_kmip_link *link, int rc, struct bh_error *error)
{
    if (rc == -EACCES && link->failure)
        return bh_fail(
            error, rc,
            "TLS with the KMIP server %s at %s failed: %s; check the certificates that %s names",
            link->name, link->servers, link->failure, link->path);
    if (rc == -EPROTO)
        return bh_fail(error, rc,
                       "the KMIP server %s sent a malformed response: check that it speaks KMIP "
                       "1.4, with AES-GCM",
                       link->name);
    return bh_fail(error, -EHOSTUNREACH,
                   "cannot reach the KMIP server %s at %s: %s; check that it is up and accepts "
                   "this host's certificate",
                   link->name, link->servers, g_strerror(-rc));
}

int bh_kmip_link_open(const char *path, uint64_t timeout_ms, struct bh_kmip_link **result,
                      struct bh_error *error)
{
    g_autoptr(bh_kmip_link_t) link = g_new(struct bh_kmip_link, 1);
    *link = (struct bh_kmip_link){.path = path, .fd = -1};
    link->message = bh_guarded_new(BH_KMIP_MESSAGE_MAX_BYTES);
    int rc = load_settings(link, error);
    if (rc < 0)
        return rc;
    g_auto(GStrv) addresses = bh_address_split(link->servers);
    if (!addresses)
        return bh_config_fail(error, path, "server",
                              "write the server as HOST:PORT, or several with commas");
    if ((rc = make_context(link, error)) < 0)
        return rc;

    /* A silent address may use up only its share of the time. */
    uint64_t deadline_ms = bh_now_ms() + timeout_ms;
    for (char **address = addresses; *address; address++) {
        uint64_t now_ms = MIN(bh_now_ms(), deadline_ms);
        link->deadline_ms = now_ms + (deadline_ms - now_ms) / g_strv_length(address);
        rc = connect_to(link, *address);
        if (rc == 0) {
            link->deadline_ms = deadline_ms;
            *result = g_steal_pointer(&link);
            return 0;
        }
        hang_up(link);
    }
    return explain(link, rc, error);
}

void bh_kmip_link_free(struct bh_kmip_link *link)
{
    if (link->ssl && !link->failure && SSL_shutdown(link->ssl) >= 0)
        flush(link);
    ERR_clear_error();
    hang_up(link);
    SSL_CTX_free(link->context);
    bh_guarded_free(link->message);
    g_free(link->name);
    g_free(link->servers);
    g_free(link->authority);
    g_free(link->certificate);
    g_free(link->key);
    g_free(link);
}

const char *bh_kmip_link_name(const struct bh_kmip_link *link)
{
    return link->name;
}

static int receive(struct bh_kmip_link *link, size_t from, size_t to)
{
    int rc = 0;
    while (rc == 0 && from < to) {
        int result = SSL_read(link->ssl, link->message + from, (int)(to - from));
        if (result > 0)
            from += (size_t)result;
        else
            rc = pump(link, result);
    }
    return rc;
}

int bh_kmip_link_call(struct bh_kmip_link *link, struct bh_kmip_request request,
                      struct bh_kmip_response *response, struct bh_error *error)
{
    size_t length = bh_kmip_encode(&request, link->message);
    int rc = 0;
    for (int result; rc == 0 && (result = SSL_write(link->ssl, link->message, (int)length)) <= 0;)
        rc = pump(link, result);
    if (rc == 0)
        rc = receive(link, 0, BH_TTLV_HEADER_BYTES);
    uint64_t size = bh_ttlv_measure(link->message);
    if (rc == 0)
        rc = size > BH_KMIP_MESSAGE_MAX_BYTES ? -EPROTO : receive(link, BH_TTLV_HEADER_BYTES, size);
    if (rc == 0 && !bh_kmip_decode(&request, link->message, size, response))
        rc = -EPROTO;
    return rc < 0 ? explain(link, rc, error) : 0;
}
