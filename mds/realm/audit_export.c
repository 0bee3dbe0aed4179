/* Reading the audit log, a page at a time. The realm keeps nothing between pages. */
#include "mds/realm/audit_log.h"

#include "mds/store/store.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define PAGE_RECORDS 1000
#define PAGE_BYTES (512U << 10) /* exceeded by one line at most */
#define CURSOR_ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING

/* An export under way. The tag keeps a caller from getting a trailer for other records. */
struct cursor {
    uint64_t chain, first, next, last; /* little-endian while encoded */
    uint8_t header[BH_AUDIT_HASH_BYTES];
    uint8_t tag[16];
};

struct reading {
    struct bh_realm *realm;
    const Bh__AuditRequest *request;
    const Bh__AuditChain *chain;
    GPtrArray *arena;
    Bh__AuditReply *reply;
    struct bh_error *error;
    size_t page_records, page_bytes; /* that are left */
};

static int find_chain(struct bh_office_call *call, Bh__AuditChain **chain)
{
    struct bh_realm *realm = call->realm;
    const Bh__AuditRequest *request = call->request->audit;
    const char *own = call->request->actor->tenant;
    const char *tenant = request->tenant[0] ? request->tenant : own;
    if (own[0] && (strcmp(tenant, own) != 0 || request->chain[0]))
        return bh_fail(call->error, -EACCES, "you may read only the log of %s: name that tenant",
                       own);
    uint64_t id = BH_AUDIT_WHOLE;
    if (request->chain[0] && (tenant[0] || !bh_audit_unhex(request->chain, &id, sizeof id)))
        return bh_fail(call->error, -EINVAL,
                       "a chain has 16 hexadecimal digits: give those, and no tenant");
    if (!tenant[0])
        *chain = bh_audit_chain_load(realm, GUINT64_FROM_BE(id));
    else if (g_tree_lookup(realm->tenants, tenant))
        *chain = bh_audit_chain_open(realm, tenant);
    else if (!own[0])
        *chain = bh_audit_chain_find(realm, tenant);
    /* Opening may have written, and nothing is signed for before it is durable. */
    int status = bh_records_commit(realm, call->error);
    if (status == 0 && !*chain)
        return bh_fail(call->error, -ENOENT,
                       "the audit log has nothing of '%.64s': see `bulkhead tenant list`",
                       tenant[0] ? tenant : request->chain);
    return status;
}

static char *keep_hex(GPtrArray *arena, ProtobufCBinaryData bytes)
{
    return bh_arena_keep(arena, bh_audit_hex(bytes.data, bytes.len));
}

static Bh__AuditStatus *describe(const struct reading *reading)
{
    GPtrArray *arena = reading->arena;
    const Bh__AuditChain *chain = reading->chain;
    Bh__AuditStatus *status = bh_arena_message(arena, &bh__audit_status__descriptor);
    status->realm = keep_hex(arena, reading->realm->header->id);
    status->public_key = keep_hex(arena, reading->realm->audit->state->public_key);
    status->retention_days = reading->realm->audit->state->retention_days;
    status->tenant = bh_arena_keep(arena, g_strdup(chain->tenant));
    status->chain = bh_arena_keep(arena, g_strdup_printf("%016" PRIx64, chain->id));
    status->records = chain->last - chain->expired;
    status->expired = chain->expired;
    status->head = keep_hex(arena, chain->head);
    return status;
}

/* Finds the first record from that time on, or the place after the last. "" leaves `seq` alone. */
static int seek(const struct reading *reading, const char *time, uint64_t *seq)
{
    int64_t time_ms;
    if (!time[0])
        return 0;
    if (!bh_audit_time_parse(time, &time_ms))
        return bh_fail(reading->error, -EINVAL,
                       "'%.40s' is not a time: give one like 2030-01-31 or 2030-01-31T12:00:00Z",
                       time);
    uint64_t low = reading->chain->expired + 1, high = reading->chain->last + 1;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        g_autoptr(Bh__AuditEntry) entry =
            bh_audit_entry_load(reading->realm, reading->chain->id, middle);
        if (!entry)
            return bh_records_check(reading->realm, reading->error);
        if (entry->time_ms < time_ms)
            low = middle + 1;
        else
            high = middle;
    }
    *seq = low;
    return 0;
}

