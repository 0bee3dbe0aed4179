#include "mds/realm/name.h"

#include "common/credential.h"
#include "common/log.h"

#include <glib.h>
#include <string.h>

int bh_name_check(const char *noun, const char *name, struct bh_error *error)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.");
    if (g_ascii_isalnum(name[0]) && !name[length] && length <= BH_NAME_MAX_BYTES)
        return 0;
    g_autofree char *shown = g_utf8_make_valid(name, (gssize)strnlen(name, 80));
    return bh_fail(error, -EINVAL,
                   "'%s' cannot name a %s: use up to %d lower-case letters, digits, '-', '_' and "
                   "'.', starting with a letter or digit",
                   shown, noun, BH_NAME_MAX_BYTES);
}

bool bh_text_is_line(const char *text, size_t max_bytes)
{
    if (strlen(text) > max_bytes || !g_utf8_validate(text, -1, NULL))
        return false;
    g_autofree char *flat = g_strdup(text);
    bh_log_flatten(flat);
    return strcmp(flat, text) == 0;
}
