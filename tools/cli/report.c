#include "tools/cli/report.h"

#include "common/log.h"

#include <stdio.h>
#include <string.h>

#define GAP 2

static char *scalar_text(const char *key, const json_t *value)
{
    if (json_is_integer(value) &&
        (g_str_has_suffix(key, "_bytes") || g_str_has_suffix(key, "bandwidth"))) {
        static const char units[] = "KMGTPE";
        double size = (double)json_integer_value(value);
        int unit = -1;
        for (; size >= 1024; unit++)
            size /= 1024;
        return unit < 0 ? g_strdup_printf("%.0f", size)
                        : g_strdup_printf("%.1f%c", size, units[unit]);
    }
    if (json_is_integer(value))
        return g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_boolean(value))
        return g_strdup(json_is_true(value) ? "yes" : "no");
    return g_strdup(json_string_length(value) ? json_string_value(value) : "-");
}

char *bh_report_text(const char *key, const json_t *value)
{
    GString *cell = g_string_new(NULL);
    for (size_t i = 0; i < MAX(json_array_size(value), 1); i++) {
        g_autofree char *text =
            scalar_text(key, json_is_array(value) ? json_array_get(value, i) : value);
        g_string_append_printf(cell, "%s%s", i ? "," : "", text);
    }
    bh_log_flatten(cell->str);
    return g_string_free(cell, FALSE);
}

static void print_grid(const GPtrArray *cells, size_t column_count)
{
    g_autofree long *widths = g_new0(long, column_count);
    for (size_t i = 0; i < cells->len; i++)
        widths[i % column_count] =
            MAX(widths[i % column_count], g_utf8_strlen(cells->pdata[i], -1));
    for (size_t i = 0; i < cells->len; i++) {
        const char *cell = cells->pdata[i];
        if (i % column_count == column_count - 1)
            puts(cell);
        else
            printf("%s%*s", cell, (int)(widths[i % column_count] - g_utf8_strlen(cell, -1) + GAP),
                   "");
    }
}

void bh_report_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

void bh_report_table(const json_t *rows, const struct bh_column *columns)
{
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    size_t count = 0;
    for (; columns[count].key; count++)
        g_ptr_array_add(cells, g_strdup(columns[count].heading));
    bh_assert(count > 0);
    for (size_t row = 0; row < json_array_size(rows); row++) {
        for (size_t i = 0; i < count; i++) {
            const char *key = columns[i].key;
            g_ptr_array_add(cells,
                            bh_report_text(key, json_object_get(json_array_get(rows, row), key)));
        }
    }
    print_grid(cells, count);
}

void bh_report_list(const struct bh_call *call, const json_t *rows, const struct bh_column *columns)
{
    if (call->option[BH_OPTION_JSON])
        bh_report_json(rows);
    else
        bh_report_table(rows, columns);
}

static void add_line(GPtrArray *cells, const char *outer, const char *key, const json_t *value)
{
    if (json_is_object(value) || json_is_object(json_array_get(value, 0)))
        return;
    size_t length = strlen(key) - (g_str_has_suffix(key, "_bytes") ? strlen("_bytes") : 0);
    char *label = g_strdup_printf("%s%s%.*s:", outer, *outer ? " " : "", (int)length, key);
    g_ptr_array_add(cells, g_strdelimit(label, "_", ' '));
    g_ptr_array_add(cells, bh_report_text(key, value));
}

void bh_report_object(const struct bh_call *call, const json_t *object)
{
    if (call->option[BH_OPTION_JSON]) {
        bh_report_json(object);
        return;
    }
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    for (void *at = json_object_iter((json_t *)object); at;
         at = json_object_iter_next((json_t *)object, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        add_line(cells, "", key, value);
        for (void *in = json_object_iter(value); in; in = json_object_iter_next(value, in))
            add_line(cells, key, json_object_iter_key(in), json_object_iter_value(in));
    }
    print_grid(cells, 2);
}

void bh_report_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    bh_log_flatten(text);
    fprintf(stderr, "bulkhead: warning: %s\n", text);
}
