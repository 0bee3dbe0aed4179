#include "mds/upkeep/image.h"

#include "common/order.h"
#include "mds/store/overlay.h"

#include <endian.h>

#define PAIRS_PER_MARK 16
#define MAX_LAYERS 16384

struct bh_image {
    GBytes *bytes;
    const uint8_t *data;
    size_t length;
    uint64_t family;
    size_t first_place;
    GArray *layers;
    GPtrArray *descent;
    GArray *marks; /* of size_t: the places of some pairs */
};

GByteArray *bh_image_begin(uint64_t family, const struct bh_layer *layers, size_t count)
{
    struct bh_image_header header = {.version = htole32(BH_IMAGE_VERSION),
                                     .layer_count = htole32(count),
                                     .family = htole64(family)};
    memcpy(header.magic, BH_IMAGE_MAGIC, sizeof header.magic);
    GByteArray *bytes =
        g_byte_array_append(g_byte_array_new(), (const uint8_t *)&header, sizeof header);
    for (size_t i = 0; i < count; i++) {
        struct bh_image_layer_header layer = {.database = htole64(layers[i].database),
                                              .base = htole64(layers[i].base),
                                              .flags =
                                                  htole32(layers[i].frozen ? BH_IMAGE_FROZEN : 0)};
        g_byte_array_append(bytes, (const uint8_t *)&layer, sizeof layer);
    }
    return bytes;
}

void bh_image_add(GByteArray *bytes, const struct bh_image_pair *pair)
{
    struct bh_image_pair_header header = {
        htole64(pair->database), htole32(pair->key.length),
        htole32(pair->deletes ? BH_IMAGE_DELETE : pair->value.length)};
    g_byte_array_append(bytes, (const uint8_t *)&header, sizeof header);
    g_byte_array_append(bytes, pair->key.data, (guint)pair->key.length);
    g_byte_array_append(bytes, pair->value.data, (guint)pair->value.length);
}

bool bh_image_at(const struct bh_image *image, size_t place, struct bh_image_pair *pair)
{
    struct bh_image_pair_header header;
    if (image->length - place < sizeof header)
        return false;
    memcpy(&header, image->data + place, sizeof header);
    size_t key_bytes = le32toh(header.key_bytes);
    bool deletes = le32toh(header.value_bytes) == BH_IMAGE_DELETE;
    size_t value_bytes = deletes ? 0 : le32toh(header.value_bytes);
    if (!key_bytes || key_bytes > BH_STORE_KEY_MAX_BYTES ||
        value_bytes > BH_STORE_VALUE_MAX_BYTES ||
        key_bytes + value_bytes > image->length - place - sizeof header)
        return false;
    const uint8_t *key = image->data + place + sizeof header;
    *pair = (struct bh_image_pair){
        le64toh(header.database), {key, key_bytes}, {key + key_bytes, value_bytes}, place, deletes};
    return true;
}

static size_t end_of(const struct bh_image_pair *pair)
{
    return pair->place + sizeof(struct bh_image_pair_header) + pair->key.length +
           pair->value.length;
}

bool bh_image_next(const struct bh_image *image, struct bh_image_pair *pair)
{
    return bh_image_at(image, end_of(pair), pair);
}

static int compare(const struct bh_image_pair *pair, uint64_t database, struct bh_slice key)
{
    if (pair->database != database)
        return pair->database < database ? -1 : 1;
    return bh_slice_compare(pair->key, key);
}

static const struct bh_layer *layer_at(const struct bh_image *image, size_t index)
{
    return &g_array_index(image->layers, struct bh_layer, index);
}

static bool find_layer(const struct bh_image *image, uint64_t database, guint *index)
{
    return g_array_binary_search(image->layers, &database, bh_compare_u64, index);
}

static bool has_a_home(const struct bh_image *image, const struct bh_image_pair *pair)
{
    guint index;
    return pair->database == BH_STORE_FAMILY_DB
               ? !pair->deletes
               : find_layer(image, pair->database, &index) &&
                     (!pair->deletes || layer_at(image, index)->base);
}

static bool mark_pairs(struct bh_image *image)
{
    struct bh_image_pair previous = {0};
    size_t place = image->first_place;
    for (size_t count = 0; place < image->length; count++) {
        struct bh_image_pair pair;
        if (!bh_image_at(image, place, &pair) ||
            compare(&pair, previous.database, previous.key) <= 0 ||
            ((pair.deletes || pair.database != previous.database) && !has_a_home(image, &pair)))
            return false;
        if (count % PAIRS_PER_MARK == 0)
            g_array_append_val(image->marks, place);
        previous = pair;
        place = end_of(&pair);
    }
    return true;
}

static bool read_layers(struct bh_image *image, size_t count)
{
    struct bh_image_layer_header header;
    if (count > MAX_LAYERS || count * sizeof header > image->length - image->first_place)
        return false;
    for (uint64_t previous = BH_STORE_FAMILY_DB; count; count--) {
        memcpy(&header, image->data + image->first_place, sizeof header);
        image->first_place += sizeof header;
        struct bh_layer layer = {.database = le64toh(header.database),
                                 .base = le64toh(header.base),
                                 .frozen = le32toh(header.flags) & BH_IMAGE_FROZEN};
        if (layer.database <= previous || layer.database > INT64_MAX)
            return false;
        previous = layer.database;
        g_array_append_val(image->layers, layer);
    }
    return true;
}

