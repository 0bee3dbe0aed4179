/* The access office: what all its requests share. */
#include "mds/realm/access_office.h"

#include "mds/realm/audit.h"

#include <liboath/oath.h>
#include <string.h>

#define HALF_RECEIPT_BYTES (BH_RECEIPT_BYTES / 2)
#define SWEEP_INTERVAL_SEC 60
#define LONGEST_SLEEP_SEC 3600 /* the wall clock may be stepped meanwhile */

static int commit(struct bh_realm *realm, struct bh_error *error)
{
    int status = bh_records_commit(realm, error);
    realm->access->failed |= status < 0;
    return status;
}

int bh_access_commit(struct bh_access_call *call)
{
    if (call->request->request_token.len > 0) {
        Bh__RealmRecord header = *call->realm->header;
        Bh__ReceiptRecord receipt = BH__RECEIPT_RECORD__INIT;
        receipt.slot = (uint32_t)(++header.last_receipt % BH_RECEIPT_SLOTS);
        receipt.digest = (ProtobufCBinaryData){sizeof(call->receipt), call->receipt};
        bh_records_put(call->realm, &receipt.base);
        bh_records_put(call->realm, &header.base);
    }
    bh_realm_audit_stage(call->realm, &call->event);
    return commit(call->realm, call->error);
}

static const uint8_t *find_receipt(const struct bh_access_call *call, const void *receipts,
                                   size_t count, size_t compared_bytes)
{
    for (size_t i = 0; call->request->request_token.len > 0 && i < count; i++) {
        const uint8_t *receipt = (const uint8_t *)receipts + i * BH_RECEIPT_BYTES;
        if (memcmp(receipt, call->receipt, compared_bytes) == 0)
            return receipt;
    }
    return NULL;
}

bool bh_access_was_tried(const struct bh_access_call *call)
{
    return find_receipt(call, call->access->recent_tries, BH_ACCESS_RECENT_TRIES, BH_RECEIPT_BYTES);
}

void bh_access_note_try(struct bh_access_call *call)
{
    struct bh_access *access = call->access;
    memcpy(access->recent_tries[++access->last_try % BH_ACCESS_RECENT_TRIES], call->receipt,
           BH_RECEIPT_BYTES);
}

int bh_access_malformed(struct bh_access_call *call)
{
    return bh_fail(call->error, -EPROTO,
                   "the request about a user or token is malformed: run one version on every MDS");
}

/* A repeat skips the change, and is answered from the realm as it is by then. */
static const struct verb {
    bh_access_step *change;
    bh_access_step *answer;
    const char *action;
    bool for_strangers;
    const char *cure; /* for a caller that has lost the answer, and with it a new secret */
} verbs[] = {
#define VERB(name) [BH__ACCESS_REQUEST__VERB__##name]
    VERB(AUTHENTICATE) = {NULL, bh_access_authenticate, NULL, true, NULL},
    VERB(ATTEMPT) = {NULL, bh_access_attempt, NULL, true, NULL},
    VERB(LOGIN) = {bh_access_login, bh_access_answer_login, "login", true,
                   "log in with a new code"},
    VERB(SET_PASSWORD) = {bh_access_set_password, NULL, "user.password", true,
                          "log in with the new password"},
    VERB(RENEW_RECOVERY) = {bh_access_renew_recovery, NULL, "user.recovery-codes", true,
                            "ask again with a new code"},
    VERB(ENROL_START) = {bh_access_start_enrolment, NULL, "user.enrol-start", true, "start again"},
    VERB(ENROL) = {bh_access_enrol, bh_access_answer_user, "user.enrol", true,
                   "get new recovery codes with `bulkhead user recovery-codes`"},
    VERB(LOGOUT) = {bh_access_logout, NULL, "logout", false, NULL},
    VERB(USER_CREATE) = {bh_access_create_user, bh_access_answer_new_user, "user.create", false,
                         "reset the user for a new invitation"},
    VERB(USER_LIST) = {NULL, bh_access_list_users, NULL, false, NULL},
    VERB(USER_DELETE) = {bh_access_delete_user, NULL, "user.delete", false, NULL},
    VERB(USER_RESET) = {bh_access_reset_user, bh_access_answer_user, "user.reset", false,
                        "reset the user again"},
    VERB(TOKEN_CREATE) = {bh_access_create_token, bh_access_answer_new_token, "token.create", false,
                          "revoke that token, and make another"},
    VERB(TOKEN_LIST) = {NULL, bh_access_list_tokens, NULL, false, NULL},
    VERB(TOKEN_REVOKE) = {bh_access_revoke_token, NULL, "token.revoke", false, NULL},
#undef VERB
};

static void record_refusal(struct bh_access_call *call, const struct verb *verb)
{
    if (call->access->failed || bh_access_was_tried(call))
        return;
    bh_access_note_try(call);
    if (verb->for_strangers && !bh_access_may_record_failure(call->access, call->now_sec))
        return;
    if (!call->event.refusal[0])
        call->event.refusal = call->error->text;
    bh_realm_audit_stage(call->realm, &call->event);
    commit(call->realm, &(struct bh_error){0});
}

