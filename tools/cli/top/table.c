#include "tools/cli/top/table.h"

#include "tools/cli/describe.h"
#include "tools/cli/top/text.h"

#include <inttypes.h>

#define GAP 2
#define MARK_WIDTH 1
#define BAR_WIDTH 10
#define VIEW(name) (1U << BH_TOP_BY_##name)
#define ALL_VIEWS (VIEW(TENANT) | VIEW(VOLUME) | VIEW(CLIENT))
#define SORT(name) (1U << BH_TOP_SORT_##name)

enum field {
    TENANT,
    VOLUME,
    CLIENT,
    HOST,
    READ,
    WRITE,
    IOPS,
    METADATA,
    LATENCY,
    QUEUE,
    THROTTLED,
    CLIENTS,
    SHARE,
    LIMITS,
    MOUNT,
    FIELDS
};

static const struct column {
    const char *heading;
    unsigned views;
    unsigned sorts;
    size_t least_width; /* text is cut no shorter; a figure takes no less, so that nothing jumps */
    bool is_figure;
    int worth; /* the least is left out first */
} columns[FIELDS] = {
    [TENANT] = {"TENANT", VIEW(TENANT), SORT(NAME), 14, false, 15},
    [VOLUME] = {"VOLUME", VIEW(VOLUME) | VIEW(CLIENT), SORT(NAME), 14, false, 15},
    [CLIENT] = {"CLIENT", VIEW(CLIENT), 0, 20, false, 9},
    [HOST] = {"HOST", VIEW(CLIENT), 0, 10, false, 12},
    [READ] = {"READ/s", ALL_VIEWS, SORT(READ) | SORT(BANDWIDTH), 6, true, 14},
    [WRITE] = {"WRITE/s", ALL_VIEWS, SORT(WRITE) | SORT(BANDWIDTH), 6, true, 13},
    [IOPS] = {"IOPS", ALL_VIEWS, SORT(IOPS), 5, true, 11},
    [METADATA] = {"META/s", ALL_VIEWS, SORT(METADATA), 6, true, 10},
    [LATENCY] = {"LATENCY", ALL_VIEWS, SORT(LATENCY), 6, true, 8},
    [QUEUE] = {"QUEUE", ALL_VIEWS, SORT(QUEUE), 5, true, 3},
    [THROTTLED] = {"THROTTLED", ALL_VIEWS, SORT(THROTTLED), 8, true, 5},
    [CLIENTS] = {"CLIENTS", VIEW(TENANT) | VIEW(VOLUME), 0, 6, true, 2},
    [SHARE] = {"SHARE", ALL_VIEWS, 0, BAR_WIDTH, false, 1},
    [LIMITS] = {"LIMITS", VIEW(VOLUME), 0, 16, false, 7},
    [MOUNT] = {"MOUNT", VIEW(CLIENT), 0, 14, false, 9},
};

static uint64_t rate(const json_t *row, const char *key)
{
    return bh_number_of(json_object_get(row, "rates"), key);
}

static uint64_t bandwidth_of(const json_t *rates)
{
    return bh_number_of(rates, "read_bytes_per_sec") + bh_number_of(rates, "write_bytes_per_sec");
}

static uint64_t iops_of(const json_t *rates)
{
    return bh_number_of(rates, "read_ops_per_sec") + bh_number_of(rates, "write_ops_per_sec");
}

bool bh_top_is_throttled(const json_t *row)
{
    return rate(row, "throttled_ms_per_sec") > 0;
}

bool bh_top_is_idle(const json_t *row)
{
    return !bandwidth_of(json_object_get(row, "rates")) && !rate(row, "metadata_ops_per_sec") &&
           !rate(row, "latency_us");
}

static char *text_or(const json_t *object, const char *key, const char *otherwise)
{
    return bh_top_visible(*bh_text_of(object, key) ? bh_text_of(object, key) : otherwise);
}

