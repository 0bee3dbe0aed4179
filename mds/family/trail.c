#include "mds/family/trail.h"

#include "mds/audit/sender.h"
#include "mds/family/admission.h"
#include "mds/family/kin.h"

#include <inttypes.h>
#include <netdb.h>

struct bh_caller_name bh_trail_name(const struct bh_peer *peer)
{
    const struct bh_peer_origin *origin = bh_peer_origin(peer);
    struct bh_caller_name caller = {"", ""};
    g_snprintf(caller.name, sizeof caller.name, "%s:%s", bh_role_name(origin->identity.role),
               origin->identity.name);
    getnameinfo((const struct sockaddr *)&origin->remote, sizeof origin->remote, caller.address,
                sizeof caller.address, NULL, 0, NI_NUMERICHOST);
    return caller;
}

static void post(const struct bh_family *family, uint64_t volume, char *name, char *address,
                 Bh__AuditEvent *event)
{
    Bh__Actor actor = BH__ACTOR__INIT;
    actor.name = name;
    actor.address = address;
    actor.role = g_str_has_prefix(name, "mount:")   ? BH__ROLE__MOUNT_ONLY
                 : g_str_has_prefix(name, "admin:") ? BH__ROLE__REALM_ADMIN
                                                    : BH__ROLE__NO_ROLE;
    Bh__AuditEvent full = *event;
    full.actor = &actor;
    if (family->policy) {
        full.tenant = family->policy->tenant;
        full.volume = bh_admission_rules(family, volume)->name;
    }
    bh_audit_post(&full);
}

/* Takes `subject` and `details`. */
static void post_for(const struct bh_family *family, const struct bh_tenant_client *client,
                     const char *action, char *subject, GPtrArray *details)
{
    g_ptr_array_insert(details, 0, g_strconcat("host=", client->identity->host, NULL));
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.action = (char *)action;
    event.subject = subject;
    event.details = (char **)details->pdata;
    event.n_details = details->len;
    post(family, client->identity->volume, client->identity->actor, client->identity->address,
         &event);
    g_ptr_array_unref(details);
    g_free(subject);
}

static char *client_subject(const struct bh_tenant_client *client)
{
    return g_strdup_printf("client %" PRIu64, client->id);
}

void bh_trail_client(const struct bh_family *family, const struct bh_tenant_client *client,
                     const char *action, const char *reason)
{
    const Bh__Join *identity = client->identity;
    GPtrArray *details = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(details, g_strconcat("mount_point=", identity->mount_point, NULL));
    g_ptr_array_add(details, g_strdup_printf("pid=%" PRIu32, identity->pid));
    g_ptr_array_add(details, g_strdup(identity->read_only ? "access=read" : "access=write"));
    if (client->member->name)
        g_ptr_array_add(details, g_strconcat("snapshot=", client->member->name, NULL));
    if (reason)
        g_ptr_array_add(details, g_strconcat("reason=", reason, NULL));
    post_for(family, client, action, client_subject(client), details);
}

void bh_trail_refusal(const struct bh_family *family, const struct bh_served_call *call)
{
    Bh__Request__BodyCase kind = call->request->body_case;
    bool mounts = kind == BH__REQUEST__BODY_ATTACH || kind == BH__REQUEST__BODY_JOIN;
    bool stores = kind == BH__REQUEST__BODY_STORE_KEY;
    if (call->session && call->session->refused && kind != BH__REQUEST__BODY_JOIN && !stores)
        return;
    if (call->session)
        call->session->refused = true;
    struct bh_caller_name caller = bh_trail_name(call->peer);
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.action = mounts ? "mount" : stores ? "key.store" : "mount.request";
    event.refusal = (char *)call->error.text;
    post(family, bh_admission_asked_volume(family, call), caller.name, caller.address, &event);
}

void bh_trail_opens(const struct bh_family *family, const struct bh_tenant_client *client,
                    const Bh__Opens *opens)
{
    if (!opens || !bh_admission_rules(family, client->identity->volume)->audit_opens)
        return;
    size_t count = MIN(opens->n_opens, BH_OPENS_PER_MESSAGE);
    for (size_t i = 0; i < count; i++) {
        const Bh__Opens__Open *open = opens->opens[i];
        GPtrArray *details = g_ptr_array_new_with_free_func(g_free);
        g_ptr_array_add(details, g_strdup_printf("client=%" PRIu64, client->id));
        g_ptr_array_add(details, g_strdup_printf("uid=%" PRIu32, open->uid));
        g_ptr_array_add(details, g_strdup(open->write ? "access=write" : "access=read"));
        g_ptr_array_add(details, g_strdup_printf("count=%" PRIu32, open->count));
        g_ptr_array_add(details, g_strdup_printf("host_time_ms=%" PRId64, open->time_ms));
        const struct bh_member *past =
            open->snapshot ? bh_kin_of_volume(family, client->identity->volume, open->snapshot)
                           : client->member;
        if (!past || past->name)
            g_ptr_array_add(details, past ? g_strconcat("snapshot=", past->name, NULL)
                                          : g_strdup_printf("snapshot=#%" PRIu64, open->snapshot));
        post_for(family, client, "open", g_strdup_printf("inode %" PRIu64, open->ino), details);
    }
    uint64_t dropped = opens->dropped + (opens->n_opens - count);
    if (!dropped)
        return;
    GPtrArray *details = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(details, g_strdup_printf("count=%" PRIu64, dropped));
    post_for(family, client, "open.dropped", client_subject(client), details);
}
