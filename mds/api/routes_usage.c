/* Hourly records of usage, as JSON and as CSV. */
#include "mds/api/route.h"

#include "common/traffic/record.h"

#include <inttypes.h>

#define READERS (BH_API_ADMINS | BH_API_OPERATOR | BH_API_BILLING)
#define GB UINT64_C(1000000000)
#define CSV_MAX_RECORDS 100000

/* clang-format off */
#define FILTERS \
    {"tenant", BH_API_TEXT, 0, "Only the latest tenant of this name"}, \
    {"tenant_id", BH_API_ID, 0, "With `tenant`: an earlier tenant of that name"}, \
    {"volume", BH_API_TEXT, 0, "Only the tenant's volumes that have had this name"}, \
    {"since", BH_API_TEXT, BH_API_OWN, \
     "Hours that start at this time or date or later, in ISO 8601; UTC unless it has a zone"}, \
    {"until", BH_API_TEXT, BH_API_OWN, "Hours that start before this time or date"}, \
    {"final", BH_API_FLAG, 0, "Only records that will never change"}
/* clang-format on */

static const struct bh_api_field list_query[] = {FILTERS, {0}};
static const struct bh_api_field csv_query[] = {
    FILTERS,
    {"limit", BH_API_NUMBER, BH_API_OWN,
     "Makes it a page of this many records, up to 100000; a shorter one is the last"},
    {"after", BH_API_TEXT, 0, "The `id` of the last record of the page before"},
    {0},
};

static const struct bh_api_field record_fields[] = {
    {"id", BH_API_TEXT, BH_API_OWN, "Of this volume and hour, and never of another in this realm"},
    {"hour", BH_API_DATE, BH_API_OWN, "Its start"},
    {"final", BH_API_FLAG, BH_API_OWN, "If true, the record will never change"},
    {"tenant", BH_API_TEXT, BH_API_OWN},
    {"tenant_id", BH_API_ID, BH_API_OWN, "A later tenant of the same name has another"},
    {"volume", BH_API_TEXT, BH_API_OWN},
    {"volume_id", BH_API_TEXT, BH_API_OWN, "Likewise"},
    {"gb_hours", BH_API_TEXT, BH_API_OWN, "`byte_hours` / 10^9, as an exact decimal"},
    {"byte_hours", BH_API_NUMBER, BH_API_OWN, "Space that was held, before parity"},
    {"read_bytes", BH_API_NUMBER, BH_API_OWN},
    {"write_bytes", BH_API_NUMBER, BH_API_OWN, "Before parity"},
    {"read_ops", BH_API_NUMBER, BH_API_OWN, "Reads of a shard"},
    {"write_ops", BH_API_NUMBER, BH_API_OWN, "Writes of a chunk"},
    {"metadata_ops", BH_API_NUMBER, BH_API_OWN},
    {0},
};

static const struct bh_api_field page_fields[] = {
    {"final_until", BH_API_DATE, 0, "Hours that start before this are final",
     .source = "final_until_sec"},
    {0},
};

static json_t *describe(const Bh__MeteringRecord *record)
{
    uint64_t counts[BH_METERS] = {0};
    bh_meter_add(counts, record->counts, record->n_counts);
    uint32_t hour = MIN(record->hour, BH_USAGE_LAST_HOUR);
    g_autofree char *id = bh_usage_id((struct bh_flow_id){record->family, record->volume}, hour);
    return json_pack(
        "{ss so sb ss so ss so so sI sI sI sI sI sI}", "id", id, "hour",
        bh_api_date((int64_t)hour * BH_HOUR_SEC), "final", record->final, "tenant", record->tenant,
        "tenant_id", json_sprintf("%" PRIu64, record->tenant_id), "volume", record->name,
        "volume_id", json_sprintf("%" PRIu64 "-%" PRIu64, record->family, record->volume),
        "gb_hours",
        json_sprintf("%" PRIu64 ".%09" PRIu64, record->byte_hours / GB, record->byte_hours % GB),
        "byte_hours", (json_int_t)MIN(record->byte_hours, INT64_MAX), "read_bytes",
        (json_int_t)counts[BH_METER_READ_BYTES], "write_bytes",
        (json_int_t)counts[BH_METER_WRITE_BYTES], "read_ops",
        (json_int_t)((counts[BH_METER_READ_MILLIOPS] + 500) / 1000), "write_ops",
        (json_int_t)((counts[BH_METER_WRITE_MILLIOPS] + 500) / 1000), "metadata_ops",
        (json_int_t)((counts[BH_METER_METADATA_MILLIOPS] + 500) / 1000));
}

