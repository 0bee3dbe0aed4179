/* Users, logins and tokens. Secrets are made and hashed here; the realm holds the rules. */
#include "mds/api/authenticate.h"
#include "mds/api/password.h"
#include "mds/api/route.h"

#include <liboath/oath.h>
#include <stdlib.h>
#include <string.h>

#define VERB(name) BH__ACCESS_REQUEST__VERB__##name

#define SECRET_BYTES 32
#define TOTP_SECRET_BYTES 20
#define TOTP_DIGITS 6
#define RECOVERY_CODES 10
#define RECOVERY_CODE_BYTES 16
#define NAME_MAX_BYTES 255
#define BUSY_RETRY_SEC 5

static const char *const role_names[] = {
    [BH__ROLE__NO_ROLE] = "none",          [BH__ROLE__REALM_ADMIN] = "realm-admin",
    [BH__ROLE__OPERATOR] = "operator",     [BH__ROLE__TENANT_ADMIN] = "tenant-admin",
    [BH__ROLE__MOUNT_ONLY] = "mount-only", [BH__ROLE__AUDITOR] = "auditor",
    [BH__ROLE__BILLING] = "billing",       NULL,
};

/* clang-format off */
#define SCOPE_FIELDS \
    {"role", BH_API_TEXT, BH_API_REQUIRED, .choices = role_names}, \
    {"tenant", BH_API_TEXT, BH_API_NULLABLE, "The role holds only in this tenant"}, \
    {"volume", BH_API_TEXT, BH_API_NULLABLE, "And only for this volume, for mount-only"}
#define LIFE_FIELDS \
    {"creator", BH_API_TEXT}, \
    {"created", BH_API_DATE, .source = "created_sec"}, \
    {"expires", BH_API_DATE, BH_API_NULLABLE, .source = "expires_sec"}
#define USER_FIELDS \
    {"name", BH_API_TEXT, 0, "NAME, or NAME@TENANT"}, SCOPE_FIELDS, LIFE_FIELDS, \
    {"enrolled", BH_API_FLAG}, \
    {"invitation_expires", BH_API_DATE, BH_API_NULLABLE, .source = "invitation_expires_sec"}, \
    {"recovery_codes_left", BH_API_NUMBER}, \
    {"last_login", BH_API_DATE, BH_API_NULLABLE, .source = "last_login_sec"}
#define TOKEN_FIELDS {"id", BH_API_TEXT}, {"label", BH_API_TEXT}, SCOPE_FIELDS, LIFE_FIELDS
#define GIVEN(name, about) {name, BH_API_TEXT, BH_API_REQUIRED | BH_API_OWN, about}
#define USER_NAME {"user", BH_API_TEXT, BH_API_REQUIRED, "NAME, or NAME@TENANT", "name"}
#define PROOF_FIELDS \
    USER_NAME, GIVEN("password", NULL), GIVEN("code", "From the authenticator, or a recovery code")
#define SHOWN_ONCE(name, flags) {name, BH_API_TEXT, BH_API_OWN | (flags), "Shown only this once"}
/* clang-format on */

static const struct bh_api_field tenant_query[] = {{"tenant", BH_API_TEXT}, {0}};
static const struct bh_api_field user_fields[] = {USER_FIELDS, {0}};
static const struct bh_api_field user_body[] = {
    {"name", BH_API_TEXT, BH_API_REQUIRED}, SCOPE_FIELDS, {0}};
static const struct bh_api_field invited_fields[] = {USER_FIELDS, SHOWN_ONCE("invitation", 0), {0}};
static const struct bh_api_field token_fields[] = {TOKEN_FIELDS, {0}};
static const struct bh_api_field token_body[] = {
    SCOPE_FIELDS,
    {"label", BH_API_TEXT},
    {"life_sec", BH_API_NUMBER, 0, "At most 366 days; by default 30"},
    {0}};
static const struct bh_api_field new_token_fields[] = {TOKEN_FIELDS, SHOWN_ONCE("secret", 0), {0}};

