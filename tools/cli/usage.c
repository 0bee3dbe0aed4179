/* `bulkhead usage`. JSON and CSV go out a page at a time, since a month may have millions of
 * records. */
#include "common/traffic/record.h"
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <stdio.h>

#define TABLE_MAX_RECORDS 100000
#define USUAL_HOURS 24

static const struct bh_column columns[] = {{"hour", "HOUR"},
                                           {"tenant", "TENANT"},
                                           {"volume", "VOLUME"},
                                           {"gb_hours", "GB-HOURS"},
                                           {"read_bytes", "READ"},
                                           {"write_bytes", "WRITTEN"},
                                           {"read_ops", "READS"},
                                           {"write_ops", "WRITES"},
                                           {"metadata_ops", "METADATA"},
                                           {"final", "FINAL"},
                                           {0}};

static const struct {
    enum bh_option option;
    const char *key;
} filters[] = {{BH_OPTION_TENANT, "tenant"},
               {BH_OPTION_TENANT_ID, "tenant_id"},
               {BH_OPTION_VOLUME, "volume"},
               {BH_OPTION_SINCE, "since"},
               {BH_OPTION_UNTIL, "until"}};

static bool wants_table(const struct bh_call *call)
{
    return !call->option[BH_OPTION_JSON] && !call->option[BH_OPTION_CSV];
}

static int add_filters(const struct bh_call *call, char **path, struct bh_error *error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(filters); i++) {
        const char *value = call->option[filters[i].option];
        /* An unset variable in a script must not bill one tenant for all. */
        if (value && !value[0])
            return bh_fail(error, -EINVAL, "--%s is empty: give a value, or leave it out",
                           bh_options[filters[i].option].name);
        bh_rest_path_add(path, filters[i].key, value);
    }
    bh_rest_path_add(path, "final", call->option[BH_OPTION_FINAL] ? "true" : NULL);
    if (wants_table(call) && !call->option[BH_OPTION_SINCE] && !call->option[BH_OPTION_UNTIL]) {
        g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(
            g_get_real_time() / G_USEC_PER_SEC - (int64_t)USUAL_HOURS * BH_HOUR_SEC);
        g_autofree char *since = g_date_time_format_iso8601(time);
        bh_rest_path_add(path, "since", since);
    }
    return 0;
}

/* `count` is how many have been written before, and after. */
static int write_page(const struct bh_call *call, const json_t *records, bool first, bool last,
                      size_t *count, struct bh_error *error)
{
    bool csv = call->option[BH_OPTION_CSV];
    g_autoptr(GString) text = g_string_new(first && !csv ? "[" : "");
    if (first && csv)
        bh_usage_csv_header(text);
    for (size_t i = 0; i < json_array_size(records); i++, ++*count) {
        g_autofree char *line =
            csv ? NULL : json_dumps(json_array_get(records, i), JSON_ENCODE_ANY);
        if (csv)
            bh_usage_csv_row(text, json_array_get(records, i));
        else
            g_string_append_printf(text, "%s\n  %s", *count ? "," : "", line);
    }
    if (last && !csv)
        g_string_append(text, *count ? "\n]\n" : "]\n");
    if (fputs(text->str, stdout) < 0 || fflush(stdout) != 0)
        return bh_fail(error, -EIO, "cannot write the output: %m; send it somewhere else");
    return 0;
}

static int show_usage(const struct bh_call *call, struct bh_error *error)
{
    if (call->option[BH_OPTION_JSON] && call->option[BH_OPTION_CSV])
        return bh_fail(error, -EINVAL, "--json and --csv are two formats: give only one");
    g_autofree char *filtered = g_strdup("/v1/usage");
    g_auto(bh_admin_t) admin = {0};
    int rc = add_filters(call, &filtered, error)
                 ?: bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    g_autoptr(json_t) rows = json_array();
    g_autofree char *after = NULL;
    for (size_t count = 0; rc == 0 && (!after || after[0]);) {
        g_autofree char *path = g_strdup(filtered);
        bh_rest_path_add(&path, "after", after);
        g_autoptr(json_t) page = NULL;
        rc = bh_rest_call(&admin, "GET", path, NULL, &page, error);
        json_t *records = json_object_get(page, "records");
        const char *next = bh_text_of(page, "next");
        if (rc == 0 && !json_is_array(records))
            rc = bh_rest_malformed(&admin, error);
        if (rc == 0 && wants_table(call))
            json_array_extend(rows, records);
        else if (rc == 0)
            rc = write_page(call, records, !after, !next[0], &count, error);
        if (json_array_size(rows) > TABLE_MAX_RECORDS)
            return bh_fail(error, -E2BIG,
                           "that is too much for a table: narrow it with --tenant or --since, or "
                           "use --csv");
        g_free(after);
        after = g_strdup(next);
    }
    if (rc == 0 && wants_table(call))
        bh_report_table(rows, columns);
    return rc;
}

const struct bh_command bh_usage_commands[] = {
    {"usage", NULL, "", 0, 0, 0,
     WITH(TENANT) | WITH(TENANT_ID) | WITH(VOLUME) | WITH(SINCE) | WITH(UNTIL) | WITH(FINAL) |
         WITH(CSV) | REPORTS,
     show_usage, "List what each volume has used, by the hour"},
    {0},
};
