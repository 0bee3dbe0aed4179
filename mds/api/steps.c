#include "mds/api/steps.h"

#include "common/clock.h"
#include "mds/audit/event.h"
#include "mds/audit/sender.h"

#include <string.h>

#define ADMIN(name) BH__ADMIN_REQUEST__VERB__##name
#define MEMBER(name) BH__MEMBER_REQUEST__VERB__##name
#define STATE(name) BH__VOLUME_STATE__##name

#define POLICY_WAIT_MS 5000
#define POLICY_POLL_MS 20
#define MAX_DELETION_ROUNDS 4

static int send_request(struct bh_steps *steps, struct bh_route *route, Bh__Request *request,
                        bool changes, Bh__Reply **reply)
{
    request->actor = steps->actor;
    int status = bh_route_call(route, request, steps->terms, reply, steps->error);
    steps->reply_lost |= changes && route->reply_lost;
    if (status == 0)
        g_ptr_array_add(steps->replies, *reply);
    return status;
}

/* `volume` gets the one that the reply brings, or NULL. */
static int ask_realm(struct bh_steps *steps, Bh__AdminRequest *admin,
                     const Bh__VolumeStatus **volume)
{
    admin->request_token = steps->request_token;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ADMIN;
    request.admin = admin;
    Bh__Reply *reply;
    int status = send_request(steps, steps->realm, &request, true, &reply);
    if (status != 0)
        return status;
    if (!reply->admin)
        return bh_fail(steps->error, -EPROTO, "the realm sent an empty reply: check its version");
    if (*reply->admin->warning)
        steps->warning = reply->admin->warning;
    *volume = reply->admin->n_volumes ? reply->admin->volumes[0] : NULL;
    return 0;
}

static Bh__AdminRequest step_for(const Bh__VolumeStatus *volume, Bh__AdminRequest__Verb verb)
{
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    request.verb = verb;
    request.tenant = volume->tenant;
    request.name = volume->name;
    request.family = volume->family;
    request.volume_id = volume->id;
    return request;
}

/* A family says EAGAIN until the realm's word about a new volume has reached its MDS. */
static int ask_family(struct bh_steps *steps, const Bh__VolumeStatus *volume,
                      Bh__MemberRequest *members, Bh__MemberReply **answer)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_MEMBERS;
    request.members = members;
    Bh__Reply *reply;
    bh_route_attach_id(steps->volume, volume->tenant, volume->name, volume->family, volume->id);
    uint64_t until_ms = bh_now_ms() + MIN(POLICY_WAIT_MS, steps->terms.timeout_ms);
    int status;
    while ((status = send_request(steps, steps->volume, &request, members->verb != MEMBER(LIST),
                                  &reply)) == -EAGAIN &&
           bh_now_ms() < until_ms)
        g_usleep(POLICY_POLL_MS * G_TIME_SPAN_MILLISECOND);
    if (status != 0)
        return status;
    *answer = reply->members;
    return *answer ? 0 : bh_fail(steps->error, -EPROTO, "the volume's MDS is too old: upgrade it");
}

/* Whether the family's last answer says for certain that it has not acted. */
static bool is_refusal(const struct bh_steps *steps, int status)
{
    return status < 0 && steps->volume->answered && status != -EIO && status != -EPROTO;
}

static Bh__AuditEvent *event_for(const struct bh_steps *steps, const Bh__VolumeStatus *volume,
                                 const Bh__MemberRequest *request)
{
    Bh__AuditEvent *event = bh_audit_event_for_members(steps->actor, request);
    bh_audit_event_set(&event->tenant, volume->tenant, BH_AUDIT_NAME_BYTES);
    bh_audit_event_set(&event->volume, volume->name, BH_AUDIT_NAME_BYTES);
    return event;
}

static void record_refusal(const struct bh_steps *steps, const Bh__VolumeStatus *volume,
                           const Bh__MemberRequest *request)
{
    g_autoptr(Bh__AuditEvent) event = event_for(steps, volume, request);
    bh_audit_event_set(&event->refusal, steps->error->text, BH_AUDIT_TEXT_BYTES);
    bh_audit_post(event);
}

