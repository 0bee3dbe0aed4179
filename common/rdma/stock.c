#include "common/rdma/stock.h"

#include "proto/wire.h"

#include <stdatomic.h>
#include <sys/mman.h>

#define SLAB_PAGES (BH_SHARD_MAX_UNITS + 1)
#define SLAB_BYTES ((size_t)SLAB_PAGES * BH_UNIT_BYTES)

struct bh_rdma_slab {
    uint8_t *memory;
    struct ibv_mr *region;
    uint32_t free_pages;
    uint8_t used[SLAB_PAGES];
    GList link;
};

struct bh_rdma_shelf {
    struct bh_rdma_stock *stock;
    uint64_t node;
    struct ibv_pd *domain;
    uint32_t users; /* under the stock's lock, as is `link` */
    GList link;

    GMutex lock; /* for the slabs; taken after the stock's */
    GQueue slabs;
};

struct bh_rdma_stock {
    uint64_t most_slabs;
    _Atomic uint64_t slabs;
    GMutex lock;
    GQueue shelves; /* the next to give up a slab comes first */
};

struct bh_rdma_stock *bh_rdma_stock_new(uint64_t limit_bytes)
{
    struct bh_rdma_stock *stock = g_new0(struct bh_rdma_stock, 1);
    stock->most_slabs = limit_bytes / SLAB_BYTES;
    g_mutex_init(&stock->lock);
    return stock;
}

void bh_rdma_stock_free(struct bh_rdma_stock *stock)
{
    g_mutex_clear(&stock->lock);
    g_free(stock);
}

uint64_t bh_rdma_stock_registered_bytes(const struct bh_rdma_stock *stock)
{
    return stock->slabs * SLAB_BYTES;
}

/* The device has pinned the pages themselves, so even a failure leaves it nothing that is reused.
 */
static void free_slab(struct bh_rdma_stock *stock, struct bh_rdma_slab *slab)
{
    ibv_dereg_mr(slab->region);
    munmap(slab->memory, SLAB_BYTES);
    g_free(slab);
    stock->slabs--;
}

int bh_rdma_shelf_open(struct bh_rdma_stock *stock, struct ibv_context *verbs, uint64_t node,
                       struct bh_rdma_shelf **shelf, struct bh_error *error)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&stock->lock);
    for (GList *link = stock->shelves.head; link; link = link->next) {
        struct bh_rdma_shelf *each = link->data;
        if (each->node == node && each->domain->context == verbs) {
            each->users++;
            *shelf = each;
            return 0;
        }
    }
    struct ibv_pd *domain = ibv_alloc_pd(verbs);
    if (!domain)
        return bh_rdma_failure(errno, "make a protection domain", error);
    struct bh_rdma_shelf *made = g_new(struct bh_rdma_shelf, 1);
    *made = (struct bh_rdma_shelf){
        .stock = stock, .node = node, .domain = domain, .users = 1, .link.data = made};
    g_mutex_init(&made->lock);
    g_queue_push_tail_link(&stock->shelves, &made->link);
    *shelf = made;
    return 0;
}

void bh_rdma_shelf_close(struct bh_rdma_shelf *shelf)
{
    struct bh_rdma_stock *stock = shelf->stock;
    g_mutex_lock(&stock->lock);
    bool last = --shelf->users == 0;
    if (last)
        g_queue_unlink(&stock->shelves, &shelf->link);
    g_mutex_unlock(&stock->lock);
    if (!last)
        return;
    for (GList *link; (link = g_queue_pop_head_link(&shelf->slabs));)
        free_slab(stock, link->data);
    ibv_dealloc_pd(shelf->domain);
    g_mutex_clear(&shelf->lock);
    g_free(shelf);
}

struct ibv_pd *bh_rdma_shelf_domain(const struct bh_rdma_shelf *shelf)
{
    return shelf->domain;
}

static struct bh_rdma_slab *remove_idle(struct bh_rdma_shelf *shelf)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&shelf->lock);
    for (GList *link = shelf->slabs.tail; link; link = link->prev) {
        struct bh_rdma_slab *slab = link->data;
        if (slab->free_pages == SLAB_PAGES) {
            g_queue_unlink(&shelf->slabs, link);
            return slab;
        }
    }
    return NULL;
}

