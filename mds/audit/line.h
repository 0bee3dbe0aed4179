/* The log's lines, as docs/reference/audit.md defines them. No line here has its line feed. */
#pragma once

#include "mds/audit/event.h"

#include <jansson.h>

#define BH_AUDIT_FORMAT "bulkhead-audit"
#define BH_AUDIT_VERSION 1
#define BH_AUDIT_HASH_BYTES 32
#define BH_AUDIT_SIGNATURE_BYTES 64
#define BH_AUDIT_PUBLIC_KEY_BYTES 32
#define BH_AUDIT_SECRET_KEY_BYTES 64
#define BH_AUDIT_LINE_MAX_BYTES (256 << 10)
#define BH_AUDIT_MAX_RETENTION_DAYS 36525

/* All strings are for g_free. */
char *bh_audit_hex(const void *bytes, size_t length);
/* Exactly that many bytes. Takes NULL. */
bool bh_audit_unhex(const char *text, void *bytes, size_t length);
/* Such as 2030-01-31T12:00:00.000Z. */
char *bh_audit_time_text(int64_t time_ms);
/* ISO 8601, or only a date. UTC unless it has a zone. */
bool bh_audit_time_parse(const char *text, int64_t *time_ms);

/* An object as ASCII, without its braces. Takes the reference. */
char *bh_audit_members(json_t *object);
/* For a record that is written at `time_ms`. */
char *bh_audit_event_members(const Bh__AuditEvent *event, int64_t time_ms);

/* A line up to its signature. `seq` is 0 for a header or a trailer. */
GString *bh_audit_line_open(uint64_t seq, const char *members,
                            const uint8_t prev[BH_AUDIT_HASH_BYTES]);
void bh_audit_line_sign(const GString *open, const uint8_t secret_key[BH_AUDIT_SECRET_KEY_BYTES],
                        uint8_t signature[BH_AUDIT_SIGNATURE_BYTES]);
/* Frees `open`. */
char *bh_audit_line_close(GString *open, const uint8_t signature[BH_AUDIT_SIGNATURE_BYTES]);

void bh_audit_line_hash(const char *line, size_t length, uint8_t hash[BH_AUDIT_HASH_BYTES]);
bool bh_audit_line_is_signed(const char *line, size_t length,
                             const uint8_t public_key[BH_AUDIT_PUBLIC_KEY_BYTES]);
