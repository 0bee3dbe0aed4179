/* What users do for themselves: enrolling, logging in and out, and changing their secrets. */
#include "mds/realm/access_office.h"

#include <inttypes.h>
#include <liboath/oath.h>
#include <string.h>

#define LOGIN_LIFE_SEC 3600
#define MAX_LOGINS 16
#define MAX_ORIGINS 8
#define MAX_RECOVERY_CODES 32
#define STEP_SEC 30
#define CODE_DIGITS 6
#define TOTP_SECRET_BYTES 20
#define SEALING_CONTEXT "bulkhead totp secrets 1"

/* A TOTP secret as it is stored. Its key comes from the authority's, which no backup has. */
struct sealed_secret {
    uint8_t nonce[crypto_secretbox_NONCEBYTES];
    uint8_t box[crypto_secretbox_MACBYTES + TOTP_SECRET_BYTES];
};
_Static_assert(sizeof(struct sealed_secret) == 60, "it is a stored format");

/* A user's record, opened for editing. */
struct visit {
    Bh__UserRecord record;
    Bh__User user;
    Bh__LoginRecord *logins[MAX_LOGINS];
    char *origins[MAX_ORIGINS];
    char origin[BH_ORIGIN_BYTES];
    struct bh_attempt attempt;
    bool exists;
};

/* One that does not exist is blank, and goes through the same checks. */
static void open_visit(struct bh_access_call *call, const char *name, struct visit *visit)
{
    const Bh__UserRecord *record = bh_access_user(call, name);
    visit->exists = record != NULL;
    visit->record = record ? *record : (Bh__UserRecord)BH__USER_RECORD__INIT;
    visit->user = record ? *record->user : (Bh__User)BH__USER__INIT;
    visit->record.user = &visit->user;
    bh_throttle_origin(call->actor->address, visit->origin);
    visit->attempt = (struct bh_attempt){name, visit->origin, false};
    for (size_t i = 0; i < visit->record.n_origins; i++)
        visit->attempt.familiar |= strcmp(visit->record.origins[i], visit->origin) == 0;
    /* A name that is nobody's is not recorded: it may be a password in the wrong place. */
    if (record)
        bh_access_concerns(call, "user", name, BH_SCOPE_OF(record->user));
}

static void remember_origin(struct visit *visit)
{
    Bh__UserRecord *record = &visit->record;
    size_t count = 0;
    size_t room = MAX_ORIGINS - !visit->attempt.familiar;
    for (size_t i = record->n_origins - MIN(record->n_origins, room); i < record->n_origins; i++) {
        if (strcmp(record->origins[i], visit->origin) != 0 && count < MAX_ORIGINS - 1)
            visit->origins[count++] = record->origins[i];
    }
    visit->origins[count++] = visit->origin;
    record->origins = visit->origins;
    record->n_origins = count;
}

/* Keeps the newest `room` logins that are alive, but for `ended`. */
static void keep_logins(struct bh_access_call *call, struct visit *visit, size_t room,
                        const Bh__LoginRecord *ended)
{
    Bh__UserRecord *record = &visit->record;
    size_t count = 0;
    for (size_t i = 0; i < record->n_logins; i++) {
        Bh__LoginRecord *login = record->logins[i];
        if (login == ended || bh_access_is_past(login->expires_sec, call->now_sec))
            continue;
        if (count == room)
            memmove(visit->logins, visit->logins + 1, --count * sizeof(Bh__LoginRecord *));
        visit->logins[count++] = login;
    }
    record->logins = visit->logins;
    record->n_logins = count;
}

/* The caller has proved to be the user, so the event is in that name. */
static int close_visit(struct bh_access_call *call, struct visit *visit)
{
    Bh__Actor *actor = bh_arena_message(call->arena, &bh__actor__descriptor);
    actor->name = call->event.subject;
    actor->role = visit->user.role;
    actor->tenant = call->event.tenant;
    actor->volume = call->event.volume;
    actor->address = call->actor->address;
    call->event.actor = actor;
    /* TOTP limits its own rate, but each recovery code can be traded for ten more. */
    if (call->request->recovery_digest.len > 0)
        bh_throttle_pardon(call->access->throttle, visit->attempt);
    else
        bh_throttle_refund(call->access->throttle, visit->attempt);
    remember_origin(visit);
    visit->user.recovery_codes_left =
        (uint32_t)(visit->record.recovery_digests.len / BH_ACCESS_DIGEST_BYTES);
    bh_access_put_user(call->realm, &visit->record);
    return bh_access_commit(call);
}

static ProtobufCBinaryData seal(struct bh_access_call *call,
                                const uint8_t secret[TOTP_SECRET_BYTES])
{
    uint8_t key[crypto_secretbox_KEYBYTES];
    bh_authority_derive(call->realm->authority, SEALING_CONTEXT, strlen(SEALING_CONTEXT), key);
    struct sealed_secret *sealed = bh_arena_take(call->arena, 1, sizeof(*sealed));
    randombytes_buf(sealed->nonce, sizeof(sealed->nonce));
    crypto_secretbox_easy(sealed->box, secret, TOTP_SECRET_BYTES, sealed->nonce, key);
    sodium_memzero(key, sizeof(key));
    return (ProtobufCBinaryData){sizeof(*sealed), (uint8_t *)sealed};
}

