#include "mds/family/records.h"

#include <endian.h>

int bh_key_last_number(struct bh_store *store, struct bh_slice key, size_t count, uint64_t *number)
{
    uint64_t big = 0;
    bool fits = key.length == 1 + count * sizeof big;
    if (fits)
        memcpy(&big, (const char *)key.data + key.length - sizeof big, sizeof big);
    *number = be64toh(big);
    return fits ? 0 : bh_store_stop(store, "a key has the wrong length");
}

int bh_record_get(struct bh_store *store, uint64_t database, struct bh_slice key, void *record,
                  size_t size)
{
    g_autoptr(GBytes) value = NULL;
    int result = bh_store_get(store, database, key, &value);
    if (result)
        return result;
    if (g_bytes_get_size(value) != size) {
        bh_store_stop(store, "a record has the wrong length");
        return -EIO;
    }
    memcpy(record, g_bytes_get_data(value, NULL), size);
    return 0;
}

static void swap_words(uint64_t *words, size_t size)
{
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = htole64(words[i]);
}

int bh_record_get_words(struct bh_store *store, uint64_t database, struct bh_slice key,
                        void *record, size_t size)
{
    int result = bh_record_get(store, database, key, record, size);
    if (!result)
        swap_words(record, size);
    return result;
}

void bh_record_put_words(struct bh_store *store, uint64_t database, struct bh_slice key,
                         const void *record, size_t size)
{
    g_autofree uint64_t *words = g_memdup2(record, size);
    swap_words(words, size);
    bh_store_put(store, database, key, (struct bh_slice){words, size});
}

int bh_record_get_versioned(struct bh_store *store, uint64_t database, enum bh_tag tag,
                            void *record, size_t size)
{
    g_autoptr(GBytes) value = NULL;
    if (bh_store_get(store, database, BH_BARE_KEY(tag), &value) ||
        g_bytes_get_size(value) < sizeof(uint64_t))
        return bh_store_stop(store, "a database has no header");
    uint64_t version;
    memcpy(&version, g_bytes_get_data(value, NULL), sizeof version);
    if (le64toh(version) > BH_FAMILY_FORMAT_VERSION)
        return -EPROTONOSUPPORT;
    return bh_record_get_words(store, database, BH_BARE_KEY(tag), record, size);
}
