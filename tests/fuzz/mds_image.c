/* An image: as given, and built from the input as records with small numbers that meet. */
#include "mds/upkeep/check.h"

#include <endian.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void ignore(void *context G_GNUC_UNUSED, enum bh_flaw flaw, const char *text)
{
    bh_assert(bh_flaw_name(flaw) && *text);
}

static int check_bytes(GBytes *bytes)
{
    g_autoptr(bh_image_t) image = NULL;
    int result = bh_image_parse(bytes, 1, &image);
    if (result)
        return result;
    g_auto(bh_check_t) check = {.image = image, .report = ignore};
    bh_check_run(&check);
    struct bh_image_pair pair;
    for (bool found = bh_image_seek(image, 0, (struct bh_slice){0}, &pair); found;
         found = bh_image_next(image, &pair)) {
        struct bh_image_pair same;
        bh_assert(bh_image_find(image, pair.database, pair.key, &same) && same.place == pair.place);
    }
    return 0;
}

static gboolean add_pair(void *key, void *value, void *bytes)
{
    struct bh_image_pair pair;
    pair.key.data = g_bytes_get_data(key, &pair.key.length);
    pair.value.data = g_bytes_get_data(value, &pair.value.length);
    pair.database = *(const uint8_t *)pair.key.data >= 'a';
    bh_image_add(bytes, &pair);
    return FALSE;
}

static int compare(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return g_bytes_compare(a, b);
}

/* A record is a tag, a count of numbers, three of them, a name's length, and a value's. */
static GBytes *build(const uint8_t *data, size_t size)
{
    g_autoptr(GTree) pairs = g_tree_new_full(compare, NULL, (GDestroyNotify)g_bytes_unref,
                                             (GDestroyNotify)g_bytes_unref);
    uint64_t family[] = {htole64(1), htole64(1), htole64(1), 0, ~0ULL, ~0ULL, ~0ULL};
    g_tree_insert(pairs, g_bytes_new("F", 1), g_bytes_new(family, sizeof family));
    for (size_t at = 0; at + 7 <= size && data[at + 6] <= size - at - 7; at += 7U + data[at + 6]) {
        const uint8_t *head = data + at;
        struct bh_key key = {0};
        bh_key_numbers(&key, head[0], (uint64_t[]){head[2], head[3], head[4]}, head[1] % 4);
        g_tree_insert(pairs, g_bytes_new(key.bytes, key.length + head[5] % 3),
                      g_bytes_new(head + 7, head[6]));
    }
    GByteArray *bytes = bh_image_begin(1);
    g_tree_foreach(pairs, add_pair, bytes);
    return g_byte_array_free_to_bytes(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) raw =
        g_byte_array_free_to_bytes(g_byte_array_append(bh_image_begin(1), data, (guint)size));
    check_bytes(raw);
    g_autoptr(GBytes) built = build(data, size);
    bh_assert(check_bytes(built) == 0);
    return 0;
}
