/*
 * A queue's reads are driven by the thread that is in a call on it, so that no read costs a
 * wake-up. When the program has not called for a moment, a stand-in thread drives them. Whatever
 * may block goes to workers.
 */
#include "client/lib/fetcher.h"
#include "client/lib/file.h"
#include "common/clock.h"
#include "common/workers.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define WORKER_THREADS 16
#define NEGLECT_MS 2 /* after which the stand-in takes over */

struct slot {
    struct bh_fetch read; /* first, so that the fetcher hands back the slot */
    GList link;
    struct bulkhead_request request;
    int64_t result;
    uint64_t handed_ms; /* a read's, to the workers */
};

struct bulkhead_queue {
    struct bh_entry_head head;
    struct bulkhead_volume *volume;
    uint32_t depth;
    struct bh_workers *readers;
    struct bh_workers *syncers;
    struct bh_workers *writer; /* one thread, which keeps a stream of writes in order */
    pthread_t stand_in;
    int wake_fd; /* ends the driver's wait */

    _Atomic uint64_t calls; /* twice the program's, and one more during a call */
    atomic_bool reading;    /* the last driver left the fetcher busy */
    atomic_bool woken;      /* wake_fd is, or is about to be, readable */
    atomic_bool parked;     /* the stand-in sleeps until it is signalled */
    atomic_bool closing;

    pthread_mutex_t drive; /* whoever holds it is the driver, and has what follows */
    struct bh_fetcher *fetcher;
    uint64_t polled_ms;
    struct slot *slots;
    uint32_t touched; /* slots that have ever been used */
    uint32_t used;
    GQueue spare;
    GQueue ready;

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t unparked;
    GQueue finished; /* by workers */
};

static void wake_driver(struct bulkhead_queue *queue)
{
    if (!atomic_exchange(&queue->woken, true))
        eventfd_write(queue->wake_fd, 1);
}

static void run_slot(void *job, void *context)
{
    struct slot *slot = job;
    struct bulkhead_queue *queue = context;
    const struct bulkhead_request *request = &slot->request;
    struct bh_actor actor = bh_actor_of(queue->volume);
    actor.stop = &queue->closing;
    actor.caller.asked_ms = slot->handed_ms;
    if (request->op == BULKHEAD_OP_READ)
        slot->result = bh_file_read(&actor, request->file, request->buffer, request->length,
                                    request->offset, slot->read.done);
    else if (request->op == BULKHEAD_OP_WRITE)
        slot->result =
            bh_file_write(&actor, request->file, request->buffer, request->length, request->offset);
    else if (queue->closing)
        slot->result = -EINTR;
    else
        slot->result = bh_client_sync_file(actor.client, &actor.caller, request->file->handle);
    bh_file_unref(g_steal_pointer(&slot->request.file));

    pthread_mutex_lock(&queue->lock);
    g_queue_push_tail_link(&queue->finished, &slot->link);
    pthread_mutex_unlock(&queue->lock);
    wake_driver(queue);
}

static void take_fetched(struct bulkhead_queue *queue)
{
    for (struct bh_fetch *read; (read = bh_fetcher_next(queue->fetcher));) {
        struct slot *slot = (struct slot *)read;
        if (!read->served) {
            slot->handed_ms = bh_now_ms();
            bh_workers_push(queue->readers, slot);
            continue;
        }
        slot->result = (int64_t)read->done;
        bh_file_unref(g_steal_pointer(&slot->request.file));
        g_queue_push_tail_link(&queue->ready, &slot->link);
    }
}

/* A worker that finds `woken` still set has added its slot before the look that follows. */
static void take_finished(struct bulkhead_queue *queue)
{
    eventfd_t count;
    if (!queue->woken || eventfd_read(queue->wake_fd, &count) < 0)
        return;
    queue->woken = false;
    pthread_mutex_lock(&queue->lock);
    while (queue->finished.head)
        g_queue_push_tail_link(&queue->ready, g_queue_pop_head_link(&queue->finished));
    pthread_mutex_unlock(&queue->lock);
}

