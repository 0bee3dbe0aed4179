/* Tokens for automation, and whose a bearer token is. */
#include "mds/realm/access_office.h"

#include <inttypes.h>
#include <string.h>

#define DAY_SEC (24 * 3600)
#define DEFAULT_LIFE_SEC (30 * DAY_SEC)
#define LONGEST_LIFE_DAYS 366
#define LABEL_MAX_BYTES 128
#define MAX_MAKERS 8

static int identify(struct bh_access_call *call, const char *kind, const char *name,
                    struct bh_scope scope, int64_t expires_sec)
{
    Bh__Actor *actor = bh_arena_message(call->arena, &bh__actor__descriptor);
    actor->name = bh_arena_keep(call->arena, g_strconcat(kind, ":", name, NULL));
    actor->role = scope.role;
    actor->tenant = (char *)scope.tenant;
    actor->volume = (char *)scope.volume;
    call->reply->actor = actor;
    call->reply->expires_sec = expires_sec;
    return 0;
}

int bh_access_authenticate(struct bh_access_call *call)
{
    const Bh__UserRecord *user = NULL;
    const Bh__LoginRecord *login = bh_access_login_by_digest(call, &user);
    if (login)
        return identify(call, "user", user->user->name, BH_SCOPE_OF(user->user),
                        login->expires_sec);
    const Bh__TokenRecord *record = bh_access_token_by_digest(call);
    if (record)
        return identify(call, "token", record->token->id, BH_SCOPE_OF(record->token),
                        record->token->expires_sec);
    return bh_fail(call->error, -EKEYREJECTED,
                   "the token is unknown, expired or revoked: log in again, or get a new one");
}

static int check_label(struct bh_access_call *call, const char *label)
{
    bool plain = strlen(label) <= LABEL_MAX_BYTES && g_utf8_validate(label, -1, NULL);
    for (const char *at = label; plain && *at; at = g_utf8_next_char(at))
        plain = g_unichar_isprint(g_utf8_get_char(at));
    if (plain)
        return 0;
    return bh_fail(call->error, -EINVAL,
                   "that cannot be a token's label: use up to %d bytes of printable text",
                   LABEL_MAX_BYTES);
}

static int choose_expiry(struct bh_access_call *call, int64_t horizon_sec, int64_t *expires_sec)
{
    uint32_t life_sec = call->request->life_sec;
    if (life_sec > LONGEST_LIFE_DAYS * DAY_SEC)
        return bh_fail(call->error, -EINVAL,
                       "a token lasts at most %d days: ask for a shorter life", LONGEST_LIFE_DAYS);
    *expires_sec = call->now_sec + (life_sec ? life_sec : DEFAULT_LIFE_SEC);
    if (!horizon_sec || *expires_sec <= horizon_sec)
        return 0;
    if (life_sec)
        return bh_fail(call->error, -EACCES,
                       "the token would outlive your own access, which ends in %" PRId64
                       " s: ask for a shorter life",
                       horizon_sec - call->now_sec);
    *expires_sec = horizon_sec;
    return 0;
}

static int trace_makers(struct bh_access_call *call, const Bh__TokenRecord *maker,
                        Bh__TokenRecord *record)
{
    size_t earlier = maker ? maker->n_makers : 0;
    if (earlier >= MAX_MAKERS)
        return bh_fail(call->error, -EACCES,
                       "your token ends a chain of %d, each made by the last: use an earlier one",
                       MAX_MAKERS);
    record->makers = bh_arena_take(call->arena, earlier + 1, sizeof(char *));
    for (size_t i = 0; i < earlier; i++)
        record->makers[record->n_makers++] = maker->makers[i];
    record->makers[record->n_makers++] = call->actor->name;
    return 0;
}

