#include "client/kernel/counters.h"

#include <glib.h>
#include <string.h>

/* The kernel escapes the spaces in every name, so no other mount's line can hold this. */
static char *heading_of(const char *path)
{
    GString *text = g_string_new(" mounted on ");
    for (; *path; path++) {
        if (strchr(" \t\n\\", *path))
            g_string_append_printf(text, "\\%03o", (unsigned)*path);
        else
            g_string_append_c(text, *path);
    }
    return g_string_free(g_string_append(text, " with fstype bulkhead"), FALSE);
}

size_t bh_module_counters(const char *stats, const char *path,
                          struct bh_module_counter counters[BH_MODULE_MAX_COUNTERS])
{
    g_autofree char *heading = heading_of(path);
    const char *entry = g_strrstr(stats, heading);
    if (!entry)
        return 0;
    g_auto(GStrv) lines = g_strsplit(entry, "\n", BH_MODULE_MAX_COUNTERS + 2);
    size_t count = 0;
    for (char **line = lines + 1; count < BH_MODULE_MAX_COUNTERS && *line && **line == '\t';
         line++) {
        g_auto(GStrv) words = g_strsplit(*line + 1, " ", 2);
        guint64 bytes = 0;
        if (g_strv_length(words) != 2 ||
            !g_ascii_string_to_unsigned(words[1], 10, 0, UINT64_MAX, &bytes, NULL))
            break;
        g_strlcpy(counters[count].name, words[0], sizeof counters[count].name);
        counters[count++].bytes = bytes;
    }
    return count;
}
