#include "client/lib/fetcher.h"

#include "client/core/layout.h"
#include "client/core/state.h"
#include "common/size.h"

#define IN_FLIGHT_MAX_BYTES (8 * BH_MIB)
#define SIZES 9 /* of buffers: 1, 2, 4... units */
#define BUFFER_ALIGNMENT_BYTES 64

_Static_assert(1U << (SIZES - 1) == BH_SHARD_MAX_UNITS, "the largest buffer holds any stretch");

/* Stretches in flight that lie side by side in one chunk, or a spare buffer. */
struct piece {
    struct bh_stripe_task task; /* first, so that the reader hands back the piece */
    GList link;
    struct bh_fetch *read;
    uint64_t plan_start; /* within the read, of the stretches that were found together with it */
    struct bh_stretch stretch;
    struct bh_stretch *others; /* NULL unless in flight with more than the first */
    size_t other_count;
    unsigned size;
    _Alignas(BUFFER_ALIGNMENT_BYTES) uint8_t units[];
};

struct bh_fetcher {
    struct bh_stripe_reader *reader;
    struct bh_cipher *cipher;
    GQueue waiting; /* reads with pieces still to start */
    GQueue ended;

    /* Of the first waiting read: */
    GArray *stretches;
    size_t next_stretch;
    uint64_t plan_start;

    GQueue in_flight;
    GQueue spares[SIZES]; /* the last used first, since its memory is warm */
    size_t room_bytes;    /* for more buffers */
};

struct bh_fetcher *bh_fetcher_new(struct bh_client *client)
{
    struct bh_fetcher *fetcher = g_new0(struct bh_fetcher, 1);
    fetcher->reader = bh_stripe_reader_new(client->fleet);
    fetcher->cipher = bh_cipher_new(client->keys);
    fetcher->stretches = g_array_new(false, false, sizeof(struct bh_stretch));
    fetcher->room_bytes = IN_FLIGHT_MAX_BYTES;
    return fetcher;
}

static size_t bytes_of(unsigned size)
{
    return (size_t)BH_UNIT_BYTES << size;
}

static void free_first(struct bh_fetcher *fetcher, GQueue *pieces)
{
    struct piece *piece = g_queue_pop_head_link(pieces)->data;
    fetcher->room_bytes += bytes_of(piece->size);
    g_free(piece->others);
    g_aligned_free(piece);
}

void bh_fetcher_free(struct bh_fetcher *fetcher)
{
    bh_stripe_reader_free(fetcher->reader);
    while (fetcher->in_flight.head)
        free_first(fetcher, &fetcher->in_flight);
    for (size_t i = 0; i < SIZES; i++)
        while (fetcher->spares[i].head)
            free_first(fetcher, &fetcher->spares[i]);
    g_array_unref(fetcher->stretches);
    bh_cipher_free(fetcher->cipher);
    g_free(fetcher);
}

/* NULL until some piece in flight ends. */
static struct piece *take_piece(struct bh_fetcher *fetcher, uint32_t unit_count)
{
    unsigned size = unit_count > 1 ? g_bit_storage(unit_count - 1) : 0;
    bh_assert(size < SIZES);
    if (fetcher->spares[size].head)
        return g_queue_pop_head_link(&fetcher->spares[size])->data;
    for (size_t i = 0; i < SIZES; i++)
        while (fetcher->room_bytes < bytes_of(size) && fetcher->spares[i].head)
            free_first(fetcher, &fetcher->spares[i]);
    if (fetcher->room_bytes < bytes_of(size))
        return NULL;
    fetcher->room_bytes -= bytes_of(size);
    struct piece *piece =
        g_aligned_alloc(1, sizeof *piece + bytes_of(size), BUFFER_ALIGNMENT_BYTES);
    piece->link = (GList){.data = piece};
    piece->size = size;
    piece->others = NULL;
    return piece;
}

/* Leaves the read to the core from `start` on. */
static void hand_over(struct bh_fetch *read, uint64_t start)
{
    read->served = false;
    read->done = MIN(read->done, start);
}

static void release(struct bh_fetcher *fetcher, struct bh_fetch *read)
{
    if (!--read->holds)
        g_queue_push_tail_link(&fetcher->ended, &read->link);
}

/* Finds the read's next stretches. Returns false if it needs no more. */
static bool plan(struct bh_fetcher *fetcher, struct bh_fetch *read)
{
    g_array_set_size(fetcher->stretches, 0);
    fetcher->next_stretch = 0;
    fetcher->plan_start = read->planned;
    if (read->planned >= read->done)
        return false;
    uint64_t wanted = MIN(read->length - read->planned, BH_IO_MAX_BYTES);
    if (!bh_layout_find(read->handle, read->offset + read->planned, wanted, fetcher->stretches)) {
        hand_over(read, read->planned);
        return false;
    }
    for (size_t i = 0; i < fetcher->stretches->len; i++)
        read->planned += g_array_index(fetcher->stretches, struct bh_stretch, i).length;
    if (read->planned < fetcher->plan_start + wanted)
        read->done = read->planned; /* the file ends here */
    return fetcher->stretches->len > 0;
}

