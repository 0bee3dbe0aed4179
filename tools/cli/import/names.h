/*
 * All that an import stores beside the copies is in names, and they carry the format's version.
 *
 *   .bulkhead-import-1-lock        at the top while an import runs; empty
 *   .bulkhead-import-1-tHEX        a small file, until it is durable
 *   .bulkhead-import-1-pHEX        the first bytes of a large one; its size says how many
 *   .bulkhead-import-1-parts/      at the top of a write-once volume, which can rename no data
 *
 * HEX has 32 digits. Those of a part are a digest of the copy's path, then one of the source's
 * path, size and times, so that a part is never continued from a source that has changed.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#define BH_IMPORT_PREFIX ".bulkhead-import-1-"
#define BH_IMPORT_LOCK BH_IMPORT_PREFIX "lock"
#define BH_IMPORT_PARTS BH_IMPORT_PREFIX "parts"
#define BH_IMPORT_NAME_BYTES (sizeof BH_IMPORT_PREFIX + 1 + 32)

enum bh_import_name {
    BH_IMPORT_NAME_USERS,
    BH_IMPORT_NAME_TEMPORARY,
    BH_IMPORT_NAME_PART,
    BH_IMPORT_NAME_FIXED,
};

enum bh_import_name bh_import_name_kind(const char *name);

void bh_import_name_temporary(char name[BH_IMPORT_NAME_BYTES]);
void bh_import_name_part(char name[BH_IMPORT_NAME_BYTES], const char *copy_path,
                         const char *source_path, const struct stat *source);
/* Whether two parts are for one copy, from different states of its source. */
bool bh_import_name_outdates(const char *part, const char *other);