static int change(struct bh_access_call *call, const struct verb *verb)
{
    const uint8_t *receipt = find_receipt(call, call->realm->receipts, BH_RECEIPT_SLOTS,
                                          verb->cure ? HALF_RECEIPT_BYTES : BH_RECEIPT_BYTES);
    if (receipt && memcmp(receipt, call->receipt, BH_RECEIPT_BYTES) != 0)
        return bh_fail(call->error, -EALREADY,
                       "this has been done already, and its answer cannot be given again: %s",
                       verb->cure);
    if (receipt)
        return 0;
    /* What has expired must not count towards a limit, or hold on to a name. */
    if (!verb->for_strangers && call->access->expiry_sec <= call->now_sec) {
        bh_access_sweep(call->realm, call->now_sec);
        int status = commit(call->realm, call->error);
        if (status < 0)
            return status;
    }
    call->event.actor = (Bh__Actor *)call->actor;
    call->event.action = (char *)verb->action;
    call->event.tenant = call->actor->tenant;
    int status = verb->change(call);
    /* The gateway records what it answers with 401 or 403, but for a stranger's tries. */
    if (status < 0 && (verb->for_strangers || (status != -EACCES && status != -EKEYREJECTED)))
        record_refusal(call, verb);
    return status;
}

static int check_working(const struct bh_realm *realm, struct bh_error *error)
{
    int status = bh_records_check(realm, error);
    if (status == 0 && realm->access->failed)
        return bh_fail(error, -EREMOTE, "another MDS has taken over the realm: try again");
    return status;
}

static void digest_request(const Bh__AccessRequest *request, uint8_t digest[HALF_RECEIPT_BYTES])
{
    g_autofree uint8_t *packed = g_malloc(bh__access_request__get_packed_size(request));
    size_t length = bh__access_request__pack(request, packed);
    crypto_generichash(digest, HALF_RECEIPT_BYTES, packed, length, NULL, 0);
}

/*
 * When a caller repeats itself, the gateway makes new secrets. So the first half of a receipt
 * leaves them out.
 */
static void make_receipt(struct bh_access_call *call)
{
    Bh__AccessRequest asked = *call->request;
    asked.digest.len = asked.totp_secret.len = asked.recovery_digests.len = 0;
    asked.verified_hash = asked.password_hash = "";
    digest_request(&asked, call->receipt);
    digest_request(call->request, call->receipt + HALF_RECEIPT_BYTES);
}

int bh_realm_access_serve(struct bh_office_call *call, int64_t now_sec)
{
    struct bh_access_call own = {
        .realm = call->realm,
        .access = call->realm->access,
        .actor = call->request->actor,
        .request = call->request->access,
        .now_sec = now_sec,
        .arena = call->arena,
        .reply = bh_arena_message(call->arena, &bh__access_reply__descriptor),
        .error = call->error,
        .event = BH__AUDIT_EVENT__INIT,
    };
    if ((uint32_t)own.request->verb >= G_N_ELEMENTS(verbs))
        return bh_fail(call->error, -EOPNOTSUPP, "the MDS does not know this command: upgrade it");
    if (own.request->request_token.len > 0)
        make_receipt(&own);
    const struct verb *verb = &verbs[own.request->verb];
    int status = check_working(call->realm, call->error);
    if (status == 0 && verb->change)
        status = change(&own, verb);
    if (status == 0 && verb->answer)
        status = verb->answer(&own);
    if (status == 0)
        call->reply->access = own.reply;
    return status;
}

static int64_t sweep_due_sec(const struct bh_access *access)
{
    return MAX(access->expiry_sec, access->swept_sec + SWEEP_INTERVAL_SEC);
}

int64_t bh_realm_access_advance(struct bh_realm *realm, int64_t now_sec)
{
    struct bh_access *access = realm->access;
    bool sweep = sweep_due_sec(access) <= now_sec;
    bool summarise = access->unrecorded_tries > 0 && access->summary_sec <= now_sec;
    if (sweep || summarise) {
        struct bh_error error;
        if (check_working(realm, &error) < 0)
            return INT64_MAX;
        if (sweep)
            bh_access_sweep(realm, now_sec);
        if (summarise)
            bh_access_record_unrecorded(realm);
        commit(realm, &error);
    }
    return MIN(sweep_due_sec(access), access->unrecorded_tries ? access->summary_sec : INT64_MAX);
}

static bool is_within(const struct bh_scope *place, const char *tenant, const char *volume)
{
    return strcmp(tenant, place->tenant) == 0 &&
           (!place->volume || strcmp(volume, place->volume) == 0);
}

static bool user_is_within(const Bh__UserRecord *record, const void *place)
{
    return is_within(place, record->user->tenant, record->user->volume);
}

static bool token_is_within(const Bh__TokenRecord *record, const void *place)
{
    return is_within(place, record->token->tenant, record->token->volume);
}

void bh_realm_access_forget(struct bh_realm *realm, const char *tenant, const char *volume)
{
    struct bh_scope place = {.tenant = tenant, .volume = volume};
    size_t users = bh_access_remove_users(realm, user_is_within, &place);
    size_t tokens = bh_access_remove_tokens(realm, token_is_within, &place);
    if (users + tokens > 0)
        bh_access_record_forgotten(realm, tenant, volume ?: "", users, tokens);
}

static int64_t wall_clock_sec(void)
{
    return g_get_real_time() / G_USEC_PER_SEC;
}

static int serve(struct bh_office_call *call)
{
    return bh_realm_access_serve(call, wall_clock_sec());
}

static uint64_t advance(struct bh_realm *realm, uint64_t now_ms)
{
    int64_t now_sec = wall_clock_sec();
    int64_t due_sec = bh_realm_access_advance(realm, now_sec);
    if (due_sec == INT64_MAX)
        return UINT64_MAX;
    return now_ms + (uint64_t)CLAMP(due_sec - now_sec, 1, LONGEST_SLEEP_SEC) * 1000;
}

static void start_liboath(void)
{
    bh_assert(oath_init() == OATH_OK);
}

static int open_office(struct bh_realm *realm, struct bh_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_liboath);
    return bh_access_load(realm, error);
}

const struct bh_office bh_access_office = {
    BH_ACCESS_LETTER, BH__REQUEST__BODY_ACCESS, open_office, bh_access_unload, serve, advance};
