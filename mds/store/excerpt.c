#include "mds/store/excerpt.h"

#include "mds/store/batch.h"
#include "mds/store/overlay.h"

#define BLOCK_BYTES 32768

struct bh_excerpt {
    struct bh_slice from;
    struct bh_slice to;
    size_t max_pairs;
    GArray *pairs; /* of bh_write, in order */
    GStringChunk *bytes;
};

static struct bh_slice keep(struct bh_excerpt *excerpt, struct bh_slice slice)
{
    const char *data = slice.length ? slice.data : "";
    return (struct bh_slice){g_string_chunk_insert_len(excerpt->bytes, data, (gssize)slice.length),
                             slice.length};
}

struct bh_excerpt *bh_excerpt_new(struct bh_slice from, struct bh_slice to, size_t max_pairs)
{
    struct bh_excerpt *excerpt = g_new(struct bh_excerpt, 1);
    excerpt->bytes = g_string_chunk_new(BLOCK_BYTES);
    excerpt->from = keep(excerpt, from);
    excerpt->to = keep(excerpt, to);
    excerpt->max_pairs = max_pairs;
    excerpt->pairs = g_array_new(false, false, sizeof(struct bh_write));
    return excerpt;
}

void bh_excerpt_free(struct bh_excerpt *excerpt)
{
    g_array_unref(excerpt->pairs);
    g_string_chunk_free(excerpt->bytes);
    g_free(excerpt);
}

int bh_excerpt_add(void *context, struct bh_slice key, struct bh_slice value)
{
    struct bh_excerpt *excerpt = context;
    if (excerpt->pairs->len == excerpt->max_pairs) {
        excerpt->to = keep(excerpt, key);
        return 1;
    }
    struct bh_write pair = {.key = keep(excerpt, key), .value = keep(excerpt, value)};
    g_array_append_val(excerpt->pairs, pair);
    return 0;
}

bool bh_excerpt_covers(const struct bh_excerpt *excerpt, struct bh_slice from, struct bh_slice to)
{
    return bh_slice_compare(excerpt->from, from) <= 0 && bh_slice_compare(from, excerpt->to) < 0 &&
           bh_slice_compare(to, excerpt->to) <= 0;
}

/* The index of the first pair whose key is not less. */
static size_t lower_bound(const struct bh_excerpt *excerpt, struct bh_slice key)
{
    size_t low = 0;
    for (size_t high = excerpt->pairs->len; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (bh_slice_compare(g_array_index(excerpt->pairs, struct bh_write, middle).key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int bh_excerpt_get(const struct bh_excerpt *excerpt, struct bh_slice key, GBytes **value)
{
    size_t index = lower_bound(excerpt, key);
    if (index == excerpt->pairs->len)
        return -ENOENT;
    const struct bh_write *pair = &g_array_index(excerpt->pairs, struct bh_write, index);
    if (bh_slice_compare(pair->key, key) != 0)
        return -ENOENT;
    if (value)
        *value = g_bytes_new(pair->value.data, pair->value.length);
    return 0;
}

int bh_excerpt_scan(const struct bh_excerpt *excerpt, struct bh_slice from, struct bh_slice to,
                    bh_store_visit *visit, void *context)
{
    int result = 0;
    for (size_t i = lower_bound(excerpt, from); !result && i < excerpt->pairs->len; i++) {
        const struct bh_write *pair = &g_array_index(excerpt->pairs, struct bh_write, i);
        if (bh_slice_compare(pair->key, to) >= 0)
            break;
        result = visit(context, pair->key, pair->value);
    }
    return result;
}
