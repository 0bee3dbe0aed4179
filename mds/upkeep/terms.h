/* What the realm, the families and the CLI agree on about backups. */
#pragma once

#include <inttypes.h>

#define BH_BACKUP_RECORD_VERSION 1
#define BH_BACKUP_KEY 'B' /* in the realm's store, before a big-endian id */
#define BH_REALM_MAX_BACKUPS 256
#define BH_UPKEEP_MAX_CHUNKS 1024 /* in one ASK */
#define BH_UPKEEP_MAX_MOVES 65536 /* in one RELOCATE */

#define BH_UPKEEP_HELD "a restore is not yet checked: run `bulkhead backup resume`"
#define BH_UPKEEP_LAPSED "backup %016" PRIx64 " took too long, or was deleted: make a new one"
