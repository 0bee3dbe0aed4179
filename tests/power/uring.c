/*
 * The kernel's side of an io_uring, in memory, so that its operations pass through the recorder.
 * As the kernel may, it carries them out in any order, and reports each some turns later.
 */
#include "common/error.h"
#include "tests/power/hooks.h"

#include <liburing.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRIES 256

struct operation {
    struct io_uring_sqe entry;
    bool performed;
    int result;
};

struct kernel {
    struct io_uring_sqe submissions[ENTRIES];
    unsigned submission_head, completion_head, completion_tail;
    GArray *operations;
};

int uring_init(unsigned entries, struct io_uring *ring, struct io_uring_params *parameters)
    WRAPS(io_uring_queue_init_params);
void uring_exit(struct io_uring *ring) WRAPS(io_uring_queue_exit);
int uring_submit(struct io_uring *ring) WRAPS(io_uring_submit);
int uring_submit_and_wait(struct io_uring *ring, unsigned wanted) WRAPS(io_uring_submit_and_wait);
ssize_t real_pread(int fd, void *data, size_t length, off_t offset) WRAPPED(pread);

int uring_init(unsigned entries, struct io_uring *ring, struct io_uring_params *parameters)
{
    (void)entries;
    (void)parameters;
    struct kernel *kernel = g_new0(struct kernel, 1);
    kernel->operations = g_array_new(false, false, sizeof(struct operation));
    *ring = (struct io_uring){.sq = {.khead = &kernel->submission_head,
                                     .sqes = kernel->submissions,
                                     .ring_ptr = kernel,
                                     .ring_mask = ENTRIES - 1,
                                     .ring_entries = ENTRIES},
                              .cq = {.khead = &kernel->completion_head,
                                     .ktail = &kernel->completion_tail,
                                     .cqes = g_new0(struct io_uring_cqe, ENTRIES),
                                     .ring_mask = ENTRIES - 1,
                                     .ring_entries = ENTRIES}};
    return 0;
}

void uring_exit(struct io_uring *ring)
{
    struct kernel *kernel = ring->sq.ring_ptr;
    g_array_unref(kernel->operations);
    g_free(kernel);
    g_free(ring->cq.cqes);
}

int uring_submit(struct io_uring *ring)
{
    struct kernel *kernel = ring->sq.ring_ptr;
    int count = 0;
    for (; kernel->submission_head != ring->sq.sqe_tail; kernel->submission_head++, count++) {
        struct operation taken = {.entry = kernel->submissions[kernel->submission_head % ENTRIES]};
        g_array_append_val(kernel->operations, taken);
    }
    return count;
}

static bool sync_is_skipped(const struct io_uring_sqe *entry)
{
    struct stat status;
    bh_assert(fstat(entry->fd, &status) == 0);
    if (S_ISDIR(status.st_mode))
        return hooks.flaw == FLAW_NO_DIRECTORY_SYNC;
    return hooks.flaw == FLAW_NO_DATA_SYNC && entry->fsync_flags & IORING_FSYNC_DATASYNC;
}

static int perform(const struct io_uring_sqe *entry)
{
    bh_assert(entry->flags == 0);
    void *buffer = (void *)(uintptr_t)entry->addr;
    ssize_t result;
    if (entry->opcode == IORING_OP_READ) {
        result = real_pread(entry->fd, buffer, entry->len, entry->off);
    } else if (entry->opcode == IORING_OP_WRITE) {
        result = pwrite(entry->fd, buffer, entry->len, entry->off);
    } else {
        bh_assert(entry->opcode == IORING_OP_FSYNC);
        result = sync_is_skipped(entry) ? 0 : fsync(entry->fd);
    }
    return result < 0 ? -errno : (int)result;
}

int uring_submit_and_wait(struct io_uring *ring, unsigned wanted)
{
    struct kernel *kernel = ring->sq.ring_ptr;
    int count = uring_submit(ring);
    GArray *operations = kernel->operations;
    while (io_uring_cq_ready(ring) < wanted ||
           (operations->len > 0 && g_rand_boolean(hooks.ring_order))) {
        bh_assert(operations->len > 0 && io_uring_cq_ready(ring) < ENTRIES);
        guint index = g_rand_int_range(hooks.ring_order, 0, (int32_t)operations->len);
        struct operation *next = &g_array_index(operations, struct operation, index);
        if (!next->performed) {
            next->result = perform(&next->entry);
            next->performed = true;
            continue;
        }
        struct io_uring_cqe *event = &ring->cq.cqes[kernel->completion_tail++ % ENTRIES];
        event->user_data = next->entry.user_data;
        event->res = next->result;
        g_array_remove_index_fast(operations, index);
    }
    return count;
}
