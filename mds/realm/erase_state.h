/* What the files of the erase office share. */
#pragma once

#include "mds/realm/erase.h"

#define BH_ERASURE_VERSION 1
#define BH_ERASURES_MAX_OPEN 4096
#define BH_ERASURES_MAX_OPEN_OF_TENANT 128 /* binds only those confined to it */
#define BH_ERASURES_KEPT_FOR_REALM 1024
#define BH_ERASURE_DETAIL_BYTES 255
#define BH_ERASURE_ID_DIGITS 16

/* An erasure is open while it waits for a place that may yet answer, and for a while after. */
struct bh_open_erasure {
    Bh__ErasureRecord *record;
    GHashTable *nodes; /* the ids of those with a target that is not verified */
};

struct bh_erasures {
    GTree *open; /* by family */
    uint64_t due_ms;
};

/* erase_records.c. What is loaded lives in the arena, and may be edited and saved. */

int bh_erasures_open(struct bh_realm *realm, struct bh_error *error);
void bh_erasures_close(struct bh_realm *realm);
/* Closes those that need no more orders. */
void bh_erasures_prune(struct bh_realm *realm);

/* -ENOENT leaves `error` alone. */
int bh_erasure_load(struct bh_realm *realm, uint64_t family, GPtrArray *arena,
                    Bh__ErasureRecord **record, struct bh_error *error);
/* Commits it with the pending change, as complete if it now is. */
int bh_erasure_save(struct bh_realm *realm, Bh__ErasureRecord *record, struct bh_error *error);
/* Adds to the pending change an event about it. `actor` is NULL for the realm's own doing. */
void bh_erasure_audit(struct bh_realm *realm, const Bh__ErasureRecord *record, Bh__Actor *actor,
                      const char *action, const char *detail);

/* Whether the erasure was of an earlier tenant of that name. */
bool bh_erasure_is_bygone(struct bh_realm *realm, const char *tenant, uint64_t family);

/* `name` is TENANT/VOLUME/ID. Return 0 to go on. */
typedef int bh_erasure_visit(void *context, const char *name, uint64_t family);
/* In the order of names: those that start with `prefix`, and come after `after`. */
int bh_erasures_each(struct bh_realm *realm, const char *prefix, const char *after,
                     bh_erasure_visit *visit, void *context);

/* True also while no MDS has named the others. */
bool bh_erasure_awaits_servers(const Bh__ErasureRecord *record);
bool bh_erasure_key_is_settled(const Bh__ErasureKey *key);
char *bh_erasure_id(uint64_t family, GPtrArray *arena);
/* Another's text, made fit to store and show. */
char *bh_erasure_text(const char *text, GPtrArray *arena);

/* erase_orders.c */

/* On an MDS that runs alone: removes what it has of open erasures. */
void bh_erasures_purge_here(struct bh_realm *realm);

/* erase_describe.c */

Bh__Erasure *bh_erasure_summarize(const Bh__ErasureRecord *record, GPtrArray *arena);
/* With its keys, and what it waits for. */
Bh__Erasure *bh_erasure_describe(const struct bh_realm *realm, Bh__ErasureRecord *record,
                                 GPtrArray *arena);
/* Why a place is not verified. */
const char *bh_erasure_hindrance(const struct bh_realm *realm, const Bh__ErasurePlace *place);

/* erase_certificate.c */

/* For g_free; NULL if the record has text that is not UTF-8. */
char *bh_erasure_certify(const struct bh_realm *realm, const Bh__ErasureRecord *record);
