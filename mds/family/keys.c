/* Apart from records.c, so that a program which only reads images needs no RocksDB. */
#include "mds/family/records.h"

#include <endian.h>

struct bh_slice bh_key_numbers(struct bh_key *key, enum bh_tag tag, const uint64_t *numbers,
                               size_t count)
{
    key->bytes[0] = tag;
    key->length = 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t big = htobe64(numbers[i]);
        memcpy(key->bytes + key->length, &big, sizeof big);
        key->length += sizeof big;
    }
    return (struct bh_slice){key->bytes, key->length};
}

struct bh_slice bh_key_name(struct bh_key *key, uint64_t directory, ProtobufCBinaryData name)
{
    bh_assert(name.len && name.len <= BH_STORED_NAME_MAX_BYTES);
    bh_key_numbers(key, BH_TAG_NAME, &directory, 1);
    memcpy(key->bytes + key->length, name.data, name.len);
    key->length += name.len;
    return (struct bh_slice){key->bytes, key->length};
}
