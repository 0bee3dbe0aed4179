/* The input as a file's name, which an import classifies and shows. */
#include "common/error.h"
#include "tools/cli/import/meter.h"
#include "tools/cli/import/names.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *name = g_strndup((const char *)data, size);
    g_autofree char *prefixed = g_strconcat(BH_IMPORT_PREFIX, name, NULL);
    enum bh_import_name kind = bh_import_name_kind(prefixed);
    if (kind == BH_IMPORT_NAME_PART || kind == BH_IMPORT_NAME_TEMPORARY)
        bh_assert(strlen(prefixed) + 1 == BH_IMPORT_NAME_BYTES);

    g_autofree char *quoted = bh_meter_quote(name);
    bh_assert(g_utf8_validate(quoted, -1, NULL));
    g_autoptr(GString) back = g_string_new(NULL);
    for (const char *at = quoted; *at; at = g_utf8_next_char(at))
        bh_assert(!g_unichar_iscntrl(g_utf8_get_char(at)));
    for (const char *at = quoted; *at; at++) {
        if (*at == '\\' && *++at == 'x') {
            g_string_append_c(back, g_ascii_xdigit_value(at[1]) << 4 | g_ascii_xdigit_value(at[2]));
            at += 2;
        } else {
            g_string_append_c(back, *at);
        }
    }
    bh_assert(g_str_equal(back->str, name));
    return 0;
}