static const struct bh_api_field proof_body[] = {PROOF_FIELDS, {0}};
static const struct bh_api_field login_body[] = {
    PROOF_FIELDS, {"life_sec", BH_API_NUMBER, 0, "At most, and by default, an hour"}, {0}};
static const struct bh_api_field login_fields[] = {
    SHOWN_ONCE("secret", 0),
    {"expires", BH_API_DATE, .source = "expires_sec"},
    {"user", BH_API_OBJECT, BH_API_OWN, .fields = user_fields},
    {0}};
static const struct bh_api_field password_body[] = {
    PROOF_FIELDS, GIVEN("new_password", "At least 12 characters"), {0}};
static const struct bh_api_field recovery_fields[] = {SHOWN_ONCE("recovery_codes", BH_API_ARRAY),
                                                      {0}};
static const struct bh_api_field start_body[] = {USER_NAME, GIVEN("invitation", NULL), {0}};
static const struct bh_api_field start_fields[] = {
    {"totp_secret", BH_API_TEXT, BH_API_OWN, "In base32"},
    {"totp_uri", BH_API_TEXT, BH_API_OWN, "The same, for a QR code"},
    {0}};
static const struct bh_api_field enrol_body[] = {USER_NAME,
                                                 GIVEN("invitation", NULL),
                                                 GIVEN("password", "At least 12 characters"),
                                                 GIVEN("code", "From the authenticator"),
                                                 {0}};
static const struct bh_api_field expiry_fields[] = {
    {"expires", BH_API_DATE, BH_API_NULLABLE, .source = "expires_sec"}, {0}};
static const struct bh_api_field whoami_fields[] = {
    {"name", BH_API_TEXT, 0, "user:NAME, token:ID, or a certificate's ROLE:NAME"},
    SCOPE_FIELDS,
    {"address", BH_API_TEXT},
    {"expires", BH_API_DATE, BH_API_NULLABLE | BH_API_OWN, "Of the bearer token"},
    {0}};

static void *take(struct bh_api_call *call, size_t length_bytes)
{
    void *memory = g_malloc0(length_bytes);
    g_ptr_array_add(call->arena, memory);
    return memory;
}

static ProtobufCBinaryData random_bytes(struct bh_api_call *call, size_t length_bytes)
{
    ProtobufCBinaryData bytes = {length_bytes, take(call, length_bytes)};
    randombytes_buf(bytes.data, bytes.len);
    return bytes;
}

static char *random_digits(struct bh_api_call *call, size_t length_bytes)
{
    return sodium_bin2hex(take(call, 2 * length_bytes + 1), 2 * length_bytes + 1,
                          random_bytes(call, length_bytes).data, length_bytes);
}

static ProtobufCBinaryData digest_of(struct bh_api_call *call, const char *secret)
{
    return bh_api_secret_digest(secret, take(call, BH_SECRET_DIGEST_BYTES));
}

/* Puts it in the reply, and gives its digest. The prefix lets a scanner find one that has leaked.
 */
static ProtobufCBinaryData make_secret(struct bh_api_call *call, const char *key,
                                       const char *prefix)
{
    json_t *secret = json_sprintf("%s_%s", prefix, random_digits(call, SECRET_BYTES));
    json_object_set_new(call->reply, key, secret);
    return digest_of(call, json_string_value(secret));
}

static ProtobufCBinaryData make_recovery_codes(struct bh_api_call *call)
{
    size_t length_bytes = (size_t)RECOVERY_CODES * BH_SECRET_DIGEST_BYTES;
    ProtobufCBinaryData digests = {length_bytes, take(call, length_bytes)};
    json_t *codes = json_array();
    for (size_t at = 0; at < digests.len; at += BH_SECRET_DIGEST_BYTES) {
        const char *code = random_digits(call, RECOVERY_CODE_BYTES);
        bh_api_secret_digest(code, digests.data + at);
        json_array_append_new(
            codes, json_sprintf("%.8s-%.8s-%.8s-%.8s", code, code + 8, code + 16, code + 24));
    }
    json_object_set_new(call->reply, "recovery_codes", codes);
    return digests;
}

