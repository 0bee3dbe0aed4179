/* Removing what is older than the retention. A round visits accounts, tenants and stations. */
#include "mds/realm/metering_keys.h"

#include <string.h>

#define STEP_KEYS 256
#define STEP_HOURS 4096

/* False if it has more hours to remove than `budget` allows. */
static bool expire_account(struct bh_book *book, const struct bh_book_key *key, guint *budget)
{
    struct bh_flow_id id = {bh_book_key_number(key, 2), bh_book_key_number(key, 1)};
    uint32_t oldest = bh_book_oldest_hour(book);
    g_autoptr(Bh__MeteringAccount) account = bh_book_account(book, id);
    if (!account || account->first_hour >= oldest)
        return true;
    struct bh_book_key hours = BH_BOOK_KEY(HOUR, NULL, id.family, id.volume);
    g_autoptr(GArray) old =
        bh_book_keys(book, hours, BH_BOOK_KEY(HOUR, NULL, id.family, id.volume, oldest), *budget);
    for (guint i = 0; i < old->len; i++)
        bh_book_delete(book, g_array_index(old, struct bh_book_key, i));
    *budget -= old->len;
    if (!*budget)
        return false;
    if (!account->end_hour || account->end_hour > oldest)
        return true;
    g_autoptr(GArray) late = bh_book_keys(book, hours, bh_book_key_end(hours), 1);
    if (!late->len) {
        bh_book_delete(book, *key);
        bh_book_delete(
            book, BH_BOOK_KEY(INDEX, account->tenant, account->tenant_id, id.family, id.volume));
    }
    return true;
}

static bool is_outdated(struct bh_book *book, const struct bh_book_key *key)
{
    uint32_t oldest = bh_book_oldest_hour(book);
    if (key->bytes[1] == BH_BOOK_TENANT) {
        g_autoptr(Bh__MeteringAccount) tenant =
            bh_book_get(book, *key, &bh__metering_account__descriptor);
        return tenant && tenant->end_hour && tenant->end_hour <= oldest;
    }
    g_autoptr(Bh__MeteringStation) station =
        bh_book_get(book, *key, &bh__metering_station__descriptor);
    return station && station->heard_sec / BH_HOUR_SEC < oldest;
}

static void go_on_at(struct bh_book *book, struct bh_book_key key)
{
    book->expiry = g_bytes_new(key.bytes, key.length);
}

void bh_book_expire(struct bh_book *book)
{
    struct bh_book_key from = bh_book_key(BH_BOOK_ACCOUNT, NULL, NULL, 0);
    g_autoptr(GBytes) place = g_steal_pointer(&book->expiry);
    if (place) {
        from.length = g_bytes_get_size(place);
        memcpy(from.bytes, g_bytes_get_data(place, NULL), from.length);
    }
    enum bh_book_kind kind = from.bytes[1];
    g_autoptr(GArray) keys =
        bh_book_keys(book, from, bh_book_key_end(bh_book_key(kind, NULL, NULL, 0)), STEP_KEYS + 1);
    guint budget = STEP_HOURS;
    for (guint i = 0; i < keys->len; i++) {
        const struct bh_book_key *key = &g_array_index(keys, struct bh_book_key, i);
        if (i == STEP_KEYS || (kind == BH_BOOK_ACCOUNT && !expire_account(book, key, &budget))) {
            go_on_at(book, *key);
            return;
        }
        if (kind != BH_BOOK_ACCOUNT && is_outdated(book, key))
            bh_book_delete(book, *key);
    }
    if (kind != BH_BOOK_STATION)
        go_on_at(book, bh_book_key(kind == BH_BOOK_ACCOUNT ? BH_BOOK_TENANT : BH_BOOK_STATION, NULL,
                                   NULL, 0));
}
