/* The live view. The realm confines the caller. */
#include "mds/api/activity_hosts.h"
#include "mds/api/shapes.h"
#include "mds/realm/activity.h"

#define READERS (BH_API_FLEET_READERS | BH_API_TENANT_ADMIN)
#define USUAL_ROWS 100
#define USUAL_SERIES 8

/* By the enums' numbers. */
static const char *const row_kinds[] = {"volume", "tenant", "client", NULL};
static const char *const series_kinds[] = {"volume", "tenant", NULL};
static const char *const sorts[] = {"bandwidth", "read",  "write",     "iops", "metadata",
                                    "latency",   "queue", "throttled", "name", NULL};
static const char *const spans[] = {"recent", "day", NULL};

/* clang-format off */
#define CHOICE_FIELDS \
    {"sort", BH_API_TEXT, 0, "Highest first; bandwidth if left out", .choices = sorts}, \
    {"tenant", BH_API_TEXT, 0, "Only this one"}, \
    {"volume", BH_API_TEXT, 0, "Only this one of that tenant"}
#define RATE_FIELDS(flags) \
    {"read_bytes_per_sec", BH_API_NUMBER, flags}, \
    {"write_bytes_per_sec", BH_API_NUMBER, flags, "Before parity"}, \
    {"read_ops_per_sec", BH_API_NUMBER, flags}, \
    {"write_ops_per_sec", BH_API_NUMBER, flags}, \
    {"metadata_ops_per_sec", BH_API_NUMBER, flags}, \
    {"latency_us", BH_API_NUMBER, flags, "The mean of all requests, at their servers"}, \
    {"queue_depth_milli", BH_API_NUMBER, flags, "The mean of requests under way, times 1000"}, \
    {"throttled_ms_per_sec", BH_API_NUMBER, flags, "Waiting for a limit, summed over requests"}
/* clang-format on */

static const struct bh_api_field present_query[] = {
    {"by", BH_API_TEXT, 0, "volume if left out", .choices = row_kinds},
    CHOICE_FIELDS,
    {"limit", BH_API_NUMBER, 0, "Of the rows: up to 1000, and 100 if left out"},
    {0},
};
static const struct bh_api_field history_query[] = {
    {"span", BH_API_TEXT, 0, "5 minutes, as if left out, or 24 hours", .choices = spans},
    {"by", BH_API_TEXT, 0, "volume if left out", .choices = series_kinds},
    CHOICE_FIELDS,
    {"limit", BH_API_NUMBER, 0, "Of the series: up to 16, and 8 if left out"},
    {0},
};

static const struct bh_api_field rate_fields[] = {RATE_FIELDS(0), {0}};
static const struct bh_api_field qos_fields[] = {
    {"max_bandwidth", BH_API_NUMBER, BH_API_NULLABLE},
    {"min_bandwidth", BH_API_NUMBER, BH_API_NULLABLE},
    {"max_iops", BH_API_NUMBER, BH_API_NULLABLE},
    {"min_iops", BH_API_NUMBER, BH_API_NULLABLE},
    {"max_metadata_ops", BH_API_NUMBER, BH_API_NULLABLE},
    {"min_metadata_ops", BH_API_NUMBER, BH_API_NULLABLE},
    {"weight", BH_API_NUMBER},
    {0},
};
static const struct bh_api_field row_fields[] = {
    {"tenant", BH_API_TEXT},
    {"volume", BH_API_TEXT, BH_API_NULLABLE, "Null by tenant"},
    {"client", BH_API_ID, BH_API_NULLABLE, "By client, null stands for those not told apart"},
    {"host", BH_API_TEXT, BH_API_OWN | BH_API_NULLABLE, "As the client says; not for operators"},
    {"mount_point", BH_API_TEXT, BH_API_OWN | BH_API_NULLABLE, "Likewise; its first 512 bytes"},
    {"clients", BH_API_NUMBER, 0, "That were busy in the last minute"},
    {"qos", BH_API_OBJECT, BH_API_NULLABLE, "The volume's settings", .fields = qos_fields},
    {"rates", BH_API_OBJECT, .fields = rate_fields},
    {0},
};
static const struct bh_api_field class_fields[] = {
    {"class", BH_API_TEXT, 0, "repair, scrub or compaction", "background"},
    {"rates", BH_API_OBJECT, .fields = rate_fields},
    {0},
};
static const struct bh_api_field present_fields[] = {
    {"window_ms", BH_API_NUMBER, 0, "Over which the rates are means"},
    {"count", BH_API_NUMBER, 0, "Of the rows, before the limit"},
    {"total", BH_API_OBJECT, 0, "Of all those rows", .fields = rate_fields},
    {"rows", BH_API_OBJECT, BH_API_ARRAY, "What was busy in the last minute", .fields = row_fields},
    {"background", BH_API_OBJECT, BH_API_ARRAY, "Empty for one tenant", .fields = class_fields},
    {0},
};
static const struct bh_api_field series_fields[] = {
    {"tenant", BH_API_TEXT, BH_API_NULLABLE},
    {"volume", BH_API_TEXT, BH_API_NULLABLE},
    RATE_FIELDS(BH_API_ARRAY),
    {0},
};
static const struct bh_api_field history_fields[] = {
    {"start_ms", BH_API_SIGNED, 0, "The Unix time at which the first step begins"},
    {"step_ms", BH_API_NUMBER},
    {"count", BH_API_NUMBER, 0, "Of the series, before the limit"},
    {"total", BH_API_OBJECT, 0, "Each array has a value for every step, oldest first",
     "total_series", .fields = series_fields},
    {"background", BH_API_OBJECT, BH_API_NULLABLE, "Null for one tenant", "background_series",
     .fields = series_fields},
    {"series", BH_API_OBJECT, BH_API_ARRAY, "What was busy in the span", .fields = series_fields},
    {0},
};

static int show(struct bh_api_call *call)
{
    Bh__ActivityRequest request = BH__ACTIVITY_REQUEST__INIT;
    request.history = call->route->verb;
    request.limit = request.history ? USUAL_SERIES : USUAL_ROWS;
    unsigned most = request.history ? BH_ACTIVITY_MAX_SERIES : BH_ACTIVITY_MAX_ROWS;
    if (bh_api_number(call, "limit") > most)
        return bh_fail(&call->error, -EINVAL, "'limit' must be at most %u", most);
    Bh__Reply *reply = NULL;
    int status = bh_api_fill(call, &request.base);
    if (status == 0)
        status = bh_api_ask_realm(call, BH_API_REQUEST(ACTIVITY, activity, &request), &reply);
    if (status != 0)
        return status;
    if (!reply->activity)
        return bh_fail(&call->error, -EPROTO, "the realm sent an empty reply: check its version");
    bh_api_answer(call, reply->activity);
    /* An operator may not list a volume's clients either. */
    if (call->actor->role != BH__ROLE__OPERATOR)
        bh_api_add_hosts(call, reply->activity, json_object_get(call->reply, "rows"));
    return 0;
}

const struct bh_api_route bh_api_activity_routes[] = {
    {"GET", "/v1/activity", "Show the present rates of tenants, volumes or clients", READERS, show,
     false, BH_API_CONFINES_TENANT, .query = present_query, .reply = present_fields},
    {"GET", "/v1/activity/history", "Show those rates over the last minutes or the last day",
     READERS, show, true, BH_API_CONFINES_TENANT, .query = history_query, .reply = history_fields},
    {0},
};
