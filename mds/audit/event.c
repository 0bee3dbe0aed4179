#include "mds/audit/event.h"

#include <string.h>

#define CUT_MARK "..."

static char *clip(const char *text, size_t max_bytes)
{
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)strnlen(text, max_bytes + 4));
    if (strlen(valid) <= max_bytes)
        return g_steal_pointer(&valid);
    *g_utf8_find_prev_char(valid, valid + max_bytes - strlen(CUT_MARK) + 1) = '\0';
    return g_strconcat(valid, CUT_MARK, NULL);
}

void bh_audit_event_set(char **field, const char *text, size_t max_bytes)
{
    char *former = *field;
    *field = clip(text ? text : "", max_bytes);
    if (former != protobuf_c_empty_string)
        g_free(former);
}

void bh_audit_event_detail(Bh__AuditEvent *event, const char *format, ...)
{
    size_t used_bytes = 0;
    for (size_t i = 0; i < event->n_details; i++)
        used_bytes += strlen(event->details[i]);
    if (event->n_details == BH_AUDIT_MAX_DETAILS || used_bytes + 64 > BH_AUDIT_DETAILS_BYTES)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    event->details = g_renew(char *, event->details, event->n_details + 1);
    event->details[event->n_details++] = clip(text, BH_AUDIT_DETAILS_BYTES - used_bytes);
}

Bh__AuditEvent *bh_audit_event_new(const Bh__Actor *actor, const char *action)
{
    Bh__AuditEvent *event = g_new(Bh__AuditEvent, 1);
    bh__audit_event__init(event);
    event->time_ms = g_get_real_time() / 1000;
    bh_audit_event_set(&event->action, action, BH_AUDIT_NAME_BYTES);
    event->actor = g_new(Bh__Actor, 1);
    bh__actor__init(event->actor);
    if (!actor)
        return event;
    event->actor->role = actor->role;
    bh_audit_event_set(&event->actor->name, actor->name, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&event->actor->tenant, actor->tenant, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&event->actor->volume, actor->volume, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&event->actor->address, actor->address, BH_AUDIT_NAME_BYTES);
    return event;
}

Bh__AuditEvent *bh_audit_event_copy(const Bh__AuditEvent *event)
{
    Bh__AuditEvent *copy = bh_audit_event_new(event->actor, event->action);
    if (event->time_ms)
        copy->time_ms = event->time_ms;
    copy->family = event->family;
    copy->asked = event->asked;
    bh_audit_event_set(&copy->tenant, event->tenant, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&copy->volume, event->volume, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&copy->subject, event->subject, BH_AUDIT_TEXT_BYTES);
    bh_audit_event_set(&copy->refusal, event->refusal, BH_AUDIT_TEXT_BYTES);
    for (size_t i = 0; i < event->n_details; i++)
        bh_audit_event_detail(copy, "%s", event->details[i]);
    return copy;
}

uint64_t bh_audit_actor_family(const Bh__Actor *actor)
{
    return g_str_has_prefix(actor->name, "mount:")
               ? g_ascii_strtoull(actor->name + strlen("mount:"), NULL, 10)
               : 0;
}
