/*
 * What the audit office's files share. Chains are read from the store each time, pending changes
 * included, so memory holds nothing for a record or a tenant. Damage stops the store: these calls
 * then do nothing or give NULL, and bh_records_check has the cause.
 */
#pragma once

#include "mds/audit/line.h"
#include "mds/audit/ration.h"
#include "mds/realm/audit.h"

#define BH_AUDIT_WHOLE 0 /* the id of the chain that has every record */
#define BH_AUDIT_DAY_MS INT64_C(86400000)

struct bh_audit_keys {
    uint8_t secret[BH_AUDIT_SECRET_KEY_BYTES];
    uint8_t cursor[32];
};

struct bh_audit_log {
    Bh__AuditState *state;
    struct bh_audit_keys *keys; /* in guarded memory */
    struct bh_audit_rations *rations;
    bool staged; /* since the request began */

    const Bh__Request *request; /* in hand, or NULL */
    Bh__AuditEvent *event;      /* its record, if it is to have one */
    bool recorded;

    int64_t opened_unix_ms;
    uint64_t opened_ms;
    uint64_t expiry_ms; /* when to look for old records */
    uint64_t expired;   /* since the last audit.expire */
};

static inline void bh_audit_chain_free(Bh__AuditChain *chain)
{
    bh__audit_chain__free_unpacked(chain, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__AuditChain, bh_audit_chain_free)

static inline void bh_audit_entry_free(Bh__AuditEntry *entry)
{
    bh__audit_entry__free_unpacked(entry, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__AuditEntry, bh_audit_entry_free)

/* audit_chain.c. Changes are left pending. */

/* NULL if the log has none yet. */
Bh__AuditState *bh_audit_state_load(struct bh_realm *realm);
/* Also replaces the log's copy, which `state` may borrow from. */
void bh_audit_state_save(struct bh_realm *realm, const Bh__AuditState *state);

Bh__AuditChain *bh_audit_chain_load(struct bh_realm *realm, uint64_t id);
/* That of the latest tenant of this name. */
Bh__AuditChain *bh_audit_chain_find(struct bh_realm *realm, const char *tenant);
/* For a tenant that exists. Starts a chain if it has none, and tells it of any restore. */
Bh__AuditChain *bh_audit_chain_open(struct bh_realm *realm, const char *tenant);
void bh_audit_chain_close(struct bh_realm *realm, const char *tenant);
void bh_audit_chain_start_whole(struct bh_realm *realm);

/* To the whole log, and to `chain` unless that is NULL. */
void bh_audit_append(struct bh_realm *realm, Bh__AuditChain *chain, const Bh__AuditEvent *event);
/* These two take a `seq` that the chain has. */
Bh__AuditEntry *bh_audit_entry_load(struct bh_realm *realm, uint64_t chain, uint64_t seq);
char *bh_audit_line_load(struct bh_realm *realm, uint64_t chain, uint64_t seq);
/* Removes the oldest records while they are from before `cutoff_ms`. Returns how many. */
unsigned bh_audit_expire(struct bh_realm *realm, int64_t cutoff_ms, unsigned max_records);

/* audit_export.c: SHOW, LIST and EXPORT. */

int bh_audit_read(struct bh_office_call *call);

/* audit_request.c */

/* Charges its source. False for a refusal that is only counted; a change must have its record. */
bool bh_audit_pay_for(struct bh_realm *realm, Bh__AuditEvent *event);
/* Stages an event from mds/audit/event.h in the chains that it belongs to. It may be changed. */
void bh_audit_file(struct bh_realm *realm, Bh__AuditEvent *event);
