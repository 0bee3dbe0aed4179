#include "mds/family/space.h"

#include "common/op.h"

#include <errno.h>
#include <glib.h>

#define MARGIN_MAX_BYTES (256U << 20)
#define CLAIM_MAX_BYTES (UINT64_C(1) << 36)
#define REPORTED_MS 2000 /* from a node's write to the figure here */
#define STORED_MS 2000   /* from a client's write to the node's */
#define BUCKET_MS 250
#define BUCKETS 64

_Static_assert(BH_SPACE_GRANT_MS + STORED_MS + REPORTED_MS < (BUCKETS - 1) * BUCKET_MS, "it fits");

/* Bytes, by when they stop counting. */
struct ledger {
    struct bucket {
        uint64_t number;
        uint64_t bytes;
    } buckets[BUCKETS];
};

static GMutex lock;
static GHashTable *ledgers; /* lock; by StorageSet */
static _Atomic uint32_t sharers = 1;

uint64_t bh_space_usable(uint64_t capacity_bytes, uint64_t free_bytes)
{
    uint64_t margin_bytes = MIN(capacity_bytes / 12, MARGIN_MAX_BYTES);
    return free_bytes - MIN(free_bytes, margin_bytes);
}

void bh_space_share(uint32_t mds_count)
{
    sharers = MAX(mds_count, 1);
}

static struct ledger *ledger_of(uint32_t storageset)
{
    if (!ledgers)
        ledgers = g_hash_table_new(NULL, NULL);
    struct ledger *ledger = g_hash_table_lookup(ledgers, GUINT_TO_POINTER(storageset));
    if (!ledger) {
        ledger = g_new0(struct ledger, 1);
        g_hash_table_insert(ledgers, GUINT_TO_POINTER(storageset), ledger);
    }
    return ledger;
}

static struct bucket *bucket_of(struct ledger *ledger, uint64_t until_ms)
{
    return &ledger->buckets[until_ms / BUCKET_MS % BUCKETS];
}

static void add(struct ledger *ledger, struct bh_promise promise)
{
    struct bucket *bucket = bucket_of(ledger, promise.until_ms);
    if (bucket->number != promise.until_ms / BUCKET_MS)
        *bucket = (struct bucket){promise.until_ms / BUCKET_MS, 0};
    bucket->bytes += promise.bytes;
}

static void withdraw(struct ledger *ledger, struct bh_promise promise)
{
    struct bucket *bucket = bucket_of(ledger, promise.until_ms);
    if (bucket->number == promise.until_ms / BUCKET_MS)
        bucket->bytes -= promise.bytes;
}

static uint64_t outstanding(const struct ledger *ledger, uint64_t now_ms)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < BUCKETS; i++)
        bytes += ledger->buckets[i].number >= now_ms / BUCKET_MS ? ledger->buckets[i].bytes : 0;
    return bytes;
}

int64_t bh_space_grant(uint32_t storageset, uint64_t usable_bytes, const Bh__Reserve *request,
                       struct bh_promise *promise, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    struct ledger *ledger = ledger_of(storageset);
    withdraw(ledger, *promise);
    /* A client is believed only as far as it was promised, or it could starve other tenants. */
    uint64_t claimable = 2 * promise->bytes;
    uint64_t buffered = MIN(request->buffered_bytes, promise->bytes);
    if (now_ms < promise->until_ms)
        add(ledger,
            (struct bh_promise){MIN(request->stored_bytes, claimable), now_ms + REPORTED_MS});

    uint64_t share = usable_bytes / sharers;
    uint64_t available = share - MIN(share, outstanding(ledger, now_ms) + buffered);
    uint64_t least = MAX(request->least_bytes, 1);
    uint64_t granted = MIN(MIN(request->wanted_bytes, available / 4), BH_SPACE_GRANT_MAX_BYTES);
    granted = least <= MIN(available, BH_SPACE_GRANT_MAX_BYTES) ? MAX(granted, least) : 0;
    *promise = (struct bh_promise){MIN(buffered + granted, CLAIM_MAX_BYTES),
                                   now_ms + BH_SPACE_GRANT_MS + STORED_MS + REPORTED_MS};
    add(ledger, *promise);
    if (granted)
        return (int64_t)granted;
    return least <= share ? -EAGAIN : -ENOSPC;
}
