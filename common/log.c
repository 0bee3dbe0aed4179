#include "common/log.h"

#include <glib.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

static bh_log_divert_fn *diverted;

void bh_log_divert(bh_log_divert_fn *divert)
{
    diverted = divert;
}

void bh_log_flatten(char *text)
{
    for (; *text; text++) {
        /* Terminals obey U+0080 to U+009F too. */
        if ((uint8_t)text[0] == 0xc2 && ((uint8_t)text[1] & 0xe0) == 0x80)
            text[0] = text[1] = '?';
        else if (g_ascii_iscntrl(*text))
            *text = '?';
    }
}

void bh_log(const char *level, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bh_log_flatten(text);
    if (diverted && diverted(level, text))
        return;

    struct timespec now;
    struct tm utc;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", date, now.tv_nsec / 1000000, level, text);
}