/* It is freed and not handed on, so that its old keys die and its old shards with them. */
static bool free_one_idle(struct bh_rdma_stock *stock)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&stock->lock);
    for (guint i = 0; i < stock->shelves.length; i++) {
        GList *link = g_queue_pop_head_link(&stock->shelves);
        g_queue_push_tail_link(&stock->shelves, link);
        struct bh_rdma_slab *slab = remove_idle(link->data);
        if (slab) {
            free_slab(stock, slab);
            return true;
        }
    }
    return false;
}

static bool carve(struct bh_rdma_slab *slab, uint32_t units, struct bh_rdma_buffer *buffer)
{
    uint32_t pages = units + 1;
    uint32_t run = 0;
    for (uint32_t page = 0; slab->free_pages >= pages && page < SLAB_PAGES; page++) {
        run = slab->used[page] ? 0 : run + 1;
        if (run < pages)
            continue;
        uint32_t first = page + 1 - pages;
        memset(slab->used + first, 1, pages);
        slab->free_pages -= pages;
        uint8_t *body = slab->memory + (size_t)(first + 1) * BH_UNIT_BYTES - units * sizeof(__le32);
        *buffer = (struct bh_rdma_buffer){body, slab->region->rkey, slab, first, pages};
        return true;
    }
    return false;
}

static int new_slab(struct ibv_pd *domain, struct bh_rdma_slab **slab, struct bh_error *error)
{
    uint8_t *memory =
        mmap(NULL, SLAB_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return bh_rdma_failure(errno, "map a buffer", error);
    /* A fork would copy pinned pages at once, and before Linux 5.12 take them from the parent. */
    madvise(memory, SLAB_BYTES, MADV_DONTFORK);
    struct ibv_mr *region = ibv_reg_mr(domain, memory, SLAB_BYTES,
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                           IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    if (!region) {
        int rc = bh_rdma_failure(errno, "register a buffer", error);
        munmap(memory, SLAB_BYTES);
        return rc;
    }
    *slab = g_new(struct bh_rdma_slab, 1);
    **slab = (struct bh_rdma_slab){memory, region, SLAB_PAGES, .link.data = *slab};
    return 0;
}

int bh_rdma_shelf_take(struct bh_rdma_shelf *shelf, uint32_t units, bool urgent,
                       struct bh_rdma_buffer *buffer, struct bh_error *error)
{
    bh_assert(units <= BH_SHARD_MAX_UNITS);
    bool found = false;
    g_mutex_lock(&shelf->lock);
    for (GList *link = shelf->slabs.head; link && !found; link = link->next)
        found = carve(link->data, units, buffer);
    g_mutex_unlock(&shelf->lock);
    if (found)
        return 0;

    struct bh_rdma_stock *stock = shelf->stock;
    struct bh_rdma_slab *slab = NULL;
    int rc = -EAGAIN;
    if (++stock->slabs <= stock->most_slabs || free_one_idle(stock) || urgent)
        while ((rc = new_slab(shelf->domain, &slab, error)) == -ENOMEM && free_one_idle(stock))
            continue;
    if (!slab) {
        stock->slabs--;
        return urgent ? rc : -EAGAIN;
    }
    carve(slab, units, buffer);
    g_mutex_lock(&shelf->lock);
    g_queue_push_tail_link(&shelf->slabs, &slab->link);
    g_mutex_unlock(&shelf->lock);
    return 0;
}

void bh_rdma_shelf_give(struct bh_rdma_shelf *shelf, const struct bh_rdma_buffer *buffer)
{
    struct bh_rdma_slab *slab = buffer->slab;
    g_mutex_lock(&shelf->lock);
    memset(slab->used + buffer->first_page, 0, buffer->pages);
    slab->free_pages += buffer->pages;
    bool idle = slab->free_pages == SLAB_PAGES;
    g_mutex_unlock(&shelf->lock);
    if (idle && shelf->stock->slabs > shelf->stock->most_slabs)
        free_one_idle(shelf->stock);
}
