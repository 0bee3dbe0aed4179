#include "client/core/extent_map.h"
#include "tests/unit/unit.h"

#define FILE_BYTES 400
#define CHUNKS 3

/* What the map should say of one byte. */
struct byte {
    struct bh_chunk *chunk;
    uint32_t position;
    bool known;
};

static void check_bytes(const struct bh_extent_map *map, const struct byte *model)
{
    bool same = true;
    uint64_t data_bytes = 0;
    for (uint64_t at = 0; at < FILE_BYTES; at++) {
        const struct bh_extent *extent = bh_extent_map_find(map, at);
        same &= (extent != NULL) == model[at].known;
        if (extent)
            same &=
                extent->chunk == model[at].chunk &&
                (!extent->chunk || extent->position + at - extent->offset == model[at].position);
        if (extent && bh_extent_end(extent) == at + 1)
            same &= bh_extent_map_next(extent) == bh_extent_map_find(map, at + 1);
        data_bytes += at >= 100 && at < 300 && model[at].chunk;
    }
    ck_assert(same);
    ck_assert_uint_eq(bh_extent_map_data_bytes(map, 100, 300), data_bytes);
}

static void step(GRand *random, struct bh_extent_map *map, struct byte *model,
                 struct bh_chunk **chunks)
{
    int offset = g_rand_int_range(random, 0, FILE_BYTES);
    int which = g_rand_int_range(random, 0, CHUNKS + 1);
    struct bh_extent extent = {
        .offset = (uint64_t)offset,
        .length = (uint64_t)g_rand_int_range(random, 1, MIN(FILE_BYTES - offset, 60) + 1),
        .chunk = which < CHUNKS ? chunks[which] : NULL,
        /* Few distinct shifts, so that neighbours often continue each other. */
        .position = (uint32_t)(offset + g_rand_int_range(random, 0, 2)),
    };
    bool overwrites = g_rand_boolean(random);
    uint64_t hole_bytes = 0;
    for (uint32_t i = 0; i < extent.length; i++) {
        struct byte *byte = &model[extent.offset + i];
        hole_bytes += byte->known && !byte->chunk;
        if (overwrites || !byte->known)
            *byte = (struct byte){extent.chunk, extent.position + i, true};
    }
    if (overwrites)
        ck_assert_uint_eq(bh_extent_map_write(map, &extent), hole_bytes);
    else
        bh_extent_map_fill(map, &extent);
}

static bool is_not_in(const struct bh_extent *extent, const void *chunk)
{
    return extent->chunk != chunk;
}

static void forget_chunk(struct bh_extent_map *map, struct byte *model,
                         const struct bh_chunk *chunk)
{
    bh_extent_map_keep(map, is_not_in, chunk);
    for (size_t at = 0; at < FILE_BYTES; at++)
        if (model[at].chunk == chunk)
            model[at] = (struct byte){0};
}

START_TEST(matches_a_model_of_bytes)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    struct bh_chunk *chunks[CHUNKS];
    for (int i = 0; i < CHUNKS; i++)
        chunks[i] = bh_chunk_new(BH_CHUNK_STORED, 1);
    struct bh_extent_map map = {0};
    struct byte model[FILE_BYTES] = {0};
    for (int i = 0; i < 200; i++) {
        step(random, &map, model, chunks);
        if (i % 20 == 19)
            forget_chunk(&map, model, chunks[i % CHUNKS]);
        check_bytes(&map, model);
    }
    bh_extent_map_clear(&map);
    for (int i = 0; i < CHUNKS; i++) {
        ck_assert_uint_eq(chunks[i]->references, 1);
        bh_chunk_unref(chunks[i]);
    }
}

START_TEST(joins_only_what_continues_under_one_salt)
{
    struct bh_chunk *chunk = bh_chunk_new(BH_CHUNK_STORED, 1);
    struct bh_extent_map map = {0};
    for (uint32_t i = 0; i < 10; i++)
        bh_extent_map_write(&map, &(struct bh_extent){(uint64_t)i * 7, 7, chunk, i * 7, 0, {0}});
    ck_assert_uint_eq(bh_extent_map_count(&map), 1);
    bh_extent_map_write(&map, &(struct bh_extent){70, 7, chunk, 70, 0, {1}});
    ck_assert_uint_eq(bh_extent_map_count(&map), 2);
    bh_extent_map_clear(&map);
    bh_chunk_unref(chunk);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, matches_a_model_of_bytes, 0, 20);
    tcase_add_test(tests, joins_only_what_continues_under_one_salt);
}