/* If it is empty, `last` is one below `first`. */
static int find_range(const struct reading *reading, uint64_t *first, uint64_t *last)
{
    uint64_t end = reading->chain->last + 1;
    *first = reading->chain->expired + 1;
    int status = seek(reading, reading->request->since, first);
    if (status == 0)
        status = seek(reading, reading->request->until, &end);
    *last = MAX(end, *first) - 1;
    return status;
}

static bool has_room(const struct reading *reading)
{
    return reading->page_records && reading->page_bytes;
}

static int add_record(struct reading *reading, uint64_t seq)
{
    char *line = bh_audit_line_load(reading->realm, reading->chain->id, seq);
    if (!line)
        return bh_records_check(reading->realm, reading->error);
    reading->reply->lines[reading->reply->n_lines++] = bh_arena_keep(reading->arena, line);
    reading->page_records--;
    reading->page_bytes -= MIN(reading->page_bytes, strlen(line));
    return 0;
}

static int bad_cursor(const struct reading *reading)
{
    return bh_fail(reading->error, -EINVAL,
                   "`after` is not from this listing: give the `next` of the page before");
}

static int list(struct reading *reading)
{
    uint64_t first, seq;
    guint64 after = UINT64_MAX;
    const char *text = reading->request->after;
    if (text[0] && !g_ascii_string_to_unsigned(text, 10, 1, UINT64_MAX, &after, NULL))
        return bad_cursor(reading);
    int status = find_range(reading, &first, &seq);
    for (seq = MIN(seq, after - 1); status == 0 && seq >= first && has_room(reading); seq--)
        status = add_record(reading, seq);
    if (seq >= first)
        reading->reply->next = bh_arena_keep(reading->arena, g_strdup_printf("%" PRIu64, seq + 1));
    return status;
}

static void swap_cursor(struct cursor *cursor)
{
    cursor->chain = GUINT64_TO_LE(cursor->chain);
    cursor->first = GUINT64_TO_LE(cursor->first);
    cursor->next = GUINT64_TO_LE(cursor->next);
    cursor->last = GUINT64_TO_LE(cursor->last);
}

static char *encode_cursor(const struct reading *reading, struct cursor cursor)
{
    const struct bh_audit_keys *keys = reading->realm->audit->keys;
    swap_cursor(&cursor);
    crypto_generichash(cursor.tag, sizeof cursor.tag, (const uint8_t *)&cursor,
                       offsetof(struct cursor, tag), keys->cursor, sizeof keys->cursor);
    size_t room = sodium_base64_encoded_len(sizeof cursor, CURSOR_ENCODING);
    return sodium_bin2base64(bh_arena_take(reading->arena, room, 1), room, (const uint8_t *)&cursor,
                             sizeof cursor, CURSOR_ENCODING);
}

static int resume_export(const struct reading *reading, struct cursor *cursor)
{
    const char *text = reading->request->after;
    if (sodium_base642bin((uint8_t *)cursor, sizeof *cursor, text, strlen(text), NULL, NULL, NULL,
                          CURSOR_ENCODING))
        return bad_cursor(reading);
    swap_cursor(cursor);
    const char *genuine = encode_cursor(reading, *cursor);
    if (strlen(genuine) != strlen(text) || sodium_memcmp(genuine, text, strlen(text)) ||
        cursor->chain != reading->chain->id)
        return bad_cursor(reading);
    if (cursor->next <= reading->chain->expired || cursor->last > reading->chain->last)
        return bh_fail(reading->error, -ESTALE,
                       "some records of this export are no longer kept: start it again");
    return 0;
}

/* Takes the object. */
static const char *add_signed(struct reading *reading, json_t *object, const uint8_t *prev)
{
    uint8_t signature[BH_AUDIT_SIGNATURE_BYTES];
    g_autofree char *members = bh_audit_members(object);
    GString *open = bh_audit_line_open(0, members, prev);
    bh_audit_line_sign(open, reading->realm->audit->keys->secret, signature);
    return reading->reply->lines[reading->reply->n_lines++] =
               bh_arena_keep(reading->arena, bh_audit_line_close(open, signature));
}

