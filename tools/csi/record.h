/*
 * What a node knows of a staged volume. Each has a *home*, RUN/csi/volumes/TENANT+VOLUME, with its
 * client's config, credential and key, and the file `record`. The driver writes them; the mounter
 * keeps mounted whatever has a record. It is JSON:
 *
 *   {"version": 1, "volume": ID, "path": PATH, "key_file": PATH or null, "access": ACCESS,
 *    "targets": {PATH: ACCESS}}
 *
 * where ACCESS is {"mode": N, "options": N}, as in access.h.
 */
#pragma once

#include "tools/cli/admin.h"
#include "tools/csi/access.h"

#define BH_CSI_MAX_VOLUMES 256
#define BH_CSI_MAX_TARGETS 1024

typedef struct bh_csi_record {
    char *volume;
    char *home;
    char *path;     /* where it is staged; NULL if it is not */
    char *key_file; /* may be NULL */
    struct bh_csi_access access;
    json_t *targets; /* never NULL; of these, only those that are mounted count */
} bh_csi_record_t;

/*
 * -ENOENT for a malformed id, but a volume that is not staged is no failure. `record` starts as
 * zeros, and may be cleared in either case.
 */
int bh_csi_record_load(const char *run_directory, const char *volume, struct bh_csi_record *record,
                       struct bh_error *error);
int bh_csi_record_save(const struct bh_csi_record *record, struct bh_error *error);
/* Removes the record, and leaves the rest of the home. */
void bh_csi_record_withdraw(const struct bh_csi_record *record);
void bh_csi_record_clear(struct bh_csi_record *record);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_csi_record_t, bh_csi_record_clear)

/* The ids of the volumes that have a home. */
GStrv bh_csi_record_volumes(const char *run_directory);

/* False if `path` is no target. */
bool bh_csi_record_target(const struct bh_csi_record *record, const char *path,
                          struct bh_csi_access *access);
void bh_csi_record_add_target(struct bh_csi_record *record, const char *path,
                              struct bh_csi_access access);
/* Forgets the targets at which the volume is not mounted. */
void bh_csi_record_prune(struct bh_csi_record *record);
