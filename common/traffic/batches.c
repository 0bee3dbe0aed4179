#include "common/traffic/batches.h"

#define BATCH_LINES 4096
#define REPORT_LINES 8192 /* exceeded by one batch at most: about 1 MiB in all */

struct bh_batches {
    GHashTable *open; /* a set of struct bh_meter_line */
    GQueue sealed;    /* of GArray of those; the first has the serial after `forgotten` */
    size_t sealed_lines;
    uint64_t forgotten;
    uint64_t taken; /* as the realm last said */
};

struct bh_batches *bh_batches_new(void)
{
    struct bh_batches *batches = g_new0(struct bh_batches, 1);
    batches->open = g_hash_table_new_full(bh_meter_line_hash, bh_meter_line_equal, g_free, NULL);
    return batches;
}

void bh_batches_free(struct bh_batches *batches)
{
    g_hash_table_unref(batches->open);
    g_queue_clear_full(&batches->sealed, (GDestroyNotify)g_array_unref);
    g_free(batches);
}

void bh_batches_add(struct bh_batches *batches, const struct bh_meter_line *line)
{
    struct bh_meter_line key = {.id = line->id, .hour = line->hour};
    struct bh_meter_line *sum = g_hash_table_lookup(batches->open, &key);
    if (!sum && g_hash_table_size(batches->open) >= BH_BATCHES_MAX_LINES) {
        key.hour = 0;
        sum = g_hash_table_lookup(batches->open, &key);
    }
    if (!sum) {
        sum = g_memdup2(&key, sizeof key);
        g_hash_table_add(batches->open, sum);
    }
    bh_meter_add(sum->counts, line->counts, BH_METERS);
}

bool bh_batches_are_empty(const struct bh_batches *batches)
{
    return !batches->sealed.length && !g_hash_table_size(batches->open);
}

static void seal(struct bh_batches *batches)
{
    GArray *batch = NULL;
    GHashTableIter lines;
    g_hash_table_iter_init(&lines, batches->open);
    for (void *line; batches->sealed_lines < BH_BATCHES_MAX_LINES &&
                     g_hash_table_iter_next(&lines, &line, NULL);) {
        if (!batch || batch->len == BATCH_LINES) {
            batch = g_array_new(false, false, sizeof(struct bh_meter_line));
            g_queue_push_tail(&batches->sealed, batch);
        }
        g_array_append_vals(batch, line, 1);
        batches->sealed_lines++;
        g_hash_table_iter_remove(&lines);
    }
}

static Bh__TrafficBatch *describe(const GArray *lines, uint64_t serial)
{
    Bh__TrafficBatch *batch = g_new(Bh__TrafficBatch, 1);
    bh__traffic_batch__init(batch);
    batch->serial = serial;
    batch->lines = g_new(Bh__TrafficLine *, lines->len);
    for (guint i = 0; i < lines->len; i++) {
        const struct bh_meter_line *from = &g_array_index(lines, struct bh_meter_line, i);
        Bh__TrafficLine *line = g_new(Bh__TrafficLine, 1);
        bh__traffic_line__init(line);
        line->family = from->id.family;
        line->volume = from->id.volume;
        line->hour = from->hour;
        line->n_counts = BH_METERS;
        line->counts = g_memdup2(from->counts, sizeof from->counts);
        batch->lines[batch->n_lines++] = line;
    }
    return batch;
}

void bh_batches_fill(struct bh_batches *batches, Bh__TrafficReport *report)
{
    /* While the realm is away, counts stay open, where an hour takes only one line a volume. */
    if (report->last || batches->taken == batches->forgotten + batches->sealed.length)
        seal(batches);
    report->forgotten = batches->forgotten;
    report->batches = g_new(Bh__TrafficBatch *, batches->sealed.length);
    uint64_t serial = batches->forgotten;
    size_t lines = 0;
    for (const GList *at = batches->sealed.head; at && lines < REPORT_LINES; at = at->next) {
        const GArray *batch = at->data;
        if (++serial <= batches->taken)
            continue;
        report->batches[report->n_batches++] = describe(batch, serial);
        lines += batch->len;
    }
}

void bh_batches_acknowledge(struct bh_batches *batches, uint64_t taken, uint64_t durable)
{
    while (batches->forgotten < durable && batches->sealed.length) {
        g_autoptr(GArray) batch = g_queue_pop_head(&batches->sealed);
        batches->sealed_lines -= batch->len;
        batches->forgotten++;
    }
    batches->taken = CLAMP(taken, batches->forgotten, batches->forgotten + batches->sealed.length);
}
