#include "mds/audit/line.h"

#include "common/error.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define SIGNED_PREFIX BH_AUDIT_FORMAT "-1\n"
#define SIGNATURE_OPENING ",\"signature\":\""
#define TAIL_BYTES (sizeof(SIGNATURE_OPENING "\"}") - 1 + (size_t)2 * BH_AUDIT_SIGNATURE_BYTES)
#define LATEST_MS 253402300799999 /* the end of the year 9999 */
#define NOTABLE_DELAY_MS 1000

char *bh_audit_hex(const void *bytes, size_t length)
{
    return sodium_bin2hex(g_malloc(2 * length + 1), 2 * length + 1, bytes, length);
}

bool bh_audit_unhex(const char *text, void *bytes, size_t length)
{
    return text && strlen(text) == 2 * length &&
           sodium_hex2bin(bytes, length, text, 2 * length, NULL, NULL, NULL) == 0;
}

char *bh_audit_time_text(int64_t time_ms)
{
    time_ms = CLAMP(time_ms, 0, LATEST_MS);
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(time_ms / 1000);
    g_autofree char *seconds = g_date_time_format(time, "%Y-%m-%dT%H:%M:%S");
    return g_strdup_printf("%s.%03dZ", seconds, (int)(time_ms % 1000));
}

bool bh_audit_time_parse(const char *text, int64_t *time_ms)
{
    g_autofree char *whole = g_strconcat(text, strpbrk(text, "Tt ") ? "" : "T00:00:00", NULL);
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(whole, utc);
    if (time)
        *time_ms = g_date_time_to_unix(time) * 1000 + g_date_time_get_microsecond(time) / 1000;
    return time != NULL;
}

char *bh_audit_members(json_t *object)
{
    char *text = json_dumps(object, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_EMBED);
    bh_assert(text);
    json_decref(object);
    return text;
}

static void put_text(json_t *object, const char *key, const char *text)
{
    if (text[0])
        json_object_set_new(object, key, json_string(text));
}

static void put_time(json_t *object, const char *key, int64_t time_ms)
{
    g_autofree char *text = bh_audit_time_text(time_ms);
    put_text(object, key, text);
}

static json_t *describe_actor(const Bh__Actor *actor)
{
    json_t *object = json_object();
    put_text(object, "name", actor->name);
    const ProtobufCEnumValue *role =
        protobuf_c_enum_descriptor_get_value(&bh__role__descriptor, (int)actor->role);
    if (role && actor->role != BH__ROLE__NO_ROLE) {
        g_autofree char *name = g_ascii_strdown(role->name, -1);
        put_text(object, "role", g_strdelimit(name, "_", '-'));
    }
    put_text(object, "tenant", actor->tenant);
    put_text(object, "volume", actor->volume);
    put_text(object, "address", actor->address);
    return object;
}

static json_t *describe_details(const Bh__AuditEvent *event)
{
    json_t *object = json_object();
    for (size_t i = 0; i < event->n_details; i++) {
        const char *detail = event->details[i];
        size_t key_bytes = strcspn(detail, "=");
        g_autofree char *key = g_strndup(detail, key_bytes);
        const char *value = detail + key_bytes + (detail[key_bytes] != '\0');
        const char *earlier = json_string_value(json_object_get(object, key));
        json_object_set_new(object, key,
                            earlier ? json_sprintf("%s,%s", earlier, value) : json_string(value));
    }
    return object;
}

char *bh_audit_event_members(const Bh__AuditEvent *event, int64_t time_ms)
{
    json_t *object = json_object();
    put_time(object, "time", time_ms);
    if (event->time_ms <= time_ms - NOTABLE_DELAY_MS ||
        event->time_ms >= time_ms + NOTABLE_DELAY_MS)
        put_time(object, "occurred", event->time_ms);
    json_object_set_new(object, "action", json_string(event->action));
    put_text(object, "result", event->refusal[0] ? "refused" : event->asked ? "asked" : "done");
    json_object_set_new(object, "actor", describe_actor(event->actor));
    put_text(object, "tenant", event->tenant);
    put_text(object, "volume", event->volume);
    put_text(object, "subject", event->subject);
    put_text(object, "refusal", event->refusal);
    if (event->n_details)
        json_object_set_new(object, "details", describe_details(event));
    return bh_audit_members(object);
}

GString *bh_audit_line_open(uint64_t seq, const char *members,
                            const uint8_t prev[BH_AUDIT_HASH_BYTES])
{
    GString *line = g_string_new("{");
    if (seq)
        g_string_append_printf(line, "\"seq\":%" PRIu64 ",", seq);
    g_autofree char *hex = bh_audit_hex(prev, BH_AUDIT_HASH_BYTES);
    g_string_append_printf(line, "%s,\"prev\":\"%s\"", members, hex);
    return line;
}

static GString *signed_text(const char *open, size_t length)
{
    return g_string_append_len(g_string_new(SIGNED_PREFIX), open, (gssize)length);
}

void bh_audit_line_sign(const GString *open, const uint8_t secret_key[BH_AUDIT_SECRET_KEY_BYTES],
                        uint8_t signature[BH_AUDIT_SIGNATURE_BYTES])
{
    g_autoptr(GString) text = signed_text(open->str, open->len);
    crypto_sign_detached(signature, NULL, (const uint8_t *)text->str, text->len, secret_key);
}

char *bh_audit_line_close(GString *open, const uint8_t signature[BH_AUDIT_SIGNATURE_BYTES])
{
    g_autofree char *hex = bh_audit_hex(signature, BH_AUDIT_SIGNATURE_BYTES);
    g_string_append_printf(open, SIGNATURE_OPENING "%s\"}", hex);
    return g_string_free(open, FALSE);
}

void bh_audit_line_hash(const char *line, size_t length, uint8_t hash[BH_AUDIT_HASH_BYTES])
{
    crypto_hash_sha256(hash, (const uint8_t *)line, length);
}

bool bh_audit_line_is_signed(const char *line, size_t length,
                             const uint8_t public_key[BH_AUDIT_PUBLIC_KEY_BYTES])
{
    if (length <= TAIL_BYTES)
        return false;
    size_t open_bytes = length - TAIL_BYTES;
    uint8_t signature[BH_AUDIT_SIGNATURE_BYTES];
    if (sodium_hex2bin(signature, sizeof signature, line + open_bytes + strlen(SIGNATURE_OPENING),
                       2 * sizeof signature, NULL, NULL, NULL))
        return false;
    /* The signature does not cover the tail, so that has only one spelling. */
    g_autofree char *tail = bh_audit_line_close(g_string_new(""), signature);
    g_autoptr(GString) text = signed_text(line, open_bytes);
    return memcmp(tail, line + open_bytes, TAIL_BYTES) == 0 &&
           crypto_sign_verify_detached(signature, (const uint8_t *)text->str, text->len,
                                       public_key) == 0;
}
