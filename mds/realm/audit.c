/* The audit office: the log's key and settings, what other MDS send, and expiry. */
#include "mds/realm/audit_log.h"

#include "common/clock.h"
#include "common/unknown_fields.h"
#include "mds/store/store.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define STATE_VERSION 1
#define SEED_BYTES 32
#define DEFAULT_RETENTION_DAYS 2192 /* any six years */
#define MAX_SENDERS 256
#define BATCH_MAX_EVENTS 1024
#define STEP_RECORDS 256
#define FIRST_EXPIRY_MS 3600000 /* time for a host's clock to be put right after it boots */

/* The store has only the salt, so a backup does not let its holder sign. */
static void derive_keys(struct bh_realm *realm, const uint8_t salt[SEED_BYTES],
                        uint8_t public_key[BH_AUDIT_PUBLIC_KEY_BYTES])
{
    struct bh_audit_keys *keys = realm->audit->keys;
    uint8_t root[crypto_kdf_KEYBYTES], seed[crypto_sign_SEEDBYTES];
    bh_authority_derive(realm->authority, salt, SEED_BYTES, root);
    crypto_kdf_derive_from_key(seed, sizeof seed, 1, "bh-audit", root);
    crypto_kdf_derive_from_key(keys->cursor, sizeof keys->cursor, 2, "bh-audit", root);
    crypto_sign_seed_keypair(public_key, keys->secret, seed);
    sodium_memzero(root, sizeof root);
    sodium_memzero(seed, sizeof seed);
}

static void record_key(struct bh_realm *realm, const char *action)
{
    g_autoptr(Bh__AuditEvent) event = bh_audit_event_new(NULL, action);
    g_autofree char *key =
        bh_audit_hex(realm->audit->state->public_key.data, BH_AUDIT_PUBLIC_KEY_BYTES);
    bh_audit_event_detail(event, "public_key=%s", key);
    bh_audit_append(realm, NULL, event);
}

static void start_log(struct bh_realm *realm)
{
    uint8_t seed[SEED_BYTES], public_key[BH_AUDIT_PUBLIC_KEY_BYTES];
    randombytes_buf(seed, sizeof seed);
    derive_keys(realm, seed, public_key);
    Bh__AuditState state = BH__AUDIT_STATE__INIT;
    state.version = STATE_VERSION;
    state.seed = (ProtobufCBinaryData){sizeof seed, seed};
    state.public_key = (ProtobufCBinaryData){sizeof public_key, public_key};
    state.retention_days = DEFAULT_RETENTION_DAYS;
    bh_audit_state_save(realm, &state);
    if (!realm->audit->state)
        return;
    bh_audit_chain_start_whole(realm);
    record_key(realm, "audit.start");
}

static int resume_log(struct bh_realm *realm, struct bh_error *error)
{
    Bh__AuditState state = *realm->audit->state;
    if (state.version > STATE_VERSION || bh_unknown_fields_found(&state.base))
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the audit log has a newer format: upgrade bulkhead-mds");
    if (state.seed.len != SEED_BYTES || state.public_key.len != BH_AUDIT_PUBLIC_KEY_BYTES ||
        !state.retention_days)
        return bh_fail(error, -EBADMSG, "the audit log's key is damaged: " BH_STORE_CURE);
    uint8_t public_key[BH_AUDIT_PUBLIC_KEY_BYTES];
    derive_keys(realm, state.seed.data, public_key);
    if (memcmp(public_key, state.public_key.data, sizeof public_key) != 0) {
        state.public_key.data = public_key;
        bh_audit_state_save(realm, &state);
        record_key(realm, "audit.key");
    }
    return 0;
}

/* A realm may start several times while it is held. Only a restore makes that count leap. */
static void note_restore(struct bh_realm *realm)
{
    Bh__AuditState state = *realm->audit->state;
    bool fresh = realm->header->starts != state.restored_start + 1;
    state.restores += fresh;
    state.restored_start = realm->header->starts;
    bh_audit_state_save(realm, &state);
    if (fresh)
        record_key(realm, "audit.restore");
}

