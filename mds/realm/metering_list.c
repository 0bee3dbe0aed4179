/* Reading the book: a record for each hour of each volume, whether or not that hour is stored. */
#include "mds/realm/metering_keys.h"

#include "common/traffic/record.h"
#include "mds/realm/model.h"

#include <string.h>

#define PAGE_ACCOUNTS 2048 /* that are looked at, whether or not they match */

struct listing {
    struct bh_book *book;
    GPtrArray *arena;
    Bh__MeteringReply *reply;
    size_t limit;
    uint32_t until_hour;
    /* The volume in hand. */
    struct bh_flow_id id;
    const Bh__MeteringAccount *account;
    uint32_t hour; /* the next to list */
};

static bool is_full(const struct listing *listing)
{
    return listing->reply->n_records >= listing->limit;
}

static void add_record(struct listing *listing, const Bh__MeteringHour *hour)
{
    const struct bh_book *book = listing->book;
    const Bh__MeteringAccount *account = listing->account;
    Bh__MeteringRecord *record = bh_arena_message(listing->arena, &bh__metering_record__descriptor);
    record->family = listing->id.family;
    record->volume = listing->id.volume;
    record->hour = listing->hour++;
    record->tenant = bh_arena_keep(listing->arena, g_strdup(account->tenant));
    record->tenant_id = account->tenant_id;
    record->name = bh_arena_keep(listing->arena, g_strdup(account->name));
    record->final = record->hour < book->open_hour;
    uint64_t unit_seconds = hour->unit_seconds;
    if (record->hour == bh_book_present_hour(book))
        unit_seconds -= account->level * (uint64_t)(BH_HOUR_SEC - book->clock_sec % BH_HOUR_SEC);
    record->byte_hours = unit_seconds / BH_HOUR_SEC * BH_UNIT_BYTES +
                         unit_seconds % BH_HOUR_SEC * BH_UNIT_BYTES / BH_HOUR_SEC;
    record->n_counts = BH_METERS;
    record->counts = bh_arena_take(listing->arena, BH_METERS, sizeof(uint64_t));
    bh_meter_add(record->counts, hour->counts, hour->n_counts);
    listing->reply->records[listing->reply->n_records++] = record;
}

/* A volume that is gone has none, though late counts may give it a stored hour. */
static void add_idle_hours(struct listing *listing, uint32_t until_hour, uint64_t level)
{
    Bh__MeteringHour idle = BH__METERING_HOUR__INIT;
    idle.unit_seconds = level * BH_HOUR_SEC;
    until_hour = MIN(until_hour, listing->account->end_hour ?: UINT32_MAX);
    while (listing->hour < until_hour && !is_full(listing))
        add_record(listing, &idle);
}

static int add_stored_hour(void *context, struct bh_slice key, struct bh_slice value)
{
    struct listing *listing = context;
    g_autoptr(Bh__MeteringHour) stored =
        bh_book_unpack(listing->book, value, &bh__metering_hour__descriptor);
    if (!stored)
        return -EIO;
    uint64_t hour;
    memcpy(&hour, (const char *)key.data + key.length - sizeof hour, sizeof hour);
    hour = MIN(GUINT64_FROM_BE(hour), listing->until_hour);
    add_idle_hours(listing, (uint32_t)hour, stored->opening_level);
    if (hour == listing->until_hour || is_full(listing))
        return 1;
    listing->hour = (uint32_t)hour;
    add_record(listing, stored);
    return is_full(listing);
}

static void list_volume(struct listing *listing, const char *name, uint32_t since_hour)
{
    struct bh_flow_id id = listing->id;
    g_autoptr(Bh__MeteringAccount) account = bh_book_account(listing->book, id);
    if (!account || (name[0] && !g_str_equal(name, account->name)))
        return;
    listing->hour = MAX(since_hour, account->first_hour);
    if (listing->hour >= listing->until_hour)
        return;
    listing->account = account;
    struct bh_book_key from = BH_BOOK_KEY(HOUR, NULL, id.family, id.volume, listing->hour);
    struct bh_book_key to = bh_book_key_end(BH_BOOK_KEY(HOUR, NULL, id.family, id.volume));
    if (bh_store_scan(listing->book->store, BH_STORE_FAMILY_DB, bh_book_slice(&from),
                      bh_book_slice(&to), add_stored_hour, listing) == 0)
        add_idle_hours(listing, listing->until_hour, account->level);
    listing->account = NULL;
}

