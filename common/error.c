#include "common/error.h"

#include "common/log.h"

#include <glib.h>
#include <stdlib.h>

void bh_error_set(struct bh_error *error, const char *format, ...)
{
    if (!error)
        return;
    struct bh_error fresh;
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(fresh.text, sizeof fresh.text, format, arguments);
    va_end(arguments);
    bh_log_flatten(fresh.text);
    *error = fresh;
}

void bh_assert_failed(const char *condition, const char *file, int line)
{
    bh_log_error("bug: %s:%d: %s does not hold", file, line, condition);
    abort();
}
