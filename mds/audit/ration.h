/*
 * How much of the log each source of events may fill, and a count of what it was denied. A source
 * is a tenant, an admin or a slice of the strangers, with one kind of event. No I/O and no clock;
 * one thread at a time. Events are from mds/audit/event.h.
 */
#pragma once

#include "mds/audit/event.h"

struct bh_audit_rations;
struct bh_audit_source;

struct bh_audit_rations *bh_audit_rations_new(void);
void bh_audit_rations_free(struct bh_audit_rations *rations);

/* Good until the next call of this, or for as long as it has something queued. */
struct bh_audit_source *bh_audit_source_of(struct bh_audit_rations *rations,
                                           const Bh__AuditEvent *event, uint64_t now_ms);
/* About what the event takes on disk. */
size_t bh_audit_cost_bytes(const Bh__AuditEvent *event);

bool bh_audit_source_has_room(const struct bh_audit_source *source);
void bh_audit_source_charge(struct bh_audit_source *source, size_t cost_bytes);
/* For the caller to keep. */
size_t *bh_audit_source_queued_bytes(struct bh_audit_source *source);

void bh_audit_rations_drop(struct bh_audit_rations *rations, struct bh_audit_source *source,
                           const Bh__AuditEvent *event, uint64_t now_ms);
/* When bh_audit_rations_report has something, or UINT64_MAX. */
uint64_t bh_audit_rations_due_ms(const struct bh_audit_rations *rations);
/* One audit.dropped event that is due, or NULL. At UINT64_MAX, all are due. */
Bh__AuditEvent *bh_audit_rations_report(struct bh_audit_rations *rations, uint64_t now_ms);