/* The first that starts at this time or later. */
static uint32_t hour_from(int64_t unix_sec)
{
    return unix_sec <= 0 ? 0 : (uint32_t)MIN((unix_sec - 1) / BH_HOUR_SEC + 1, BH_USAGE_LAST_HOUR);
}

static int find_scope(struct bh_book *book, const Bh__MeteringRequest *request,
                      struct bh_book_key *scope, struct bh_error *error)
{
    *scope = bh_book_key(BH_BOOK_INDEX, NULL, NULL, 0);
    if (!request->tenant[0] && (request->volume[0] || request->tenant_id))
        return bh_fail(error, -EINVAL, "a volume or a tenant's id needs a tenant: name that too");
    if (!request->tenant[0])
        return 0;
    g_autoptr(Bh__MeteringAccount) latest = bh_book_tenant(book, request->tenant);
    if (!latest)
        return bh_fail(error, -ENOENT,
                       "no usage is on record for a tenant '%.64s': see `bulkhead tenant list`",
                       request->tenant);
    *scope = BH_BOOK_KEY(INDEX, request->tenant, request->tenant_id ?: latest->tenant_id);
    return 0;
}

/* One of another tenant reads like one that does not exist. */
static int find_place(struct bh_book *book, const char *after, const struct bh_book_key *scope,
                      struct bh_book_key *from, struct bh_meter_line *place, struct bh_error *error)
{
    g_autoptr(Bh__MeteringAccount) account = bh_usage_parse_id(after, &place->id, &place->hour)
                                                 ? bh_book_account(book, place->id)
                                                 : NULL;
    if (account)
        *from = BH_BOOK_KEY(INDEX, account->tenant, account->tenant_id, place->id.family,
                            place->id.volume);
    if (!account || memcmp(from->bytes, scope->bytes, scope->length) != 0)
        return bh_fail(error, -EINVAL, "'after' is not from this list: start at its first page");
    return 0;
}

int bh_book_list(struct bh_book *book, const Bh__MeteringRequest *request, GPtrArray *arena,
                 Bh__MeteringReply *reply, struct bh_error *error)
{
    struct bh_book_key scope;
    int status = find_scope(book, request, &scope, error);
    struct bh_book_key from = scope;
    struct bh_meter_line place = {0};
    if (status == 0 && request->after[0])
        status = find_place(book, request->after, &scope, &from, &place, error);
    if (status < 0)
        return status;
    struct listing listing = {
        .book = book,
        .arena = arena,
        .reply = reply,
        .limit = MIN(request->limit ?: BH_BOOK_PAGE_RECORDS, BH_BOOK_PAGE_RECORDS),
        .until_hour = request->final ? book->open_hour : bh_book_present_hour(book) + 1};
    if (request->until_sec)
        listing.until_hour = MIN(listing.until_hour, hour_from(request->until_sec));
    uint32_t since_hour = MAX(hour_from(request->since_sec), bh_book_oldest_hour(book));
    reply->final_until_sec = (int64_t)book->open_hour * BH_HOUR_SEC;
    reply->records = bh_arena_take(arena, listing.limit, sizeof(void *));

    g_autoptr(GArray) keys = bh_book_keys(book, from, bh_book_key_end(scope), PAGE_ACCOUNTS);
    for (guint i = 0; i < keys->len && !is_full(&listing); i++) {
        const struct bh_book_key *key = &g_array_index(keys, struct bh_book_key, i);
        listing.id = (struct bh_flow_id){bh_book_key_number(key, 2), bh_book_key_number(key, 1)};
        bool resumed = bh_flow_id_equal(&listing.id, &place.id);
        list_volume(&listing, request->volume, MAX(since_hour, resumed ? place.hour + 1 : 0));
    }
    if (is_full(&listing) || keys->len == PAGE_ACCOUNTS)
        reply->next =
            bh_arena_keep(arena, bh_usage_id(listing.id, is_full(&listing) ? listing.hour - 1
                                                                           : BH_USAGE_LAST_HOUR));
    return 0;
}
