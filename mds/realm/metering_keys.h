/* How the book is stored, for its own files. docs/internals/realm.md gives the keys. */
#pragma once

#include "mds/realm/metering_book.h"

#define BH_BOOK_LETTER 'M'

enum bh_book_kind {
    BH_BOOK_ACCOUNT = 'a',
    BH_BOOK_HOUR = 'h',
    BH_BOOK_INDEX = 'i',
    BH_BOOK_TENANT = 'n',
    BH_BOOK_STATION = 's',
    BH_BOOK_STATE = 'v',
};

struct bh_book_key {
    uint8_t bytes[128];
    size_t length;
};

/* `name` may be NULL. With fewer numbers than its kind has, it is a prefix. */
struct bh_book_key bh_book_key(enum bh_book_kind kind, const char *name, const uint64_t *numbers,
                               size_t count);
#define BH_BOOK_KEY(kind, name, ...)                                                               \
    bh_book_key(BH_BOOK_##kind, name, (const uint64_t[]){__VA_ARGS__},                             \
                sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))
/* Above every key with this prefix, and below all others. */
struct bh_book_key bh_book_key_end(struct bh_book_key prefix);
/* Counted from the end: 1 is the last. 0 if the key is too short. */
uint64_t bh_book_key_number(const struct bh_book_key *key, size_t place);

static inline struct bh_slice bh_book_slice(const struct bh_book_key *key)
{
    return (struct bh_slice){key->bytes, key->length};
}

/* These give NULL for what is missing or damaged. */
void *bh_book_unpack(struct bh_book *book, struct bh_slice value,
                     const ProtobufCMessageDescriptor *type);
void *bh_book_get(struct bh_book *book, struct bh_book_key key,
                  const ProtobufCMessageDescriptor *type);
Bh__MeteringAccount *bh_book_account(struct bh_book *book, struct bh_flow_id id);
Bh__MeteringAccount *bh_book_tenant(struct bh_book *book, const char *tenant);

void bh_book_put(struct bh_book *book, struct bh_book_key key, const ProtobufCMessage *message);
void bh_book_delete(struct bh_book *book, struct bh_book_key key);
/* The first keys in [from, to), as a new array of struct bh_book_key. */
GArray *bh_book_keys(struct bh_book *book, struct bh_book_key from, struct bh_book_key to,
                     guint most);

static inline uint32_t bh_book_present_hour(const struct bh_book *book)
{
    return (uint32_t)(book->clock_sec / BH_HOUR_SEC);
}

static inline uint32_t bh_book_oldest_hour(const struct bh_book *book)
{
    return book->open_hour - MIN(book->open_hour, BH_BOOK_RETENTION_HOURS);
}

static inline void bh_book_free_message(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__MeteringAccount, bh_book_free_message)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__MeteringHour, bh_book_free_message)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__MeteringState, bh_book_free_message)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__MeteringStation, bh_book_free_message)
