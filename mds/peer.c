#include "mds/peer_io.h"

#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define BACKLOG_PAUSE_BYTES (8U << 20)
#define BACKLOG_MAX_BYTES (64U << 20)

struct bh_peer {
    gatomicrefcount references;
    int fd;
    int epoll_fd;
    void *tag;
    struct bh_peer_origin origin;
    bool readable; /* the listener's: the socket had input at the last event, and is still unread */

    pthread_mutex_t lock; /* guards what follows; never held while waiting */
    struct bh_tls *tls;   /* NULL once finished */
    bool closed;
    const char *cause;
    char *refusal;   /* what `cause` may point at */
    bool unread;     /* the listener left off with input that epoll cannot see */
    uint32_t events; /* as registered */
    uint32_t request_count;
    size_t request_bytes;
};

struct held_request {
    Bh__Request request;
    size_t cost_bytes;
};

struct bh_peer *bh_peer_new(SSL_CTX *context, int fd, int epoll_fd, void *tag)
{
    struct bh_peer *peer = g_new0(struct bh_peer, 1);
    g_atomic_ref_count_init(&peer->references);
    pthread_mutex_init(&peer->lock, NULL);
    peer->fd = fd;
    peer->epoll_fd = epoll_fd;
    peer->tag = tag;
    getsockname(fd, (struct sockaddr *)&peer->origin.local,
                &(socklen_t){sizeof peer->origin.local});
    getpeername(fd, (struct sockaddr *)&peer->origin.remote,
                &(socklen_t){sizeof peer->origin.remote});
    peer->tls = bh_tls_new(context, fd, true);
    peer->events = EPOLLIN;
    struct epoll_event event = {.events = peer->events, .data.ptr = tag};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0)
        return peer;
    bh_peer_finish(peer);
    return NULL;
}

const struct bh_peer_origin *bh_peer_origin(const struct bh_peer *peer)
{
    return &peer->origin;
}

struct bh_peer *bh_peer_ref(struct bh_peer *peer)
{
    g_atomic_ref_count_inc(&peer->references);
    return peer;
}

void bh_peer_unref(struct bh_peer *peer)
{
    if (!g_atomic_ref_count_dec(&peer->references))
        return;
    pthread_mutex_destroy(&peer->lock);
    g_free(peer->refusal);
    g_free(peer);
}

/* The shutdown raises EPOLLHUP, on which the listener finishes the peer. */
static int close_locked(struct bh_peer *peer, const char *cause)
{
    if (!peer->closed) {
        peer->closed = true;
        peer->cause = cause;
        bh_tls_flush(peer->tls);
        shutdown(peer->fd, SHUT_RDWR);
    }
    return -ECONNRESET;
}

static bool paused_locked(const struct bh_peer *peer)
{
    return peer->request_count >= BH_PEER_MAX_REQUESTS ||
           peer->request_bytes >= BH_PEER_MAX_REQUEST_BYTES ||
           bh_tls_backlog_bytes(peer->tls) >= BACKLOG_PAUSE_BYTES;
}

/* A socket is nearly always writable, so EPOLLOUT also serves to call the listener back. */
static void rearm_locked(struct bh_peer *peer)
{
    if (peer->closed)
        return;
    bool paused = paused_locked(peer);
    struct epoll_event event = {.events = paused ? EPOLLRDHUP : EPOLLIN, .data.ptr = peer->tag};
    if (bh_tls_backlog_bytes(peer->tls) > 0 || (peer->unread && !paused))
        event.events |= EPOLLOUT;
    if (event.events == peer->events)
        return;
    peer->events = event.events;
    if (epoll_ctl(peer->epoll_fd, EPOLL_CTL_MOD, peer->fd, &event) < 0)
        close_locked(peer, "the kernel refused to watch it");
}

static void unlock(struct bh_peer *peer)
{
    rearm_locked(peer);
    pthread_mutex_unlock(&peer->lock);
}

static void send_locked(struct bh_peer *peer, const uint8_t *frame, size_t frame_bytes)
{
    size_t backlog_bytes = bh_tls_backlog_bytes(peer->tls);
    if (backlog_bytes + frame_bytes > BACKLOG_MAX_BYTES)
        close_locked(peer, "it does not read its replies");
    else if (bh_tls_queue(peer->tls, frame, frame_bytes) < 0 ||
             (backlog_bytes == 0 && bh_tls_flush(peer->tls) < 0))
        close_locked(peer, NULL);
}

void bh_peer_send(struct bh_peer *peer, const Bh__Reply *reply)
{
    size_t frame_bytes;
    g_autofree uint8_t *frame = bh_frame_pack(&reply->base, &frame_bytes);
    pthread_mutex_lock(&peer->lock);
    /* An error in its place could hide a grant from the client. Reconnecting settles those. */
    if (!frame)
        close_locked(peer, "a reply was too long to send");
    if (!peer->closed)
        send_locked(peer, frame, frame_bytes);
    unlock(peer);
}