static bool unseal(const struct bh_access_call *call, ProtobufCBinaryData stored,
                   uint8_t secret[TOTP_SECRET_BYTES])
{
    const struct sealed_secret *sealed = (const void *)stored.data;
    if (stored.len != sizeof(*sealed))
        return false;
    uint8_t key[crypto_secretbox_KEYBYTES];
    bh_authority_derive(call->realm->authority, SEALING_CONTEXT, strlen(SEALING_CONTEXT), key);
    int status =
        crypto_secretbox_open_easy(secret, sealed->box, sizeof(sealed->box), sealed->nonce, key);
    sodium_memzero(key, sizeof(key));
    return status == 0;
}

/* The steps on either side allow for clocks that differ, and for slow typing. */
static bool spend_code(struct bh_access_call *call, Bh__UserRecord *record)
{
    const char *code = call->request->code;
    uint8_t secret[TOTP_SECRET_BYTES];
    if (strlen(code) != CODE_DIGITS || !unseal(call, record->totp_secret, secret))
        return false;
    int64_t present = call->now_sec / STEP_SEC, matched = 0;
    for (int64_t step = present - 1; step <= present + 1; step++) {
        char expected[CODE_DIGITS + 1];
        if (oath_totp_generate((const char *)secret, sizeof(secret), step * STEP_SEC, STEP_SEC, 0,
                               CODE_DIGITS, expected) == OATH_OK &&
            sodium_memcmp(expected, code, CODE_DIGITS) == 0)
            matched = step;
    }
    sodium_memzero(secret, sizeof(secret));
    if ((uint64_t)matched <= record->last_step)
        return false;
    record->last_step = (uint64_t)matched;
    return true;
}

static bool spend_recovery_code(struct bh_access_call *call, Bh__UserRecord *record)
{
    ProtobufCBinaryData all = record->recovery_digests;
    ProtobufCBinaryData rest = {0, bh_arena_take(call->arena, all.len, 1)};
    for (size_t at = 0; at < all.len; at += BH_ACCESS_DIGEST_BYTES) {
        ProtobufCBinaryData one = {BH_ACCESS_DIGEST_BYTES, all.data + at};
        if (bh_access_same_digest(one, call->request->recovery_digest))
            continue;
        memcpy(rest.data + rest.len, one.data, one.len);
        rest.len += one.len;
    }
    record->recovery_digests = rest;
    return rest.len < all.len;
}

/* Only the audit log learns which part was wrong. */
static int prove(struct bh_access_call *call, struct visit *visit)
{
    const Bh__AccessRequest *request = call->request;
    open_visit(call, request->name, visit);
    bool recovering = request->recovery_digest.len > 0;
    if (!visit->exists)
        call->event.refusal = "there is no such user";
    else if (!visit->user.enrolled)
        call->event.refusal = "the user has not enrolled";
    else if (strcmp(request->verified_hash, visit->record.password_hash) != 0)
        call->event.refusal = "the password is wrong";
    else if (!(recovering ? spend_recovery_code : spend_code)(call, &visit->record))
        call->event.refusal = "the password is right, but the code is wrong or used";
    if (call->event.refusal[0])
        return bh_fail(call->error, -EKEYREJECTED,
                       "the user, password or code is wrong, or the code has been used: check "
                       "them, and wait for a new code");
    bh_access_detail(call, "factor=%s", recovering ? "recovery-code" : "totp");
    return 0;
}

int bh_access_attempt(struct bh_access_call *call)
{
    struct visit visit;
    open_visit(call, call->request->name, &visit);
    if (!bh_access_was_tried(call))
        call->reply->retry_after_sec =
            bh_throttle_admit(call->access->throttle, visit.attempt, call->now_sec);
    if (call->reply->retry_after_sec > 0) {
        bh_access_count_unrecorded(call->access, call->now_sec);
        return 0;
    }
    bh_access_note_try(call);
    call->reply->password_hash = visit.record.password_hash;
    return 0;
}

int bh_access_login(struct bh_access_call *call)
{
    const Bh__AccessRequest *request = call->request;
    if (request->digest.len != BH_ACCESS_DIGEST_BYTES)
        return bh_access_malformed(call);
    struct visit visit;
    int status = prove(call, &visit);
    if (status < 0)
        return status;
    Bh__LoginRecord login = BH__LOGIN_RECORD__INIT;
    login.digest = request->digest;
    login.expires_sec = call->now_sec + (request->life_sec ? MIN(request->life_sec, LOGIN_LIFE_SEC)
                                                           : LOGIN_LIFE_SEC);
    if (bh_access_is_past(visit.user.expires_sec, login.expires_sec))
        login.expires_sec = visit.user.expires_sec;
    keep_logins(call, &visit, MAX_LOGINS - 1, NULL);
    visit.logins[visit.record.n_logins++] = &login;
    visit.user.last_login_sec = call->now_sec;
    bh_access_detail(call, "expires_sec=%" PRId64, login.expires_sec);
    return close_visit(call, &visit);
}