static char *limits_of(const json_t *qos)
{
    static const struct {
        const char *key, *before, *after;
        char *(*spell)(uint64_t);
    } limits[] = {
        {"max_bandwidth", "max", "/s", bh_top_size},
        {"max_iops", "max", " iops", bh_top_count},
        {"max_metadata_ops", "max", " meta", bh_top_count},
        {"min_bandwidth", "min", "/s", bh_top_size},
        {"min_iops", "min", " iops", bh_top_count},
        {"min_metadata_ops", "min", " meta", bh_top_count},
    };
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        uint64_t limit = bh_number_of(qos, limits[i].key);
        g_autofree char *figure = limits[i].spell(limit);
        if (limit)
            g_string_append_printf(text, "%s%s %s%s", text->len ? ", " : "", limits[i].before,
                                   figure, limits[i].after);
    }
    if (bh_number_of(qos, "weight") > 1)
        g_string_append_printf(text, "%sweight %" PRIu64, text->len ? ", " : "",
                               bh_number_of(qos, "weight"));
    return g_string_free(text->len ? text : g_string_append_c(text, '-'), false);
}

static char *bar_of(uint64_t part, uint64_t whole)
{
    static const char *const eighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
    double share = whole ? MIN((double)part / (double)whole, 1) : 0;
    unsigned length = (unsigned)(share * BAR_WIDTH * 8);
    GString *bar = g_string_new(NULL);
    for (unsigned i = 0; i < length / 8; i++)
        g_string_append(bar, bh_top_unicode() ? "█" : "#");
    return g_string_free(g_string_append(bar, bh_top_unicode() ? eighths[length % 8] : ""), false);
}

static char *depth_of(uint64_t milli)
{
    return milli < 99950 ? g_strdup_printf("%.1f", (double)milli / 1000)
                         : bh_top_count((milli + 500) / 1000);
}

static char *cell_of(const json_t *reply, const json_t *row, enum field field)
{
    const json_t *rates = json_object_get(row, "rates");
    g_autofree char *part = NULL;
    switch (field) {
    case TENANT:
        return text_or(row, "tenant", "-");
    case VOLUME:
        part = g_strconcat(bh_text_of(row, "tenant"), "/", bh_text_of(row, "volume"), NULL);
        return bh_top_visible(part);
    case CLIENT:
        return text_or(row, "client", "others");
    case HOST:
        return text_or(row, "host", "-");
    case READ:
        return bh_top_size(rate(row, "read_bytes_per_sec"));
    case WRITE:
        return bh_top_size(rate(row, "write_bytes_per_sec"));
    case IOPS:
        return bh_top_count(iops_of(rates));
    case METADATA:
        return bh_top_count(rate(row, "metadata_ops_per_sec"));
    case LATENCY:
        return bh_top_time(rate(row, "latency_us"));
    case QUEUE:
        return depth_of(rate(row, "queue_depth_milli"));
    case THROTTLED:
        part = bh_top_time(rate(row, "throttled_ms_per_sec") * 1000);
        return g_strconcat(part, bh_top_is_throttled(row) ? "/s" : "", NULL);
    case CLIENTS:
        return bh_top_count(bh_number_of(row, "clients"));
    case SHARE:
        return bar_of(bandwidth_of(rates), bandwidth_of(json_object_get(reply, "total")));
    case LIMITS:
        return limits_of(json_object_get(row, "qos"));
    default:
        return text_or(row, "mount_point", "-");
    }
}

static size_t total_width(const size_t *widths)
{
    size_t total = MARK_WIDTH + 1;
    for (int i = 0; i < FIELDS; i++)
        total += widths[i] ? widths[i] + GAP : 0;
    return total - GAP;
}

/* `widths` has what each column wants, and 0 for one that is left out. */
static void narrow(size_t *widths, const int *worths, size_t width)
{
    size_t wanted[FIELDS];
    for (int i = 0; i < FIELDS; i++) {
        wanted[i] = widths[i];
        if (!columns[i].is_figure)
            widths[i] = MIN(widths[i], columns[i].least_width);
    }
    while (total_width(widths) > width) {
        int least = -1;
        for (int i = 0; i < FIELDS; i++) {
            if (widths[i] && (least < 0 || worths[i] < worths[least]))
                least = i;
        }
        if (least < 0)
            return;
        widths[least] = 0;
    }
    /* In turns, so that one long name cannot take all the room that is left. */
    for (size_t before = 0; total_width(widths) > before;) {
        before = total_width(widths);
        for (int i = 0; i < FIELDS; i++)
            widths[i] += widths[i] && widths[i] < wanted[i] && total_width(widths) < width;
    }
}

