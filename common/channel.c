#include "common/channel.h"

#include "common/address.h"
#include "common/clock.h"
#include "common/tls.h"

#include <glib.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define BACKLOG_MAX_BYTES (64U << 20)
#define ERRNO_MAX 4095

struct bh_channel {
    char *address;
    struct sockaddr_storage remote;
    int fd;
    bool dialing;     /* TCP is not yet connected */
    int wake_fd;      /* tells the receiver that a backlog has formed */
    uint64_t last_id; /* bh_channel_call's */

    pthread_mutex_t lock; /* guards what follows; never held while waiting */
    struct bh_tls *tls;
    bool unwritable; /* what the MDS said before it hung up can still be read */
    int broken;      /* a negative errno, or 0 */
    const char *cause;
};

static uint64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? UINT64_MAX : bh_now_ms() + (uint64_t)timeout_ms;
}

/* 0 when something is ready, or -ETIMEDOUT. */
static int poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline_ms)
{
    for (;;) {
        uint64_t now_ms = bh_now_ms();
        uint64_t left_ms = deadline_ms > now_ms ? deadline_ms - now_ms : 0;
        int ready = poll(fds, count, (int)MIN(left_ms, (uint64_t)INT_MAX));
        if (ready > 0)
            return 0;
        if (ready == 0 && left_ms <= INT_MAX)
            return -ETIMEDOUT;
    }
}

static int unreachable(const char *address, const char *cause, struct bh_error *error)
{
    return bh_fail(error, -EHOSTUNREACH,
                   "cannot reach the MDS at %s: %s; check the address and that bulkhead-mds runs",
                   address, cause);
}

static int untrusted(const char *address, const char *cause, struct bh_error *error)
{
    return bh_fail(error, -EACCES,
                   "the MDS at %s and this credential do not trust each other (%s): use a "
                   "credential of that realm, and check both clocks",
                   address, cause);
}

static int dial(const char *address, struct sockaddr_storage *remote, struct bh_error *error)
{
    socklen_t length;
    int status = bh_address_resolve(address, remote, &length, error);
    if (status < 0)
        return status;
    int fd = bh_address_socket(remote->ss_family, SOCK_NONBLOCK);
    if (fd >= 0 && (connect(fd, (struct sockaddr *)remote, length) == 0 || errno == EINPROGRESS))
        return fd;
    int cause = errno;
    if (fd >= 0)
        close(fd);
    return unreachable(address, g_strerror(cause), error);
}

int bh_channel_open(const char *address, const char *credential_path, struct bh_channel **channel,
                    struct bh_error *error)
{
    struct bh_credential credential;
    int status = bh_credential_load(credential_path, &credential, error);
    if (status < 0)
        return status;
    struct sockaddr_storage remote;
    int fd = dial(address, &remote, error);
    if (fd < 0) {
        bh_credential_clear(&credential);
        return fd;
    }
    SSL_CTX *context = bh_tls_context_new(&credential);
    bh_credential_clear(&credential);
    struct bh_channel *made = g_new0(struct bh_channel, 1);
    made->address = g_strdup(address);
    made->remote = remote;
    made->fd = fd;
    made->dialing = true;
    made->tls = bh_tls_new(context, fd, false);
    SSL_CTX_free(context);
    pthread_mutex_init(&made->lock, NULL);
    made->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (made->wake_fd < 0) {
        status = unreachable(address, g_strerror(errno), error);
        bh_channel_free(made);
        return status;
    }
    *channel = made;
    return 0;
}

int bh_channel_establish(struct bh_channel *channel, struct bh_error *error)
{
    if (channel->dialing) {
        if (poll(&(struct pollfd){.fd = channel->fd, .events = POLLOUT}, 1, 0) <= 0)
            return -EAGAIN;
        int cause = 0;
        socklen_t size = sizeof(cause);
        if (getsockopt(channel->fd, SOL_SOCKET, SO_ERROR, &cause, &size) < 0 || cause)
            return unreachable(channel->address, g_strerror(cause ? cause : errno), error);
        channel->dialing = false;
    }
    struct bh_identity peer;
    int status = bh_tls_handshake(channel->tls, &peer);
    if (status == -EAGAIN)
        return status;
    if (status == -EACCES)
        return untrusted(channel->address, bh_tls_failure(channel->tls), error);
    if (status < 0)
        return unreachable(channel->address, bh_tls_failure(channel->tls), error);
    if (peer.role != BH_ROLE_MDS)
        return untrusted(channel->address, "its certificate is not an MDS's", error);
    const struct bh_greeting *greeting = bh_channel_greeting(channel);
    if (greeting->version)
        return 0;
    g_autofree char *mds = g_strconcat("the MDS at ", channel->address, NULL);
    return bh_versions_refuse(mds, greeting->offer, "this program", bh_this_release.control, error);
}