static int decrypt(struct bh_fetcher *fetcher, const struct bh_fetch *read,
                   const struct bh_stretch *stretch, const uint8_t *units)
{
    return bh_stretch_decrypt(stretch, fetcher->cipher, units,
                              read->buffer + (stretch->offset - read->offset));
}

/* Starts the first of them, and those that go on from it in its chunk. Returns how many. */
static size_t start_stretches(struct bh_fetcher *fetcher, struct bh_fetch *read,
                              const struct bh_stretch *stretches, size_t count)
{
    if (!stretches->unit_count) {
        decrypt(fetcher, read, stretches, NULL);
        return 1;
    }
    struct bh_stripe_range range = bh_stretch_range(stretches);
    size_t joined = 1;
    while (joined < count && bh_stretch_join(&range, &stretches[joined], BH_SHARD_MAX_UNITS))
        joined++;
    struct piece *piece = take_piece(fetcher, range.unit_count);
    if (!piece)
        return 0;
    piece->read = read;
    piece->plan_start = fetcher->plan_start;
    piece->stretch = *stretches;
    piece->other_count = joined - 1;
    piece->others = g_memdup2(stretches + 1, piece->other_count * sizeof *stretches);
    range.geometry = &piece->stretch.geometry;
    range.units = piece->units;
    piece->task.range = range;
    read->holds++;
    g_queue_push_tail_link(&fetcher->in_flight, &piece->link);
    bh_stripe_reader_add(fetcher->reader, &piece->task);
    return joined;
}

static void start_waiting(struct bh_fetcher *fetcher)
{
    while (fetcher->waiting.head) {
        struct bh_fetch *read = fetcher->waiting.head->data;
        if (fetcher->next_stretch == fetcher->stretches->len && !plan(fetcher, read)) {
            g_queue_pop_head_link(&fetcher->waiting);
            release(fetcher, read);
            continue;
        }
        size_t started = start_stretches(
            fetcher, read,
            &g_array_index(fetcher->stretches, struct bh_stretch, fetcher->next_stretch),
            fetcher->stretches->len - fetcher->next_stretch);
        if (!started)
            return;
        fetcher->next_stretch += started;
    }
}

void bh_fetcher_add(struct bh_fetcher *fetcher, struct bh_fetch *read)
{
    read->done = read->length;
    read->served = true;
    read->link = (GList){.data = read};
    read->planned = 0;
    read->holds = 1;
    g_queue_push_tail_link(&fetcher->waiting, &read->link);
    start_waiting(fetcher);
}

bool bh_fetcher_is_busy(const struct bh_fetcher *fetcher)
{
    return fetcher->in_flight.head != NULL;
}

static int decrypt_piece(struct bh_fetcher *fetcher, const struct piece *piece)
{
    int rc = decrypt(fetcher, piece->read, &piece->stretch, piece->units);
    for (size_t i = 0; rc == 0 && i < piece->other_count; i++)
        rc = decrypt(fetcher, piece->read, &piece->others[i],
                     bh_stretch_units(&piece->others[i], &piece->task.range));
    return rc;
}

static void take_pieces(struct bh_fetcher *fetcher)
{
    for (struct bh_stripe_task *task; (task = bh_stripe_reader_next(fetcher->reader));) {
        struct piece *piece = (struct piece *)task;
        if (task->result < 0 || decrypt_piece(fetcher, piece) < 0)
            hand_over(piece->read, piece->plan_start);
        g_free(g_steal_pointer(&piece->others));
        release(fetcher, piece->read);
        g_queue_unlink(&fetcher->in_flight, &piece->link);
        g_queue_push_head_link(&fetcher->spares[piece->size], &piece->link);
    }
    start_waiting(fetcher);
}

void bh_fetcher_send(struct bh_fetcher *fetcher)
{
    bh_stripe_reader_send(fetcher->reader);
}

void bh_fetcher_poll(struct bh_fetcher *fetcher, int wake_fd, uint32_t timeout_ms)
{
    bh_stripe_reader_poll(fetcher->reader, wake_fd, timeout_ms);
    take_pieces(fetcher);
}

struct bh_fetch *bh_fetcher_next(struct bh_fetcher *fetcher)
{
    GList *link = g_queue_pop_head_link(&fetcher->ended);
    return link ? link->data : NULL;
}
