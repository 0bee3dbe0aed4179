/*
 * Idle threads sleep in epoll, which wakes the warmest. After a small request one thread polls the
 * device instead, with epoll's watch switched off, so that a program that makes one call after
 * another wakes nobody.
 */
#include "client/fuse/loop.h"

#include "client/fuse/device.h"
#include "client/fuse/handover.h"
#include "client/fuse/trays.h"
#include "common/clock.h"
#include "common/spin.h"
#include "common/workers.h"

#include <glib.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define IDLE_THREADS 16
#define FINISH_MS 2000
/* Between two calls a program works too, or the kernel faults its buffer in. */
#define PROGRAM_WORK_NS 450000

struct bh_loop {
    struct bh_mount *mount;
    struct fuse_session *session;
    int device_fd;
    int epoll_fd;
    int stop_fd;
    struct bh_workers *threads;
    atomic_int idle; /* threads that have no request, started or not */
    atomic_int busy;
    atomic_int receiving;
    atomic_bool paused;
    atomic_bool polled;
    struct bh_spin spin; /* of the thread that set `polled` */
    bool unanswered;     /* likewise: the wait that it times went on in epoll */
};

struct taker {
    struct bh_loop *loop;
    struct bh_tray tray;
    struct fuse_buf request;
    bool repeats; /* a request that a predecessor had taken */
    bool may_poll;
    bool holds_poll; /* it set `polled` */
    bool spins;      /* and the watch is off */
};

static _Thread_local struct taker *this_taker;

/* Switching it on also wakes a thread if a request is waiting. */
static void watch_device(struct bh_loop *loop, bool on)
{
    struct epoll_event event = {.events = EPOLLET | (on ? EPOLLIN : 0)};
    bh_assert(epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, loop->device_fd, &event) == 0);
}

/* Before the reply, since the program may make its next call before this thread runs again. */
void bh_loop_replying(size_t reply_bytes)
{
    struct taker *taker = this_taker;
    if (!taker || !taker->may_poll)
        return;
    taker->may_poll = false;
    if (reply_bytes > BH_SPIN_MAX_BYTES || atomic_exchange(&taker->loop->polled, true))
        return;
    taker->holds_poll = true;
    taker->spins = bh_spin_begin(&taker->loop->spin);
    if (taker->spins)
        watch_device(taker->loop, false);
}

bool bh_loop_is_repeating(void)
{
    return this_taker && this_taker->repeats;
}

void bh_loop_pause(struct bh_loop *loop, bool paused)
{
    loop->paused = paused;
    /* If the process exited while the kernel copies a request, that would fail. */
    while (paused && loop->receiving)
        g_usleep(100);
    if (!paused)
        watch_device(loop, true);
}

static int receive(struct taker *taker)
{
    struct bh_loop *loop = taker->loop;
    loop->receiving++;
    int rc = loop->paused ? -EAGAIN : fuse_session_receive_buf(loop->session, &taker->request);
    loop->receiving--;
    return rc == -EINTR ? -EAGAIN : rc;
}

/* By the thread that has set `polled`. */
static int poll_device(struct taker *taker)
{
    struct bh_loop *loop = taker->loop;
    int rc = receive(taker);
    while (rc == -EAGAIN && taker->spins && bh_spin_again(&loop->spin))
        rc = receive(taker);
    if (rc > 0)
        bh_spin_end(&loop->spin);
    loop->unanswered = rc <= 0;
    loop->polled = false;
    watch_device(loop, true);
    taker->holds_poll = taker->spins = false;
    return rc;
}

/*
 * After taking a request without polling. Two that came together made one event, so this wakes
 * another thread if need be; one that has set `polled` will look for itself.
 */
static void pass_on(struct bh_loop *loop)
{
    if (atomic_exchange(&loop->polled, true))
        return;
    if (loop->unanswered)
        bh_spin_end(&loop->spin);
    loop->unanswered = false;
    loop->polled = false;
    watch_device(loop, true);
}

/* Returns the request's size, or 0 or less once the session is over. */
static int await_request(struct taker *taker)
{
    struct bh_loop *loop = taker->loop;
    bool polls = taker->holds_poll;
    int rc = polls ? poll_device(taker) : receive(taker);
    if (polls && rc > 0)
        return rc;
    while (rc == -EAGAIN && !fuse_session_exited(loop->session)) {
        epoll_wait(loop->epoll_fd, &(struct epoll_event){0}, 1, -1);
        rc = receive(taker);
    }
    if (rc > 0)
        pass_on(loop);
    return rc;
}

/* Returns false if enough others are idle. */
static bool become_idle(struct taker *taker)
{
    struct bh_loop *loop = taker->loop;
    int idle = loop->idle;
    while (idle < IDLE_THREADS || taker->holds_poll)
        if (atomic_compare_exchange_weak(&loop->idle, &idle, idle + 1))
            return true;
    return false;
}

