#include "mds/realm/metering_keys.h"

#include "common/unknown_fields.h"

#include <string.h>

#define NAME_BYTES 64 /* above any name, so that one that is cut short matches none */

struct bh_book_key bh_book_key(enum bh_book_kind kind, const char *name, const uint64_t *numbers,
                               size_t count)
{
    struct bh_book_key key = {.bytes = {BH_BOOK_LETTER, kind}, .length = 2};
    if (name) {
        size_t length = strnlen(name, NAME_BYTES);
        memcpy(key.bytes + key.length, name, length);
        key.length += length + 1;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t number = GUINT64_TO_BE(numbers[i]);
        memcpy(key.bytes + key.length, &number, sizeof number);
        key.length += sizeof number;
    }
    return key;
}

struct bh_book_key bh_book_key_end(struct bh_book_key prefix)
{
    while (prefix.bytes[prefix.length - 1] == UINT8_MAX)
        prefix.length--;
    prefix.bytes[prefix.length - 1]++;
    return prefix;
}

uint64_t bh_book_key_number(const struct bh_book_key *key, size_t place)
{
    uint64_t number = 0;
    if (key->length >= place * sizeof number)
        memcpy(&number, key->bytes + key->length - place * sizeof number, sizeof number);
    return GUINT64_FROM_BE(number);
}

static int damaged(struct bh_book *book)
{
    return bh_store_stop(book->store, "a record of metering is malformed");
}

void *bh_book_unpack(struct bh_book *book, struct bh_slice value,
                     const ProtobufCMessageDescriptor *type)
{
    void *message = protobuf_c_message_unpack(type, NULL, value.length, value.data);
    if (!message)
        damaged(book);
    /* It is still returned, but a stopped store commits nothing that is made of it. */
    else if (bh_unknown_fields_found(message))
        bh_store_stop(book->store, "a record of metering has a newer format: upgrade bulkhead-mds");
    return message;
}

void *bh_book_get(struct bh_book *book, struct bh_book_key key,
                  const ProtobufCMessageDescriptor *type)
{
    g_autoptr(GBytes) value = NULL;
    if (bh_store_get(book->store, BH_STORE_FAMILY_DB, bh_book_slice(&key), &value))
        return NULL;
    return bh_book_unpack(
        book, (struct bh_slice){g_bytes_get_data(value, NULL), g_bytes_get_size(value)}, type);
}

Bh__MeteringAccount *bh_book_account(struct bh_book *book, struct bh_flow_id id)
{
    return bh_book_get(book, BH_BOOK_KEY(ACCOUNT, NULL, id.family, id.volume),
                       &bh__metering_account__descriptor);
}

Bh__MeteringAccount *bh_book_tenant(struct bh_book *book, const char *tenant)
{
    return bh_book_get(book, bh_book_key(BH_BOOK_TENANT, tenant, NULL, 0),
                       &bh__metering_account__descriptor);
}

void bh_book_put(struct bh_book *book, struct bh_book_key key, const ProtobufCMessage *message)
{
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    bh_store_put(book->store, BH_STORE_FAMILY_DB, bh_book_slice(&key),
                 (struct bh_slice){packed, protobuf_c_message_pack(message, packed)});
}

void bh_book_delete(struct bh_book *book, struct bh_book_key key)
{
    bh_store_delete(book->store, BH_STORE_FAMILY_DB, bh_book_slice(&key));
}

struct collection {
    struct bh_book *book;
    GArray *keys;
    guint most;
};

static int collect(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct collection *collection = context;
    struct bh_book_key copy = {.length = key.length};
    if (key.length >= sizeof copy.bytes)
        return damaged(collection->book);
    memcpy(copy.bytes, key.data, key.length);
    g_array_append_val(collection->keys, copy);
    return collection->keys->len >= collection->most;
}

GArray *bh_book_keys(struct bh_book *book, struct bh_book_key from, struct bh_book_key to,
                     guint most)
{
    struct collection collection = {book, g_array_new(false, false, sizeof from), most};
    bh_store_scan(book->store, BH_STORE_FAMILY_DB, bh_book_slice(&from), bh_book_slice(&to),
                  collect, &collection);
    return collection.keys;
}