const struct bh_greeting *bh_channel_greeting(const struct bh_channel *channel)
{
    return bh_tls_greeting(channel->tls);
}

struct pollfd bh_channel_interest(struct bh_channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    bool writes = channel->dialing || bh_tls_backlog_bytes(channel->tls) > 0;
    pthread_mutex_unlock(&channel->lock);
    return (struct pollfd){.fd = channel->fd, .events = writes ? POLLIN | POLLOUT : POLLIN};
}

bool bh_channel_same_peer(const struct bh_channel *first, const struct bh_channel *second)
{
    return memcmp(&first->remote, &second->remote, sizeof(first->remote)) == 0;
}

int bh_channel_connect(const char *address, const char *credential_path, int timeout_ms,
                       struct bh_channel **channel, struct bh_error *error)
{
    uint64_t deadline_ms = deadline_after(timeout_ms);
    struct bh_channel *made = NULL;
    int status = bh_channel_open(address, credential_path, &made, error);
    if (!made)
        return status;
    while ((status = bh_channel_establish(made, error)) == -EAGAIN) {
        struct pollfd wait = bh_channel_interest(made);
        if (poll_until(&wait, 1, deadline_ms) < 0) {
            status = bh_channel_explain(made, -ETIMEDOUT, error);
            break;
        }
    }
    if (status < 0)
        bh_channel_free(made);
    else
        *channel = made;
    return status;
}

void bh_channel_free(struct bh_channel *channel)
{
    if (!channel)
        return;
    bh_tls_free(channel->tls);
    if (channel->wake_fd >= 0)
        close(channel->wake_fd);
    pthread_mutex_destroy(&channel->lock);
    g_free(channel->address);
    g_free(channel);
}

/* With the lock held. The first cause stands. */
static int break_locked(struct bh_channel *channel, int code, const char *cause)
{
    if (!channel->broken) {
        channel->broken = code;
        channel->cause = cause;
        shutdown(channel->fd, SHUT_RDWR);
    }
    return channel->broken;
}

static int break_channel(struct bh_channel *channel, int code, const char *cause)
{
    pthread_mutex_lock(&channel->lock);
    code = break_locked(channel, code, cause);
    pthread_mutex_unlock(&channel->lock);
    return code;
}

void bh_channel_shutdown(struct bh_channel *channel)
{
    break_channel(channel, -ECONNRESET, "the connection was shut down");
}

static int flush_locked(struct bh_channel *channel)
{
    if (!channel->unwritable && bh_tls_flush(channel->tls) < 0) {
        channel->unwritable = true;
        shutdown(channel->fd, SHUT_RDWR);
    }
    return channel->unwritable ? -ECONNRESET : 0;
}

static int send_locked(struct bh_channel *channel, const uint8_t *frame, size_t frame_bytes)
{
    if (channel->broken || channel->unwritable)
        return -ECONNRESET;
    size_t backlog_bytes = bh_tls_backlog_bytes(channel->tls);
    if (backlog_bytes + frame_bytes > BACKLOG_MAX_BYTES)
        return break_locked(channel, -ENOBUFS, "it has stopped reading");
    if (bh_tls_queue(channel->tls, frame, frame_bytes) < 0)
        return break_locked(channel, -ECONNRESET, bh_tls_failure(channel->tls));
    int status = flush_locked(channel);
    if (backlog_bytes == 0 && bh_tls_backlog_bytes(channel->tls) > 0)
        eventfd_write(channel->wake_fd, 1);
    return status;
}

int bh_channel_send(struct bh_channel *channel, const Bh__Request *request)
{
    size_t frame_bytes;
    g_autofree uint8_t *frame = bh_frame_pack(&request->base, &frame_bytes);
    if (!frame)
        return break_channel(channel, -EMSGSIZE, "the request is too long");
    pthread_mutex_lock(&channel->lock);
    int status = send_locked(channel, frame, frame_bytes);
    pthread_mutex_unlock(&channel->lock);
    return status;
}