static void choose_widths(const GPtrArray *cells, const struct bh_top_query *query, size_t width,
                          size_t *widths)
{
    int worths[FIELDS];
    bool any_host = false;
    for (size_t i = FIELDS + HOST; i < cells->len; i += FIELDS)
        any_host |= !g_str_equal(cells->pdata[i], "-");
    for (int field = 0; field < FIELDS; field++) {
        const struct column *column = &columns[field];
        bool needed = column->sorts & (1U << query->sort | SORT(NAME)) ||
                      (field == CLIENT && !any_host); /* nothing else tells them apart */
        worths[field] = column->worth + (needed ? FIELDS : 0);
        widths[field] = 0;
        if (!(column->views & 1U << query->by) || (field == SHARE && !width))
            continue;
        widths[field] = column->is_figure || field == SHARE ? column->least_width : 0;
        for (size_t i = field; i < cells->len; i += FIELDS)
            widths[field] = MAX(widths[field], bh_top_width(cells->pdata[i]));
    }
    if (width)
        narrow(widths, worths, width);
}

struct bh_top_table bh_top_table(const json_t *reply, const struct bh_top_query *query,
                                 size_t width)
{
    const json_t *rows = json_object_get(reply, "rows");
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    for (int field = 0; field < FIELDS; field++)
        g_ptr_array_add(cells, g_strdup(columns[field].heading));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        for (enum field field = 0; field < FIELDS; field++)
            g_ptr_array_add(cells, cell_of(reply, json_array_get(rows, i), field));
    }
    size_t widths[FIELDS];
    choose_widths(cells, query, width, widths);

    struct bh_top_table table = {.lines = g_ptr_array_new_with_free_func(g_free)};
    for (size_t i = 0; i <= json_array_size(rows); i++) {
        GString *line =
            g_string_new(i && bh_top_is_throttled(json_array_get(rows, i - 1)) ? "*" : " ");
        for (int field = 0; field < FIELDS; field++) {
            if (!widths[field])
                continue;
            g_autofree char *cell = bh_top_fit(cells->pdata[i * FIELDS + field], widths[field],
                                               columns[field].is_figure);
            g_string_append_printf(line, "%*s%s", line->len == MARK_WIDTH ? 1 : GAP, "", cell);
            if (i == 0 && columns[field].sorts & 1U << query->sort) {
                table.sorted_from = table.sorted_from ?: line->len - widths[field];
                table.sorted_until = line->len;
            }
        }
        g_ptr_array_add(table.lines, g_string_free(line, false));
    }
    return table;
}

char *bh_top_total(const json_t *reply)
{
    const json_t *total = json_object_get(reply, "total");
    g_autofree char *read = bh_top_size(bh_number_of(total, "read_bytes_per_sec"));
    g_autofree char *written = bh_top_size(bh_number_of(total, "write_bytes_per_sec"));
    g_autofree char *iops = bh_top_count(iops_of(total));
    g_autofree char *metadata = bh_top_count(bh_number_of(total, "metadata_ops_per_sec"));
    g_autofree char *latency = bh_top_time(bh_number_of(total, "latency_us"));
    return g_strdup_printf("read %s/s   write %s/s   iops %s   metadata %s/s   latency %s", read,
                           written, iops, metadata, latency);
}

char *bh_top_background(const json_t *reply)
{
    const json_t *classes = json_object_get(reply, "background");
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *class = json_array_get(classes, i);
        g_autofree char *name = text_or(class, "class", "-");
        g_autofree char *size = bh_top_size(bandwidth_of(json_object_get(class, "rates")));
        g_string_append_printf(text, "%s%s %s/s", i ? "   " : "background: ", name, size);
    }
    return g_string_free(text, false);
}
