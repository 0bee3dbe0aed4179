#include "tools/csi/server.h"

#include "common/log.h"
#include "tools/csi/service.h"
#include "tools/csi/system.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 128
#define MAX_CALLS 64

/* But for `driver`, `finished` and `wake_fd`, all here belongs to the server's own thread. */
struct server {
    const struct bh_csi_driver *driver;
    GAsyncQueue *finished;
    int wake_fd;
    GPtrArray *connections;
    unsigned calls;
    bool stopping;
};

/* Counted: the server has a reference until it closes the socket, and each job has one. */
struct connection {
    struct server *server;
    int fd;
    struct bh_grpc *grpc; /* NULL once it is closed */
    const uint8_t *unsent;
    size_t unsent_bytes;
};

struct job {
    struct connection *connection;
    int32_t stream;
    const struct bh_csi_method *method;
    GBytes *message;
    GThread *thread;
    struct bh_csi_answer answer;
};

static void *run_job(void *data)
{
    struct job *job = data;
    struct server *server = job->connection->server;
    bh_csi_serve(server->driver, job->method, job->message, &job->answer);
    g_async_queue_push(server->finished, job);
    eventfd_write(server->wake_fd, 1);
    return NULL;
}

static void finish_job(struct job *job)
{
    const struct bh_csi_answer *answer = &job->answer;
    if (answer->code != BH_GRPC_OK)
        bh_log_warning("%s failed with code %d: %s", job->method->name, answer->code,
                       answer->error.text);
    if (job->connection->grpc)
        bh_grpc_answer(job->connection->grpc, job->stream, answer->code, answer->error.text,
                       answer->reply);
    g_rc_box_release(job->connection);
    g_bytes_unref(job->message);
    g_bytes_unref(answer->reply);
    g_free(job);
}

/* There is no queue: a call that had waited in one could run long after its caller gave up. */
static void on_call(void *context, int32_t stream, const char *path, GBytes *message)
{
    struct connection *connection = context;
    struct server *server = connection->server;
    const struct bh_csi_method *method = bh_csi_method_find(server->driver, path);
    if (!method) {
        bh_grpc_answer(connection->grpc, stream, BH_GRPC_UNIMPLEMENTED,
                       "this mode of the driver has no such method: ask for its capabilities",
                       NULL);
        return;
    }
    struct job *job = g_new(struct job, 1);
    *job = (struct job){.connection = g_rc_box_acquire(connection),
                        .stream = stream,
                        .method = method,
                        .message = g_bytes_ref(message),
                        .answer = {.code = BH_GRPC_UNAVAILABLE,
                                   .error = {"the driver is busy or stopping: try again"}}};
    if (!method->request)
        bh_csi_serve(server->driver, method, message, &job->answer);
    else if (server->calls < MAX_CALLS && !server->stopping)
        job->thread = g_thread_try_new("call", run_job, job, NULL);
    if (job->thread)
        server->calls++;
    else
        finish_job(job);
}

static void collect_jobs(struct server *server)
{
    eventfd_read(server->wake_fd, &(eventfd_t){0});
    for (struct job *job; (job = g_async_queue_try_pop(server->finished)); server->calls--) {
        g_thread_join(job->thread);
        finish_job(job);
    }
}

static void close_connection(void *data)
{
    struct connection *connection = data;
    close(connection->fd);
    g_clear_pointer(&connection->grpc, bh_grpc_free);
    g_rc_box_release(connection);
}

static void accept_connection(struct server *server, int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return;
    struct connection *connection = g_rc_box_new0(struct connection);
    *connection =
        (struct connection){.server = server, .fd = fd, .grpc = bh_grpc_new(on_call, connection)};
    g_ptr_array_add(server->connections, connection);
}

/* These two return whether the connection goes on. */
static bool receive(struct connection *connection)
{
    uint8_t buffer[16384];
    ssize_t length = recv(connection->fd, buffer, sizeof buffer, 0);
    if (length <= 0)
        return length < 0 && errno == EAGAIN;
    int rc = bh_grpc_receive(connection->grpc, buffer, (size_t)length);
    explicit_bzero(buffer, (size_t)length);
    return rc == 0;
}

static bool flush(struct connection *connection)
{
    for (;;) {
        if (!connection->unsent_bytes) {
            ssize_t length = bh_grpc_output(connection->grpc, &connection->unsent);
            if (length <= 0)
                return length == 0 && !bh_grpc_is_over(connection->grpc);
            connection->unsent_bytes = (size_t)length;
        }
        ssize_t sent =
            send(connection->fd, connection->unsent, connection->unsent_bytes, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN;
        connection->unsent += sent;
        connection->unsent_bytes -= (size_t)sent;
    }
}

/* A peer that does not read is not read either, which bounds what it is owed. */
static void turn(struct server *server, int listener, int signal_fd)
{
    enum {
        SIGNALS,
        WAKE,
        LISTENER,
        FIRST_PEER
    };
    unsigned count = server->connections->len;
    struct pollfd fds[FIRST_PEER + MAX_CONNECTIONS] = {
        [SIGNALS] = {.fd = server->stopping ? -1 : signal_fd, .events = POLLIN},
        [WAKE] = {.fd = server->wake_fd, .events = POLLIN},
        [LISTENER] = {.fd = count < MAX_CONNECTIONS ? listener : -1, .events = POLLIN},
    };
    for (unsigned i = 0; i < count; i++) {
        const struct connection *connection = server->connections->pdata[i];
        fds[FIRST_PEER + i] = (struct pollfd){
            .fd = connection->fd, .events = connection->unsent_bytes ? POLLOUT : POLLIN};
    }
    if (poll(fds, FIRST_PEER + count, -1) < 0)
        return;
    server->stopping |= fds[SIGNALS].revents != 0;
    if (fds[WAKE].revents)
        collect_jobs(server);
    for (unsigned i = count; i-- > 0;) {
        struct connection *connection = server->connections->pdata[i];
        bool readable = fds[FIRST_PEER + i].revents && !connection->unsent_bytes;
        if ((readable && !receive(connection)) || !flush(connection))
            g_ptr_array_remove_index_fast(server->connections, i);
    }
    if (fds[LISTENER].revents)
        accept_connection(server, listener);
}

int bh_csi_server_run(const struct bh_csi_driver *driver, const char *socket_path,
                      struct bh_error *error)
{
    int signal_fd = bh_csi_watch_signals();
    int listener = bh_csi_listen(socket_path, SOCK_STREAM, error);
    if (listener < 0) {
        close(signal_fd);
        return listener;
    }
    struct server server = {.driver = driver,
                            .finished = g_async_queue_new(),
                            .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .connections = g_ptr_array_new_with_free_func(close_connection)};
    bh_assert(server.wake_fd >= 0);
    bh_log_info("serving CSI at %s", socket_path);
    while (!server.stopping || server.calls)
        turn(&server, listener, signal_fd);
    g_ptr_array_unref(server.connections);
    g_async_queue_unref(server.finished);
    close(server.wake_fd);
    close(listener);
    close(signal_fd);
    return 0;
}
