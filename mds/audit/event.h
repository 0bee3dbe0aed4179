/* Making events, and keeping them within bounds. */
#pragma once

#include "proto/control.pb-c.h"

#include <glib.h>
#include <stdbool.h>

#define BH_AUDIT_NAME_BYTES 160
#define BH_AUDIT_TEXT_BYTES 4352     /* a subject or a refusal; room for a path */
#define BH_AUDIT_DETAILS_BYTES 20480 /* together; room for a StorageSet's nodes */
#define BH_AUDIT_MAX_DETAILS 48

/* With -EAGAIN, for a change whose event has no room. */
#define BH_AUDIT_TOO_FAST                                                                          \
    "these changes come too fast for the audit log: make a few a second at most"

static inline void bh_audit_event_free(Bh__AuditEvent *event)
{
    bh__audit_event__free_unpacked(event, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__AuditEvent, bh_audit_event_free)

/* These give an event that owns its parts, has a time and an actor, and is in bounds. */
Bh__AuditEvent *bh_audit_event_new(const Bh__Actor *actor, const char *action);
Bh__AuditEvent *bh_audit_event_copy(const Bh__AuditEvent *event);
/* NULL for a read or a routine request, unless it was `refused`. It holds no secret. */
Bh__AuditEvent *bh_audit_event_for(const Bh__Request *request, bool refused);
/* For the MDS that sends such a request, which alone knows the volume's name and the outcome. */
Bh__AuditEvent *bh_audit_event_for_members(const Bh__Actor *actor,
                                           const Bh__MemberRequest *request);

/* Replaces a string of such an event with valid UTF-8. What is cut short ends in "...". */
void bh_audit_event_set(char **field, const char *text, size_t max_bytes);
/* Adds KEY=VALUE, as far as there is room. */
void bh_audit_event_detail(Bh__AuditEvent *event, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The family of an actor that has shown a mount's certificate, or 0. */
uint64_t bh_audit_actor_family(const Bh__Actor *actor);