/* For a failure after the realm has recorded the intent. */
static int cut_short(struct bh_steps *steps, int status)
{
    steps->reply_lost = true;
    return bh_fail(steps->error, status, "%s; then repeat the command to finish it",
                   steps->error->text);
}

/* Leaves the family's refusal as the error. An attempt whose reply was lost may yet arrive. */
static int cancel_deletion(struct bh_steps *steps, const Bh__VolumeStatus *volume, int refused)
{
    struct bh_error refusal = *steps->error;
    Bh__AdminRequest cancel = step_for(volume, ADMIN(DELETE_CANCEL));
    const Bh__VolumeStatus *left;
    if (!steps->volume->reply_lost && ask_realm(steps, &cancel, &left) == 0)
        return refused;
    steps->reply_lost = true;
    return bh_fail(steps->error, refused,
                   "%s; the deletion could not be called off, and will be tried again",
                   refusal.text);
}

static int carry_out_deletion(struct bh_steps *steps, const Bh__VolumeStatus *volume,
                              uint32_t *snapshots)
{
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    request.verb = MEMBER(DELETE_VOLUME);
    request.with_snapshots = volume->with_snapshots;
    request.unused_since_sec = volume->unused_since_sec;
    int status = -EAGAIN;
    /* The realm says EAGAIN if another deletion has made the family's answer stale. */
    for (int round = 0; status == -EAGAIN && round < MAX_DELETION_ROUNDS; round++) {
        Bh__MemberReply *members = NULL;
        status = ask_family(steps, volume, &request, &members);
        if (round == 0 && is_refusal(steps, status)) {
            record_refusal(steps, volume, &request);
            return cancel_deletion(steps, volume, status);
        }
        if (status != 0)
            break;
        Bh__AdminRequest finish = step_for(volume, ADMIN(DELETE_FINISH));
        finish.snapshots = members->snapshots;
        finish.others = members->others;
        if (snapshots)
            *snapshots = members->snapshots;
        const Bh__VolumeStatus *left;
        status = ask_realm(steps, &finish, &left);
    }
    return status < 0 ? cut_short(steps, status) : 0;
}

int bh_steps_delete(struct bh_steps *steps, Bh__AdminRequest *begin, uint32_t *snapshots)
{
    const Bh__VolumeStatus *volume = NULL;
    begin->verb = ADMIN(DELETE_BEGIN);
    if (snapshots)
        *snapshots = 0;
    int status = ask_realm(steps, begin, &volume);
    return status == 0 && volume ? carry_out_deletion(steps, volume, snapshots) : status;
}

/* Leaves the family's refusal as the error. */
static int cancel_clone(struct bh_steps *steps, const Bh__VolumeStatus *clone, int refused)
{
    struct bh_error refusal = *steps->error;
    Bh__AdminRequest cancel = step_for(clone, ADMIN(CLONE_CANCEL));
    const Bh__VolumeStatus *left = NULL;
    int status = ask_realm(steps, &cancel, &left);
    if (status == 0 && left && left->state == STATE(DELETING))
        status = carry_out_deletion(steps, left, NULL);
    return bh_fail(steps->error, refused, "%s%s", refusal.text,
                   status < 0 ? "; the clone's name stays taken until `bulkhead volume delete`"
                              : "");
}

static int carry_out_clone(struct bh_steps *steps, const Bh__VolumeStatus *clone,
                           const Bh__VolumeStatus **made)
{
    char *mark = strchr(clone->origin, '@');
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    request.verb = MEMBER(CLONE);
    request.name = mark ? mark + 1 : "";
    request.volume = clone->id;
    Bh__VolumeStatus source = *clone;
    source.id = clone->origin_id;
    Bh__MemberReply *members;
    int status = ask_family(steps, &source, &request, &members);
    if (is_refusal(steps, status)) {
        record_refusal(steps, clone, &request);
        return cancel_clone(steps, clone, status);
    }
    Bh__AdminRequest finish = step_for(clone, ADMIN(CLONE_FINISH));
    if (status == 0)
        status = ask_realm(steps, &finish, made);
    return status < 0 && status != -ECANCELED ? cut_short(steps, status) : status;
}

