#include "common/metrics/page.h"

#include "common/error.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

struct section {
    GString *text;
    GHashTable *seen; /* the label sets written so far */
};

struct bh_metrics {
    GHashTable *by_name; /* of sections */
    GPtrArray *sections; /* in the order of their first samples */
    size_t length_bytes;
    uint64_t dropped;
};

static void free_section(void *pointer)
{
    struct section *section = pointer;
    g_string_free(section->text, TRUE);
    g_hash_table_unref(section->seen);
    g_free(section);
}

struct bh_metrics *bh_metrics_new(void)
{
    struct bh_metrics *page = g_new0(struct bh_metrics, 1);
    page->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    page->sections = g_ptr_array_new_with_free_func(free_section);
    return page;
}

static void append_escaped(GString *text, const char *value)
{
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    for (const char *at = valid; *at; at++) {
        if (*at == '"' || *at == '\\' || *at == '\n')
            g_string_append_c(text, '\\');
        g_string_append_c(text, *at == '\n' ? 'n' : *at);
    }
}

/* Without the braces, for g_free. */
static char *format_labels(const char *const *labels)
{
    GString *text = g_string_sized_new(96);
    for (; labels && labels[0]; labels += 2) {
        /* To Prometheus an empty label is an absent one, so the two must not make two series. */
        if (!labels[1] || !labels[1][0])
            continue;
        if (text->len)
            g_string_append_c(text, ',');
        g_string_append(text, labels[0]);
        g_string_append(text, "=\"");
        append_escaped(text, labels[1]);
        g_string_append_c(text, '"');
    }
    return g_string_free(text, FALSE);
}

/* Whole numbers in full; others to 15 digits, which hides the noise of dividing by 1e9. */
static const char *format_number(char buffer[G_ASCII_DTOSTR_BUF_SIZE], double value)
{
    if (isnan(value))
        return "NaN";
    if (isinf(value))
        return value > 0 ? "+Inf" : "-Inf";
    if (value > -0x1p63 && value < 0x1p63 && value == (double)(int64_t)value) {
        g_snprintf(buffer, G_ASCII_DTOSTR_BUF_SIZE, "%" G_GINT64_FORMAT, (int64_t)value);
        return buffer;
    }
    return g_ascii_formatd(buffer, G_ASCII_DTOSTR_BUF_SIZE, "%.15g", value);
}

/* `bound` is a bucket's, or NULL. */
static void append_sample(GString *text, const char *name, const char *suffix, const char *labels,
                          const char *bound, double value)
{
    g_string_append(text, name);
    g_string_append(text, suffix);
    if (labels[0] || bound) {
        g_string_append_c(text, '{');
        g_string_append(text, labels);
        if (bound) {
            g_string_append(text, labels[0] ? ",le=\"" : "le=\"");
            g_string_append(text, bound);
            g_string_append_c(text, '"');
        }
        g_string_append_c(text, '}');
    }
    char buffer[G_ASCII_DTOSTR_BUF_SIZE];
    g_string_append_c(text, ' ');
    g_string_append(text, format_number(buffer, value));
    g_string_append_c(text, '\n');
}

/* Where to write a new series, or NULL if it is dropped. Takes `labels`, which outlive the call. */
static GString *admit(struct bh_metrics *page, const char *name, const char *help, const char *type,
                      char *labels)
{
    struct section *section = g_hash_table_lookup(page->by_name, name);
    if (page->length_bytes >= BH_METRICS_MAX_BYTES ||
        (section && g_hash_table_contains(section->seen, labels))) {
        page->dropped++;
        g_free(labels);
        return NULL;
    }
    if (!section) {
        bh_assert(!strpbrk(help, "\\\n"));
        section = g_new(struct section, 1);
        section->text = g_string_new(NULL);
        section->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_string_printf(section->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
        page->length_bytes += section->text->len;
        g_hash_table_insert(page->by_name, (void *)name, section);
        g_ptr_array_add(page->sections, section);
    }
    g_hash_table_add(section->seen, labels);
    return section->text;
}

static void put(struct bh_metrics *page, const char *name, const char *help, const char *type,
                const char *const *labels, double value)
{
    char *set = format_labels(labels);
    GString *text = admit(page, name, help, type, set);
    if (!text)
        return;
    size_t before = text->len;
    append_sample(text, name, "", set, NULL, value);
    page->length_bytes += text->len - before;
}

void bh_metrics_counter(struct bh_metrics *page, const char *name, const char *help,
                        const char *const *labels, double value)
{
    put(page, name, help, "counter", labels, value);
}

void bh_metrics_gauge(struct bh_metrics *page, const char *name, const char *help,
                      const char *const *labels, double value)
{
    put(page, name, help, "gauge", labels, value);
}

void bh_metrics_histogram(struct bh_metrics *page, const char *name, const char *help,
                          const char *const *labels, const struct bh_histogram *histogram)
{
    char *set = format_labels(labels);
    GString *text = admit(page, name, help, "histogram", set);
    if (!text)
        return;
    struct bh_histogram copy = {0};
    bh_histogram_merge(&copy, histogram);
    size_t before = text->len;
    uint64_t count = 0;
    for (unsigned i = 0; i < BH_HISTOGRAM_BUCKETS; i++) {
        char buffer[G_ASCII_DTOSTR_BUF_SIZE];
        double bound =
            i + 1 < BH_HISTOGRAM_BUCKETS ? (double)bh_histogram_bound_ns(i) / 1e9 : INFINITY;
        count += copy.counts[i];
        append_sample(text, name, "_bucket", set, format_number(buffer, bound), (double)count);
    }
    append_sample(text, name, "_sum", set, NULL, (double)copy.sum_ns / 1e9);
    append_sample(text, name, "_count", set, NULL, (double)count);
    page->length_bytes += text->len - before;
}

GString *bh_metrics_finish(struct bh_metrics *page)
{
    GString *whole = g_string_sized_new(page->length_bytes + 256);
    page->length_bytes = 0; /* so that a full page still says what it lacks */
    bh_metrics_gauge(page, "bulkhead_dropped_series",
                     "Series left off this page, since it was full or had them already.", NULL,
                     (double)page->dropped);
    for (unsigned i = 0; i < page->sections->len; i++) {
        const struct section *section = page->sections->pdata[i];
        g_string_append_len(whole, section->text->str, (gssize)section->text->len);
    }
    g_hash_table_unref(page->by_name);
    g_ptr_array_unref(page->sections);
    g_free(page);
    return whole;
}
