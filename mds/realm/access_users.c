/* What admins do to users. */
#include "mds/realm/access_office.h"

#include "mds/realm/name.h"

#include <inttypes.h>
#include <string.h>

#define INVITATION_LIFE_SEC (INT64_C(3) * 24 * 3600)

void bh_access_show_user(struct bh_access_call *call, const Bh__UserRecord *record)
{
    call->reply->users = (Bh__User **)&record->user;
    call->reply->n_users = 1;
}

/* Another tenant's is as one that does not exist. */
static const Bh__UserRecord *find_user(struct bh_access_call *call, const char *name)
{
    const Bh__UserRecord *record = bh_access_user(call, name);
    if (record && bh_access_sees(call, record->user->tenant))
        return record;
    g_autofree char *shown = g_utf8_make_valid(name, (gssize)strnlen(name, 130));
    bh_error_set(call->error, "there is no user %s: see `bulkhead user list`", shown);
    return NULL;
}

static int answer_with(struct bh_access_call *call, const char *name)
{
    const Bh__UserRecord *record = find_user(call, name);
    if (!record)
        return -ENOENT;
    bh_access_show_user(call, record);
    return 0;
}

/* Each tenant has names of its own, so that none can take another's or learn of them. */
static char *full_name(struct bh_access_call *call)
{
    const Bh__AccessRequest *request = call->request;
    if (!request->tenant[0] || strchr(request->name, '@'))
        return request->name;
    return bh_arena_keep(call->arena, g_strconcat(request->name, "@", request->tenant, NULL));
}

static int check_name(struct bh_access_call *call, const char *name)
{
    const char *tenant = call->request->tenant;
    g_autofree char *own = g_strndup(name, strcspn(name, "@"));
    const char *rest = name + strlen(own);
    if (rest[0] && (!tenant[0] || strcmp(rest + 1, tenant) != 0))
        return bh_fail(call->error, -EINVAL,
                       "only a user's tenant can follow the '@' in its name: leave that part out");
    return bh_name_check("user", own, call->error);
}

/* Stores the user with nothing but the request's invitation. */
static int invite(struct bh_access_call *call, Bh__User user, int64_t expires_sec)
{
    if (call->request->digest.len != BH_ACCESS_DIGEST_BYTES)
        return bh_access_malformed(call);
    user.expires_sec = expires_sec;
    user.enrolled = false;
    user.recovery_codes_left = 0;
    user.invitation_expires_sec =
        MIN(call->now_sec + INVITATION_LIFE_SEC, expires_sec ? expires_sec : INT64_MAX);
    Bh__UserRecord record = BH__USER_RECORD__INIT;
    record.version = BH_ACCESS_VERSION;
    record.user = &user;
    record.invitation_digest = call->request->digest;
    if (expires_sec)
        bh_access_detail(call, "expires_sec=%" PRId64, expires_sec);
    bh_access_put_user(call->realm, &record);
    return bh_access_commit(call);
}

int bh_access_create_user(struct bh_access_call *call)
{
    const Bh__AccessRequest *request = call->request;
    Bh__User user = BH__USER__INIT;
    user.name = full_name(call);
    int status = bh_access_check_grant(call, BH_SCOPE_OF(request));
    if (status == 0)
        status = check_name(call, user.name);
    if (status < 0)
        return status;
    bh_access_concerns(call, "user", user.name, BH_SCOPE_OF(request));
    if (bh_access_user(call, user.name))
        return bh_fail(call->error, -EEXIST,
                       "user %s already exists: choose another name, or reset that user",
                       user.name);
    int64_t horizon_sec = 0;
    const Bh__TokenRecord *maker;
    status = bh_access_check_room(call, call->access->users, request->tenant);
    if (status == 0)
        status = bh_access_horizon(call, &horizon_sec, &maker);
    if (status < 0)
        return status;
    user.role = request->role;
    user.tenant = request->tenant;
    user.volume = request->volume;
    user.creator = call->actor->name;
    user.created_sec = call->now_sec;
    return invite(call, user, horizon_sec);
}

int bh_access_answer_new_user(struct bh_access_call *call)
{
    return answer_with(call, full_name(call));
}

int bh_access_list_users(struct bh_access_call *call)
{
    int status = bh_access_check_reader(call);
    if (status < 0)
        return status;
    if (call->request->name[0])
        return answer_with(call, call->request->name);
    void **items = NULL;
    status = bh_access_page(call, call->access->users, &items, &call->reply->n_users);
    call->reply->users = (Bh__User **)items;
    return status;
}

static int find_managed(struct bh_access_call *call, const Bh__UserRecord **record)
{
    int status = bh_access_check_manager(call);
    if (status < 0)
        return status;
    *record = find_user(call, call->request->name);
    if (!*record)
        return -ENOENT;
    bh_access_concerns(call, "user", call->request->name, BH_SCOPE_OF((*record)->user));
    return 0;
}

int bh_access_reset_user(struct bh_access_call *call)
{
    const Bh__UserRecord *record = NULL;
    const Bh__TokenRecord *maker;
    int64_t horizon_sec = 0;
    int status = find_managed(call, &record);
    if (status == 0)
        status = bh_access_horizon(call, &horizon_sec, &maker);
    if (status < 0)
        return status;
    /* Whoever holds the invitation becomes the user. */
    const Bh__User *user = record->user;
    if (horizon_sec && !bh_access_is_past(user->expires_sec, horizon_sec))
        return bh_fail(call->error, -EACCES,
                       "user %s outlives your own access, so you may not reset it: ask an admin "
                       "whose access does not expire",
                       user->name);
    return invite(call, *user, horizon_sec);
}

static bool is_named(const Bh__UserRecord *record, const void *name)
{
    return strcmp(record->user->name, name) == 0;
}

int bh_access_delete_user(struct bh_access_call *call)
{
    const Bh__UserRecord *record = NULL;
    int status = find_managed(call, &record);
    if (status < 0)
        return status;
    bh_access_remove_users(call->realm, is_named, call->request->name);
    bh_access_detail(
        call, "tokens_revoked=%zu",
        bh_access_remove_tokens(call->realm, bh_access_token_stems_from, call->event.subject));
    return bh_access_commit(call);
}
