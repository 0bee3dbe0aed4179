/* Takes this MDS's events to the realm's audit log. Any thread may post, and none waits. */
#pragma once

#include "proto/control.pb-c.h"

#include <stdbool.h>

/* One for the process. `address` reaches this MDS. Without it, events are dropped. */
void bh_audit_start(const char *address, const char *credential_path);
/* Delivers what is left, if it can do so soon. This MDS must still be listening. */
void bh_audit_stop(void);

/* Copies the event. */
void bh_audit_post(const Bh__AuditEvent *event);
/*
 * For a change whose outcome is to be recorded: it is carried out only if its event has room, and
 * that is then posted even if others have used the room up. A thread owes one at a time.
 */
bool bh_audit_has_room(const Bh__AuditEvent *event);
void bh_audit_post_owed(const Bh__AuditEvent *event);
/*
 * For each request that does not go to the realm, as it arrives; it has an actor unless it is a
 * mount's routine. `refusal` may be NULL. Records refusals and admins' actions. `family` may be 0.
 * False if it had to drop the record, and then the request must not be carried out.
 */
bool bh_audit_post_request(const Bh__Request *request, uint64_t family, const char *refusal);