/* Spaces, hyphens and case do not matter. */
static void take_code(struct bh_api_call *call, Bh__AccessRequest *request)
{
    const char *given = bh_api_text(call, "code");
    char *code = take(call, strlen(given) + 1);
    for (size_t length = 0; *given; given++) {
        if (*given != ' ' && *given != '-')
            code[length++] = g_ascii_tolower(*given);
    }
    if (strlen(code) == TOTP_DIGITS)
        request->code = code;
    else
        request->recovery_digest = digest_of(call, code);
}

static int begin(struct bh_api_call *call, Bh__AccessRequest *request)
{
    bh__access_request__init(request);
    request->verb = (Bh__AccessRequest__Verb)call->route->verb;
    request->request_token = call->request_token;
    request->name = bh_api_text(call, json_object_get(call->path, "token") ? "token" : "user");
    int status = bh_api_fill(call, &request->base);
    if (status == 0 && strlen(request->name) > NAME_MAX_BYTES)
        return bh_fail(&call->error, -EINVAL, "the name is too long: check it");
    return status;
}

static int ask(struct bh_api_call *call, Bh__AccessRequest *request, const Bh__AccessReply **answer)
{
    Bh__Reply *reply = NULL;
    int status = bh_api_ask_realm(call, BH_API_REQUEST(ACCESS, access, request), &reply);
    if (status < 0)
        return status;
    if (!reply->access)
        return bh_fail(&call->error, -EPROTO, "the realm gave no answer: upgrade every MDS");
    if (answer)
        *answer = reply->access;
    return 0;
}

/* Sends it, and replies with the users or tokens that come back. */
static int relay(struct bh_api_call *call, Bh__AccessRequest *request)
{
    const Bh__AccessReply *answer = NULL;
    int status = ask(call, request, &answer);
    if (status < 0 || !call->route->reply)
        return status;
    size_t count = answer->n_users ? answer->n_users : answer->n_tokens;
    for (size_t i = 0; i < count; i++) {
        const void *item = answer->n_users ? (void *)answer->users[i] : (void *)answer->tokens[i];
        if (call->route->list)
            bh_api_add(call, bh_api_show(call->route->reply, item));
        else
            bh_api_answer(call, item);
    }
    if (call->route->list)
        bh_api_next(call, answer->next);
    return 0;
}

static int manage(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    int status = begin(call, &request);
    if (status < 0)
        return status;
    if (call->route->list) {
        request.after = (char *)call->after;
        request.limit = call->limit;
    }
    if (request.verb == VERB(USER_CREATE) || request.verb == VERB(USER_RESET))
        request.digest = make_secret(call, "invitation", "bhi");
    if (request.verb == VERB(TOKEN_CREATE))
        request.digest = make_secret(call, "secret", "bht");
    /* What a tenant's admin makes is that tenant's, unless it says otherwise. */
    if (!request.tenant[0])
        request.tenant = call->actor->tenant;
    return relay(call, &request);
}

static int whoami(struct bh_api_call *call)
{
    const Bh__AccessReply *answer = &(Bh__AccessReply)BH__ACCESS_REPLY__INIT;
    Bh__AccessRequest request = BH__ACCESS_REQUEST__INIT;
    if (call->bearer) {
        request.verb = VERB(AUTHENTICATE);
        request.digest = digest_of(call, call->bearer);
        int status = ask(call, &request, &answer);
        if (status < 0)
            return status;
    }
    bh_api_answer(call, call->actor);
    json_object_update_new(call->reply, bh_api_show(expiry_fields, answer));
    return 0;
}

static int logout(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    int status = begin(call, &request);
    request.digest = digest_of(call, call->bearer ?: "");
    return status < 0 ? status : ask(call, &request, NULL);
}

