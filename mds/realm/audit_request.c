/* Recording what happens in the realm, and deciding whose chain a record goes to. */
#include "mds/realm/audit_log.h"

#include "common/clock.h"
#include "mds/realm/admin.h"
#include "mds/store/store.h"

#include <inttypes.h>
#include <string.h>

#define VERB(name) BH__ADMIN_REQUEST__VERB__##name

/* The volume of the actor's credential, or else the family's only one; empty if neither is known.
 */
static const char *volume_name(const struct bh_realm *realm, const struct bh_ledger *ledger,
                               const Bh__Actor *actor)
{
    const Bh__VolumeRecord *volume =
        bh_model_volume_opened_by(realm, bh_mount_name_of_actor(actor->name));
    if (!volume || volume->family != ledger->family)
        volume = ledger->volumes->len == 1 ? ledger->volumes->pdata[0] : NULL;
    return volume ? volume->name : "";
}

/* A mount's certificate has only ids. */
static void confine_actor(const struct bh_realm *realm, Bh__Actor *actor)
{
    const struct bh_ledger *own = bh_model_ledger(realm, bh_audit_actor_family(actor));
    if (!own)
        return;
    bh_audit_event_set(&actor->tenant, own->record->tenant, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&actor->volume, volume_name(realm, own, actor), BH_AUDIT_NAME_BYTES);
}

/* An actor's own tenant comes first: another must not learn who tried to reach it. */
static const char *owner_of(struct bh_realm *realm, Bh__AuditEvent *event)
{
    confine_actor(realm, event->actor);
    const char *own = event->actor->tenant;
    const struct bh_ledger *ledger = bh_model_ledger(realm, event->family);
    if (!event->tenant[0] && ledger && (!own[0] || g_str_equal(own, ledger->record->tenant))) {
        bh_audit_event_set(&event->tenant, ledger->record->tenant, BH_AUDIT_NAME_BYTES);
        bh_audit_event_set(&event->volume, volume_name(realm, ledger, event->actor),
                           BH_AUDIT_NAME_BYTES);
        if (!event->volume[0])
            bh_audit_event_detail(event, "family=%" PRIu64, event->family);
    } else if (!event->tenant[0] && event->family) {
        bh_audit_event_detail(event, "family=%" PRIu64, event->family);
    }
    /* The credential of a deleted volume may be a former tenant's. */
    bool stray = !own[0] && bh_audit_actor_family(event->actor) && event->refusal[0];
    return own[0] || stray ? own : event->tenant;
}

void bh_audit_file(struct bh_realm *realm, Bh__AuditEvent *event)
{
    const char *tenant = owner_of(realm, event);
    g_autoptr(Bh__AuditChain) chain =
        g_tree_lookup(realm->tenants, tenant) ? bh_audit_chain_open(realm, tenant) : NULL;
    bh_audit_append(realm, chain && event->time_ms > chain->after_ms ? chain : NULL, event);
}

bool bh_audit_pay_for(struct bh_realm *realm, Bh__AuditEvent *event)
{
    confine_actor(realm, event->actor);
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
    if (bh_audit_pay_for(realm, copy))
        bh_audit_file(realm, copy);
}

/* A repeat of a request that was applied, and that brings no new certificate. */
static bool is_idle_repeat(const struct bh_realm *realm, const Bh__AdminRequest *request)
{
    return !request->public_key.len && bh_admin_already_applied(realm, request);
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

static bool ends_job(Bh__AdminRequest__Verb verb)
{
    return verb == VERB(CLONE_FINISH) || verb == VERB(CLONE_CANCEL) ||
           verb == VERB(DELETE_FINISH) || verb == VERB(DELETE_CANCEL);
}

/* What can be repeated without end. Revoking cannot, so a culprit can always be shut out, and a job
 * that has begun can always be ended. */
static bool is_rationed(const struct bh_audit_log *log)
{
    const Bh__Request *request = log->request;
    if (request->body_case == BH__REQUEST__BODY_ADMIN)
        return log->event && request->admin->verb != VERB(CREDENTIAL_REVOKE) &&
               !ends_job(request->admin->verb);
    if (request->body_case == BH__REQUEST__BODY_ERASE)
        return request->erase->verb == BH__ERASE_REQUEST__VERB__ATTEST;
    return request->body_case == BH__REQUEST__BODY_ACCESS &&
           (request->access->verb == BH__ACCESS_REQUEST__VERB__TOKEN_CREATE ||
            request->access->verb == BH__ACCESS_REQUEST__VERB__USER_CREATE ||
            request->access->verb == BH__ACCESS_REQUEST__VERB__USER_RESET);
}

int bh_realm_audit_admit(struct bh_realm *realm, struct bh_error *error)
{
    struct bh_audit_log *log = realm->audit;
    if (!is_rationed(log))
        return 0;
    g_autoptr(Bh__AuditEvent) change = bh_audit_event_new(log->request->actor, "");
    confine_actor(realm, change->actor);
    if ((!change->actor->tenant[0] && change->actor->role != BH__ROLE__NO_ROLE) ||
        bh_audit_source_has_room(bh_audit_source_of(log->rations, change, bh_now_ms())))
        return 0;
    return bh_fail(error, -EAGAIN, BH_AUDIT_TOO_FAST);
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
        bh_audit_event_detail(
            event, "new_credential=%" PRIu64,
            volume ? bh_model_ledger(realm, volume->family)->record->last_credential + 1 : 1);
    }
    if (verb == VERB(TENANT_CREATE) || verb == VERB(TENANT_DELETE))
        record_tenant_change(realm, event, verb == VERB(TENANT_DELETE));
    else if (bh_audit_pay_for(realm, event))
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
    if (event && (status < 0 || !log->recorded) && bh_audit_pay_for(realm, event))
        bh_audit_file(realm, event);
    if (log->staged && bh_store_pending_bytes(realm->store))
        bh_records_commit(realm, &(struct bh_error){0});
}