int bh_steps_clone(struct bh_steps *steps, Bh__AdminRequest *begin, const Bh__VolumeStatus **clone)
{
    *clone = NULL;
    begin->verb = ADMIN(CLONE_BEGIN);
    int status = ask_realm(steps, begin, clone);
    if (status == 0 && *clone && (*clone)->state != STATE(READY))
        status = carry_out_clone(steps, *clone, clone);
    if (status == 0 && !*clone)
        return bh_fail(steps->error, -ECANCELED, "the clone was deleted meanwhile: make it again");
    return status;
}

/* The realm's record of a DELETED volume follows what a restore has brought back of it. */
static int tell_what_is_left(struct bh_steps *steps, const Bh__VolumeStatus *volume,
                             uint32_t only_snapshots)
{
    Bh__AdminRequest cancel = step_for(volume, ADMIN(DELETE_CANCEL));
    cancel.on = true;
    cancel.snapshots = only_snapshots;
    const Bh__VolumeStatus *left;
    return ask_realm(steps, &cancel, &left);
}

/* For a DELETED volume: -ENOTEMPTY, with the error untouched, while its family has any of it. */
static int delete_if_bare(struct bh_steps *steps, const Bh__VolumeStatus *volume)
{
    Bh__MemberRequest list = BH__MEMBER_REQUEST__INIT;
    Bh__MemberReply *members;
    int status = ask_family(steps, volume, &list, &members);
    if (status != 0)
        return status;
    bool restored = members->n_members && !*members->members[0]->name;
    if (restored || members->snapshots)
        return tell_what_is_left(steps, volume, restored ? 0 : members->snapshots) ?: -ENOTEMPTY;
    Bh__AdminRequest begin = step_for(volume, ADMIN(DELETE_BEGIN));
    return bh_steps_delete(steps, &begin, NULL);
}

int bh_steps_resume(struct bh_steps *steps, const Bh__VolumeStatus *volume)
{
    const Bh__VolumeStatus *made;
    if (volume->state == STATE(CLONING))
        return carry_out_clone(steps, volume, &made);
    if (volume->state == STATE(DELETING))
        return carry_out_deletion(steps, volume, NULL);
    int status = volume->state == STATE(DELETED) ? delete_if_bare(steps, volume) : 0;
    return status == -ENOTEMPTY ? 0 : status;
}

static int change_members(struct bh_steps *steps, const Bh__VolumeStatus *volume,
                          Bh__MemberRequest *request, Bh__MemberReply **reply)
{
    g_autoptr(Bh__AuditEvent) event = event_for(steps, volume, request);
    if (!bh_audit_has_room(event))
        return bh_fail(steps->error, -EAGAIN, BH_AUDIT_TOO_FAST);
    int status = ask_family(steps, volume, request, reply);
    if (is_refusal(steps, status)) {
        record_refusal(steps, volume, request);
    } else {
        event->asked = status < 0;
        bh_audit_post_owed(event);
    }
    return status;
}

int bh_steps_ask_members(struct bh_steps *steps, const Bh__VolumeStatus *volume,
                         Bh__MemberRequest *request, Bh__MemberReply **reply)
{
    static Bh__MemberReply nothing = BH__MEMBER_REPLY__INIT;
    Bh__MemberReply *members = &nothing;
    int status = request->verb == MEMBER(LIST) ? ask_family(steps, volume, request, &members)
                                               : change_members(steps, volume, request, &members);
    if (reply)
        *reply = members;
    if (request->verb != MEMBER(DELETE_SNAPSHOT) || volume->state != STATE(DELETED) ||
        (status == 0 ? members->snapshots > 0 : status != -ENOENT))
        return status;
    /* With ENOENT, this may repeat a deletion of the last snapshot that got no further. */
    struct bh_error missing = *steps->error;
    int finished = delete_if_bare(steps, volume);
    if (finished == 0 || (finished == -ENOTEMPTY && status == 0))
        return 0;
    if (status < 0)
        return bh_fail(steps->error, status, "%s", missing.text);
    return bh_fail(steps->error, finished,
                   "the snapshot is deleted, but its volume's name is still taken: %s",
                   steps->error->text);
}