/* Starts a stranger's request, once the realm has counted it. `hash` may be NULL. */
static int attempt(struct bh_api_call *call, Bh__AccessRequest *request, char **hash)
{
    int status = begin(call, request);
    if (status < 0)
        return status;
    call->recorded = true;
    Bh__AccessRequest count = BH__ACCESS_REQUEST__INIT;
    count.verb = VERB(ATTEMPT);
    count.name = request->name;
    /* Not the call's, which an Idempotency-Key would make the same for each guess. */
    count.request_token = random_bytes(call, call->request_token.len);
    const Bh__AccessReply *answer = NULL;
    status = ask(call, &count, &answer);
    if (status < 0)
        return status;
    call->retry_after_sec = answer->retry_after_sec;
    if (answer->retry_after_sec)
        return bh_fail(&call->error, -EUSERS, "there have been too many tries: wait %u s",
                       answer->retry_after_sec);
    if (hash)
        *hash = answer->password_hash;
    return 0;
}

static int note_busy(struct bh_api_call *call, int status)
{
    if (status == -EAGAIN)
        call->retry_after_sec = BUSY_RETRY_SEC;
    return status;
}

/* A wrong password goes on to the realm like a right one, so that both take the same time. */
static int prove(struct bh_api_call *call, Bh__AccessRequest *request)
{
    char *hash = "";
    bool matches = false;
    int status = attempt(call, request, &hash);
    if (status == 0)
        status = note_busy(
            call, bh_password_verify(bh_api_text(call, "password"), hash, &matches, &call->error));
    request->verified_hash = matches ? hash : "";
    take_code(call, request);
    return status;
}

static int hash_password(struct bh_api_call *call, const char *password, Bh__AccessRequest *request)
{
    request->password_hash = take(call, crypto_pwhash_STRBYTES);
    return note_busy(call, bh_password_hash(password, request->password_hash, &call->error));
}

static int login(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    int status = prove(call, &request);
    if (status < 0)
        return status;
    const Bh__AccessReply *answer = NULL;
    request.digest = make_secret(call, "secret", "bhl");
    status = ask(call, &request, &answer);
    if (status < 0)
        return status;
    bh_api_answer(call, answer);
    json_object_set_new(call->reply, "user",
                        bh_api_show(user_fields, answer->n_users ? answer->users[0] : NULL));
    return 0;
}

static int set_password(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    const char *password = bh_api_text(call, "new_password");
    int status = bh_password_check(password, &call->error);
    if (status == 0)
        status = prove(call, &request);
    if (status == 0)
        status = hash_password(call, password, &request);
    return status < 0 ? status : ask(call, &request, NULL);
}

static int renew_recovery_codes(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    int status = prove(call, &request);
    if (status < 0)
        return status;
    request.recovery_digests = make_recovery_codes(call);
    return ask(call, &request, NULL);
}

static int start_enrolment(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    int status = attempt(call, &request, NULL);
    if (status < 0)
        return status;
    request.digest = digest_of(call, bh_api_text(call, "invitation"));
    request.totp_secret = random_bytes(call, TOTP_SECRET_BYTES);
    status = ask(call, &request, NULL);
    if (status < 0)
        return status;
    char *secret = NULL;
    size_t length = 0;
    bh_assert(oath_base32_encode((const char *)request.totp_secret.data, request.totp_secret.len,
                                 &secret, &length) == OATH_OK);
    g_autofree char *name = g_uri_escape_string(request.name, NULL, FALSE);
    json_object_set_new(call->reply, "totp_secret", json_string(secret));
    json_object_set_new(
        call->reply, "totp_uri",
        json_sprintf("otpauth://totp/Bulkhead:%s?secret=%s&issuer=Bulkhead", name, secret));
    free(secret);
    return 0;
}

static int enrol(struct bh_api_call *call)
{
    Bh__AccessRequest request;
    const char *password = bh_api_text(call, "password");
    int status = bh_password_check(password, &call->error);
    if (status == 0)
        status = attempt(call, &request, NULL);
    if (status == 0)
        status = hash_password(call, password, &request);
    if (status < 0)
        return status;
    take_code(call, &request);
    request.digest = digest_of(call, bh_api_text(call, "invitation"));
    request.recovery_digests = make_recovery_codes(call);
    return ask(call, &request, NULL);
}

