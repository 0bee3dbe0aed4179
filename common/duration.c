#include "common/duration.h"

#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

/* Only in lower case: to many, 6M is six months. */
static const char units[] = "ywdhms";
static const uint64_t unit_sec[] = {BH_YEAR_SEC, 7 * BH_DAY_SEC, BH_DAY_SEC,
                                    BH_HOUR_SEC, BH_MINUTE_SEC,  1};

int bh_duration_parse(const char *text, uint64_t *seconds, struct bh_error *error)
{
    uint64_t total = 0;
    const char *allowed = units; /* each unit comes once, and the larger ones first */
    const char *at = text;
    do {
        char *end;
        uint64_t count = g_ascii_strtoull(at, &end, 10);
        const char *unit = g_ascii_isdigit(*at) && *end ? strchr(allowed, *end) : NULL;
        if (!unit)
            return bh_fail(error, -EINVAL,
                           "'%.64s' is not a duration: write one like 90s, 15m, 6h, 30d or 7y",
                           text);
        if (count > (BH_DURATION_MAX_SEC - total) / unit_sec[unit - units])
            return bh_fail(error, -ERANGE, "the duration '%.64s' is too long: stay within 1000y",
                           text);
        total += count * unit_sec[unit - units];
        allowed = unit + 1;
        at = end + 1;
    } while (*at);
    if (total == 0)
        return bh_fail(error, -ERANGE, "the duration '%.64s' is no time: give at least 1s", text);
    *seconds = total;
    return 0;
}

char *bh_duration_format(uint64_t seconds)
{
    GString *text = g_string_new(seconds ? "" : "0s");
    for (size_t i = 0; seconds; i++) {
        bool awkward = units[i] == 'w' || (units[i] == 'y' && seconds % BH_YEAR_SEC);
        if (awkward || seconds < unit_sec[i])
            continue;
        g_string_append_printf(text, "%" PRIu64 "%c", seconds / unit_sec[i], units[i]);
        seconds %= unit_sec[i];
    }
    return g_string_free(text, FALSE);
}