/* Touches the socket only as far as `ready` says that it is worth it; then sets what to wait for.
 */
static ssize_t try_receive(struct bh_channel *channel, struct pollfd *ready, const uint8_t **frame)
{
    pthread_mutex_lock(&channel->lock);
    ssize_t size = channel->broken ? channel->broken : -EAGAIN;
    if (!channel->broken) {
        flush_locked(channel);
        if ((ready->revents & ~POLLOUT) || bh_tls_has_input(channel->tls))
            size = bh_tls_receive(channel->tls, frame);
        if (size < 0 && size != -EAGAIN)
            break_locked(channel, (int)size, bh_tls_failure(channel->tls));
    }
    ready->events = bh_tls_backlog_bytes(channel->tls) > 0 ? POLLIN | POLLOUT : POLLIN;
    pthread_mutex_unlock(&channel->lock);
    return size;
}

int bh_channel_receive(struct bh_channel *channel, int timeout_ms, Bh__Reply **reply)
{
    uint64_t deadline_ms = deadline_after(timeout_ms);
    struct pollfd fds[] = {{.fd = channel->fd}, {.fd = channel->wake_fd, .events = POLLIN}};
    const uint8_t *frame = NULL;
    ssize_t size;
    while ((size = try_receive(channel, &fds[0], &frame)) == -EAGAIN) {
        if (poll_until(fds, G_N_ELEMENTS(fds), deadline_ms) < 0)
            return -ETIMEDOUT;
        eventfd_t count;
        if (fds[1].revents)
            eventfd_read(channel->wake_fd, &count);
    }
    if (size < 0)
        return (int)size;
    Bh__Reply *got = (Bh__Reply *)bh_frame_unpack(&bh__reply__descriptor, frame, size, NULL);
    if (got && got->error > ERRNO_MAX) {
        bh__reply__free_unpacked(got, NULL);
        got = NULL;
    }
    if (!got)
        return break_channel(channel, -EPROTO, "a malformed message");
    *reply = got;
    return 0;
}

void bh_channel_doze(struct bh_channel *channel, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = channel->fd, .events = POLLRDHUP},
                           {.fd = channel->wake_fd, .events = POLLIN}};
    if (!(bh_channel_interest(channel).events & POLLOUT))
        poll_until(fds, G_N_ELEMENTS(fds), deadline_after(timeout_ms));
}

int bh_channel_explain(struct bh_channel *channel, int status, struct bh_error *error)
{
    if (status == -ETIMEDOUT)
        return unreachable(channel->address, "it does not answer", error);
    pthread_mutex_lock(&channel->lock);
    const char *cause = channel->cause;
    pthread_mutex_unlock(&channel->lock);
    if (status == -EACCES)
        return untrusted(channel->address, cause, error);
    if (status == -EPROTONOSUPPORT)
        return bh_fail(error, status, "the MDS at %s speaks a newer protocol: upgrade this program",
                       channel->address);
    return unreachable(channel->address, cause, error);
}

int bh_channel_call(struct bh_channel *channel, Bh__Request *request, int timeout_ms,
                    Bh__Reply **reply, struct bh_error *error)
{
    uint64_t deadline_ms = deadline_after(timeout_ms);
    request->id = ++channel->last_id;
    /* Other failures show in the receive, which may also learn why the MDS hung up. */
    if (bh_channel_send(channel, request) == -EMSGSIZE)
        return bh_fail(error, -EMSGSIZE, "the request exceeds %u bytes: make it shorter",
                       BH_MESSAGE_MAX_BYTES);
    for (;;) {
        uint64_t now_ms = MIN(bh_now_ms(), deadline_ms);
        Bh__Reply *got = NULL;
        int status =
            bh_channel_receive(channel, timeout_ms < 0 ? -1 : (int)(deadline_ms - now_ms), &got);
        if (status != 0)
            return bh_channel_explain(channel, status, error);
        if (got->id == request->id && !got->error) {
            *reply = got;
            return 0;
        }
        /* Anything else is a recall, or the late reply to a call that timed out. */
        if (got->error && (got->id == request->id || got->id == 0))
            status = bh_fail(error, -(int)got->error, "%s",
                             got->message[0] ? got->message : g_strerror((int)got->error));
        bh__reply__free_unpacked(got, NULL);
        if (status < 0)
            return status;
    }
}
