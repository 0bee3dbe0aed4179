#include "tests/unit/mds/support_compact.h"

#include "common/size.h"
#include "common/stripe.h"
#include "mds/family/chunks.h"
#include "mds/family/extents.h"
#include "mds/family/ops.h"
#include "mds/family/reclaim.h"

#include <sys/stat.h>

#define FIRST_INO 10
#define WIDTH (YARD_DATA_SHARDS + 2)
#define MAX_JOBS 200
#define MAX_ASKS 2000
#define ASK_INTERVAL_MS 2000

struct yard yard;
static uint8_t slots[WIDTH] = {0, 1, 2, 3, 4, 5};
static GHashTable *stored; /* by stored id: a GArray of each unit's origin */
static uint64_t next_chunk;

static uint64_t origin_of(uint64_t chunk, uint32_t unit)
{
    return chunk * BH_CHUNK_MAX_UNITS + unit;
}

static uint8_t *map(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, uint64_t known,
                    size_t *length)
{
    Bh__MapNode nodes[WIDTH], *node_list[WIDTH];
    Bh__MapTarget targets[WIDTH], *target_list[WIDTH];
    uint64_t ids[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        bh__map_node__init(node_list[i] = &nodes[i]);
        bh__map_target__init(target_list[i] = &targets[i]);
        ids[i] = nodes[i].id = targets[i].id = targets[i].node = i + 1;
        nodes[i].up = i || !yard.node_down;
    }
    Bh__StripeGroup *group = RIG_MESSAGE(StripeGroup, stripe_group, .id = 1, .weight = 1,
                                         .n_targets = WIDTH, .targets = ids);
    Bh__StorageMap *message = RIG_MESSAGE(StorageMap, storage_map, .epoch = yard.map_epoch,
                                          .data_shards = YARD_DATA_SHARDS, .parity_shards = 2,
                                          .n_nodes = WIDTH, .nodes = node_list, .n_targets = WIDTH,
                                          .targets = target_list, .n_groups = 1, .groups = &group);
    if (known == yard.map_epoch)
        return NULL;
    uint8_t *packed = g_malloc(bh__storage_map__get_packed_size(message));
    *length = bh__storage_map__pack(message, packed);
    return packed;
}

static void space(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, Bh__Usage *usage)
{
    usage->capacity_bytes = usage->free_bytes = 100 * BH_GIB;
}

static void untidy(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
    yard.hints++;
}

static void chunk_died(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                       const Bh__Chunk *chunk)
{
    g_hash_table_remove(stored, GSIZE_TO_POINTER(chunk->id));
}

static void free_units(void *units)
{
    g_array_unref(units);
}

void yard_start(void)
{
    yard = (struct yard){.data_shards = YARD_DATA_SHARDS, .map_epoch = 1};
    stored = g_hash_table_new_full(NULL, NULL, NULL, free_units);
    stepped.link.map = map;
    stepped.link.space = space;
    stepped.link.untidy = untidy;
    stepped.link.chunk_died = chunk_died;

    /* Ids that are granted and closed, with no client to wait for after a crash. */
    next_chunk = stepped.family->record.next_chunk;
    stepped.family->record.next_chunk += BH_RANGE_CHUNKS;
    bh_family_save(stepped.family);
    struct bh_volume *volume = &stepped_head()->volume;
    REQUIRE(volume->unit_payload == BH_UNIT_BYTES);
    for (uint8_t i = 0; i < YARD_FILES; i++)
        REQUIRE(!bh_ops_apply(
            volume, RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__CREATE, .parent = BH_ROOT_INO,
                                .name = {1, &i}, .ino = FIRST_INO + i,
                                .attr = RIG_MESSAGE(Attr, attr, .mode = S_IFREG))));
    bh_member_commit(stepped.family, stepped_head());
}

void yard_stop(void)
{
    /* The family may yet hint as it closes. */
    g_hash_table_remove_all(stored);
}

static Bh__Chunk describe(uint64_t id, uint32_t units, uint32_t most_data_shards)
{
    uint32_t k = bh_stripe_data_shards(units, most_data_shards);
    return *RIG_MESSAGE(Chunk, chunk, .id = id, .group = 1, .units = units, .data_shards = k,
                        .slots = {k + 2, slots});
}

static GArray *store(uint64_t chunk)
{
    GArray *units = g_array_new(FALSE, TRUE, sizeof(uint64_t));
    REQUIRE(g_hash_table_insert(stored, GSIZE_TO_POINTER(chunk), units));
    return units;
}

