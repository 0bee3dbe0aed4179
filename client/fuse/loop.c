/*
 * Idle threads sleep in epoll, which wakes the warmest. After a small request one thread polls the
 * device instead, with epoll's watch switched off, so that a program that makes one call after
 * another wakes nobody.
 */
#include "client/fuse/loop.h"

#include "common/clock.h"
#include "common/spin.h"
#include "common/workers.h"

#include <glib.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define IDLE_THREADS 16
#define FINISH_MS 2000
/* Between two calls a program works too, or the kernel faults its buffer in. */
#define PROGRAM_WORK_NS 450000

/* libfuse reads at most 256 pages and one for the header. */
#define REQUEST_BYTES (257 * (size_t)getpagesize())
#define WRITE_HEADER_BYTES (sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))

struct loop {
    struct fuse_session *session;
    int device_fd;
    int epoll_fd;
    int stop_fd;
    struct bh_workers *threads;
    atomic_int idle; /* threads that have no request, started or not */
    atomic_int busy;
    atomic_bool polled;
    struct bh_spin spin; /* of the thread that set `polled` */
    bool unanswered;     /* likewise: the wait that it times went on in epoll */
};

struct taker {
    struct loop *loop;
    struct fuse_buf request;
    bool may_poll;
    bool holds_poll; /* it set `polled` */
    bool spins;      /* and the watch is off */
};

static _Thread_local struct taker *this_taker;

/* Switching it on also wakes a thread if a request is waiting. */
static void watch_device(struct loop *loop, bool on)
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

static int receive(struct taker *taker)
{
    int rc = fuse_session_receive_buf(taker->loop->session, &taker->request);
    return rc == -EINTR ? -EAGAIN : rc;
}

/* By the thread that has set `polled`. */
static int poll_device(struct taker *taker)
{
    struct loop *loop = taker->loop;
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
static void pass_on(struct loop *loop)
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
    struct loop *loop = taker->loop;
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
    struct loop *loop = taker->loop;
    int idle = loop->idle;
    while (idle < IDLE_THREADS || taker->holds_poll)
        if (atomic_compare_exchange_weak(&loop->idle, &idle, idle + 1))
            return true;
    return false;
}

static void add_thread(struct loop *loop)
{
    loop->idle++;
    if (!bh_workers_offer(loop->threads, loop))
        loop->idle--;
}

static void take_requests(void *job, G_GNUC_UNUSED void *context)
{
    struct loop *loop = job;
    /* A write's data starts on a page, which makes copying and encrypting it cheaper. */
    size_t page_bytes = (size_t)getpagesize();
    uint8_t *memory = mmap(NULL, REQUEST_BYTES + page_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bh_assert(memory != MAP_FAILED);
    struct taker taker = {.loop = loop, .request.mem = memory + page_bytes - WRITE_HEADER_BYTES};
    this_taker = &taker;

    int rc;
    while ((rc = await_request(&taker)) > 0) {
        if (--loop->idle == 0)
            add_thread(loop);
        taker.may_poll = rc <= BH_SPIN_MAX_BYTES;
        loop->busy++;
        fuse_session_process_buf(loop->session, &taker.request);
        loop->busy--;
        if (!become_idle(&taker))
            break;
    }
    if (rc <= 0) {
        fuse_session_exit(loop->session);
        eventfd_write(loop->stop_fd, 1);
    }
    this_taker = NULL;
    munmap(memory, REQUEST_BYTES + page_bytes);
}

void bh_loop_run(struct fuse_session *session, void (*cut_off)(void *context), void *context)
{
    struct loop loop = {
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
        if (loop.idle == 0)
            add_thread(&loop);
        ppoll(&(struct pollfd){.fd = loop.stop_fd, .events = POLLIN}, 1,
              &(struct timespec){.tv_sec = 1}, &none);
    }
    eventfd_write(loop.stop_fd, 1);
    /* A request may be waiting for a page whose read will never be taken. */
    for (uint64_t until_ms = bh_now_ms() + FINISH_MS; loop.busy && bh_now_ms() < until_ms;)
        g_usleep(1000);
    cut_off(context);
    bh_workers_free(loop.threads);
    close(loop.stop_fd);
    close(loop.epoll_fd);
}
