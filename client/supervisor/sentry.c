#include "client/supervisor/sentry.h"

#include "client/core/ledger.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/workers.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define LOOK_US 50000
#define DROPPER_THREADS 256 /* since one file can keep a thread waiting */

/* Returns false if the term was renewed first. */
static bool outlast_term(const struct bh_ledger_header *header)
{
    uint64_t until_ms = header->term_until_ms;
    while (header->term_until_ms == until_ms && bh_now_ms() < until_ms)
        g_usleep(LOOK_US);
    return header->term_until_ms == until_ms;
}

static void drop_pages(void *ino, void *device_fd)
{
    struct {
        struct fuse_out_header header;
        struct fuse_notify_inval_inode_out body;
    } notice = {{.len = sizeof notice, .error = FUSE_NOTIFY_INVAL_INODE},
                {.ino = GPOINTER_TO_SIZE(ino)}};
    if (write(*(int *)device_fd, &notice, sizeof notice) < 0 && errno != ENOENT && errno != ENODEV)
        bh_log_warning("cannot drop the pages of a file: %m");
}

static void keep_watch(int device_fd, int ledger_fd)
{
    struct bh_ledger *ledger;
    if (bh_ledger_open(ledger_fd, &ledger, NULL) < 0 || !outlast_term(&ledger->file->header))
        return;
    struct bh_workers *droppers =
        bh_workers_new("page-dropper", DROPPER_THREADS, drop_pages, &device_fd);
    for (uint64_t index = 1; index < ledger->file->header.records_end; index++) {
        const struct bh_ledger_record *record = &ledger->file->records[index];
        uint64_t ino = record->subject;
        if (record->kind == BH_RECORD_PAGES && ino)
            bh_workers_push(droppers, GSIZE_TO_POINTER(ino));
    }
    bh_workers_free(droppers);
}

void bh_sentry_post(const struct bh_supervisor *supervisor)
{
    pid_t pid = fork();
    if (pid < 0)
        bh_log_warning("cached pages may outlive their leases, since no process can start: %m");
    if (pid != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Whoever is at the other end of any other descriptor must see the supervisor close it. */
    unsigned low = (unsigned)MIN(supervisor->device_fd, supervisor->ledger_fd);
    unsigned high = (unsigned)MAX(supervisor->device_fd, supervisor->ledger_fd);
    close_range(STDERR_FILENO + 1, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0U, 0);
    keep_watch(supervisor->device_fd, supervisor->ledger_fd);
    _exit(EXIT_SUCCESS);
}
