#include "client/fuse/trays.h"

#include "client/fuse/mount.h"

#include <linux/fuse.h>
#include <sys/mman.h>
#include <unistd.h>

#define TRAY_BYTES (BH_TRAY_PAGES * (size_t)getpagesize())
#define REQUEST_AT ((size_t)getpagesize() - BH_TRAY_HEAD_BYTES)

_Static_assert(BH_TRAY_PAGES > 257, "libfuse reads at most 256 pages and one for the header");
_Static_assert(BH_TRAY_HEAD_BYTES == sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in),
               "a write's data starts on a page, which makes copying and encrypting it cheaper");
_Static_assert(BH_MOUNT_MAX_THREADS <= BH_LEDGER_TRAYS, "each thread has a tray");

struct bh_trays {
    struct bh_ledger *ledger;
    GMutex lock;
    enum {
        FREE,
        TAKEN,
        ORPHANED
    } states[BH_LEDGER_TRAYS];
    atomic_uint orphans;
};

static off_t offset_of(uint32_t index)
{
    return (off_t)(BH_LEDGER_REQUESTS_AT + index * TRAY_BYTES);
}

int bh_trays_new(struct bh_ledger *ledger, struct bh_trays **made, struct bh_error *error)
{
    if (ftruncate(ledger->fd, offset_of(BH_LEDGER_TRAYS)) < 0)
        return bh_fail(error, -EIO, "cannot make the mount's ledger: %m; raise 'ulimit -f'");
    *made = g_new0(struct bh_trays, 1);
    (*made)->ledger = ledger;
    g_mutex_init(&(*made)->lock);
    return 0;
}

void bh_trays_free(struct bh_trays *trays)
{
    g_mutex_clear(&trays->lock);
    g_free(trays);
}

static void wipe(const struct bh_trays *trays, uint32_t index)
{
    bh_assert(fallocate(trays->ledger->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        offset_of(index), (off_t)TRAY_BYTES) == 0);
}

/*
 * Asks for the request's interrupt again, under its number plus one. The kernel knows only requests
 * that it waits for. If there was an interrupt, this daemon now gets it too.
 */
static bool is_awaited(int device_fd, const struct fuse_in_header *request)
{
    if (!request->unique || request->opcode == FUSE_INTERRUPT)
        return false;
    struct fuse_out_header again = {
        .len = sizeof again, .error = -EAGAIN, .unique = request->unique | 1};
    return write(device_fd, &again, sizeof again) > 0 || errno == EINVAL;
}

GArray *bh_trays_survey(struct bh_trays *trays, int device_fd, bool distrust)
{
    GArray *opened = g_array_new(false, false, sizeof(uint64_t));
    int fd = trays->ledger->fd;
    uint32_t count = MIN(trays->ledger->file->header.mount.request_trays, BH_LEDGER_TRAYS);
    for (uint32_t index = 0; index < count; index++) {
        struct fuse_in_header request;
        struct bh_witness witness;
        off_t at = offset_of(index);
        bh_assert(pread(fd, &request, sizeof request, at + (off_t)REQUEST_AT) == sizeof request &&
                  pread(fd, &witness, sizeof witness, at) == sizeof witness);
        if (!is_awaited(device_fd, &request)) {
            wipe(trays, index);
            continue;
        }
        uint64_t id = witness.opened;
        g_array_append_val(opened, id);
        /* The kernel would never ask again for a file to be closed. */
        witness.changed |=
            distrust && request.opcode != FUSE_RELEASE && request.opcode != FUSE_RELEASEDIR;
        bh_assert(pwrite(fd, &witness, sizeof witness, at) == sizeof witness);
        trays->states[index] = ORPHANED;
        trays->orphans++;
    }
    return opened;
}

bool bh_trays_have_orphans(const struct bh_trays *trays)
{
    return trays->orphans;
}

bool bh_trays_take(struct bh_trays *trays, struct bh_tray *tray)
{
    g_mutex_lock(&trays->lock);
    bool orphan = trays->orphans;
    uint32_t index = 0;
    while (trays->states[index] != (orphan ? ORPHANED : FREE))
        bh_assert(++index < BH_LEDGER_TRAYS);
    trays->states[index] = TAKEN;
    trays->orphans -= orphan;
    struct bh_ledger_mount *kept = &trays->ledger->file->header.mount;
    kept->request_trays = MAX(kept->request_trays, index + 1);
    g_mutex_unlock(&trays->lock);

    uint8_t *memory = mmap(NULL, TRAY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, trays->ledger->fd,
                           offset_of(index));
    bh_assert(memory != MAP_FAILED);
    *tray = (struct bh_tray){index, (struct bh_witness *)memory, memory + REQUEST_AT};
    return orphan;
}

void bh_trays_give_back(struct bh_trays *trays, const struct bh_tray *tray)
{
    munmap(tray->witness, TRAY_BYTES);
    wipe(trays, tray->index);
    g_mutex_lock(&trays->lock);
    trays->states[tray->index] = FREE;
    g_mutex_unlock(&trays->lock);
}
