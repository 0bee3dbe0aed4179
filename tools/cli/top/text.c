#include "tools/cli/top/text.h"

#include <langinfo.h>
#include <wchar.h>

bool bh_top_unicode(void)
{
    return g_str_equal(nl_langinfo(CODESET), "UTF-8");
}

char *bh_top_visible(const char *bytes)
{
    g_autofree char *valid = g_utf8_make_valid(bytes, -1);
    GString *text = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (letter == '\\')
            g_string_append(text, "\\\\");
        else if (g_unichar_isprint(letter) &&
                 (letter < 0x80 || (bh_top_unicode() && wcwidth((wchar_t)letter) > 0)))
            g_string_append_unichar(text, letter);
        else if (letter < 0x80)
            g_string_append_printf(text, "\\x%02x", letter);
        else if (letter <= 0xffff)
            g_string_append_printf(text, "\\u%04x", letter);
        else
            g_string_append_printf(text, "\\U%08x", letter);
    }
    return g_string_free(text, false);
}

static size_t width_at(const char *at)
{
    return wcwidth((wchar_t)g_utf8_get_char(at)) == 2 ? 2 : 1;
}

size_t bh_top_width(const char *text)
{
    size_t width = 0;
    for (; *text; text = g_utf8_next_char(text))
        width += width_at(text);
    return width;
}

char *bh_top_fit(const char *text, size_t width, bool to_right)
{
    size_t whole = bh_top_width(text);
    if (whole <= width) {
        int room = (int)(width - whole);
        return g_strdup_printf("%*s%s%*s", to_right ? room : 0, "", text, to_right ? 0 : room, "");
    }
    if (!width)
        return g_strdup("");
    const char *end = text;
    size_t room = width - 1;
    for (; width_at(end) <= room; end = g_utf8_next_char(end))
        room -= width_at(end);
    return g_strdup_printf("%.*s%s%*s", (int)(end - text), text, bh_top_unicode() ? "…" : "~",
                           (int)room, "");
}

/* `units` ends with NULL. */
static char *scaled(uint64_t number, double base, const char *const *units)
{
    double value = (double)number;
    const char *const *unit = units;
    for (; value >= 999.5 && unit[1]; unit++)
        value /= base;
    return g_strdup_printf("%.*f%s", unit > units && value < 99.95, MIN(value, 9999), *unit);
}

char *bh_top_size(uint64_t bytes)
{
    return scaled(bytes, 1024, (const char *const[]){"", "K", "M", "G", "T", "P", "E", NULL});
}

char *bh_top_count(uint64_t count)
{
    return scaled(count, 1000, (const char *const[]){"", "k", "M", "G", "T", "P", "E", NULL});
}

char *bh_top_time(uint64_t time_us)
{
    return time_us ? scaled(time_us, 1000, (const char *const[]){"us", "ms", "s", NULL})
                   : g_strdup("-");
}
