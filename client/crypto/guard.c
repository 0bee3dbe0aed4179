#include "client/crypto/guard.h"

#include "client/crypto/secret.h"
#include "common/log.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define SLAB_BYTES ((size_t)64 << 10) /* a multiple of any page size */
#define SMALLEST_BYTES ((size_t)32)
#define BINS 11 /* up to 32 KiB, which holds a TLS record; what is larger is queued ciphertext */
#define KEPT_BLOCKS 16
#define KEPT_BINS 7

struct block {
    size_t size_bytes;  /* as asked for */
    struct block *next; /* while it is free */
    _Alignas(16) char data[];
};

/* Slabs are never returned, so a bin is as large as its peak. */
static struct bin {
    _Alignas(64) pthread_mutex_t lock;
    struct block *free;
    GSList *slabs; /* which LeakSanitizer must reach, to see what OpenSSL points to */
} bins[BINS];

/* Each thread keeps a few small blocks, so that deriving a key or sealing a name takes no lock. */
static _Thread_local struct {
    bool registered;
    unsigned counts[KEPT_BINS];
    struct block *blocks[KEPT_BINS][KEPT_BLOCKS];
} kept;

static pthread_key_t thread_end;
static bool installed;
static atomic_bool holds_keys;
static atomic_bool partly_unlocked;

static void warn_if_unlocked(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (holds_keys && partly_unlocked && !atomic_flag_test_and_set(&warned))
        bh_log_warning(
            "keys may be swapped out, since no more memory can be locked: raise 'ulimit -l'");
}

static struct bin *bin_for(size_t size_bytes)
{
    if (size_bytes > (SMALLEST_BYTES << (BINS - 1)) - sizeof(struct block))
        return NULL;
    size_t beyond_smallest = (size_bytes + sizeof(struct block) - 1) / SMALLEST_BYTES;
    return &bins[beyond_smallest ? g_bit_storage(beyond_smallest) : 0];
}

static void refill(struct bin *bin)
{
    char *slab = aligned_alloc(SLAB_BYTES, SLAB_BYTES);
    if (!slab)
        return;
    bin->slabs = g_slist_prepend(bin->slabs, slab);
    if (!bh_secret_lock_pages(slab, SLAB_BYTES))
        partly_unlocked = true;
    warn_if_unlocked();
    for (size_t at = 0; at < SLAB_BYTES; at += SMALLEST_BYTES << (bin - bins)) {
        struct block *block = (struct block *)(slab + at);
        block->next = bin->free;
        bin->free = block;
    }
}

static struct block *take(struct bin *bin)
{
    ptrdiff_t index = bin - bins;
    if (index < KEPT_BINS && kept.counts[index])
        return kept.blocks[index][--kept.counts[index]];
    pthread_mutex_lock(&bin->lock);
    if (!bin->free)
        refill(bin);
    struct block *block = bin->free;
    if (block)
        bin->free = block->next;
    pthread_mutex_unlock(&bin->lock);
    return block;
}

static void share(struct bin *bin, struct block *block)
{
    pthread_mutex_lock(&bin->lock);
    block->next = bin->free;
    bin->free = block;
    pthread_mutex_unlock(&bin->lock);
}

static void give_back(struct bin *bin, struct block *block)
{
    ptrdiff_t index = bin - bins;
    if (!kept.registered)
        kept.registered = pthread_setspecific(thread_end, &kept) == 0;
    if (kept.registered && index < KEPT_BINS && kept.counts[index] < KEPT_BLOCKS)
        kept.blocks[index][kept.counts[index]++] = block;
    else
        share(bin, block);
}

/* If OpenSSL's own destructor frees more after this one, it is registered and run again. */
static void share_kept(G_GNUC_UNUSED void *unused)
{
    for (size_t i = 0; i < KEPT_BINS; i++)
        while (kept.counts[i])
            share(&bins[i], kept.blocks[i][--kept.counts[i]]);
    kept.registered = false;
}

static void *allocate(size_t size_bytes, G_GNUC_UNUSED const char *file, G_GNUC_UNUSED int line)
{
    struct bin *bin = bin_for(size_bytes);
    struct block *block = NULL;
    if (bin)
        block = take(bin);
    else if (size_bytes <= SIZE_MAX - sizeof *block)
        block = malloc(sizeof *block + size_bytes);
    if (!block)
        return NULL;
    block->size_bytes = size_bytes;
    return block->data;
}

static void release(void *memory, G_GNUC_UNUSED const char *file, G_GNUC_UNUSED int line)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    struct bin *bin = bin_for(block->size_bytes);
    if (!bin) {
        free(block);
        return;
    }
    explicit_bzero(memory, block->size_bytes);
    give_back(bin, block);
}

static void *resize(void *memory, size_t size_bytes, const char *file, int line)
{
    void *moved = size_bytes ? allocate(size_bytes, file, line) : NULL;
    if (moved && memory)
        memcpy(moved, memory, MIN(size_bytes, ((struct block *)memory - 1)->size_bytes));
    if (moved || !size_bytes)
        release(memory, file, line);
    return moved;
}

/* OpenSSL takes an allocator only before its first use, which may be in another constructor. */
__attribute__((constructor(101))) static void install_heap(void)
{
    for (size_t i = 0; i < BINS; i++)
        pthread_mutex_init(&bins[i].lock, NULL);
    installed = pthread_key_create(&thread_end, share_kept) == 0 &&
                CRYPTO_set_mem_functions(allocate, resize, release);
}

/*
 * A limit of 1 stops dumps to files and to pipes, where 0 stops only the first. PR_SET_DUMPABLE
 * stops all, but also hides the process from its own user, and `local down` must find its log.
 */
static void forbid_core_dumps(void)
{
    bool limited = setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}) == 0;
    g_autofree char *pattern = NULL;
    g_file_get_contents("/proc/sys/kernel/core_pattern", &pattern, NULL, NULL);
    if (!pattern || *pattern == '@' || (*pattern == '|' && !limited))
        prctl(PR_SET_DUMPABLE, 0);
}

void bh_guard_process(const struct bh_settings *settings)
{
    if (!settings->allow_core_dumps)
        forbid_core_dumps();
    if (!installed)
        bh_log_warning(
            "keys may be swapped out, since a preloaded library started OpenSSL first: remove it");
    holds_keys = true;
    warn_if_unlocked();
}
