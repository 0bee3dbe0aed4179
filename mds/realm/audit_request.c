/* Recording what happens in the realm, and deciding whose chain a record goes to. */
#include "mds/realm/audit_log.h"

#include "common/clock.h"
#include "mds/store/store.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define VERB(name) BH__ADMIN_REQUEST__VERB__##name

static const Bh__VolumeRecord *volume_of(const struct bh_realm *realm, uint64_t family)
{
    return g_hash_table_lookup(realm->volumes_by_family, &family);
}

/* An actor's own tenant comes first: another must not learn who tried to reach it. */
static const char *owner_of(struct bh_realm *realm, Bh__AuditEvent *event)
{
    uint64_t own_family = bh_audit_actor_family(event->actor);
    const Bh__VolumeRecord *own = volume_of(realm, own_family);
    if (!event->tenant[0] && !event->family)
        event->family = own_family;
    const Bh__VolumeRecord *volume = volume_of(realm, event->family);
    if (!event->tenant[0] && volume && (!own_family || own == volume) &&
        (!event->actor->tenant[0] || g_str_equal(event->actor->tenant, volume->tenant))) {
        bh_audit_event_set(&event->tenant, volume->tenant, BH_AUDIT_NAME_BYTES);
        bh_audit_event_set(&event->volume, volume->name, BH_AUDIT_NAME_BYTES);
    } else if (!event->tenant[0] && event->family) {
        bh_audit_event_detail(event, "family=%" PRIu64, event->family);
    }
    if (event->actor->tenant[0])
        return event->actor->tenant;
    if (own)
        return own->tenant;
    return own_family && event->refusal[0] ? "" : event->tenant;
}

void bh_audit_file(struct bh_realm *realm, Bh__AuditEvent *event)
{
    const char *tenant = owner_of(realm, event);
    g_autoptr(Bh__AuditChain) chain =
        g_tree_lookup(realm->tenants, tenant) ? bh_audit_chain_open(realm, tenant) : NULL;
    bh_audit_append(realm, chain && event->time_ms > chain->after_ms ? chain : NULL, event);
}

/* Only a refusal can be left out, since a change must have its record. */
static bool pay_for(struct bh_realm *realm, const Bh__AuditEvent *event)
{
    struct bh_audit_rations *rations = realm->audit->rations;
    uint64_t now_ms = bh_now_ms();
    struct bh_audit_source *source = bh_audit_source_of(rations, event, now_ms);
    if (event->refusal[0] && !bh_audit_source_has_room(source)) {
        bh_audit_rations_drop(rations, source, event, now_ms);
        return false;
    }
    bh_audit_source_charge(source, bh_audit_cost_bytes(event));
    return true;
}

void bh_realm_audit_stage(struct bh_realm *realm, const Bh__AuditEvent *event)
{
    g_autoptr(Bh__AuditEvent) copy = bh_audit_event_copy(event);
    if (pay_for(realm, copy))
        bh_audit_file(realm, copy);
}

/* A repeat of a request that was applied, and that brings no new certificate. */
static bool is_idle_repeat(const struct bh_realm *realm, const Bh__AdminRequest *request)
{
    if (!request->request_token.len || request->public_key.len)
        return false;
    uint8_t digest[BH_RECEIPT_BYTES];
    g_autofree uint8_t *packed = g_malloc(bh__admin_request__get_packed_size(request));
    crypto_generichash(digest, sizeof digest, packed, bh__admin_request__pack(request, packed),
                       NULL, 0);
    for (size_t slot = 0; slot < BH_RECEIPT_SLOTS; slot++) {
        if (memcmp(realm->receipts[slot], digest, sizeof digest) == 0)
            return true;
    }
    return false;
}

void bh_realm_audit_begin(struct bh_realm *realm, const Bh__Request *request)
{
    struct bh_audit_log *log = realm->audit;
    log->request = request;
    log->staged = false;
    log->event = bh_audit_event_for(request, false);
    log->recorded =
        request->body_case == BH__REQUEST__BODY_ADMIN && is_idle_repeat(realm, request->admin);
}

int bh_realm_audit_admit(struct bh_realm *realm, struct bh_error *error)
{
    const Bh__Request *request = realm->audit->request;
    const Bh__Actor *actor = request->actor;
    if (!actor || (!actor->tenant[0] && !bh_audit_actor_family(actor)))
        return 0;
    /* A tenant can always shut a culprit out. */
    bool adds = request->body_case == BH__REQUEST__BODY_ADMIN
                    ? realm->audit->event && request->admin->verb != VERB(CREDENTIAL_REVOKE)
                    : request->body_case != BH__REQUEST__BODY_AUDIT;
    g_autoptr(Bh__AuditEvent) change = bh_audit_event_new(actor, "");
    if (!adds ||
        bh_audit_source_has_room(bh_audit_source_of(realm->audit->rations, change, bh_now_ms())))
        return 0;
    return bh_fail(error, -EAGAIN,
                   "these changes come too fast for the audit log: make a few a second at most");
}

/* The model does not have the change yet. */
static void record_tenant_change(struct bh_realm *realm, Bh__AuditEvent *event, bool deleted)
{
    g_autoptr(Bh__AuditChain) chain = bh_audit_chain_open(realm, event->tenant);
    if (chain)
        bh_audit_event_detail(event, "chain=%016" PRIx64, chain->id);
    bh_audit_append(realm, chain, event);
    if (deleted)
        bh_audit_chain_close(realm, event->tenant);
}

void bh_realm_audit_changing(struct bh_realm *realm)
{
    struct bh_audit_log *log = realm->audit;
    if (!log->event || log->recorded)
        return;
    log->recorded = true;
    Bh__AuditEvent *event = log->event;
    Bh__AdminRequest__Verb verb = log->request->body_case == BH__REQUEST__BODY_ADMIN
                                      ? log->request->admin->verb
                                      : VERB(STATUS);
    if (verb == VERB(VOLUME_CREDENTIAL) || verb == VERB(VOLUME_ONBOARD)) {
        const Bh__VolumeRecord *volume = bh_model_volume(realm, event->tenant, event->volume);
        bh_audit_event_detail(event, "new_credential=%" PRIu64,
                              volume ? volume->last_credential + 1 : 1);
    }
    if (verb == VERB(TENANT_CREATE) || verb == VERB(TENANT_DELETE))
        record_tenant_change(realm, event, verb == VERB(TENANT_DELETE));
    else if (pay_for(realm, event))
        bh_audit_file(realm, event);
}

void bh_realm_audit_end(struct bh_realm *realm, int status, const struct bh_error *error)
{
    struct bh_audit_log *log = realm->audit;
    g_autoptr(Bh__AuditEvent) event = g_steal_pointer(&log->event);
    log->request = NULL;
    if (status == -EREMOTE || bh_store_failure(realm->store))
        return;
    if (event && status < 0)
        bh_audit_event_set(&event->refusal, error->text, BH_AUDIT_TEXT_BYTES);
    if (event && (status < 0 || !log->recorded) && pay_for(realm, event))
        bh_audit_file(realm, event);
    if (log->staged && bh_store_pending_bytes(realm->store))
        bh_records_commit(realm, &(struct bh_error){0});
}
