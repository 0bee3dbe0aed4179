#include "tools/cli/import/names.h"

#include <glib.h>
#include <sodium.h>
#include <stdint.h>
#include <string.h>

#define PREFIX_BYTES (sizeof BH_IMPORT_PREFIX - 1)
#define DIGITS 32
#define HALF_DIGITS 16

enum bh_import_name bh_import_name_kind(const char *name)
{
    if (!g_str_has_prefix(name, BH_IMPORT_PREFIX))
        return BH_IMPORT_NAME_USERS;
    if (g_str_equal(name, BH_IMPORT_LOCK) || g_str_equal(name, BH_IMPORT_PARTS))
        return BH_IMPORT_NAME_FIXED;
    const char *rest = name + PREFIX_BYTES;
    if (strlen(rest) != 1 + DIGITS || strspn(rest + 1, "0123456789abcdef") != DIGITS)
        return BH_IMPORT_NAME_USERS;
    return *rest == 't'   ? BH_IMPORT_NAME_TEMPORARY
           : *rest == 'p' ? BH_IMPORT_NAME_PART
                          : BH_IMPORT_NAME_USERS;
}

void bh_import_name_temporary(char name[BH_IMPORT_NAME_BYTES])
{
    uint8_t random[DIGITS / 2];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(stpcpy(name, BH_IMPORT_PREFIX "t"), DIGITS + 1, random, sizeof random);
}

void bh_import_name_part(char name[BH_IMPORT_NAME_BYTES], const char *copy_path,
                         const char *source_path, const struct stat *source)
{
    /* Device and inode numbers may differ after a reboot. */
    g_autofree char *state =
        g_strdup_printf("%jd %jd.%09ld %jd.%09ld %s", (intmax_t)source->st_size,
                        (intmax_t)source->st_mtim.tv_sec, source->st_mtim.tv_nsec,
                        (intmax_t)source->st_ctim.tv_sec, source->st_ctim.tv_nsec, source_path);
    g_autofree char *which = g_compute_checksum_for_string(G_CHECKSUM_SHA256, copy_path, -1);
    g_autofree char *what = g_compute_checksum_for_string(G_CHECKSUM_SHA256, state, -1);
    g_snprintf(name, BH_IMPORT_NAME_BYTES, BH_IMPORT_PREFIX "p%.*s%.*s", HALF_DIGITS, which,
               HALF_DIGITS, what);
}

bool bh_import_name_outdates(const char *part, const char *other)
{
    return strncmp(part, other, PREFIX_BYTES + 1 + HALF_DIGITS) == 0 && !g_str_equal(part, other);
}
