/* An image: as given, and built from the input as records with small numbers that meet. */
#include "mds/upkeep/check.h"

#include <endian.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct bh_layer layers[] = {{1, 0, true}, {2, 3, false}, {3, 1, true}, {4, 1, false}};

static void ignore(void *context G_GNUC_UNUSED, enum bh_flaw flaw, const char *text)
{
    bh_assert(bh_flaw_name(flaw) && *text);
}

static void name_inodes(void *context G_GNUC_UNUSED, const struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_INODE), pair)) {
        bh_assert(!pair.deletes);
        bh_check_name(check, bh_image_number(&pair, 0), &(uint64_t){0}, &(struct bh_slice){0});
    }
}

static int check_bytes(GBytes *bytes)
{
    g_autoptr(bh_image_t) image = NULL;
    int result = bh_image_parse(bytes, 1, &image);
    if (result)
        return result;
    g_auto(bh_check_t) check = {.image = image, .report = ignore};
    bh_check_run(&check);
    bh_check_revisit(&check, name_inodes, NULL);
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(image, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(image, &pair)) {
        struct bh_image_pair same;
        bh_assert(bh_image_find(image, pair.database, pair.key, &same) && same.place == pair.place);
    }
    return 0;
}

/* The tree's keys start with their database. */
static gboolean add_pair(void *key, void *value, void *bytes)
{
    size_t length;
    const uint8_t *data = g_bytes_get_data(key, &length);
    struct bh_image_pair pair = {.database = data[0], .key = {data + 1, length - 1}};
    pair.value.data = g_bytes_get_data(value, &pair.value.length);
    pair.deletes = pair.database > 1 && !pair.value.length;
    bh_image_add(bytes, &pair);
    return FALSE;
}

static int compare(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return g_bytes_compare(a, b);
}

/* A record is a tag, a count of numbers and a member, three of them, a name's length, and a
 * value's. */
static GBytes *build(const uint8_t *data, size_t size)
{
    g_autoptr(GTree) pairs = g_tree_new_full(compare, NULL, (GDestroyNotify)g_bytes_unref,
                                             (GDestroyNotify)g_bytes_unref);
    uint64_t family[] = {htole64(1), htole64(1), htole64(1), 0, ~0ULL, ~0ULL, ~0ULL, ~0ULL, 0};
    g_tree_insert(pairs, g_bytes_new("\0F", 2), g_bytes_new(family, sizeof family));
    for (size_t at = 0; at + 7 <= size && data[at + 6] <= size - at - 7; at += 7U + data[at + 6]) {
        const uint8_t *head = data + at;
        struct bh_key key = {0};
        bh_key_numbers(&key, head[0], (uint64_t[]){head[2], head[3], head[4]}, head[1] % 4);
        uint8_t database = head[0] >= 'a' ? 1 + head[1] / 4 % G_N_ELEMENTS(layers) : 0;
        GByteArray *placed = g_byte_array_append(g_byte_array_new(), &database, 1);
        g_byte_array_append(placed, key.bytes, key.length + head[5] % 3);
        g_tree_insert(pairs, g_byte_array_free_to_bytes(placed), g_bytes_new(head + 7, head[6]));
    }
    GByteArray *bytes = bh_image_begin(1, layers, G_N_ELEMENTS(layers));
    g_tree_foreach(pairs, add_pair, bytes);
    return g_byte_array_free_to_bytes(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GByteArray *bytes = g_byte_array_append(bh_image_begin(1, NULL, 0), data, (guint)size);
    bytes->data[offsetof(struct bh_image_header, layer_count)] = size % 5;
    g_autoptr(GBytes) raw = g_byte_array_free_to_bytes(bytes);
    check_bytes(raw);
    g_autoptr(GBytes) built = build(data, size);
    bh_assert(check_bytes(built) == 0);
    return 0;
}
