/* The realm: nodes, StorageSets, tenants and volumes. It keeps no thread and no timer. */
#pragma once

#include "common/credential.h"
#include "mds/families.h"

#include <glib.h>

#define BH_NODE_SILENCE_MS 5000

struct bh_realm;

/* From one thread at a time. These may wait for the disk. */

/* Makes a new realm if `directory` has none and `may_create` is set. Borrows the authority. */
int bh_realm_open(const char *directory, bool may_create, const struct bh_authority *authority,
                  struct bh_realm **realm, struct bh_error *error);
/* As above, on a store that is lent. Each change then waits for its release. */
int bh_realm_borrow(struct bh_loan *loan, const char *directory,
                    const struct bh_authority *authority, struct bh_realm **realm,
                    struct bh_error *error);
/*
 * Once, before any request: loads each volume's family, and erases what is left of deleted ones.
 * Fails only for a newer format; a damaged family is left stopped.
 */
int bh_realm_load_families(struct bh_realm *realm, struct bh_families *families,
                           struct bh_error *error);
/* After the families have stopped. Takes NULL. */
void bh_realm_close(struct bh_realm *realm);

/*
 * Both fill an initialised message. It points into the realm, so it is good until the next of these
 * calls, and into memory added to `arena`, an array that frees with g_free.
 */
int bh_realm_admin(struct bh_realm *realm, const Bh__AdminRequest *request, GPtrArray *arena,
                   Bh__AdminReply *reply, struct bh_error *error);
int bh_realm_report(struct bh_realm *realm, const char *node_name, uint64_t connection,
                    const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders,
                    struct bh_error *error);
/* After a report: what the node said of itself when it made that connection. */
void bh_realm_note_release(struct bh_realm *realm, const char *node_name, uint64_t connection,
                           const char *release);

int bh_realm_mds_report(struct bh_realm *realm, const Bh__MdsReport *report, GPtrArray *arena,
                        Bh__MdsOrders *orders, struct bh_error *error);
/* Before each answer. False if another MDS may have taken over: the peer must hear nothing. */
bool bh_realm_confirm(struct bh_realm *realm);

void bh_realm_disconnected(struct bh_realm *realm, const char *node_name, uint64_t connection);

/*
 * Sets the realm's clock, and takes silent nodes down. Returns when to call again at the latest if
 * nothing else happens, or UINT64_MAX.
 */
uint64_t bh_realm_advance(struct bh_realm *realm, uint64_t now_ms);

/* From any thread. These never wait for the disk. */

struct bh_realm_link bh_realm_link(struct bh_realm *realm);

/* Whether no other MDS can have taken over by now. */
bool bh_realm_current(struct bh_realm *realm);
bool bh_realm_deleted(struct bh_realm *realm, uint64_t family);

/* Zeros for none. */
struct bh_volume_ids {
    uint64_t family;
    uint64_t volume;
    bool cloning;
};

struct bh_volume_ids bh_realm_find_volume(struct bh_realm *realm, const char *tenant,
                                          const char *name);
/* The volume that a mount's credential opens. `revoked`: it opens none, but its family is left. */
struct bh_volume_ids bh_realm_find_opened(struct bh_realm *realm, struct bh_mount_name name,
                                          bool *revoked);

/*
 * Whether a node, whose targets are bound to `realm_id`, may ask which of a family's chunks are
 * dead. If `deleted`, they all are.
 */
int bh_realm_may_ask(struct bh_realm *realm, const char *node_name, ProtobufCBinaryData realm_id,
                     uint64_t family, bool *deleted, struct bh_error *error);