/* One round, which may end early. */
static void drive(struct bulkhead_queue *queue, uint32_t timeout_ms)
{
    if (bh_fetcher_is_busy(queue->fetcher))
        bh_fetcher_poll(queue->fetcher, queue->wake_fd, timeout_ms);
    else if (timeout_ms)
        poll(&(struct pollfd){queue->wake_fd, POLLIN, 0}, 1, (int)MIN(timeout_ms, INT_MAX));
    queue->polled_ms = bh_now_ms();
    take_fetched(queue);
    take_finished(queue);
}

static void stand_in_for(struct bulkhead_queue *queue, uint64_t calls)
{
    if (pthread_mutex_trylock(&queue->drive) != 0)
        return;
    while (queue->calls == calls && !queue->closing && bh_fetcher_is_busy(queue->fetcher))
        drive(queue, UINT32_MAX);
    queue->reading = bh_fetcher_is_busy(queue->fetcher);
    pthread_mutex_unlock(&queue->drive);
}

/* With the lock. Sleeps until a call leaves reads behind. */
static void park(struct bulkhead_queue *queue, uint64_t calls)
{
    queue->parked = true;
    while (queue->parked && queue->calls == calls && !queue->closing)
        pthread_cond_wait(&queue->unparked, &queue->lock);
    queue->parked = false;
}

/* While the program keeps calling, it only looks now and then, which costs the program nothing. */
static void *run_stand_in(void *context)
{
    struct bulkhead_queue *queue = context;
    while (!queue->closing) {
        uint64_t calls = queue->calls;
        g_usleep(NEGLECT_MS * G_TIME_SPAN_MILLISECOND);
        if (queue->calls != calls)
            continue;
        if (calls % 2 == 0 && queue->reading) {
            stand_in_for(queue, calls);
        } else {
            pthread_mutex_lock(&queue->lock);
            park(queue, calls);
            pthread_mutex_unlock(&queue->lock);
        }
    }
    return NULL;
}

static void unpark(struct bulkhead_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->parked = false;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->unparked);
}

/* Makes this thread the driver. */
static int begin_call(const struct bh_gate_call *call, struct bulkhead_queue *queue)
{
    int rc = bh_entry_check(call, queue, BH_ENTRY_QUEUE);
    if (rc < 0)
        return rc;
    if (atomic_fetch_or(&queue->calls, 1) % 2)
        return bh_fail(bh_entry_error(), -EBUSY,
                       "another thread is using the queue: give each thread its own");
    if (pthread_mutex_trylock(&queue->drive) != 0) {
        wake_driver(queue);
        pthread_mutex_lock(&queue->drive);
    }
    if (!bh_fetcher_is_busy(queue->fetcher))
        queue->polled_ms = bh_now_ms();
    return 0;
}

static void end_call(struct bulkhead_queue *queue)
{
    /* Calls that never wait keep the stand-in away, and so must do its work. */
    if (bh_fetcher_is_busy(queue->fetcher) && bh_now_ms() > queue->polled_ms + NEGLECT_MS)
        drive(queue, 0);
    bool reading = bh_fetcher_is_busy(queue->fetcher);
    queue->reading = reading;
    pthread_mutex_unlock(&queue->drive);
    queue->calls++;
    if (reading && queue->parked)
        unpark(queue);
}

static int check_request(const struct bulkhead_queue *queue, const struct bulkhead_request *request)
{
    const struct bulkhead_file *file = request->file;
    if (request->op < BULKHEAD_OP_READ || request->op > BULKHEAD_OP_FSYNC || request->flags ||
        request->reserved[0] || request->reserved[1])
        return -EINVAL;
    if (!file || file->head.kind != BH_ENTRY_FILE)
        return -EBADF;
    if (file->head.generation != queue->head.generation)
        return -ENOTCONN;
    if (file->volume != queue->volume)
        return -EXDEV;
    if (request->op == BULKHEAD_OP_FSYNC)
        return 0;
    return bh_file_check_io(file, request->op == BULKHEAD_OP_WRITE, request->buffer,
                            request->length, request->offset);
}

