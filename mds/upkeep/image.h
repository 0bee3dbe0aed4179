/*
 * An image is all the keys and values of one store at one moment: a header, its layers, then pairs
 * in the order of their databases and keys. A layer with a base has only the pairs in which it
 * differs. Reading an image needs no RocksDB, and half a byte of memory for a pair.
 */
#pragma once

#include "mds/store/cursor.h"

#include <linux/types.h>

#define BH_IMAGE_MAGIC "BHMDSIMG"
#define BH_IMAGE_VERSION 1

struct bh_image_header {
    char magic[8];
    __le32 version;
    __le32 layer_count;
    __le64 family; /* 0 for the realm */
};

#define BH_IMAGE_FROZEN 1U
#define BH_IMAGE_DELETE 0xffffffffU

/* See struct bh_layer. By rising database. */
struct bh_image_layer_header {
    __le64 database;
    __le64 base;
    __le32 flags;
    __le32 reserved;
};

struct bh_image_pair_header {
    __le64 database;
    __le32 key_bytes;
    __le32 value_bytes; /* or BH_IMAGE_DELETE; the key and the value follow */
};

_Static_assert(sizeof(struct bh_image_header) == 24, "stored format");
_Static_assert(sizeof(struct bh_image_layer_header) == 24, "stored format");
_Static_assert(sizeof(struct bh_image_pair_header) == 16, "stored format");

struct bh_image_pair {
    uint64_t database;
    struct bh_slice key;
    struct bh_slice value;
    size_t place; /* for bh_image_at; not read by bh_image_add */
    bool deletes; /* only in a layer with a base */
};

/* The header of a new one. */
GByteArray *bh_image_begin(uint64_t family, const struct bh_layer *layers, size_t count);
void bh_image_add(GByteArray *bytes, const struct bh_image_pair *pair);

struct bh_image;

/* Keeps a reference to the bytes. -EPROTONOSUPPORT for a newer format, or -EBADMSG. */
int bh_image_parse(GBytes *bytes, uint64_t family, struct bh_image **image);
void bh_image_free(struct bh_image *image);

typedef struct bh_image bh_image_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bh_image_t, bh_image_free)

uint64_t bh_image_family(const struct bh_image *image);

/* Of struct bh_layer, by database. */
const GArray *bh_image_layers(const struct bh_image *image);
/* Pointers to the same, each after its base, and right after it where possible. */
const GPtrArray *bh_image_descent(const struct bh_image *image);

/* All of a layer's pairs, those that it has from its base included, as one database of an image. */
struct bh_image_whole {
    const struct bh_image *image;
    uint64_t database;
    bool same; /* as the one that was visited last */
};

typedef void bh_image_visit(void *context, const struct bh_layer *layer,
                            struct bh_image_whole whole);
/* In the order of descent. Has two layers in memory, and one more for each doubling of branches. */
void bh_image_unfold(const struct bh_image *image, bh_image_visit *visit, void *context);

/* Each fills `pair`, which points into the image, or returns false at the end. */

/* The first pair at or after that key. */
bool bh_image_seek(const struct bh_image *image, uint64_t database, struct bh_slice key,
                   struct bh_image_pair *pair);
bool bh_image_next(const struct bh_image *image, struct bh_image_pair *pair);
bool bh_image_at(const struct bh_image *image, size_t place, struct bh_image_pair *pair);
/* False unless it has exactly that key. */
bool bh_image_find(const struct bh_image *image, uint64_t database, struct bh_slice key,
                   struct bh_image_pair *pair);

static inline bool bh_image_has_prefix(const struct bh_image_pair *pair, uint64_t database,
                                       struct bh_slice prefix)
{
    return pair->database == database && pair->key.length >= prefix.length &&
           memcmp(pair->key.data, prefix.data, prefix.length) == 0;
}

/* The head of a `for` over the keys that start with `prefix`, which is evaluated many times. */
#define BH_IMAGE_EACH(image, database, prefix, pair)                                               \
    bool pair##_found = bh_image_seek((image), (database), (prefix), &(pair));                     \
    pair##_found &&bh_image_has_prefix(&(pair), (database), (prefix));                             \
    pair##_found = bh_image_next((image), &(pair))

/* The key's number at `index` after its tag, or 0 if it is too short. */
uint64_t bh_image_number(const struct bh_image_pair *pair, size_t index);
/* Both copy a value of exactly that size, or return false. The second is for a record of words. */
bool bh_image_record(const struct bh_image_pair *pair, void *record, size_t size);
bool bh_image_words(const struct bh_image_pair *pair, void *record, size_t size);
