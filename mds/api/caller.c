#include "mds/api/caller.h"

#include "mds/api/shapes.h"

#include <string.h>

/* Less than the CLI waits, so that it hears why. */
#define CALL_TIMEOUT_MS 25000
#define VACANCY_MS 15000
#define PINNED_TIMEOUT_MS 120000

static void free_reply(void *reply)
{
    bh__reply__free_unpacked(reply, NULL);
}

void bh_api_caller_init(struct bh_api_caller *caller, const struct bh_api_options *options,
                        X509_STORE *trust, int fd)
{
    caller->options = options;
    caller->trust = trust;
    getsockname(fd, (struct sockaddr *)&caller->local, &(socklen_t){sizeof caller->local});
    getpeername(fd, (struct sockaddr *)&caller->remote, &(socklen_t){sizeof caller->remote});
    bh_route_init(&caller->realm, options->address, options->credential_path, NULL);
    bh_route_init(&caller->volume, options->address, options->credential_path, NULL);
    caller->replies = g_ptr_array_new_with_free_func(free_reply);
}

void bh_api_caller_cancel(struct bh_api_caller *caller)
{
    bh_route_cancel(&caller->realm);
    bh_route_cancel(&caller->volume);
}

void bh_api_caller_clear(struct bh_api_caller *caller)
{
    bh_route_close(&caller->realm);
    bh_route_close(&caller->volume);
    g_ptr_array_unref(caller->replies);
}

static struct bh_route_terms terms_for(bool pinned)
{
    return (struct bh_route_terms){.timeout_ms = pinned ? PINNED_TIMEOUT_MS : CALL_TIMEOUT_MS,
                                   .vacancy_ms = pinned ? 0 : VACANCY_MS,
                                   .insistent = !pinned,
                                   .pinned = pinned};
}

static int ask(struct bh_api_call *call, struct bh_route *route, bool pinned, Bh__Request *request,
               Bh__Reply **reply)
{
    Bh__Reply *answer = NULL;
    request->actor = call->actor;
    int status = bh_route_call(route, request, terms_for(pinned), &answer, &call->error);
    call->reply_lost = route->reply_lost;
    if (status < 0)
        return status == -EREMOTE ? -EHOSTUNREACH : status;
    g_ptr_array_add(call->caller->replies, answer);
    if (reply)
        *reply = answer;
    return 0;
}

int bh_api_ask_realm(struct bh_api_call *call, Bh__Request *request, Bh__Reply **reply)
{
    return ask(call, &call->caller->realm, false, request, reply);
}

int bh_api_ask_again(struct bh_api_call *call, Bh__Request *request, Bh__Reply **reply)
{
    return ask(call, &call->caller->realm, true, request, reply);
}

/* A name may have passed to a new volume since the last call, so the realm is asked each time. */
int bh_api_ask_volume(struct bh_api_call *call, Bh__Request *request, Bh__Reply **reply)
{
    bh_assert(*call->tenant && *call->volume);
    const Bh__VolumeStatus *volume;
    int status = bh_api_find_volume(call, &volume);
    if (status != 0)
        return status;
    bh_route_attach_id(&call->caller->volume, volume->tenant, volume->name, volume->family,
                       volume->id);
    return ask(call, &call->caller->volume, false, request, reply);
}

struct bh_steps bh_api_steps(struct bh_api_call *call)
{
    return (struct bh_steps){.realm = &call->caller->realm,
                             .volume = &call->caller->volume,
                             .terms = terms_for(false),
                             .actor = call->actor,
                             .request_token = call->request_token,
                             .replies = call->caller->replies,
                             .error = &call->error};
}

int bh_api_steps_end(struct bh_api_call *call, const struct bh_steps *steps, int status)
{
    call->reply_lost = steps->reply_lost;
    if (steps->warning)
        json_object_set_new(call->reply, "warning", json_string(steps->warning));
    return status == -EREMOTE ? -EHOSTUNREACH : status;
}

Bh__AdminRequest bh_api_admin_request(const struct bh_api_call *call, int verb)
{
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    request.verb = (Bh__AdminRequest__Verb)verb;
    request.tenant = (char *)call->tenant;
    request.name = (char *)call->volume;
    request.request_token = call->request_token;
    if (call->route->list) {
        request.after = (char *)call->after;
        request.limit = call->limit;
    }
    return request;
}

int bh_api_ask_admin(struct bh_api_call *call, Bh__AdminRequest *request, Bh__AdminReply **reply)
{
    Bh__Reply *answer;
    int status = bh_api_ask_realm(call, BH_API_REQUEST(ADMIN, admin, request), &answer);
    if (status != 0)
        return status;
    if (!answer->admin)
        return bh_fail(&call->error, -EPROTO, "the realm sent an empty reply: check its version");
    if (*answer->admin->warning)
        json_object_set_new(call->reply, "warning", json_string(answer->admin->warning));
    if (reply)
        *reply = answer->admin;
    return 0;
}