static int take_time(struct bh_api_call *call, const char *name, int64_t *unix_sec)
{
    if (!bh_api_given(call, name))
        return 0;
    const char *text = bh_api_text(call, name);
    g_autofree char *midnight = g_strconcat(text, "T00:00:00", NULL);
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time =
        g_date_time_new_from_iso8601(text, utc) ?: g_date_time_new_from_iso8601(midnight, utc);
    if (!time)
        return bh_fail(&call->error, -EINVAL,
                       "'%s' is no time: write 2030-01-31 or 2030-01-31T12:00:00Z", name);
    *unix_sec = g_date_time_to_unix(time) ?: -1;
    return 0;
}

static int take_filters(struct bh_api_call *call, Bh__MeteringRequest *request)
{
    /* An unset variable in a script must not bill one tenant for all. */
    static const char *const names[] = {"tenant", "volume"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (bh_api_given(call, names[i]) && !bh_api_text(call, names[i])[0])
            return bh_fail(&call->error, -EINVAL, "'%s' is empty: give a name, or leave it out",
                           names[i]);
    }
    return bh_api_fill(call, &request->base)
               ?: take_time(call, "since", &request->since_sec)
                      ?: take_time(call, "until", &request->until_sec);
}

static int ask(struct bh_api_call *call, Bh__MeteringRequest *request,
               const Bh__MeteringReply **page)
{
    Bh__Reply *reply = NULL;
    int status = bh_api_ask_realm(call, BH_API_REQUEST(METERING, metering, request), &reply);
    if (status != 0)
        return status;
    *page = reply->metering;
    if (*page)
        return 0;
    bh_error_set(&call->error, "the realm's reply is empty: upgrade every MDS");
    return -EPROTO;
}

static int list(struct bh_api_call *call)
{
    Bh__MeteringRequest request = BH__METERING_REQUEST__INIT;
    int status = take_filters(call, &request);
    request.after = (char *)call->after;
    request.limit = call->limit;
    const Bh__MeteringReply *page;
    if (status == 0)
        status = ask(call, &request, &page);
    if (status != 0)
        return status;
    for (size_t i = 0; i < page->n_records; i++)
        bh_api_add(call, describe(page->records[i]));
    bh_api_next(call, page->next);
    json_object_update_new(call->reply, bh_api_show(page_fields, page));
    return 0;
}

static int export(struct bh_api_call *call)
{
    bool paged = bh_api_given(call, "limit");
    uint64_t room = paged ? bh_api_number(call, "limit") : CSV_MAX_RECORDS + 1;
    if (paged && (room < 1 || room > CSV_MAX_RECORDS))
        return bh_fail(&call->error, -EINVAL, "'limit' must be from 1 to %d", CSV_MAX_RECORDS);
    Bh__MeteringRequest request = BH__METERING_REQUEST__INIT;
    int status = take_filters(call, &request);
    if (status != 0)
        return status;
    g_autoptr(GString) csv = g_string_new(NULL);
    bh_usage_csv_header(csv);
    do {
        const Bh__MeteringReply *page;
        request.limit = (uint32_t)room;
        status = ask(call, &request, &page);
        if (status != 0)
            return status;
        for (size_t i = 0; i < page->n_records && room; i++, room--) {
            g_autoptr(json_t) record = describe(page->records[i]);
            bh_usage_csv_row(csv, record);
        }
        request.after = page->next;
    } while (room && request.after[0]);
    if (!room && !paged)
        return bh_fail(&call->error, -EINVAL,
                       "that is over %d records: ask for a shorter period, page with 'limit' and "
                       "'after', or use `bulkhead usage --csv`",
                       CSV_MAX_RECORDS);
    call->raw = g_string_free_to_bytes(g_steal_pointer(&csv));
    return 0;
}

const struct bh_api_route bh_api_usage_routes[] = {
    {"GET", "/v1/usage", "List what each volume has used in each hour, by tenant, volume and hour",
     READERS, list, 0, BH_API_CONFINES_TENANT, .query = list_query, .reply = record_fields,
     .list = "records", .beside = page_fields},
    {"GET", "/v1/usage.csv", "Get those records as CSV", READERS, export, 0, BH_API_CONFINES_TENANT,
     .query = csv_query, .media = "text/csv"},
    {0},
};
