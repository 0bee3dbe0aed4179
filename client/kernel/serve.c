/* The life of the `bulkhead` mount. */
#include "client/fuse/loop.h"
#include "client/kernel/module.h"
#include "client/kernel/waiters.h"
#include "client/link.h"
#include "common/log.h"
#include "common/workers.h"

#include <sys/mount.h>
#include <unistd.h>

struct serving {
    struct bh_kernel *kernel;
    const char *source;
    int abort_fd;
    /* The mounting thread's, until it is joined. */
    int result;
    struct bh_error *error;

    pthread_mutex_t lock; /* for these, and the mount's `device` */
    bool over;
};

/* Nothing in here waits for FUSE. From now on the mount's device is the module's. */
static int take_path(struct serving *serving, int mount_fd)
{
    struct bh_mount *mount = serving->kernel->mount;
    pthread_mutex_lock(&serving->lock);
    int rc = serving->over ? bh_fail(serving->error, -EINTR,
                                     "the client was stopped while it mounted: start it again")
                           : bh_module_swap(mount_fd, mount->path, serving->error);
    if (rc == 0)
        bh_mount_note_device(mount);
    pthread_mutex_unlock(&serving->lock);
    return rc;
}

/* A thread of its own, since the module looks at the FUSE mount meanwhile. */
static void *stack(void *context)
{
    struct serving *serving = context;
    struct bh_mount *mount = serving->kernel->mount;
    int fd = bh_module_stack(serving->kernel->device_fd, serving->source, mount->path,
                             bh_client_is_read_only(mount->client), serving->error);
    serving->result = fd < 0 ? fd : take_path(serving, fd);
    if (fd >= 0)
        close(fd);
    if (serving->result == 0)
        mount->announce(mount);
    else
        fuse_session_exit(mount->session);
    return NULL;
}

/* Unmounting may call the daemon, so that comes last. */
static void cut_off(void *context)
{
    struct serving *serving = context;
    const struct bh_mount *mount = serving->kernel->mount;
    pthread_mutex_lock(&serving->lock);
    serving->over = true;
    bool mounted = bh_mount_holds_its_path(mount);
    pthread_mutex_unlock(&serving->lock);

    bh_module_ask(serving->kernel->device_fd, BH_KERNEL_END, NULL);
    if (write(serving->abort_fd, "1", 1) < 0)
        bh_log_warning("cannot end the FUSE connection: %m");
    if (mounted && umount2(mount->path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
        bh_log_warning("cannot unmount %s: %m", mount->path);
}

int bh_kernel_serve(struct bh_kernel *kernel, const char *source, struct bh_error *error)
{
    struct bh_mount *mount = kernel->mount;
    bh_mount_greet(mount);
    struct serving serving = {
        .kernel = kernel,
        .source = source,
        .abort_fd = bh_module_open_abort(mount->device, error),
        .error = error,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (serving.abort_fd < 0) {
        mount->serving = false;
        return serving.abort_fd;
    }

    bh_link_send(
        mount->link_fd,
        &(struct bh_letter){.kind = BH_LINK_STACKED, .fd_count = 1, .fds = {serving.abort_fd}});

    pthread_t thread;
    struct bh_waiters *waiters = bh_waiters_start(kernel);
    if (waiters && bh_thread_start(&thread, "mounter", stack, &serving) == 0) {
        bh_loop_run(mount, cut_off, &serving);
        pthread_join(thread, NULL);
    } else {
        serving.result =
            bh_fail(error, -EAGAIN, "cannot start a thread: raise 'ulimit -u' or pids.max");
        cut_off(&serving);
    }
    if (waiters)
        bh_waiters_stop(waiters);
    mount->serving = false;
    close(serving.abort_fd);
    return serving.result;
}
