#include "tools/csi/mounter.h"

#include "common/clock.h"
#include "common/log.h"
#include "tools/cli/files.h"
#include "tools/cli/mount.h"
#include "tools/csi/clients.h"
#include "tools/csi/mounts.h"
#include "tools/csi/system.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_REQUESTS 64
#define REQUEST_TIMEOUT_SEC 5
#define LOCK_WAIT_MS 5000
#define LOCK_LOOK_MS 20
#define RETRY_MS 5000

/* Nothing here changes once a thread has started. */
struct mounter {
    const char *run_directory;
    const char *ready_file;
    char *socket_path;
    struct stat socket_status;
    int signal_fd; /* never read, so it stays readable */
};

enum task {
    MOUNT,
    TAKE_OVER_IF_ALIVE,
    UNMOUNT
};

static bool is_stopping(const struct mounter *mounter, int wait_ms)
{
    return poll(&(struct pollfd){.fd = mounter->signal_fd, .events = POLLIN}, 1, wait_ms) > 0;
}

static bool is_replaced(const struct mounter *mounter)
{
    struct stat now;
    return stat(mounter->socket_path, &now) < 0 || now.st_ino != mounter->socket_status.st_ino;
}

/* Keeps this mounter's threads, and those of its successor, from working on one volume at once. */
static int lock_home(int fd, const char *volume, struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + LOCK_WAIT_MS;
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (bh_now_ms() > deadline_ms)
            return bh_fail(error, -EAGAIN, "the mounter is still at work on %s: try again", volume);
        g_usleep(LOCK_LOOK_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}

/* A mount that has ended, as by a revocation, has nothing to lose, and must not hold up the rest.
 */
static int take_over(const struct bh_csi_record *record, struct bh_error *error)
{
    if (!bh_csi_mount_is_alive(record->path, record->volume))
        return 0;
    struct statfs status;
    int rc = bh_csi_client_ensure(record, error);
    return rc < 0 && bh_csi_mount_probe(record->path, &status) == -EIO ? 0 : rc;
}

static int work_locked(const struct mounter *mounter, enum task task, const char *volume,
                       struct bh_error *error)
{
    /* It would take the mount back from its successor, and then be stopped. */
    if (is_replaced(mounter))
        return bh_fail(error, -EAGAIN, "the mounter has just been replaced: try again");
    if (task == UNMOUNT)
        return bh_csi_client_stop(volume, error);
    g_auto(bh_csi_record_t) record = {0};
    int rc = bh_csi_record_load(mounter->run_directory, volume, &record, error);
    if (rc < 0)
        return rc;
    if (!record.path)
        return bh_fail(error, -ENOENT, "%s is not staged: stage it first", volume);
    return task == MOUNT ? bh_csi_client_ensure(&record, error) : take_over(&record, error);
}

static int work(const struct mounter *mounter, enum task task, const char *volume,
                struct bh_error *error)
{
    g_auto(bh_csi_record_t) record = {0};
    int rc = bh_csi_record_load(mounter->run_directory, volume, &record, error);
    if (rc != 0)
        return rc;
    int fd = open(record.home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && task == UNMOUNT)
        return bh_csi_client_stop(volume, error);
    if (fd < 0)
        return bh_fail(error, errno == ENOENT ? -ENOENT : -EIO,
                       "cannot open %s: %m; stage the volume again", record.home);
    rc = lock_home(fd, volume, error) ?: work_locked(mounter, task, volume, error);
    close(fd);
    return rc;
}

/* Returns whether it all went well. */
static bool work_on_all(const struct mounter *mounter, enum task task)
{
    g_auto(GStrv) volumes = bh_csi_record_volumes(mounter->run_directory);
    bool whole = true;
    for (char **volume = volumes; *volume; volume++) {
        if (is_stopping(mounter, 0))
            return false;
        struct bh_error error;
        int rc = work(mounter, task, *volume, &error);
        if (rc < 0 && rc != -ENOENT) {
            bh_log_warning("%s", error.text);
            whole = false;
        }
    }
    return whole;
}

/* Being ready ends the earlier mounter, and with it any mount that is still that one's. */
static void *recover(void *data)
{
    const struct mounter *mounter = data;
    while (!work_on_all(mounter, TAKE_OVER_IF_ALIVE))
        if (is_stopping(mounter, RETRY_MS) || is_replaced(mounter))
            return NULL;
    struct bh_error error;
    if (mounter->ready_file && bh_file_replace(mounter->ready_file, "", &error) < 0)
        bh_log_error("%s", error.text);
    bh_log_info("the mounter is ready: every live mount is its own");
    work_on_all(mounter, MOUNT);
    return NULL;
}

static int carry_out(const struct mounter *mounter, const char *request, struct bh_error *error)
{
    g_auto(GStrv) words = g_strsplit(request, " ", 3);
    if (g_strv_length(words) == 3 && g_str_equal(words[0], BH_CSI_MOUNTER_VERSION)) {
        if (g_str_equal(words[1], BH_CSI_MOUNTER_MOUNT))
            return work(mounter, MOUNT, words[2], error);
        if (g_str_equal(words[1], BH_CSI_MOUNTER_UNMOUNT))
            return work(mounter, UNMOUNT, words[2], error);
    }
    return bh_fail(error, -EPROTO, "the mounter does not know this request: upgrade the mounter");
}

/* `connection` is the descriptor plus one, since a pool takes no NULL. */
static void answer(void *connection, void *mounter)
{
    int fd = GPOINTER_TO_INT(connection) - 1;
    const struct timeval limit = {.tv_sec = REQUEST_TIMEOUT_SEC};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    char request[BH_CSI_MOUNTER_PACKET_BYTES] = "";
    if (TEMP_FAILURE_RETRY(recv(fd, request, sizeof request - 1, 0)) > 0) {
        struct bh_error error = {""};
        int rc = carry_out(mounter, request, &error);
        g_autofree char *reply = g_strdup_printf("%d %s", -rc, rc < 0 ? error.text : "");
        send(fd, reply, strlen(reply), MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    close(fd);
}

static void serve(struct mounter *mounter, int listener)
{
    GThreadPool *pool = g_thread_pool_new(answer, mounter, MAX_REQUESTS, FALSE, NULL);
    GThread *recovery = g_thread_new("recover", recover, mounter);
    struct pollfd fds[] = {{.fd = mounter->signal_fd, .events = POLLIN},
                           {.fd = listener, .events = POLLIN}};
    while (poll(fds, G_N_ELEMENTS(fds), -1) < 0 || !fds[0].revents) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0 && g_thread_pool_unprocessed(pool) < MAX_REQUESTS)
            g_thread_pool_push(pool, GINT_TO_POINTER(fd + 1), NULL);
        else if (fd >= 0)
            close(fd);
    }
    /* It stays open meanwhile, since a refusal tells the driver that no client is left. */
    bh_csi_client_stop_all();
    close(listener);
    g_thread_join(recovery);
    g_thread_pool_free(pool, FALSE, TRUE);
}

int bh_csi_mounter_run(const char *run_directory, const char *ready_file, struct bh_error *error)
{
    g_autofree char *socket_path = g_build_filename(run_directory, BH_CSI_MOUNTER_SOCKET, NULL);
    g_autofree char *directory = g_path_get_dirname(socket_path);
    if (ready_file)
        unlink(ready_file);
    int rc = bh_mount_check_device(error) ?: bh_directory_make(directory, 0700, error);
    if (rc < 0)
        return rc;
    /* Supervisors meet there, whichever container they are in. */
    g_setenv("BULKHEAD_RUN_DIRECTORY", run_directory, TRUE);
    /* The kernel then reaps its children, and the orphans that a container's first process gets. */
    signal(SIGCHLD, SIG_IGN);
    struct mounter mounter = {.run_directory = run_directory,
                              .ready_file = ready_file,
                              .socket_path = socket_path,
                              .signal_fd = bh_csi_watch_signals()};
    int listener = bh_csi_listen(socket_path, SOCK_SEQPACKET, error);
    if (listener >= 0) {
        stat(socket_path, &mounter.socket_status);
        serve(&mounter, listener);
    }
    close(mounter.signal_fd);
    return MIN(listener, 0);
}
