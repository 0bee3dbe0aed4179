#include "client/core/ledger.h"

#include <glib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARK_PROBES 64
#define OBJECTS_BYTES (BH_LEDGER_RECORDS * sizeof(void *))

static _Thread_local struct bh_witness *this_witness;

static int map(int fd, struct bh_ledger **result, struct bh_error *error)
{
    void *file =
        mmap(NULL, sizeof(struct bh_ledger_file), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    void *objects = file == MAP_FAILED ? MAP_FAILED
                                       : mmap(NULL, OBJECTS_BYTES, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (objects == MAP_FAILED) {
        int rc = bh_fail(error, -ENOMEM, "cannot map the mount's ledger: %m; raise 'ulimit -v'");
        if (file != MAP_FAILED)
            munmap(file, sizeof(struct bh_ledger_file));
        close(fd);
        return rc;
    }
    *result = g_new(struct bh_ledger, 1);
    **result = (struct bh_ledger){.fd = fd, .file = file, .objects = objects};
    return 0;
}

int bh_ledger_create(struct bh_ledger **ledger, struct bh_error *error)
{
    int fd = memfd_create("bulkhead-ledger", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, BH_LEDGER_REQUESTS_AT) < 0) {
        int rc = bh_fail(error, -EIO, "cannot make the mount's ledger: %m; raise 'ulimit -f'");
        if (fd >= 0)
            close(fd);
        return rc;
    }
    int rc = map(fd, ledger, error);
    if (rc < 0)
        return rc;
    struct bh_ledger_header *header = &(*ledger)->file->header;
    header->magic = BH_LEDGER_MAGIC;
    header->version = BH_LEDGER_VERSION;
    header->records_end = 1;
    return 0;
}

int bh_ledger_open(int fd, struct bh_ledger **ledger, struct bh_error *error)
{
    struct bh_ledger_header header = {0};
    struct stat status;
    int rc = 0;
    if (pread(fd, &header, sizeof header, 0) != sizeof header || header.magic != BH_LEDGER_MAGIC)
        rc = bh_fail(error, -EBADMSG, "the mount's ledger is damaged: mount again");
    else if (header.version > BH_LEDGER_VERSION)
        rc = bh_fail(error, -EPROTONOSUPPORT,
                     "the mount's ledger has version %u, and this release knows up to %d: install "
                     "the newer client again, or unmount",
                     header.version, BH_LEDGER_VERSION);
    else if (fstat(fd, &status) < 0 || (uint64_t)status.st_size < BH_LEDGER_REQUESTS_AT ||
             !header.records_end || header.records_end > BH_LEDGER_RECORDS ||
             header.mount.init_bytes > sizeof header.mount.init)
        rc = bh_fail(error, -EBADMSG, "the mount's ledger is malformed: mount again");
    if (rc == 0)
        return map(fd, ledger, error);
    close(fd);
    return rc;
}

void bh_ledger_free(struct bh_ledger *ledger)
{
    if (!ledger)
        return;
    munmap(ledger->objects, OBJECTS_BYTES);
    munmap(ledger->file, sizeof *ledger->file);
    close(ledger->fd);
    g_free(ledger);
}

void bh_ledger_set_flag(struct bh_ledger *ledger, enum bh_ledger_flag flag, bool on)
{
    if (on)
        ledger->file->header.flags |= flag;
    else
        ledger->file->header.flags &= ~(uint32_t)flag;
}

bool bh_ledger_has_room(const struct bh_ledger *ledger)
{
    return !ledger || ledger->used < BH_LEDGER_OPEN_MAX;
}

uint32_t bh_ledger_add(struct bh_ledger *ledger, const struct bh_ledger_record *record)
{
    struct bh_ledger_file *file = ledger->file;
    uint32_t index = ledger->first_free;
    if (index)
        ledger->first_free = file->records[index].next;
    else
        index = (uint32_t)file->header.records_end++;
    bh_assert(index < BH_LEDGER_RECORDS);
    ledger->used++;

    struct bh_ledger_record filled = *record;
    filled.kind = BH_RECORD_FREE;
    filled.serial = file->records[index].serial + 1;
    file->records[index] = filled;
    file->records[index].kind = record->kind;
    return index;
}

static void put_by(struct bh_ledger *ledger, uint32_t index)
{
    ledger->file->records[index].next = ledger->first_free;
    ledger->first_free = index;
}

void bh_ledger_remove(struct bh_ledger *ledger, uint32_t index)
{
    ledger->file->records[index].kind = BH_RECORD_FREE;
    ledger->used--;
    put_by(ledger, index);
}

void bh_ledger_remove_chain(struct bh_ledger *ledger, uint32_t first)
{
    for (uint32_t next; first; first = next) {
        next = ledger->file->records[first].next;
        bh_ledger_remove(ledger, first);
    }
}

void bh_ledger_take_stock(struct bh_ledger *ledger)
{
    ledger->first_free = ledger->used = 0;
    for (uint32_t index = (uint32_t)ledger->file->header.records_end - 1; index > 0; index--) {
        if (ledger->file->records[index].kind == BH_RECORD_FREE)
            put_by(ledger, index);
        else
            ledger->used++;
    }
}

uint64_t bh_ledger_id(const struct bh_ledger *ledger, uint32_t index)
{
    return (uint64_t)ledger->file->records[index].serial << 32 | index;
}

uint32_t bh_ledger_find(const struct bh_ledger *ledger, uint64_t id)
{
    uint32_t index = (uint32_t)id;
    bool found = index < ledger->file->header.records_end &&
                 ledger->file->records[index].kind != BH_RECORD_FREE &&
                 bh_ledger_id(ledger, index) == id;
    return found ? index : 0;
}

static struct bh_ledger_mark *probe(struct bh_ledger *ledger, uint64_t ino, uint32_t step)
{
    uint64_t hash = ino * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BH_LEDGER_MARK_BITS);
    return &ledger->file->marks[(hash + step) % BH_LEDGER_MARKS];
}

struct bh_ledger_mark *bh_ledger_mark(struct bh_ledger *ledger, uint64_t ino)
{
    uint64_t committed = ledger->file->header.committed;
    for (uint32_t step = 0; step < MARK_PROBES; step++) {
        struct bh_ledger_mark *mark = probe(ledger, ino, step);
        if (mark->ino == ino)
            return mark;
        if (mark->change <= committed && !mark->error) {
            mark->ino = ino;
            return mark;
        }
    }
    return NULL;
}

void bh_ledger_clear_error(struct bh_ledger *ledger, uint64_t ino)
{
    for (uint32_t step = 0; step < MARK_PROBES; step++) {
        struct bh_ledger_mark *mark = probe(ledger, ino, step);
        if (mark->ino == ino)
            mark->error = 0;
    }
}

void bh_ledger_begin_request(struct bh_witness *witness)
{
    this_witness = witness;
}

void bh_ledger_end_request(struct bh_ledger *ledger)
{
    struct bh_witness *witness = g_steal_pointer(&this_witness);
    if (witness->opened)
        witness->opened = 0;
    if (witness->changed) {
        witness->changed = false;
        ledger->unanswered--;
    }
}

void bh_ledger_witness_open(uint64_t id)
{
    if (this_witness)
        this_witness->opened = id;
}

void bh_ledger_witness_change(struct bh_ledger *ledger)
{
    if (!this_witness || this_witness->changed)
        return;
    this_witness->changed = true;
    ledger->unanswered++;
}
