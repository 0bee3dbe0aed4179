#include "client/crypto/guard.h"

#include "client/crypto/secret.h"
#include "common/log.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define SLAB_BYTES ((size_t)64 << 10) /* a multiple of any page size */
#define SMALLEST_BYTES ((size_t)32)
#define BINS 11 /* up to 32 KiB, which holds a TLS record; what is larger is queued ciphertext */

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

static void *allocate(size_t size_bytes, G_GNUC_UNUSED const char *file, G_GNUC_UNUSED int line)
{
    struct bin *bin = bin_for(size_bytes);
    struct block *block = NULL;
    if (bin) {
        pthread_mutex_lock(&bin->lock);
        if (!bin->free)
            refill(bin);
        if ((block = bin->free))
            bin->free = block->next;
        pthread_mutex_unlock(&bin->lock);
    } else if (size_bytes <= SIZE_MAX - sizeof *block) {
        block = malloc(sizeof *block + size_bytes);
    }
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
    sodium_memzero(memory, block->size_bytes);
    pthread_mutex_lock(&bin->lock);
    block->next = bin->free;
    bin->free = block;
    pthread_mutex_unlock(&bin->lock);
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
    installed = CRYPTO_set_mem_functions(allocate, resize, release);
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
