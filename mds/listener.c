#include "mds/listener.h"

#include "common/clock.h"
#include "common/log.h"
#include "mds/peer_io.h"

#include <glib.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#define EVENTS_PER_WAIT 64
#define ACCEPTS_PER_TURN 16
#define REQUESTS_PER_TURN 64
#define ACCEPT_PAUSE_MS 100
#define COMPLAINT_INTERVAL_MS 1000

struct connection {
    GList link; /* in `handshaking` or `established` */
    struct bh_peer *peer;
    struct bh_session session;
    bool established;
    uint64_t deadline_ms; /* of the handshake */
    char host[INET6_ADDRSTRLEN];
};

/* All of it belongs to the listener's thread while that runs. */
struct bh_listener {
    struct bh_listener_options options;
    struct bh_listener_handler handler;
    SSL_CTX *context;
    int socket_fd;
    struct bh_gate *gate;
    int fd; /* the gate's */
    int epoll_fd;
    int stop_fd;
    GThread *thread;
    GQueue handshaking; /* oldest first */
    GQueue established;
    uint64_t last_connection;
    uint64_t accept_again_ms; /* 0 unless accepting is paused */
    uint64_t quiet_until_ms;
};

/* Anyone who can reach the port can cause these, so most are dropped in a flood. */
static void complain(struct bh_listener *listener, const char *host, const char *cause)
{
    uint64_t now_ms = bh_now_ms();
    if (now_ms < listener->quiet_until_ms)
        return;
    listener->quiet_until_ms = now_ms + COMPLAINT_INTERVAL_MS;
    bh_log_warning("dropped a connection from %s: %s", host, cause);
}

static void drop(struct bh_listener *listener, struct connection *connection, const char *cause)
{
    struct bh_peer *peer = bh_peer_ref(connection->peer);
    const char *own_cause = bh_peer_finish(peer);
    if (cause || own_cause)
        complain(listener, connection->host, cause ? cause : own_cause);
    if (connection->established)
        listener->handler.closed(listener->handler.context, peer, &connection->session);
    bh_peer_unref(peer);
    g_queue_unlink(connection->established ? &listener->established : &listener->handshaking,
                   &connection->link);
    g_free(connection);
}

static int watch(struct bh_listener *listener, int operation, int *fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = fd};
    return epoll_ctl(listener->epoll_fd, operation, *fd, &event);
}

/*
 * Peers get half of the descriptors, since a store that cannot open a file may have to stop. The
 * limit is read each time, because an admin can change it while the MDS runs.
 */
static struct bh_listener_options current_limits(const struct bh_listener *listener)
{
    struct rlimit files;
    bh_assert(getrlimit(RLIMIT_NOFILE, &files) == 0);
    uint64_t share = MAX(files.rlim_cur / 2, 4);
    struct bh_listener_options limits = listener->options;
    limits.max_handshakes = (uint32_t)MIN(limits.max_handshakes, share / 4);
    limits.max_connections = (uint32_t)MIN(limits.max_connections, share - limits.max_handshakes);
    return limits;
}

static bool accept_one(struct bh_listener *listener)
{
    struct sockaddr_storage remote;
    int fd = bh_gate_accept(listener->gate, &remote, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
            complain(listener, "the queue", "out of descriptors or memory; raise the limit");
            watch(listener, EPOLL_CTL_MOD, &listener->fd, 0);
            listener->accept_again_ms = bh_now_ms() + ACCEPT_PAUSE_MS;
        }
        return false;
    }
    while (listener->handshaking.length >= current_limits(listener).max_handshakes)
        drop(listener, g_queue_peek_head(&listener->handshaking), "too many handshakes at once");
    struct connection *connection = g_new0(struct connection, 1);
    connection->link.data = connection;
    connection->session.connection = ++listener->last_connection;
    connection->deadline_ms = bh_now_ms() + listener->options.handshake_timeout_ms;
    getnameinfo((struct sockaddr *)&remote, sizeof(remote), connection->host,
                sizeof(connection->host), NULL, 0, NI_NUMERICHOST);
    connection->peer = bh_peer_new(listener->context, fd, listener->epoll_fd, connection);
    if (connection->peer)
        g_queue_push_tail_link(&listener->handshaking, &connection->link);
    else
        g_free(connection);
    return true;
}