static void start_request(struct bulkhead_queue *queue, const struct bulkhead_request *request)
{
    struct slot *slot = queue->spare.head ? g_queue_pop_head_link(&queue->spare)->data
                                          : &queue->slots[queue->touched++];
    queue->used++;
    *slot = (struct slot){
        .link.data = slot, .request = *request, .result = check_request(queue, request)};
    if (slot->result < 0) {
        slot->request.file = NULL;
        g_queue_push_tail_link(&queue->ready, &slot->link);
        return;
    }
    struct bulkhead_file *file = request->file;
    file->references++;
    if (request->op == BULKHEAD_OP_READ) {
        slot->read = (struct bh_fetch){file->handle, request->buffer, request->length,
                                       .offset = request->offset};
        bh_fetcher_add(queue->fetcher, &slot->read);
    } else {
        bool syncs = request->op == BULKHEAD_OP_FSYNC || (file->write_flags & BH_IO_SYNC);
        bh_workers_push(syncs ? queue->syncers : queue->writer, slot);
    }
}

int bulkhead_submit(struct bulkhead_queue *queue, const struct bulkhead_request *requests,
                    uint32_t count)
{
    BH_ENTRY;
    if (count && !requests)
        return bh_entry_refuse("the requests are NULL");
    int rc = begin_call(&call, queue);
    if (rc < 0)
        return rc;
    count = MIN(count, queue->depth - queue->used);
    for (uint32_t i = 0; i < count; i++)
        start_request(queue, &requests[i]);
    bh_fetcher_send(queue->fetcher);
    take_fetched(queue);
    end_call(queue);
    return (int)count;
}

static void await(struct bulkhead_queue *queue, uint32_t minimum, int timeout_ms)
{
    /* One more, since the present millisecond is partly over. */
    uint64_t now_ms = bh_now_ms();
    uint64_t until_ms = timeout_ms < 0 ? UINT64_MAX : now_ms + (uint64_t)timeout_ms + 1;
    if (!minimum || !timeout_ms)
        until_ms = now_ms;
    take_finished(queue);
    while (queue->ready.length < MIN(MAX(minimum, 1), queue->used)) {
        drive(queue, (uint32_t)MIN(until_ms - now_ms, UINT32_MAX));
        now_ms = queue->polled_ms;
        if (now_ms >= until_ms)
            break;
    }
}

int bulkhead_wait(struct bulkhead_queue *queue, struct bulkhead_completion *completions,
                  uint32_t minimum, uint32_t capacity, int timeout_ms)
{
    BH_ENTRY;
    if (!completions || !capacity || minimum > capacity || timeout_ms < -1)
        return bh_entry_refuse("give room for at least one completion and for the minimum, and a "
                               "timeout of -1 or more");
    int rc = begin_call(&call, queue);
    if (rc < 0)
        return rc;
    await(queue, minimum, timeout_ms);
    uint32_t count = MIN(queue->ready.length, capacity);
    for (uint32_t i = 0; i < count; i++) {
        struct slot *slot = g_queue_pop_head_link(&queue->ready)->data;
        completions[i] = (struct bulkhead_completion){slot->request.tag, slot->result, {0}};
        g_queue_push_head_link(&queue->spare, &slot->link);
    }
    queue->used -= count;
    end_call(queue);
    return (int)count;
}