static void add_thread(struct bh_loop *loop)
{
    loop->idle++;
    if (!bh_workers_offer(loop->threads, loop))
        loop->idle--;
}

static void process(struct taker *taker)
{
    struct bh_loop *loop = taker->loop;
    loop->busy++;
    bh_ledger_begin_request(taker->tray.witness);
    fuse_session_process_buf(loop->session, &taker->request);
    bh_ledger_end_request(loop->mount->ledger);
    loop->busy--;
}

/* What it has changed may be in the volume, and not in the kernel's cache. */
static void refuse(struct taker *taker)
{
    const struct fuse_in_header *header = taker->request.mem;
    struct fuse_out_header reply = {.len = sizeof reply, .error = -EIO, .unique = header->unique};
    bool heard = write(taker->loop->device_fd, &reply, sizeof reply) > 0;
    taker->tray.witness->changed = false;
    if (heard)
        fuse_lowlevel_notify_inval_inode(taker->loop->session, header->nodeid, 0, 0);
}

static void take_orphan(struct taker *taker)
{
    taker->tray.witness->opened = 0;
    if (taker->tray.witness->changed) {
        refuse(taker);
        return;
    }
    taker->request.size = ((const struct fuse_in_header *)taker->request.mem)->len;
    bh_device_take(taker->loop->mount, taker->request.mem, taker->request.size);
    taker->repeats = true;
    process(taker);
    taker->repeats = false;
}

static void begin_request(struct bh_loop *loop)
{
    if (--loop->idle == 0 || bh_trays_have_orphans(loop->mount->trays))
        add_thread(loop);
}

static void take_requests(void *job, G_GNUC_UNUSED void *context)
{
    struct bh_loop *loop = job;
    struct taker taker = {.loop = loop};
    bool orphan = bh_trays_take(loop->mount->trays, &taker.tray);
    taker.request.mem = taker.tray.request;
    this_taker = &taker;
    if (orphan) {
        begin_request(loop);
        take_orphan(&taker);
    }

    int rc = 1;
    for (bool idle = !orphan || become_idle(&taker); idle && (rc = await_request(&taker)) > 0;
         idle = become_idle(&taker)) {
        begin_request(loop);
        taker.may_poll = rc <= BH_SPIN_MAX_BYTES;
        process(&taker);
    }
    if (rc <= 0) {
        fuse_session_exit(loop->session);
        eventfd_write(loop->stop_fd, 1);
    }
    this_taker = NULL;
    bh_trays_give_back(loop->mount->trays, &taker.tray);
}

void bh_loop_run(struct bh_mount *mount, void (*cut_off)(void *context), void *context)
{
    struct fuse_session *session = mount->session;
    struct bh_loop loop = {
        .mount = mount,
        .session = session,
        .spin.longer_ns = PROGRAM_WORK_NS,
        .device_fd = fuse_session_fd(session),
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .threads = bh_workers_new("fuse", BH_MOUNT_MAX_THREADS, take_requests, NULL),
    };
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    struct epoll_event level = {.events = EPOLLIN};
    bh_assert(fcntl(loop.device_fd, F_SETFL, O_NONBLOCK) == 0 &&
              epoll_ctl(loop.epoll_fd, EPOLL_CTL_ADD, loop.device_fd, &edge) == 0 &&
              epoll_ctl(loop.epoll_fd, EPOLL_CTL_ADD, loop.stop_fd, &level) == 0);

    /* libfuse's handlers end the session. The signals are let in only during the wait. */
    sigset_t none;
    sigemptyset(&none);
    while (!fuse_session_exited(session)) {
        /* At the start, and if the system had no thread to give when the last one became busy. */
        if (loop.idle == 0 || bh_trays_have_orphans(mount->trays))
            add_thread(&loop);
        struct pollfd watched[] = {{.fd = loop.stop_fd, .events = POLLIN},
                                   {.fd = mount->link_fd, .events = POLLIN}};
        if (ppoll(watched, 2, &(struct timespec){.tv_sec = 1}, &none) > 0 && watched[1].revents)
            bh_handover_listen(mount, &loop);
        mount->tick(mount);
    }
    bh_handover_end(mount);
    eventfd_write(loop.stop_fd, 1);
    /* A request may be waiting for a page whose read will never be taken. */
    for (uint64_t until_ms = bh_now_ms() + FINISH_MS; loop.busy && bh_now_ms() < until_ms;)
        g_usleep(1000);
    cut_off(context);
    bh_workers_free(loop.threads);
    close(loop.stop_fd);
    close(loop.epoll_fd);
}
