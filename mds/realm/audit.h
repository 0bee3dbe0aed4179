/* The audit log, in the realm's store. */
#pragma once

#include "mds/realm/office.h"

/* Around each request to the realm. The second records a refusal, or a change not yet recorded. */
void bh_realm_audit_begin(struct bh_realm *realm, const Bh__Request *request);
void bh_realm_audit_end(struct bh_realm *realm, int status, const struct bh_error *error);
/* After the first. -EAGAIN for a tenant or a mount whose changes would soon fill the disk. */
int bh_realm_audit_admit(struct bh_realm *realm, struct bh_error *error);
/* Adds the record of that request to the pending change, once, so that both land or neither. */
void bh_realm_audit_changing(struct bh_realm *realm);
/* Adds any event to the pending change. In a flood, a refusal may only be counted. */
void bh_realm_audit_stage(struct bh_realm *realm, const Bh__AuditEvent *event);
/* Ed25519, with the key that signs the log. The text must start with what kind of thing it is. */
void bh_realm_audit_sign(const struct bh_realm *realm, const char *text, uint8_t signature[64],
                         uint8_t public_key[32]);