void bh_peer_close(struct bh_peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    close_locked(peer, NULL);
    unlock(peer);
}

void bh_peer_request_free(struct bh_peer *peer, Bh__Request *request)
{
    size_t cost_bytes = ((struct held_request *)request)->cost_bytes;
    bh__request__free_unpacked(request, NULL);
    pthread_mutex_lock(&peer->lock);
    bh_assert(peer->request_count > 0 && peer->request_bytes >= cost_bytes);
    peer->request_count--;
    peer->request_bytes -= cost_bytes;
    unlock(peer);
    bh_peer_unref(peer);
}

static void refuse_locked(struct bh_peer *peer, const char *message)
{
    Bh__Reply refusal = BH__REPLY__INIT;
    refusal.error = EPROTONOSUPPORT;
    refusal.message = (char *)message;
    size_t frame_bytes;
    g_autofree uint8_t *packed = bh_frame_pack(&refusal.base, &frame_bytes);
    send_locked(peer, packed, frame_bytes);
}

/* A peer that sent no greeting has not seen this end's either, and learns only from the reply. */
static int settle_version_locked(struct bh_peer *peer)
{
    peer->origin.greeting = *bh_tls_greeting(peer->tls);
    if (peer->origin.greeting.version)
        return 0;
    struct bh_error error;
    int status = bh_versions_refuse("the MDS", bh_this_release.control, "the caller",
                                    peer->origin.greeting.offer, &error);
    peer->refusal = g_strdup(error.text);
    refuse_locked(peer, peer->refusal);
    close_locked(peer, peer->refusal);
    return status;
}

int bh_peer_handshake(struct bh_peer *peer, struct bh_identity *identity)
{
    pthread_mutex_lock(&peer->lock);
    int status = bh_tls_handshake(peer->tls, identity);
    if (status == 0) {
        peer->origin.identity = *identity;
        status = settle_version_locked(peer);
    } else if (status != -EAGAIN && status != -ENOPROTOOPT) {
        close_locked(peer, bh_tls_failure(peer->tls));
    }
    unlock(peer);
    return status;
}

int bh_peer_give_away(struct bh_peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    peer->closed = true; /* with no shutdown */
    unlock(peer);
    return fcntl(peer->fd, F_DUPFD_CLOEXEC, 0);
}

int bh_peer_wake(struct bh_peer *peer, uint32_t events)
{
    peer->readable = events & EPOLLIN;
    pthread_mutex_lock(&peer->lock);
    bool hung_up = !peer->readable && (events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR));
    if (peer->closed || hung_up || bh_tls_flush(peer->tls) < 0)
        close_locked(peer, NULL);
    int status = peer->closed ? -ECONNRESET : 0;
    unlock(peer);
    return status;
}

static ssize_t receive_locked(struct bh_peer *peer, const uint8_t **frame)
{
    if (peer->closed)
        return -ECONNRESET;
    peer->unread = paused_locked(peer);
    if (peer->unread || !(peer->readable || bh_tls_has_input(peer->tls)))
        return -EAGAIN;
    peer->readable = false;
    ssize_t size = bh_tls_receive(peer->tls, frame);
    if (size == -EPROTONOSUPPORT)
        refuse_locked(peer, "this program speaks a newer protocol than the MDS: upgrade the MDS");
    if (size < 0 && size != -EAGAIN)
        close_locked(peer, size == -ECONNRESET ? NULL : bh_tls_failure(peer->tls));
    return size;
}

int bh_peer_read(struct bh_peer *peer, Bh__Request **request)
{
    const uint8_t *frame = NULL;
    pthread_mutex_lock(&peer->lock);
    ssize_t size = receive_locked(peer, &frame);
    unlock(peer);
    if (size < 0)
        return (int)size;

    size_t cost_bytes;
    void *message = bh_frame_unpack(&bh__request__descriptor, frame, size, &cost_bytes);
    int status = 0;
    pthread_mutex_lock(&peer->lock);
    if (message) {
        /* Nothing points at an unpacked message's root, so it may move. */
        struct held_request *held = realloc(message, sizeof(*held));
        bh_assert(held);
        held->cost_bytes = cost_bytes;
        peer->request_count++;
        peer->request_bytes += cost_bytes;
        bh_peer_ref(peer);
        *request = &held->request;
    } else {
        status = close_locked(peer, "a malformed message");
    }
    unlock(peer);
    return status;
}

void bh_peer_yield(struct bh_peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    peer->unread = true;
    unlock(peer);
}

const char *bh_peer_finish(struct bh_peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    close_locked(peer, NULL);
    epoll_ctl(peer->epoll_fd, EPOLL_CTL_DEL, peer->fd, NULL);
    bh_tls_free(g_steal_pointer(&peer->tls));
    const char *cause = peer->cause;
    unlock(peer);
    bh_peer_unref(peer);
    return cause;
}