int bh_access_create_token(struct bh_access_call *call)
{
    const Bh__AccessRequest *request = call->request;
    Bh__Token token = BH__TOKEN__INIT;
    Bh__TokenRecord record = BH__TOKEN_RECORD__INIT;
    const Bh__TokenRecord *maker = NULL;
    int64_t horizon_sec = 0;
    token.id = bh_access_token_id(call);
    if (request->digest.len != BH_ACCESS_DIGEST_BYTES)
        return bh_access_malformed(call);
    int status = bh_access_check_grant(call, BH_SCOPE_OF(request));
    if (status == 0)
        status = check_label(call, request->label);
    if (status == 0)
        status = bh_access_horizon(call, &horizon_sec, &maker);
    if (status == 0)
        status = choose_expiry(call, horizon_sec, &token.expires_sec);
    if (status == 0)
        status = trace_makers(call, maker, &record);
    if (status == 0)
        status = bh_access_check_room(call, call->access->tokens, request->tenant);
    if (status == 0 && bh_access_token(call, token.id))
        status = bh_fail(call->error, -EEXIST, "the new token's id is taken: try again");
    if (status < 0)
        return status;
    token.label = request->label;
    token.role = request->role;
    token.tenant = request->tenant;
    token.volume = request->volume;
    token.creator = call->actor->name;
    token.created_sec = call->now_sec;
    record.version = BH_ACCESS_VERSION;
    record.token = &token;
    record.digest = request->digest;
    bh_access_concerns(call, "token", token.id, BH_SCOPE_OF(request));
    bh_access_detail(call, "expires_sec=%" PRId64, token.expires_sec);
    if (token.label[0])
        bh_access_detail(call, "label=%s", token.label);
    bh_access_put_token(call->realm, &record);
    return bh_access_commit(call);
}

/* Another tenant's is as one that does not exist. What was given may be the secret itself. */
static const Bh__TokenRecord *find_token(struct bh_access_call *call, const char *id)
{
    const Bh__TokenRecord *record = bh_access_token(call, id);
    if (record && bh_access_sees(call, record->token->tenant))
        return record;
    bh_error_set(call->error, "there is no token with that id: see `bulkhead token list`");
    return NULL;
}

static int answer_with(struct bh_access_call *call, const char *id)
{
    const Bh__TokenRecord *record = find_token(call, id);
    if (!record)
        return -ENOENT;
    call->reply->tokens = (Bh__Token **)&record->token;
    call->reply->n_tokens = 1;
    return 0;
}

int bh_access_answer_new_token(struct bh_access_call *call)
{
    return answer_with(call, bh_access_token_id(call));
}

int bh_access_list_tokens(struct bh_access_call *call)
{
    int status = bh_access_check_reader(call);
    if (status < 0)
        return status;
    if (call->request->name[0])
        return answer_with(call, call->request->name);
    void **items = NULL;
    status = bh_access_page(call, call->access->tokens, &items, &call->reply->n_tokens);
    call->reply->tokens = (Bh__Token **)items;
    return status;
}

bool bh_access_token_stems_from(const Bh__TokenRecord *record, const void *maker)
{
    for (size_t i = 0; i < record->n_makers; i++) {
        if (strcmp(record->makers[i], maker) == 0)
            return true;
    }
    return false;
}

static bool has_id(const Bh__TokenRecord *record, const void *id)
{
    return strcmp(record->token->id, id) == 0;
}

int bh_access_revoke_token(struct bh_access_call *call)
{
    const char *id = call->request->name;
    int status = bh_access_check_manager(call);
    if (status < 0)
        return status;
    const Bh__TokenRecord *record = find_token(call, id);
    if (!record)
        return -ENOENT;
    bh_access_concerns(call, "token", id, BH_SCOPE_OF(record->token));
    bh_access_remove_tokens(call->realm, has_id, id);
    bh_access_detail(
        call, "tokens_revoked_with_it=%zu",
        bh_access_remove_tokens(call->realm, bh_access_token_stems_from, call->event.subject));
    return bh_access_commit(call);
}
