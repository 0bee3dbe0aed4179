#include "common/traffic/record.h"

#include <inttypes.h>
#include <string.h>

/* Scripts count on this order, so new ones go last. */
static const char *const columns[] = {"id",         "hour",        "final",       "tenant",
                                      "tenant_id",  "volume",      "volume_id",   "gb_hours",
                                      "byte_hours", "read_bytes",  "write_bytes", "read_ops",
                                      "write_ops",  "metadata_ops"};

char *bh_usage_id(struct bh_flow_id volume, uint32_t hour)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc((int64_t)hour * BH_HOUR_SEC);
    g_autofree char *digits = g_date_time_format(time, "%Y%m%d%H");
    return g_strdup_printf("%" PRIu64 "-%" PRIu64 "-%s", volume.family, volume.volume, digits);
}

bool bh_usage_parse_id(const char *text, struct bh_flow_id *volume, uint32_t *hour)
{
    g_auto(GStrv) parts = g_strsplit(text, "-", 4);
    uint64_t digits;
    if (g_strv_length(parts) != 3 ||
        !g_ascii_string_to_unsigned(parts[0], 10, 0, UINT64_MAX, &volume->family, NULL) ||
        !g_ascii_string_to_unsigned(parts[1], 10, 0, UINT64_MAX, &volume->volume, NULL) ||
        !g_ascii_string_to_unsigned(parts[2], 10, 1970010100, 9999123123, &digits, NULL))
        return false;
    g_autoptr(GDateTime) time =
        g_date_time_new_utc((int)(digits / 1000000), (int)(digits / 10000 % 100),
                            (int)(digits / 100 % 100), (int)(digits % 100), 0, 0);
    *hour = time ? (uint32_t)(g_date_time_to_unix(time) / BH_HOUR_SEC) : 0;
    return time != NULL;
}

static void add_text(GString *csv, const char *text)
{
    bool formula = text[0] && strchr("=+-@\t\r\n", text[0]);
    if (!formula && !strpbrk(text, ",\"\r\n")) {
        g_string_append(csv, text);
        return;
    }
    g_string_append(csv, formula ? "\"'" : "\"");
    for (; *text; text++) {
        if (*text == '"')
            g_string_append_c(csv, '"');
        g_string_append_c(csv, *text);
    }
    g_string_append_c(csv, '"');
}

void bh_usage_csv_header(GString *csv)
{
    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        g_string_append_printf(csv, "%s%s", i ? "," : "", columns[i]);
    g_string_append(csv, "\r\n");
}

void bh_usage_csv_row(GString *csv, const json_t *record)
{
    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++) {
        const json_t *value = json_object_get(record, columns[i]);
        g_string_append(csv, i ? "," : "");
        if (json_is_string(value))
            add_text(csv, json_string_value(value));
        else if (json_is_boolean(value))
            g_string_append(csv, json_is_true(value) ? "true" : "false");
        else if (json_is_integer(value))
            g_string_append_printf(csv, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    }
    g_string_append(csv, "\r\n");
}