static int open_office(struct bh_realm *realm, struct bh_error *error)
{
    struct bh_audit_log *log = realm->audit = g_new0(struct bh_audit_log, 1);
    log->rations = bh_audit_rations_new();
    bh_assert(sodium_init() >= 0);
    log->keys = sodium_malloc(sizeof *log->keys);
    bh_assert(log->keys);
    log->opened_unix_ms = g_get_real_time() / 1000;
    log->opened_ms = bh_now_ms();
    log->expiry_ms = log->opened_ms + FIRST_EXPIRY_MS;
    log->state = bh_audit_state_load(realm);
    int status = log->state ? resume_log(realm, error) : 0;
    if (!log->state)
        start_log(realm);
    if (status == 0)
        status = bh_records_check(realm, error);
    if (status == 0 && realm->header->restored)
        note_restore(realm);
    return status < 0 ? status : bh_records_commit(realm, error);
}

static bool report_drops(struct bh_realm *realm, uint64_t now_ms, unsigned max_records)
{
    unsigned count = 0;
    for (; count < max_records; count++) {
        g_autoptr(Bh__AuditEvent) report = bh_audit_rations_report(realm->audit->rations, now_ms);
        if (!report)
            break;
        bh_audit_file(realm, report);
    }
    return count > 0;
}

static void close_office(struct bh_realm *realm)
{
    struct bh_audit_log *log = realm->audit;
    /* A store on loan may be another MDS's by now. */
    if (!realm->loan && report_drops(realm, UINT64_MAX, UINT_MAX))
        bh_records_commit(realm, &(struct bh_error){0});
    bh_audit_rations_free(log->rations);
    bh__audit_state__free_unpacked(log->state, NULL);
    sodium_free(log->keys);
    g_clear_pointer(&realm->audit, g_free);
}

/* False if the batch is a repeat. */
static bool note_batch(struct bh_realm *realm, const Bh__AuditRequest *request)
{
    Bh__AuditState state = *realm->audit->state;
    Bh__AuditState__Sender latest = BH__AUDIT_STATE__SENDER__INIT;
    latest.id = request->sender;
    latest.batch = request->batch;
    Bh__AuditState__Sender *senders[MAX_SENDERS] = {&latest};
    size_t count = 1;
    for (size_t i = 0; i < state.n_senders; i++) {
        if (state.senders[i]->id == latest.id && state.senders[i]->batch >= latest.batch)
            return false;
        if (state.senders[i]->id != latest.id && count < MAX_SENDERS)
            senders[count++] = state.senders[i];
    }
    state.senders = senders;
    state.n_senders = count;
    bh_audit_state_save(realm, &state);
    return true;
}

static int append(struct bh_office_call *call)
{
    const Bh__AuditRequest *request = call->request->audit;
    if (request->n_events > BATCH_MAX_EVENTS)
        return bh_fail(call->error, -E2BIG, "a batch has at most %d events: upgrade every MDS",
                       BATCH_MAX_EVENTS);
    bool fresh = note_batch(call->realm, request);
    for (size_t i = 0; fresh && i < request->n_events; i++) {
        g_autoptr(Bh__AuditEvent) event = bh_audit_event_copy(request->events[i]);
        /* The sender has rationed it, but could not tell which tenant a refused mount is of. */
        if (!event->refusal[0] || bh_audit_pay_for(call->realm, event))
            bh_audit_file(call->realm, event);
    }
    return bh_records_commit(call->realm, call->error);
}