static int refuse_ended(struct bh_access_call *call)
{
    return bh_fail(call->error, -EKEYREJECTED, "the login has ended: log in again");
}

int bh_access_answer_login(struct bh_access_call *call)
{
    const Bh__UserRecord *user = NULL;
    const Bh__LoginRecord *login = bh_access_login_by_digest(call, &user);
    if (!login)
        return refuse_ended(call);
    call->reply->expires_sec = login->expires_sec;
    bh_access_show_user(call, user);
    return 0;
}

int bh_access_logout(struct bh_access_call *call)
{
    if (!g_str_has_prefix(call->actor->name, "user:"))
        return bh_fail(call->error, -EINVAL,
                       "only a login can be logged out: end a token with `bulkhead token revoke`");
    const Bh__UserRecord *user = NULL;
    const Bh__LoginRecord *login = bh_access_login_by_digest(call, &user);
    if (!login)
        return refuse_ended(call);
    struct visit visit;
    open_visit(call, user->user->name, &visit);
    keep_logins(call, &visit, MAX_LOGINS, login);
    bh_access_put_user(call->realm, &visit.record);
    return bh_access_commit(call);
}

static bool has_password_hash(const Bh__AccessRequest *request)
{
    return g_str_has_prefix(request->password_hash, crypto_pwhash_argon2id_STRPREFIX) &&
           strlen(request->password_hash) < crypto_pwhash_argon2id_STRBYTES;
}

static bool has_recovery_codes(const Bh__AccessRequest *request)
{
    size_t length = request->recovery_digests.len;
    return length > 0 && length % BH_ACCESS_DIGEST_BYTES == 0 &&
           length / BH_ACCESS_DIGEST_BYTES <= MAX_RECOVERY_CODES;
}

int bh_access_set_password(struct bh_access_call *call)
{
    if (!has_password_hash(call->request))
        return bh_access_malformed(call);
    struct visit visit;
    int status = prove(call, &visit);
    if (status < 0)
        return status;
    visit.record.password_hash = call->request->password_hash;
    visit.record.n_logins = 0;
    return close_visit(call, &visit);
}

int bh_access_renew_recovery(struct bh_access_call *call)
{
    if (!has_recovery_codes(call->request))
        return bh_access_malformed(call);
    struct visit visit;
    int status = prove(call, &visit);
    if (status < 0)
        return status;
    visit.record.recovery_digests = call->request->recovery_digests;
    return close_visit(call, &visit);
}

static int show_invitation(struct bh_access_call *call, struct visit *visit)
{
    open_visit(call, call->request->name, visit);
    if (bh_access_same_digest(visit->record.invitation_digest, call->request->digest) &&
        call->now_sec < visit->user.invitation_expires_sec)
        return 0;
    return bh_fail(call->error, -EKEYREJECTED,
                   "the invitation is not that user's, has expired or has been used: check both, "
                   "or ask an admin to reset the user");
}

/* Each start has a secret of its own, so that whoever passed the invitation on cannot know it. */
int bh_access_start_enrolment(struct bh_access_call *call)
{
    if (call->request->totp_secret.len != TOTP_SECRET_BYTES)
        return bh_access_malformed(call);
    struct visit visit;
    int status = show_invitation(call, &visit);
    if (status < 0)
        return status;
    visit.record.totp_secret = seal(call, call->request->totp_secret.data);
    bh_throttle_pardon(call->access->throttle, visit.attempt);
    bh_access_put_user(call->realm, &visit.record);
    return bh_access_commit(call);
}

int bh_access_enrol(struct bh_access_call *call)
{
    const Bh__AccessRequest *request = call->request;
    if (!has_password_hash(request) || !has_recovery_codes(request))
        return bh_access_malformed(call);
    struct visit visit;
    int status = show_invitation(call, &visit);
    if (status < 0)
        return status;
    if (!spend_code(call, &visit.record))
        return bh_fail(call->error, -EKEYREJECTED,
                       "the code is wrong: take it from the TOTP secret of the latest start of "
                       "this enrolment, and check the authenticator's clock");
    visit.record.invitation_digest.len = 0;
    visit.record.password_hash = request->password_hash;
    visit.record.recovery_digests = request->recovery_digests;
    visit.user.invitation_expires_sec = 0;
    visit.user.enrolled = true;
    return close_visit(call, &visit);
}

int bh_access_answer_user(struct bh_access_call *call)
{
    const Bh__UserRecord *record = bh_access_user(call, call->request->name);
    if (!record)
        return bh_fail(call->error, -ENOENT, "the user has just been deleted: ask an admin");
    bh_access_show_user(call, record);
    return 0;
}