static int establish(struct bh_listener *listener, struct connection *connection)
{
    if (listener->established.length >= current_limits(listener).max_connections) {
        complain(listener, connection->host, "too many connections; check the limit on open files");
        return -EMFILE;
    }
    int status = bh_peer_handshake(connection->peer, &connection->session.identity);
    int fd = status == -ENOPROTOOPT && listener->options.stranger
                 ? bh_peer_give_away(connection->peer)
                 : -1;
    if (fd >= 0)
        listener->options.stranger(listener->options.stranger_context, fd);
    if (status < 0)
        return status;
    g_queue_unlink(&listener->handshaking, &connection->link);
    g_queue_push_tail_link(&listener->established, &connection->link);
    connection->established = true;
    return 0;
}

static void serve(struct bh_listener *listener, struct connection *connection, uint32_t events)
{
    int status = bh_peer_wake(connection->peer, events);
    if (status == 0 && !connection->established)
        status = establish(listener, connection);
    for (int turn = 0; status == 0 && turn < REQUESTS_PER_TURN; turn++) {
        Bh__Request *request;
        status = bh_peer_read(connection->peer, &request);
        if (status == 0)
            listener->handler.request(listener->handler.context, connection->peer,
                                      &connection->session, request);
    }
    if (status == 0)
        bh_peer_yield(connection->peer);
    else if (status != -EAGAIN)
        drop(listener, connection, NULL);
}

/* Returns how long epoll may wait. */
static int run_timers(struct bh_listener *listener)
{
    uint64_t now_ms = bh_now_ms();
    struct connection *oldest;
    while ((oldest = g_queue_peek_head(&listener->handshaking)) && oldest->deadline_ms <= now_ms)
        drop(listener, oldest, "its handshake took too long");
    if (listener->accept_again_ms && listener->accept_again_ms <= now_ms) {
        watch(listener, EPOLL_CTL_MOD, &listener->fd, EPOLLIN);
        listener->accept_again_ms = 0;
    }
    if (listener->accept_again_ms)
        return (int)(listener->accept_again_ms - now_ms);
    return oldest ? (int)(oldest->deadline_ms - now_ms) : -1;
}

static void *run(void *argument)
{
    struct bh_listener *listener = argument;
    for (;;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(listener->epoll_fd, events, EVENTS_PER_WAIT, run_timers(listener));
        bh_assert(count >= 0 || errno == EINTR);
        bool accepting = false;
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr == &listener->stop_fd)
                return NULL;
            if (events[i].data.ptr == &listener->fd)
                accepting = true;
            else
                serve(listener, events[i].data.ptr, events[i].events);
        }
        /* Last, because it may drop a connection that `events` names. */
        for (int i = 0; accepting && i < ACCEPTS_PER_TURN; i++)
            accepting = accept_one(listener);
    }
}

int bh_listener_start(int fd, const struct bh_listener_options *options,
                      const struct bh_listener_handler *handler, struct bh_listener **listener,
                      struct bh_error *error)
{
    bh_assert(options->max_handshakes > 0);
    struct bh_listener *made = g_new0(struct bh_listener, 1);
    made->options = *options;
    made->handler = *handler;
    made->context = bh_tls_context_new(options->credential);
    made->socket_fd = fd;
    made->gate = options->gate ? options->gate : bh_gate_new(fd);
    made->fd = made->gate ? bh_gate_fd(made->gate) : -1;
    made->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    made->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (made->epoll_fd < 0 || made->stop_fd < 0 || !made->gate ||
        watch(made, EPOLL_CTL_ADD, &made->fd, EPOLLIN) < 0 ||
        watch(made, EPOLL_CTL_ADD, &made->stop_fd, EPOLLIN) < 0) {
        bh_error_set(error, "cannot start listening: %m; raise the limit on open files");
        bh_listener_stop(made);
        return -EIO;
    }
    made->thread = g_thread_new("listener", run, made);
    *listener = made;
    return 0;
}

void bh_listener_stop(struct bh_listener *listener)
{
    if (!listener)
        return;
    if (listener->thread) {
        eventfd_write(listener->stop_fd, 1);
        g_thread_join(listener->thread);
    }
    if (!listener->options.gate)
        bh_gate_free(listener->gate);
    close(listener->socket_fd);
    while (listener->handshaking.length > 0)
        drop(listener, g_queue_peek_head(&listener->handshaking), NULL);
    while (listener->established.length > 0)
        drop(listener, g_queue_peek_head(&listener->established), NULL);
    if (listener->stop_fd >= 0)
        close(listener->stop_fd);
    if (listener->epoll_fd >= 0)
        close(listener->epoll_fd);
    SSL_CTX_free(listener->context);
    g_free(listener);
}