static uint32_t count_unmet(const GQueue *slots)
{
    uint32_t count = 0;
    for (const GList *link = slots->head; link; link = link->next) {
        const struct slot *slot = link->data;
        if (slot->request.op == BULKHEAD_OP_WRITE)
            count += slot->result < 0 || (uint64_t)slot->result < slot->request.length;
        else if (slot->request.op == BULKHEAD_OP_FSYNC)
            count += slot->result < 0;
    }
    return count;
}

/* Once the stand-in is gone. Returns as bh_queue_free. */
static uint32_t destroy(struct bulkhead_queue *queue)
{
    bh_workers_free(queue->writer);
    bh_workers_free(queue->syncers);
    bh_workers_free(queue->readers);
    uint32_t unmet = count_unmet(&queue->ready) + count_unmet(&queue->finished);
    bh_fetcher_free(queue->fetcher);
    for (uint32_t i = 0; i < queue->touched; i++)
        if (queue->slots[i].request.file)
            bh_file_unref(queue->slots[i].request.file);
    close(queue->wake_fd);
    pthread_cond_destroy(&queue->unparked);
    pthread_mutex_destroy(&queue->lock);
    pthread_mutex_destroy(&queue->drive);
    g_free(queue->slots);
    g_free(queue);
    return unmet;
}

static int open_queue(struct bulkhead_volume *volume, uint32_t depth,
                      struct bulkhead_queue **result)
{
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return -errno;
    struct bulkhead_queue *queue = g_new0(struct bulkhead_queue, 1);
    queue->volume = volume;
    queue->depth = depth;
    queue->wake_fd = wake_fd;
    queue->slots = g_new(struct slot, depth);
    queue->fetcher = bh_fetcher_new(volume->client);
    queue->readers = bh_workers_new("bh-queue-read", WORKER_THREADS, run_slot, queue);
    queue->syncers = bh_workers_new("bh-queue-sync", WORKER_THREADS, run_slot, queue);
    queue->writer = bh_workers_new("bh-queue-write", 1, run_slot, queue);
    pthread_mutex_init(&queue->drive, NULL);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->unparked, NULL);
    int rc = bh_workers_start(queue->readers) ?: bh_workers_start(queue->syncers);
    if (rc == 0)
        rc = bh_workers_start(queue->writer);
    if (rc == 0)
        rc = bh_thread_start(&queue->stand_in, "bh-queue", run_stand_in, queue);
    if (rc < 0) {
        destroy(queue);
        return rc;
    }
    bh_volume_add(volume, &volume->queues, &queue->head, BH_ENTRY_QUEUE);
    *result = queue;
    return 0;
}

int bulkhead_queue_open(struct bulkhead_volume *volume, uint32_t depth,
                        struct bulkhead_queue **queue)
{
    BH_ENTRY;
    if (queue)
        *queue = NULL;
    int rc = bh_entry_check(&call, volume, BH_ENTRY_VOLUME);
    if (rc < 0)
        return rc;
    if (!queue || !depth || depth > BULKHEAD_MAX_DEPTH)
        return bh_entry_refuse("give a depth from 1 to 65536, and a place for the handle");
    rc = open_queue(volume, depth, queue);
    if (rc == -EAGAIN)
        return bh_fail(bh_entry_error(), rc,
                       "cannot start a queue's threads: raise 'ulimit -u' or the container's limit "
                       "on processes");
    return (int)bh_entry_result(rc, "open a queue", NULL);
}

uint32_t bh_queue_free(struct bulkhead_queue *queue)
{
    bh_volume_remove(queue->volume, &queue->volume->queues, &queue->head);
    queue->closing = true;
    wake_driver(queue);
    unpark(queue);
    pthread_join(queue->stand_in, NULL);
    return destroy(queue);
}

int bulkhead_queue_close(struct bulkhead_queue *queue)
{
    BH_ENTRY;
    int rc = begin_call(&call, queue);
    if (rc < 0)
        return rc;
    pthread_mutex_unlock(&queue->drive);
    return bh_entry_unmet(bh_queue_free(queue));
}
