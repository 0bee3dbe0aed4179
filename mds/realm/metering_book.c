/*
 * Writing the book. An hour is stored only if something happened in it. Any other had, throughout,
 * the level with which the next stored hour opens, or else the account's. So an idle volume costs
 * nothing, and neither do the hours in which no MDS ran.
 */
#include "mds/realm/metering_keys.h"

#include "common/traffic/record.h"
#include "common/unknown_fields.h"

#include <sodium.h>

#define MAX_LINES 65536 /* exceeded by one batch at most */
#define MAX_STATIONS 16384
#define LAST_SEC ((int64_t)(BH_USAGE_LAST_HOUR - 1) * BH_HOUR_SEC)

struct bh_book_serial {
    uint64_t station;
    uint64_t taken;
};

static void save_state(struct bh_book *book)
{
    Bh__MeteringState state = BH__METERING_STATE__INIT;
    state.version = BH_BOOK_VERSION;
    state.open_hour = book->open_hour;
    state.clock_sec = book->saved_clock_sec = book->clock_sec;
    bh_book_put(book, bh_book_key(BH_BOOK_STATE, NULL, NULL, 0), &state.base);
}

/* With the clock, so that no restart finds a record that is ahead of it. */
static void put_dated(struct bh_book *book, struct bh_book_key key, const ProtobufCMessage *message)
{
    bh_book_put(book, key, message);
    if (book->clock_sec != book->saved_clock_sec)
        save_state(book);
}

int bh_book_open(struct bh_store *store, int64_t now_sec, struct bh_book **opened,
                 struct bh_error *error)
{
    struct bh_book *book = *opened = g_new0(struct bh_book, 1);
    book->store = store;
    book->lines = g_hash_table_new_full(bh_meter_line_hash, bh_meter_line_equal, g_free, NULL);
    book->serials = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(Bh__MeteringState) state = bh_book_get(
        book, bh_book_key(BH_BOOK_STATE, NULL, NULL, 0), &bh__metering_state__descriptor);
    if (state && (state->version > BH_BOOK_VERSION || bh_unknown_fields_found(&state->base)))
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the records of metering have a newer format: upgrade bulkhead-mds");
    if (bh_store_failure(store) ||
        (state && (!state->version || state->clock_sec < (int64_t)state->open_hour * BH_HOUR_SEC ||
                   state->clock_sec > LAST_SEC)))
        return bh_fail(error, -EBADMSG, "the records of metering are damaged: " BH_STORE_CURE);
    bh_book_set_clock(book, state ? state->clock_sec : now_sec);
    book->saved_clock_sec = book->clock_sec;
    book->open_hour = state ? state->open_hour : bh_book_present_hour(book);
    if (!state)
        save_state(book);
    return !state;
}

void bh_book_free(struct bh_book *book)
{
    g_hash_table_unref(book->lines);
    g_hash_table_unref(book->serials);
    g_bytes_unref(book->expiry);
    g_free(book);
}

void bh_book_set_clock(struct bh_book *book, int64_t now_sec)
{
    book->clock_sec = CLAMP(now_sec, book->clock_sec, LAST_SEC);
}

void bh_book_add_tenant(struct bh_book *book, const char *tenant)
{
    g_autoptr(Bh__MeteringAccount) latest = bh_book_tenant(book, tenant);
    if (latest && !latest->end_hour)
        return;
    Bh__MeteringAccount account = BH__METERING_ACCOUNT__INIT;
    while (!account.tenant_id)
        randombytes_buf(&account.tenant_id, sizeof account.tenant_id);
    bh_book_put(book, bh_book_key(BH_BOOK_TENANT, tenant, NULL, 0), &account.base);
}

void bh_book_end_tenant(struct bh_book *book, const char *tenant)
{
    g_autoptr(Bh__MeteringAccount) account = bh_book_tenant(book, tenant);
    if (!account)
        return;
    account->end_hour = bh_book_present_hour(book) + 1;
    put_dated(book, bh_book_key(BH_BOOK_TENANT, tenant, NULL, 0), &account->base);
}

void bh_book_add_volume(struct bh_book *book, struct bh_flow_id id, const char *tenant,
                        const char *name)
{
    g_autoptr(Bh__MeteringAccount) known = bh_book_account(book, id);
    g_autoptr(Bh__MeteringAccount) owner = known ? NULL : bh_book_tenant(book, tenant);
    if (!owner)
        return;
    Bh__MeteringAccount account = BH__METERING_ACCOUNT__INIT;
    bh_book_put(book, BH_BOOK_KEY(INDEX, tenant, owner->tenant_id, id.family, id.volume),
                &account.base);
    account.tenant = (char *)tenant;
    account.tenant_id = owner->tenant_id;
    account.name = (char *)name;
    account.first_hour = bh_book_present_hour(book);
    put_dated(book, BH_BOOK_KEY(ACCOUNT, NULL, id.family, id.volume), &account.base);
}

/* Of an hour that is not stored. */
static uint64_t steady_level(struct bh_book *book, const struct bh_meter_line *line,
                             const Bh__MeteringAccount *account)
{
    if (line->hour == bh_book_present_hour(book))
        return account->level;
    struct bh_flow_id id = line->id;
    g_autoptr(GArray) later =
        bh_book_keys(book, BH_BOOK_KEY(HOUR, NULL, id.family, id.volume, line->hour),
                     bh_book_key_end(BH_BOOK_KEY(HOUR, NULL, id.family, id.volume)), 1);
    g_autoptr(Bh__MeteringHour) next =
        later->len ? bh_book_get(book, g_array_index(later, struct bh_book_key, 0),
                                 &bh__metering_hour__descriptor)
                   : NULL;
    return next ? next->opening_level : account->level;
}