/* A layer among those that descend from it. */
struct kin {
    const struct bh_layer *layer;
    struct kin *parent;
    GSList *children;
    size_t descendants;
};

static int most_descendants_first(const void *a, const void *b)
{
    return bh_compare_u64(&((const struct kin *)b)->descendants,
                          &((const struct kin *)a)->descendants);
}

/* The largest branch comes last, so that its base need not be kept meanwhile. False for a cycle. */
static bool order_layers(struct bh_image *image)
{
    size_t count = image->layers->len;
    g_autofree struct kin *all = g_new0(struct kin, count + 1);
    struct kin *root = all + count;
    for (size_t i = 0; i < count; i++) {
        guint base = (guint)count;
        all[i].layer = layer_at(image, i);
        if (all[i].layer->base && !find_layer(image, all[i].layer->base, &base))
            return false;
        all[i].parent = all + base;
    }
    for (struct kin *kin = all; kin < root; kin++) {
        size_t depth = 0;
        for (struct kin *above = kin->parent; above; above = above->parent, depth++) {
            if (depth > count)
                return false;
            above->descendants++;
        }
    }
    for (struct kin *kin = all; kin < root; kin++)
        kin->parent->children = g_slist_prepend(kin->parent->children, kin);
    for (GSList *stack = g_slist_prepend(NULL, root); stack;) {
        struct kin *kin = stack->data;
        if (kin->layer)
            g_ptr_array_add(image->descent, (void *)kin->layer);
        stack = g_slist_concat(g_slist_reverse(g_slist_sort(kin->children, most_descendants_first)),
                               g_slist_delete_link(stack, stack));
    }
    return true;
}

int bh_image_parse(GBytes *bytes, uint64_t family, struct bh_image **image)
{
    size_t length;
    const uint8_t *data = g_bytes_get_data(bytes, &length);
    struct bh_image_header header;
    if (length < sizeof header || memcmp(data, BH_IMAGE_MAGIC, sizeof header.magic) != 0)
        return -EBADMSG;
    memcpy(&header, data, sizeof header);
    if (le32toh(header.version) > BH_IMAGE_VERSION)
        return -EPROTONOSUPPORT;
    if (!header.version || le64toh(header.family) != family)
        return -EBADMSG;
    struct bh_image *made = g_new(struct bh_image, 1);
    *made = (struct bh_image){.bytes = g_bytes_ref(bytes),
                              .data = data,
                              .length = length,
                              .family = family,
                              .first_place = sizeof header,
                              .layers = g_array_new(FALSE, FALSE, sizeof(struct bh_layer)),
                              .descent = g_ptr_array_new(),
                              .marks = g_array_new(FALSE, FALSE, sizeof(size_t))};
    if (!read_layers(made, le32toh(header.layer_count)) || !order_layers(made) ||
        !mark_pairs(made)) {
        bh_image_free(made);
        return -EBADMSG;
    }
    *image = made;
    return 0;
}

void bh_image_free(struct bh_image *image)
{
    g_bytes_unref(image->bytes);
    g_array_unref(image->layers);
    g_ptr_array_unref(image->descent);
    g_array_unref(image->marks);
    g_free(image);
}

uint64_t bh_image_family(const struct bh_image *image)
{
    return image->family;
}

const GArray *bh_image_layers(const struct bh_image *image)
{
    return image->layers;
}

const GPtrArray *bh_image_descent(const struct bh_image *image)
{
    return image->descent;
}

bool bh_image_seek(const struct bh_image *image, uint64_t database, struct bh_slice key,
                   struct bh_image_pair *pair)
{
    size_t place = image->first_place;
    for (guint low = 0, high = image->marks->len; low < high;) {
        guint middle = low + (high - low) / 2;
        size_t mark = g_array_index(image->marks, size_t, middle);
        if (bh_image_at(image, mark, pair) && compare(pair, database, key) <= 0) {
            place = mark;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    bool found = bh_image_at(image, place, pair);
    while (found && compare(pair, database, key) < 0)
        found = bh_image_next(image, pair);
    return found;
}

bool bh_image_find(const struct bh_image *image, uint64_t database, struct bh_slice key,
                   struct bh_image_pair *pair)
{
    return bh_image_seek(image, database, key, pair) && compare(pair, database, key) == 0;
}

uint64_t bh_image_number(const struct bh_image_pair *pair, size_t index)
{
    uint64_t big = 0;
    if (pair->key.length >= 1 + (index + 1) * sizeof big)
        memcpy(&big, (const char *)pair->key.data + 1 + index * sizeof big, sizeof big);
    return be64toh(big);
}

bool bh_image_record(const struct bh_image_pair *pair, void *record, size_t size)
{
    if (pair->value.length == size)
        memcpy(record, pair->value.data, size);
    return pair->value.length == size;
}

bool bh_image_words(const struct bh_image_pair *pair, void *record, size_t size)
{
    if (!bh_image_record(pair, record, size))
        return false;
    uint64_t *words = record;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = le64toh(words[i]);
    return true;
}
