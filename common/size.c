#include "common/size.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

int bh_size_parse(const char *text, uint64_t *bytes, struct bh_error *error)
{
    static const char units[] = "BKMGTP";
    g_autoptr(GRegex) form =
        g_regex_new("^\\s*([0-9]+(?:\\.[0-9]+)?)\\s*(?:([KMGTP])(?:i?B|i)?|B)?\\s*$",
                    G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(form, text, 0, &match))
        return bh_fail(error, -EINVAL, "'%s' is not a size: write one like 4096, 100M or 1.5G",
                       text);

    g_autofree char *number = g_match_info_fetch(match, 1);
    g_autofree char *unit = g_match_info_fetch(match, 2);
    long power = unit && *unit ? strchr(units, g_ascii_toupper(*unit)) - units : 0;
    long double value = strtold(number, NULL) * (long double)(UINT64_C(1) << (10 * power));
    if (value > (long double)INT64_MAX)
        return bh_fail(error, -ERANGE, "the size '%s' is too large: stay below 8192P", text);
    if (power == 0 && strchr(number, '.'))
        return bh_fail(error, -EINVAL, "'%s' is a fraction of a byte: add a unit, as in 1.5G",
                       text);
    *bytes = (uint64_t)value;
    return 0;
}