/* `unit_seconds` is added modulo 2^64, so it may stand for a decrease. */
static void add_to_hour(struct bh_book *book, const struct bh_meter_line *line,
                        const Bh__MeteringAccount *account, uint64_t unit_seconds)
{
    struct bh_book_key key = BH_BOOK_KEY(HOUR, NULL, line->id.family, line->id.volume, line->hour);
    g_autoptr(Bh__MeteringHour) stored = bh_book_get(book, key, &bh__metering_hour__descriptor);
    uint64_t counts[BH_METERS] = {0};
    bh_meter_add(counts, line->counts, BH_METERS);
    if (stored)
        bh_meter_add(counts, stored->counts, stored->n_counts);
    Bh__MeteringHour hour = BH__METERING_HOUR__INIT;
    hour.opening_level = stored ? stored->opening_level : steady_level(book, line, account);
    hour.unit_seconds =
        (stored ? stored->unit_seconds : hour.opening_level * BH_HOUR_SEC) + unit_seconds;
    hour.n_counts = BH_METERS;
    hour.counts = counts;
    put_dated(book, key, &hour.base);
}

static void change_account(struct bh_book *book, struct bh_flow_id id, uint64_t level, bool ends)
{
    g_autoptr(Bh__MeteringAccount) account = bh_book_account(book, id);
    if (!account || account->end_hour || (account->level == level && !ends))
        return;
    struct bh_meter_line line = {.id = id, .hour = bh_book_present_hour(book)};
    uint64_t left_sec = (uint64_t)(BH_HOUR_SEC - book->clock_sec % BH_HOUR_SEC);
    add_to_hour(book, &line, account, (level - account->level) * left_sec);
    account->level = level;
    account->end_hour = ends ? line.hour + 1 : 0;
    put_dated(book, BH_BOOK_KEY(ACCOUNT, NULL, id.family, id.volume), &account->base);
}

void bh_book_set_level(struct bh_book *book, struct bh_flow_id id, uint64_t level)
{
    change_account(book, id, level, false);
}

void bh_book_end_volume(struct bh_book *book, struct bh_flow_id id)
{
    change_account(book, id, 0, true);
}

/* A realm that was restored from a backup may be behind what the station has forgotten. */
static uint64_t durable_serial(struct bh_book *book, const Bh__TrafficReport *report)
{
    g_autoptr(Bh__MeteringStation) station = bh_book_get(
        book, BH_BOOK_KEY(STATION, NULL, report->station), &bh__metering_station__descriptor);
    return MAX(station ? station->serial : 0, report->forgotten);
}

static void take_line(struct bh_book *book, const Bh__TrafficLine *line)
{
    struct bh_meter_line key = {.id = {line->family, line->volume},
                                .hour =
                                    CLAMP(line->hour, book->open_hour, bh_book_present_hour(book))};
    struct bh_meter_line *sum = g_hash_table_lookup(book->lines, &key);
    if (!sum) {
        sum = g_memdup2(&key, sizeof key);
        g_hash_table_add(book->lines, sum);
    }
    bh_meter_add(sum->counts, line->counts, line->n_counts);
}

void bh_book_take(struct bh_book *book, const Bh__TrafficReport *report, bh_book_admits *admits,
                  const void *context)
{
    const struct bh_book_serial *known = g_hash_table_lookup(book->serials, &report->station);
    if (!report->n_batches || (!known && g_hash_table_size(book->serials) >= MAX_STATIONS))
        return;
    uint64_t before = known ? known->taken : durable_serial(book, report);
    struct bh_book_serial serial = {report->station, before};
    for (size_t i = 0; i < report->n_batches && g_hash_table_size(book->lines) < MAX_LINES; i++) {
        const Bh__TrafficBatch *batch = report->batches[i];
        if (batch->serial != serial.taken + 1)
            continue;
        serial.taken++;
        for (size_t j = 0; j < batch->n_lines; j++) {
            if (admits(context, batch->lines[j]->family))
                take_line(book, batch->lines[j]);
        }
    }
    if (serial.taken != before)
        g_hash_table_add(book->serials, g_memdup2(&serial, sizeof serial));
}

void bh_book_acknowledge(struct bh_book *book, const Bh__TrafficReport *report,
                         Bh__TrafficOrders *orders)
{
    const struct bh_book_serial *known = g_hash_table_lookup(book->serials, &report->station);
    orders->station = report->station;
    orders->durable = durable_serial(book, report);
    orders->taken = known ? known->taken : orders->durable;
}

void bh_book_post(struct bh_book *book)
{
    GHashTableIter all;
    g_hash_table_iter_init(&all, book->lines);
    for (struct bh_meter_line *line; g_hash_table_iter_next(&all, (void **)&line, NULL);) {
        g_autoptr(Bh__MeteringAccount) account = bh_book_account(book, line->id);
        if (!account)
            continue;
        struct bh_meter_line dated = *line;
        dated.hour = MAX(line->hour, account->first_hour);
        add_to_hour(book, &dated, account, 0);
    }
    g_hash_table_iter_init(&all, book->serials);
    for (struct bh_book_serial *serial; g_hash_table_iter_next(&all, (void **)&serial, NULL);) {
        Bh__MeteringStation station = BH__METERING_STATION__INIT;
        station.serial = serial->taken;
        station.heard_sec = book->clock_sec;
        put_dated(book, BH_BOOK_KEY(STATION, NULL, serial->station), &station.base);
    }
    g_hash_table_remove_all(book->lines);
    g_hash_table_remove_all(book->serials);
}

void bh_book_close_hours(struct bh_book *book, uint32_t open_hour)
{
    bh_assert(open_hour >= book->open_hour && open_hour <= bh_book_present_hour(book));
    bh_book_post(book);
    book->open_hour = open_hour;
    save_state(book);
}
