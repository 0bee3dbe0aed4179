#include "mds/upkeep/image.h"

#include "mds/store/overlay.h"

#include <endian.h>

#define PAIRS_PER_MARK 16

struct bh_image {
    GBytes *bytes;
    const uint8_t *data;
    size_t length;
    uint64_t family;
    GArray *marks; /* of size_t: the places of some pairs */
};

GByteArray *bh_image_begin(uint64_t family)
{
    struct bh_image_header header = {.version = htole32(BH_IMAGE_VERSION),
                                     .family = htole64(family)};
    memcpy(header.magic, BH_IMAGE_MAGIC, sizeof header.magic);
    return g_byte_array_append(g_byte_array_new(), (const uint8_t *)&header, sizeof header);
}

void bh_image_add(GByteArray *bytes, const struct bh_image_pair *pair)
{
    struct bh_image_pair_header header = {htole64(pair->database), htole32(pair->key.length),
                                          htole32(pair->value.length)};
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
    size_t value_bytes = le32toh(header.value_bytes);
    if (!key_bytes || key_bytes > BH_STORE_KEY_MAX_BYTES ||
        value_bytes > BH_STORE_VALUE_MAX_BYTES ||
        key_bytes + value_bytes > image->length - place - sizeof header)
        return false;
    const uint8_t *key = image->data + place + sizeof header;
    *pair = (struct bh_image_pair){
        le64toh(header.database), {key, key_bytes}, {key + key_bytes, value_bytes}, place};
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

static bool mark_pairs(struct bh_image *image)
{
    struct bh_image_pair previous = {0};
    size_t place = sizeof(struct bh_image_header);
    for (size_t count = 0; place < image->length; count++) {
        struct bh_image_pair pair;
        if (!bh_image_at(image, place, &pair) ||
            compare(&pair, previous.database, previous.key) <= 0)
            return false;
        if (count % PAIRS_PER_MARK == 0)
            g_array_append_val(image->marks, place);
        previous = pair;
        place = end_of(&pair);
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
    *made = (struct bh_image){g_bytes_ref(bytes), data, length, family,
                              g_array_new(FALSE, FALSE, sizeof(size_t))};
    if (!mark_pairs(made)) {
        bh_image_free(made);
        return -EBADMSG;
    }
    *image = made;
    return 0;
}

void bh_image_free(struct bh_image *image)
{
    g_bytes_unref(image->bytes);
    g_array_unref(image->marks);
    g_free(image);
}

uint64_t bh_image_family(const struct bh_image *image)
{
    return image->family;
}

bool bh_image_seek(const struct bh_image *image, uint64_t database, struct bh_slice key,
                   struct bh_image_pair *pair)
{
    size_t place = sizeof(struct bh_image_header);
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