#define READERS (BH_API_ADMINS | BH_API_AUDITOR)
#define CONFINES BH_API_CONFINES_TENANT
#define FOR_ITSELF (BH_API_CONFINES_TENANT | BH_API_CONFINES_VOLUME)
#define PROOF "\"user\": \"ada\", \"password\": \"a rather long phrase\", \"code\": \"123456\""
#define INVITATION "\"invitation\": \"bhi_...\""

const struct bh_api_route bh_api_access_routes[] = {
    {"POST", "/v1/login", "Log in, for a bearer token", BH_API_ANYONE, login, VERB(LOGIN),
     .body = login_body, .example = "{" PROOF "}", .reply = login_fields},
    {"POST", "/v1/logout", "End the login that is shown", BH_API_ALL_ROLES, logout, VERB(LOGOUT),
     FOR_ITSELF | BH_API_TOKENS_ONLY},
    {"GET", "/v1/whoami", "Show who the caller is", BH_API_ALL_ROLES, whoami, 0, FOR_ITSELF,
     .reply = whoami_fields},
    {"POST", "/v1/enrol/start", "Get a TOTP secret for an invitation", BH_API_ANYONE,
     start_enrolment, VERB(ENROL_START), .body = start_body,
     .example = "{\"user\": \"ada\", " INVITATION "}", .reply = start_fields},
    {"POST", "/v1/enrol", "Spend an invitation: set a password and prove a code", BH_API_ANYONE,
     enrol, VERB(ENROL), .body = enrol_body, .example = "{" PROOF ", " INVITATION "}",
     .reply = recovery_fields},
    {"POST", "/v1/password", "Change one's password, and end one's logins", BH_API_ANYONE,
     set_password, VERB(SET_PASSWORD), .body = password_body,
     .example = "{" PROOF ", \"new_password\": \"another long phrase\"}"},
    {"POST", "/v1/recovery-codes", "Replace one's recovery codes", BH_API_ANYONE,
     renew_recovery_codes, VERB(RENEW_RECOVERY), .body = proof_body, .example = "{" PROOF "}",
     .reply = recovery_fields},

    {"GET", "/v1/users", "List the users", READERS, manage, VERB(USER_LIST), CONFINES,
     .query = tenant_query, .reply = user_fields, .list = "users"},
    {"POST", "/v1/users", "Invite a user", BH_API_ADMINS, manage, VERB(USER_CREATE),
     CONFINES | BH_API_CREATES, .body = user_body,
     .example = "{\"name\": \"grace\", \"role\": \"auditor\"}", .reply = invited_fields},
    {"GET", "/v1/users/{user}", "Show a user", READERS, manage, VERB(USER_LIST), CONFINES,
     .reply = user_fields},
    {"DELETE", "/v1/users/{user}", "Delete a user, its logins and the tokens that it made",
     BH_API_ADMINS, manage, VERB(USER_DELETE), CONFINES},
    {"POST", "/v1/users/{user}/reset", "Void a user's secrets and logins, and invite it again",
     BH_API_ADMINS, manage, VERB(USER_RESET), CONFINES, .reply = invited_fields},

    {"GET", "/v1/tokens", "List the tokens", READERS, manage, VERB(TOKEN_LIST), CONFINES,
     .query = tenant_query, .reply = token_fields, .list = "tokens"},
    {"POST", "/v1/tokens", "Make a token", BH_API_ADMINS, manage, VERB(TOKEN_CREATE),
     CONFINES | BH_API_CREATES, .body = token_body,
     .example = "{\"role\": \"billing\", \"label\": \"invoices\"}", .reply = new_token_fields},
    {"GET", "/v1/tokens/{token}", "Show a token, by its id", READERS, manage, VERB(TOKEN_LIST),
     CONFINES, .reply = token_fields},
    {"DELETE", "/v1/tokens/{token}", "Revoke a token, and the tokens that it made", BH_API_ADMINS,
     manage, VERB(TOKEN_REVOKE), CONFINES},
    {0},
};