static int set_retention(struct bh_office_call *call)
{
    struct bh_audit_log *log = call->realm->audit;
    const Bh__Actor *actor = call->request->actor;
    uint32_t days = call->request->audit->retention_days;
    Bh__AuditState state = *log->state;
    log->event = bh_audit_event_new(actor, "audit.set");
    bh_audit_event_detail(log->event, "retention_days=%u", days);
    bh_audit_event_detail(log->event, "former_retention_days=%u", state.retention_days);
    if (actor->role != BH__ROLE__REALM_ADMIN || actor->tenant[0])
        return bh_fail(call->error, -EACCES, "only a realm admin may set this: ask one");
    if (days < 1 || days > BH_AUDIT_MAX_RETENTION_DAYS)
        return bh_fail(call->error, -EINVAL, "records are kept from 1 to %d days: give that many",
                       BH_AUDIT_MAX_RETENTION_DAYS);
    state.retention_days = days;
    bh_audit_state_save(call->realm, &state);
    bh_realm_audit_changing(call->realm);
    /* Not at once, so that a slip of the finger can be undone. */
    log->expiry_ms = bh_now_ms() + FIRST_EXPIRY_MS;
    int status = bh_records_commit(call->realm, call->error);
    return status < 0 ? status : bh_audit_read(call);
}

static int serve(struct bh_office_call *call)
{
    int status = bh_records_check(call->realm, call->error);
    if (status < 0)
        return status;
    switch (call->request->audit->verb) {
    case BH__AUDIT_REQUEST__VERB__SHOW:
    case BH__AUDIT_REQUEST__VERB__LIST:
    case BH__AUDIT_REQUEST__VERB__EXPORT:
        return bh_audit_read(call);
    case BH__AUDIT_REQUEST__VERB__SET:
        return set_retention(call);
    case BH__AUDIT_REQUEST__VERB__APPEND:
        return append(call);
    default:
        return bh_fail(call->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    }
}

/* A clock that leaps ahead while the realm runs does not age the records. */
static void expire_some(struct bh_realm *realm, uint64_t now_ms)
{
    struct bh_audit_log *log = realm->audit;
    int64_t unix_ms =
        MIN(g_get_real_time() / 1000, log->opened_unix_ms + (int64_t)(now_ms - log->opened_ms));
    int64_t cutoff_ms = unix_ms - log->state->retention_days * BH_AUDIT_DAY_MS;
    unsigned count = bh_audit_expire(realm, cutoff_ms, STEP_RECORDS);
    log->expired += count;
    if (count == STEP_RECORDS)
        return;
    log->expiry_ms = now_ms + BH_AUDIT_DAY_MS;
    if (!log->expired)
        return;
    g_autoptr(Bh__AuditEvent) event = bh_audit_event_new(NULL, "audit.expire");
    g_autofree char *cutoff = bh_audit_time_text(cutoff_ms);
    bh_audit_event_detail(event, "count=%" PRIu64, log->expired);
    bh_audit_event_detail(event, "before=%s", cutoff);
    bh_audit_append(realm, NULL, event);
    log->expired = 0;
}

static uint64_t advance(struct bh_realm *realm, uint64_t now_ms)
{
    struct bh_audit_log *log = realm->audit;
    bool changed = report_drops(realm, now_ms, STEP_RECORDS);
    if (now_ms >= log->expiry_ms) {
        expire_some(realm, now_ms);
        changed = true;
    }
    if (changed && bh_records_commit(realm, &(struct bh_error){0}) < 0)
        log->expiry_ms = UINT64_MAX;
    return MIN(log->expiry_ms, bh_audit_rations_due_ms(log->rations));
}

const struct bh_office bh_audit_office = {
    'A', BH__REQUEST__BODY_AUDIT, open_office, close_office, serve, advance};

void bh_realm_audit_sign(const struct bh_realm *realm, const char *text, uint8_t signature[64],
                         uint8_t public_key[32])
{
    bh_assert(!g_str_has_prefix(text, BH_AUDIT_FORMAT));
    const uint8_t *secret = realm->audit->keys->secret;
    crypto_sign_detached(signature, NULL, (const uint8_t *)text, strlen(text), secret);
    crypto_sign_ed25519_sk_to_pk(public_key, secret);
}