static void put_extent(int file, struct bh_extent extent)
{
    struct bh_volume *volume = &stepped_head()->volume;
    struct bh_inode inode;
    REQUIRE(!bh_volume_get_inode(volume, FIRST_INO + file, &inode) &&
            !bh_extents_write(volume, &inode.attr, &extent));
    inode.attr.size = MAX(inode.attr.size, extent.offset + extent.length);
    bh_volume_put_inode(volume, &inode);
}

static struct bh_extent span(uint64_t first, uint64_t cells)
{
    return (struct bh_extent){.offset = first * YARD_CELL_BYTES, .length = cells * YARD_CELL_BYTES};
}

uint64_t yard_write(int file, uint32_t first, uint32_t cells)
{
    uint32_t count = (cells + YARD_UNIT_CELLS - 1) / YARD_UNIT_CELLS;
    Bh__Chunk chunk = describe(next_chunk++, count, yard.data_shards);
    REQUIRE(!bh_reclaim_put_geometry(stepped.family, &chunk));
    GArray *units = store(chunk.id);
    for (uint32_t unit = 0; unit < count; unit++)
        g_array_append_vals(units, &(uint64_t){origin_of(chunk.id, unit)}, 1);
    struct bh_extent extent = span(first, cells);
    extent.chunk = chunk.id;
    memcpy(extent.salt, &chunk.id, sizeof chunk.id);
    put_extent(file, extent);
    bh_member_commit(stepped.family, stepped_head());
    for (uint32_t i = 0; i < cells; i++)
        yard.head.cells[file][first + i] = origin_of(chunk.id, 0) * YARD_UNIT_CELLS + i;
    return chunk.id;
}

void yard_punch(int file, uint32_t first, uint32_t cells)
{
    put_extent(file, span(first, cells));
    bh_member_commit(stepped.family, stepped_head());
    memset(&yard.head.cells[file][first], 0, cells * sizeof(uint64_t));
}

/* Those that overlap the range, cut to it. */
static GArray *extents_in(struct bh_member *member, int file, struct bh_extent range)
{
    GArray *extents = g_array_sized_new(FALSE, FALSE, sizeof(struct bh_extent), YARD_FILE_CELLS);
    struct bh_extent *found = (void *)extents->data;
    uint64_t end = range.offset + range.length;
    struct bh_inode inode;
    REQUIRE(!bh_volume_get_inode(&member->volume, FIRST_INO + file, &inode));
    int count =
        bh_extents_find(&member->volume, &inode.attr, range.offset, end, found, YARD_FILE_CELLS);
    REQUIRE(count >= 0);
    for (int i = 0; i < count; i++)
        found[i] = bh_extent_slice(&member->volume, found[i], range.offset, end);
    return g_array_set_size(extents, count);
}

void yard_copy(int from, uint32_t from_first, int to, uint32_t to_first, uint32_t cells)
{
    g_autoptr(GArray) extents = extents_in(stepped_head(), from, span(from_first, cells));
    put_extent(to, span(to_first, cells));
    for (guint i = 0; i < extents->len; i++) {
        struct bh_extent extent = g_array_index(extents, struct bh_extent, i);
        extent.offset += ((uint64_t)to_first - from_first) * YARD_CELL_BYTES;
        put_extent(to, extent);
    }
    bh_member_commit(stepped.family, stepped_head());
    memmove(&yard.head.cells[to][to_first], &yard.head.cells[from][from_first],
            cells * sizeof(uint64_t));
}

static void read_extent(const struct bh_extent *extent, uint64_t *cells)
{
    struct bh_geometry_record record;
    REQUIRE(!bh_chunks_get(stepped.family, extent->chunk, &record));
    const GArray *units =
        g_hash_table_lookup(stored, GSIZE_TO_POINTER(bh_chunks_stored_id(extent->chunk, &record)));
    uint64_t salt;
    memcpy(&salt, extent->salt, sizeof salt);
    for (uint64_t i = 0; i < extent->length / YARD_CELL_BYTES; i++) {
        uint64_t cell = extent->skip / YARD_CELL_BYTES + i;
        uint32_t unit = (uint32_t)(cell / YARD_UNIT_CELLS);
        REQUIRE(units && extent->unit + unit < units->len);
        uint64_t origin = g_array_index(units, uint64_t, extent->unit + unit);
        REQUIRE(origin == origin_of(salt, extent->unit_number + unit));
        cells[extent->offset / YARD_CELL_BYTES + i] =
            origin * YARD_UNIT_CELLS + cell % YARD_UNIT_CELLS;
    }
}

