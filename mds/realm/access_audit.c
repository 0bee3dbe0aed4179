/* What the access office tells the audit log. */
#include "mds/realm/access_office.h"

#include "mds/realm/audit.h"

#include <inttypes.h>

#define MAX_DETAILS 8
#define SUMMARY_DELAY_SEC 60

static const struct bh_pace failure_pace = {100, 10};

void bh_access_concerns(struct bh_access_call *call, const char *kind, const char *name,
                        struct bh_scope scope)
{
    call->event.subject = bh_arena_keep(call->arena, g_strconcat(kind, ":", name, NULL));
    call->event.tenant = bh_arena_keep(call->arena, g_strdup(scope.tenant));
    call->event.volume = bh_arena_keep(call->arena, g_strdup(scope.volume));
    bh_access_detail(call, "role=%s", bh_access_role_name(scope.role));
}

void bh_access_detail(struct bh_access_call *call, const char *format, ...)
{
    Bh__AuditEvent *event = &call->event;
    if (!event->details)
        event->details = bh_arena_take(call->arena, MAX_DETAILS, sizeof(char *));
    bh_assert(event->n_details < MAX_DETAILS);
    va_list arguments;
    va_start(arguments, format);
    event->details[event->n_details++] =
        bh_arena_keep(call->arena, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

void bh_access_count_unrecorded(struct bh_access *access, int64_t now_sec)
{
    if (access->unrecorded_tries++ == 0)
        access->summary_sec = now_sec + SUMMARY_DELAY_SEC;
}

bool bh_access_may_record_failure(struct bh_access *access, int64_t now_sec)
{
    if (bh_pace_wait_sec(failure_pace, &access->failure_counter, now_sec) > 0) {
        bh_access_count_unrecorded(access, now_sec);
        return false;
    }
    bh_pace_spend(failure_pace, &access->failure_counter, now_sec);
    return true;
}

static void stage_own(struct bh_realm *realm, Bh__AuditEvent event)
{
    Bh__Actor actor = BH__ACTOR__INIT;
    actor.name = "realm";
    event.actor = &actor;
    bh_realm_audit_stage(realm, &event);
}

void bh_access_record_unrecorded(struct bh_realm *realm)
{
    g_autofree char *tries = g_strdup_printf("tries=%" PRIu64, realm->access->unrecorded_tries);
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.action = "login.summary";
    event.refusal = "throttled, or failed too often to be recorded one by one";
    event.details = &tries;
    event.n_details = 1;
    stage_own(realm, event);
    realm->access->unrecorded_tries = 0;
}

void bh_access_record_forgotten(struct bh_realm *realm, const char *tenant, const char *volume,
                                size_t users, size_t tokens)
{
    g_autofree char *user_count = g_strdup_printf("users=%zu", users);
    g_autofree char *token_count = g_strdup_printf("tokens=%zu", tokens);
    char *details[] = {user_count, token_count};
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.action = "access.forget";
    event.tenant = (char *)tenant;
    event.volume = (char *)volume;
    event.details = details;
    event.n_details = G_N_ELEMENTS(details);
    stage_own(realm, event);
}