/* The hash of the record before `seq`, which may have expired. */
static int find_prev(const struct reading *reading, uint64_t seq, uint8_t *prev)
{
    g_autoptr(Bh__AuditEntry) entry =
        seq <= reading->chain->last ? bh_audit_entry_load(reading->realm, reading->chain->id, seq)
                                    : NULL;
    memcpy(prev, entry ? entry->prev.data : reading->chain->head.data, BH_AUDIT_HASH_BYTES);
    return bh_records_check(reading->realm, reading->error);
}

static char *restate_time(const struct reading *reading, const char *text)
{
    int64_t time_ms;
    return bh_audit_time_parse(text, &time_ms)
               ? bh_arena_keep(reading->arena, bh_audit_time_text(time_ms))
               : NULL;
}

static int start_export(struct reading *reading, struct cursor *cursor)
{
    uint8_t prev[BH_AUDIT_HASH_BYTES];
    int status = find_range(reading, &cursor->first, &cursor->last);
    if (status == 0)
        status = find_prev(reading, cursor->first, prev);
    if (status < 0)
        return status;
    cursor->chain = reading->chain->id;
    cursor->next = cursor->first;
    const Bh__AuditStatus *about = describe(reading);
    g_autofree char *now = bh_audit_time_text(g_get_real_time() / 1000);
    json_t *header =
        json_pack("{ss ss si ss ss? ss ss ss? ss? sI sI sI sI si ss}", "type", "header", "format",
                  BH_AUDIT_FORMAT, "version", BH_AUDIT_VERSION, "realm", about->realm, "tenant",
                  about->tenant[0] ? about->tenant : NULL, "chain", about->chain, "exported", now,
                  "since", restate_time(reading, reading->request->since), "until",
                  restate_time(reading, reading->request->until), "first",
                  (json_int_t)cursor->first, "last", (json_int_t)cursor->last, "expired",
                  (json_int_t)reading->chain->expired, "newest", (json_int_t)reading->chain->last,
                  "retention_days", (int)about->retention_days, "public_key", about->public_key);
    const char *line = add_signed(reading, header, prev);
    bh_audit_line_hash(line, strlen(line), cursor->header);
    return 0;
}

static int finish_export(struct reading *reading, const struct cursor *cursor)
{
    uint8_t prev[BH_AUDIT_HASH_BYTES];
    int status = find_prev(reading, cursor->next, prev);
    if (status < 0)
        return status;
    g_autofree char *header = bh_audit_hex(cursor->header, sizeof cursor->header);
    add_signed(reading,
               json_pack("{ss sI ss}", "type", "trailer", "records",
                         (json_int_t)(cursor->next - cursor->first), "header", header),
               prev);
    return 0;
}

static int export(struct reading *reading)
{
    struct cursor cursor = {0};
    int status = reading->request->after[0] ? resume_export(reading, &cursor)
                                            : start_export(reading, &cursor);
    while (status == 0 && cursor.next <= cursor.last && has_room(reading))
        status = add_record(reading, cursor.next++);
    if (status == 0 && cursor.next > cursor.last)
        return finish_export(reading, &cursor);
    reading->reply->next = encode_cursor(reading, cursor);
    return status;
}

int bh_audit_read(struct bh_office_call *call)
{
    const Bh__AuditRequest *request = call->request->audit;
    g_autoptr(Bh__AuditChain) chain = NULL;
    int status = find_chain(call, &chain);
    if (status != 0)
        return status;
    size_t records = request->limit ? MIN(request->limit, PAGE_RECORDS) : PAGE_RECORDS;
    Bh__AuditReply *reply = bh_arena_message(call->arena, &bh__audit_reply__descriptor);
    reply->lines = bh_arena_take(call->arena, records + 2, sizeof(char *));
    struct reading reading = {call->realm, request,     chain,   call->arena,
                              reply,       call->error, records, PAGE_BYTES};
    if (request->verb == BH__AUDIT_REQUEST__VERB__LIST)
        status = list(&reading);
    else if (request->verb == BH__AUDIT_REQUEST__VERB__EXPORT)
        status = export(&reading);
    else
        reply->status = describe(&reading);
    call->reply->audit = status < 0 ? NULL : reply;
    return status;
}