void yard_check(struct bh_member *member, const struct yard_model *model)
{
    REQUIRE(!bh_store_failure(stepped.family->store));
    g_autofree struct yard_model *found = g_new0(struct yard_model, 1);
    for (int file = 0; file < YARD_FILES; file++) {
        g_autoptr(GArray) extents = extents_in(member, file, span(0, (uint64_t)YARD_FILE_CELLS));
        for (guint i = 0; i < extents->len; i++)
            read_extent(&g_array_index(extents, struct bh_extent, i), found->cells[file]);
    }
    REQUIRE(memcmp(found, model, sizeof *model) == 0);
}

uint64_t yard_chunk_at(int file, uint32_t cell)
{
    g_autoptr(GArray) extents = extents_in(stepped_head(), file, span(cell, 1));
    REQUIRE(extents->len == 1);
    return g_array_index(extents, struct bh_extent, 0).chunk;
}

uint64_t yard_stored_units(void)
{
    uint64_t total = 0;
    GHashTableIter chunks;
    g_hash_table_iter_init(&chunks, stored);
    for (GArray *units; g_hash_table_iter_next(&chunks, NULL, (void **)&units);)
        total += units->len;
    return total;
}

void yard_wait(uint64_t wait_ms)
{
    stepped.now_ms += wait_ms;
    for (int i = 0; i < 4; i++)
        stepped_round();
}

static const Bh__CompactReply *call(Bh__CompactRequest *request)
{
    request->family = RIG_FAMILY;
    stepped_send(BH__REQUEST__BODY_COMPACT, request);
    const Bh__Reply *reply = stepped_await();
    REQUIRE(!reply->error && reply->compaction);
    return reply->compaction;
}

Bh__CompactJob *yard_ask(uint64_t node, bool busy)
{
    const Bh__CompactJob *job = call(RIG_MESSAGE(CompactRequest, compact_request, .node = node,
                                                 .wants_job = true, .busy = busy))
                                    ->job;
    return job ? rig_copy_message(&job->base) : NULL;
}

void yard_free_job(Bh__CompactJob *job)
{
    bh__compact_job__free_unpacked(job, NULL);
}

Bh__CompactJob *yard_await_job(uint64_t node)
{
    for (int asks = 0;; asks++) {
        REQUIRE(asks < MAX_ASKS);
        Bh__CompactJob *job = yard_ask(node, false);
        if (job || !stepped.family->compacting)
            return job;
        yard_wait(ASK_INTERVAL_MS);
    }
}

Bh__CompactReport *yard_carry_out(const Bh__CompactJob *job)
{
    static Bh__CompactReport report;
    static Bh__Chunk written;
    static uint32_t unreadable[BH_CHUNK_MAX_UNITS];
    report =
        *RIG_MESSAGE(CompactReport, compact_report, .chunk = job->chunk, .unreadable = unreadable);
    REQUIRE(job->n_sources <= BH_CHUNK_MAX_UNITS);
    for (uint32_t i = 0; i < job->n_sources; i++)
        if (!g_hash_table_contains(stored, GSIZE_TO_POINTER(job->sources[i]->id)))
            unreadable[report.n_unreadable++] = i;
    if (report.n_unreadable == job->n_sources)
        return &report;

    GArray *units = store(job->chunk);
    for (size_t i = 0; i < job->n_runs; i++) {
        const Bh__CompactRun *run = job->runs[i];
        const GArray *source =
            g_hash_table_lookup(stored, GSIZE_TO_POINTER(job->sources[run->source]->id));
        REQUIRE(run->units && (!source || run->unit + run->units <= source->len));
        if (source)
            g_array_append_vals(units, &g_array_index(source, uint64_t, run->unit), run->units);
        else
            g_array_set_size(units, units->len + run->units);
    }
    REQUIRE(units->len <= BH_CHUNK_MAX_UNITS);
    written = describe(job->chunk, units->len, YARD_DATA_SHARDS);
    report.written = &written;
    return &report;
}

void yard_report(uint64_t node, Bh__CompactReport *report)
{
    call(RIG_MESSAGE(CompactRequest, compact_request, .node = node, .report = report));
}

int yard_drain(void)
{
    int jobs = 0;
    stepped_settle();
    for (Bh__CompactJob *job; (job = yard_await_job(1)); yard_free_job(job)) {
        REQUIRE(++jobs < MAX_JOBS);
        yard_report(1, yard_carry_out(job));
    }
    return jobs;
}

static gboolean is_dead(void *chunk, void *units G_GNUC_UNUSED, void *context G_GNUC_UNUSED)
{
    return bh_reclaim_is_dead(stepped.family, GPOINTER_TO_SIZE(chunk)) == 1;
}

void yard_sweep(void)
{
    stepped_round(); /* a verdict waits for its sync */
    g_hash_table_foreach_remove(stored, is_dead, NULL);
}
