/* Keys, and records of a fixed size. A record that has another size stops the store. */
#pragma once

#include "mds/family/format.h"
#include "mds/store/store.h"

struct bh_key {
    size_t length;
    uint8_t bytes[1 + sizeof(uint64_t) + BH_STORED_NAME_MAX_BYTES];
};

/* Each fills `key`, and returns a slice of it. */
struct bh_slice bh_key_numbers(struct bh_key *key, enum bh_tag tag, const uint64_t *numbers,
                               size_t count);
struct bh_slice bh_key_name(struct bh_key *key, uint64_t directory, ProtobufCBinaryData name);

/* A tag and some numbers, good until the end of the enclosing block. */
#define BH_KEY(tag, ...)                                                                           \
    bh_key_numbers(&(struct bh_key){0}, (tag), (const uint64_t[]){__VA_ARGS__},                    \
                   sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))
#define BH_BARE_KEY(tag) ((struct bh_slice){(const uint8_t[]){(tag)}, 1})

/* The last number of a key, which must have `count` of them. */
int bh_key_last_number(struct bh_store *store, struct bh_slice key, size_t count, uint64_t *number);

/* 0, -ENOENT or -EIO. */
int bh_record_get(struct bh_store *store, uint64_t database, struct bh_slice key, void *record,
                  size_t size);

/* For records of 64-bit words, which these turn to and from little-endian. */
int bh_record_get_words(struct bh_store *store, uint64_t database, struct bh_slice key,
                        void *record, size_t size);
void bh_record_put_words(struct bh_store *store, uint64_t database, struct bh_slice key,
                         const void *record, size_t size);

/* For a record of words that must exist and that starts with the format's version. */
int bh_record_get_versioned(struct bh_store *store, uint64_t database, enum bh_tag tag,
                            void *record, size_t size);
