/* The access office's rules, with a clock set by hand. The test plays the gateway. */
#include "mds/realm/access_office.h"
#include "mds/store/store.h"
#include "tests/unit/mds/realm_fixture.h"
#include "tests/unit/unit.h"

#include <liboath/oath.h>

#define HASH "$argon2id$one"
#define OTHER_HASH "$argon2id$two"
#define HOUR INT64_C(3600)
#define DAY (24 * HOUR)
#define ROLE(name) BH__ROLE__##name
#define ASK(what, ...) ask(&(struct asking){.verb = BH__ACCESS_REQUEST__VERB__##what, __VA_ARGS__})

/* That of RFC 6238's test vectors. */
static const char totp_secret[] = "12345678901234567890";

struct asking {
    Bh__AccessRequest__Verb verb;
    char *by; /* a bearer token; without one, the admin's certificate */
    char *from, *name, *tenant, *volume, *label, *secret, *verified, *code, *recovery, *hash;
    char *after, *token;
    Bh__Role role;
    uint32_t life_sec, limit;
};

static int64_t now_sec;
static const Bh__AccessReply *answer;

static ProtobufCBinaryData digest_of(const char *secret)
{
    ProtobufCBinaryData digest = {secret ? 32 : 0, bh_arena_take(arena, 32, 1)};
    if (secret)
        crypto_generichash(digest.data, 32, (const uint8_t *)secret, strlen(secret), NULL, 0);
    return digest;
}

static int send_as(Bh__Actor *actor, Bh__AccessRequest *access)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.actor = actor;
    request.access = access;
    Bh__Reply whole = BH__REPLY__INIT;
    int status = bh_realm_access_serve(
        &(struct bh_office_call){realm, &request, arena, &whole, &error}, now_sec);
    answer = whole.access;
    return status;
}

/* NULL if the token is refused. */
static Bh__Actor *actor_of(const char *secret)
{
    Bh__AccessRequest request = BH__ACCESS_REQUEST__INIT;
    request.digest = digest_of(secret);
    int status = send_as(&(Bh__Actor)BH__ACTOR__INIT, &request);
    ck_assert(status == 0 || status == -EKEYREJECTED);
    if (status < 0)
        return NULL;
    answer->actor->tenant = bh_arena_keep(arena, g_strdup(answer->actor->tenant));
    answer->actor->volume = bh_arena_keep(arena, g_strdup(answer->actor->volume));
    return answer->actor;
}

static int ask(const struct asking *asking)
{
    Bh__Actor certificate = BH__ACTOR__INIT;
    certificate.name = "admin:admin";
    certificate.role = ROLE(REALM_ADMIN);
    Bh__Actor *actor = asking->by ? actor_of(asking->by) : &certificate;
    ck_assert(actor);
    actor->address = asking->from ?: "10.0.0.1";
    uint8_t recovery_digests[64];
    memcpy(recovery_digests, digest_of("spare-1").data, 32);
    memcpy(recovery_digests + 32, digest_of("spare-2").data, 32);

    Bh__AccessRequest request = BH__ACCESS_REQUEST__INIT;
    request.verb = asking->verb;
    request.request_token = (ProtobufCBinaryData){asking->token ? 16 : 0, (void *)asking->token};
    request.name = asking->name ?: "";
    request.role = asking->role;
    request.tenant = asking->tenant ?: "";
    request.volume = asking->volume ?: "";
    request.label = asking->label ?: "";
    request.life_sec = asking->life_sec;
    request.digest = digest_of(asking->secret);
    request.verified_hash = asking->verified ?: "";
    request.code = asking->code ?: "";
    request.recovery_digest = digest_of(asking->recovery);
    request.password_hash = asking->hash ?: HASH;
    request.totp_secret = (ProtobufCBinaryData){20, (void *)totp_secret};
    request.recovery_digests = (ProtobufCBinaryData){64, recovery_digests};
    request.after = asking->after ?: "";
    request.limit = asking->limit;
    return send_as(actor, &request);
}

static char *code_at(int64_t time_sec)
{
    char *code = bh_arena_take(arena, 7, 1);
    ck_assert_int_eq(oath_totp_generate(totp_secret, 20, time_sec, 30, 0, 6, code), OATH_OK);
    return code;
}

static char *next_code(void)
{
    now_sec += 30;
    return code_at(now_sec);
}

static char *text(const char *prefix, int number)
{
    return bh_arena_keep(arena, g_strdup_printf("%s%d", prefix, number));
}

static char *id_of(const char *secret)
{
    return actor_of(secret)->name + strlen("token:");
}

static void enrol(char *name, char *invitation)
{
    ck_assert_int_eq(ASK(ENROL_START, .name = name, .secret = invitation), 0);
    ck_assert_int_eq(ASK(ENROL, .name = name, .secret = invitation, .code = next_code()), 0);
}

static int log_in(char *name, char *secret)
{
    return ASK(LOGIN, .name = name, .secret = secret, .verified = HASH, .code = next_code());
}

static uint32_t wait_of(char *name, char *from)
{
    ck_assert_int_eq(ASK(ATTEMPT, .name = name, .from = from), 0);
    return answer->retry_after_sec;
}

static void restart(void)
{
    stop();
    start();
}

/* Tenants t and u, volume t/v, and the realm admin ada, who has enrolled from 10.0.0.1. */
static void set_up_ada(void)
{
    set_up();
    now_sec = 1111110000;
    create_volume("v");
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "u"), 0);
    ck_assert_int_eq(ASK(USER_CREATE, .name = "ada", .role = ROLE(REALM_ADMIN), .secret = "i"), 0);
    enrol("ada", "i");
}

START_TEST(a_user_is_nothing_until_it_has_spent_its_invitation)
{
    ck_assert_int_eq(ASK(USER_CREATE, .name = "bo", .role = ROLE(OPERATOR), .secret = "j"), 0);
    ck_assert(!actor_of("j"));
    ck_assert_int_eq(ASK(ENROL, .name = "bo", .secret = "j", .code = next_code()), -EKEYREJECTED);
    ck_assert_int_eq(ASK(ENROL_START, .name = "bo", .secret = "i"), -EKEYREJECTED);
    ck_assert_int_eq(ASK(ENROL_START, .name = "bo"), -EKEYREJECTED);
    ck_assert_int_eq(ASK(ENROL_START, .name = "bo", .secret = "j"), 0);
    ck_assert_int_eq(ASK(LOGIN, .name = "bo", .secret = "s", .code = next_code()), -EKEYREJECTED);
    ck_assert_int_eq(ASK(ENROL, .name = "bo", .secret = "j", .code = "000000"), -EKEYREJECTED);
    enrol("bo", "j");
    ck_assert_int_eq(ASK(ENROL_START, .name = "bo", .secret = "j"), -EKEYREJECTED);
    ck_assert_int_eq(log_in("bo", "s"), 0);
    ck_assert_int_eq(actor_of("s")->role, ROLE(OPERATOR));

    ck_assert_int_eq(ASK(USER_RESET, .name = "bo", .secret = "k"), 0);
    ck_assert(!actor_of("s"));
    ck_assert_int_eq(log_in("bo", "s"), -EKEYREJECTED);
    now_sec += 3 * DAY;
    ck_assert_int_eq(ASK(ENROL_START, .name = "bo", .secret = "k"), -EKEYREJECTED);
}
END_TEST

static int log_in_with(char *code)
{
    return ASK(LOGIN, .name = "ada", .secret = code, .verified = HASH, .code = code);
}

START_TEST(each_code_works_once_and_only_with_the_password)
{
    now_sec = 1111111109;
    ck_assert_int_eq(ASK(LOGIN, .name = "ada", .secret = "s", .code = "081804"), -EKEYREJECTED);
    struct bh_error wrong_password = error;
    ck_assert_int_eq(log_in_with(code_at(now_sec - 60)), -EKEYREJECTED);
    ck_assert_int_eq(log_in_with(code_at(now_sec + 60)), -EKEYREJECTED);
    ck_assert_str_eq(error.text, wrong_password.text);
    ck_assert_int_eq(ASK(LOGIN, .name = "nobody", .secret = "s", .code = "081804"), -EKEYREJECTED);
    ck_assert_str_eq(error.text, wrong_password.text);
    ck_assert_int_eq(log_in_with("081804"), 0);
    ck_assert_int_eq(ASK(LOGIN, .name = "ada", .secret = "s", .recovery = "spare-1"),
                     -EKEYREJECTED);
    ck_assert_int_eq(
        ASK(LOGIN, .name = "ada", .secret = "s", .verified = HASH, .recovery = "spare-1"), 0);
    ck_assert_int_eq(answer->users[0]->recovery_codes_left, 1);
    restart();
    ck_assert_int_eq(log_in_with("081804"), -EKEYREJECTED);
    ck_assert_int_eq(log_in_with(code_at(now_sec - 30)), -EKEYREJECTED);
    ck_assert_int_eq(log_in_with("050471"), 0);
    ck_assert_int_eq(
        ASK(LOGIN, .name = "ada", .secret = "t", .verified = HASH, .recovery = "spare-1"),
        -EKEYREJECTED);
    ck_assert_int_eq(ASK(RENEW_RECOVERY, .name = "ada", .verified = HASH, .recovery = "spare-2"),
                     0);
    ck_assert(ASK(USER_LIST, .name = "ada") == 0 && answer->users[0]->recovery_codes_left == 2);
}
END_TEST

START_TEST(logins_end)
{
    for (int i = 0; i <= 16; i++)
        ck_assert_int_eq(log_in("ada", text("s", i)), 0);
    ck_assert(!actor_of("s0") && actor_of("s1"));
    ck_assert_int_eq(ASK(LOGOUT, .by = "s1", .secret = "s1"), 0);
    restart();
    ck_assert(!actor_of("s1") && actor_of("s2"));
    now_sec += HOUR - 1;
    ck_assert(!actor_of("s15") && actor_of("s16"));
    now_sec++;
    ck_assert(!actor_of("s16"));

    ck_assert_int_eq(log_in("ada", "s"), 0);
    ck_assert_int_eq(
        ASK(SET_PASSWORD, .name = "ada", .verified = HASH, .code = next_code(), .hash = OTHER_HASH),
        0);
    ck_assert(!actor_of("s"));
    ck_assert_msg(log_in("ada", "s") == -EKEYREJECTED, "the old password was checked meanwhile");
}
END_TEST

START_TEST(tries_are_throttled_alike_for_any_name)
{
    char *name = _i ? "ada" : "nobody";
    for (int i = 0; i < 5; i++)
        ck_assert_int_eq(wait_of(name, "10.0.0.2"), 0);
    ck_assert_int_eq(wait_of(name, "::ffff:10.0.0.2"), 120);
    ck_assert_str_eq(answer->password_hash, "");
    now_sec -= DAY;
    ck_assert_int_eq(wait_of(name, "10.0.0.2"), 120);
    now_sec += 119;
    ck_assert_int_eq(wait_of(name, "10.0.0.2"), 1);
    now_sec++;
    ck_assert_int_eq(wait_of(name, "10.0.0.2"), 0);

    now_sec += 2 * DAY;
    for (int i = 0; i < 30; i++)
        ck_assert_int_eq(wait_of(text(name, i), text("2001:db8::", i)), 0);
    ck_assert_int_eq(wait_of(name, "2001:db8::99"), 10);
    ck_assert_int_eq(wait_of(name, "2001:db8:0:1::99"), 0);
}
END_TEST

START_TEST(strangers_cannot_keep_a_user_out)
{
    for (int second = 0; second < HOUR; second += 10, now_sec += 10)
        wait_of("ada", "10.0.0.2");
    ck_assert_msg(wait_of("ada", "10.0.0.3") == 0, "one address has used up a user's tries");

    for (int i = 0; i < 15; i++)
        wait_of("ada", text("10.0.1.", i));
    uint32_t wait_sec = wait_of("ada", "10.0.0.4");
    ck_assert(wait_sec > 0 && wait_sec <= 60);
    for (int i = 0; i < 8; i++) {
        ck_assert_int_eq(wait_of("ada", "10.0.0.1"), 0);
        ck_assert_int_eq(log_in("ada", text("s", i)), 0);
    }
}
END_TEST

START_TEST(recovery_codes_are_not_traded_without_end)
{
    now_sec += HOUR;
    int trades = 0;
    for (; trades < 40 && wait_of("ada", NULL) == 0; trades++)
        ck_assert_int_eq(
            ASK(RENEW_RECOVERY, .name = "ada", .verified = HASH, .recovery = "spare-1"), 0);
    ck_assert_int_eq(trades, 30);
}
END_TEST

static int make_token(char *by, char *secret, Bh__Role role, char *tenant, char *volume)
{
    return ASK(TOKEN_CREATE, .by = by, .secret = secret, .role = role, .tenant = tenant,
               .volume = volume);
}

START_TEST(nobody_grants_more_than_it_has)
{
    static const struct {
        Bh__Role role;
        char *tenant, *volume;
    } scopes[] = {
        {ROLE(REALM_ADMIN), "", ""}, {ROLE(TENANT_ADMIN), "t", ""}, {ROLE(MOUNT_ONLY), "t", "v"},
        {ROLE(AUDITOR), "t", ""},    {ROLE(BILLING), "t", ""},      {ROLE(OPERATOR), "", ""},
        {ROLE(AUDITOR), "", ""},     {ROLE(BILLING), "", ""},       {ROLE(BILLING), "u", ""},
    };
    int count = G_N_ELEMENTS(scopes);
    for (int maker = 0; maker < count; maker++) {
        char *by = text("maker", maker);
        ck_assert_int_eq(
            make_token(NULL, by, scopes[maker].role, scopes[maker].tenant, scopes[maker].volume),
            0);
        for (int i = 0; i < count; i++) {
            int expected = maker == 0 || (maker == 1 && scopes[i].tenant[0] == 't') ? 0 : -EACCES;
            char *name = text(by, i);
            ck_assert_int_eq(
                make_token(by, name, scopes[i].role, scopes[i].tenant, scopes[i].volume), expected);
            ck_assert_int_eq(ASK(USER_CREATE, .by = by, .name = name, .secret = "i",
                                 .role = scopes[i].role, .tenant = scopes[i].tenant,
                                 .volume = scopes[i].volume),
                             expected);
        }
    }
    ck_assert_int_eq(make_token("maker1", "x", ROLE(REALM_ADMIN), "t", ""), -EACCES);
    ck_assert_int_eq(make_token("maker1", "x", ROLE(BILLING), "absent", ""), -EACCES);
    ck_assert_int_eq(make_token(NULL, "x", ROLE(BILLING), "absent", ""), -ENOENT);
    ck_assert_int_eq(make_token(NULL, "x", ROLE(MOUNT_ONLY), "u", "v"), -ENOENT);
    ck_assert_int_eq(make_token(NULL, "x", ROLE(MOUNT_ONLY), "t", ""), -EINVAL);
    ck_assert_int_eq(make_token(NULL, "x", ROLE(TENANT_ADMIN), "", ""), -EINVAL);
    ck_assert_int_eq(make_token(NULL, "x", ROLE(OPERATOR), "t", ""), -EINVAL);
    ck_assert_int_eq(make_token(NULL, "x", (Bh__Role)7, "", ""), -EINVAL);
    ck_assert_int_eq(ASK(TOKEN_CREATE, .secret = "x", .role = ROLE(BILLING), .label = "a\nb"),
                     -EINVAL);
}
END_TEST

START_TEST(a_tenant_sees_only_its_own)
{
    ck_assert_int_eq(make_token(NULL, "t", ROLE(TENANT_ADMIN), "t", ""), 0);
    ck_assert_int_eq(make_token(NULL, "u", ROLE(TENANT_ADMIN), "u", ""), 0);
    for (char **tenant = (char *[]){"t", "u", NULL}; *tenant; tenant++) {
        for (char **name = (char *[]){"ada", "bo", "cy", NULL}; *name; name++)
            ck_assert_int_eq(ASK(USER_CREATE, .by = *tenant, .name = *name, .tenant = *tenant,
                                 .role = ROLE(BILLING), .secret = "i"),
                             0);
    }
    ck_assert_int_eq(ASK(USER_CREATE, .by = "t", .name = "di@u", .tenant = "t",
                         .role = ROLE(BILLING), .secret = "i"),
                     -EINVAL);
    ck_assert(ASK(USER_LIST, .by = "t", .limit = 2) == 0 && answer->n_users == 2);
    ck_assert_str_eq(answer->next, "bo@t");
    ck_assert(ASK(USER_LIST, .by = "t", .limit = 1, .after = "bo@t") == 0 && !answer->next[0]);
    ck_assert_str_eq(answer->users[0]->name, "cy@t");
    ck_assert(ASK(USER_LIST, .tenant = "u") == 0 && answer->n_users == 3);
    ck_assert(ASK(TOKEN_LIST, .by = "t") == 0 && answer->n_tokens == 1);
    ck_assert_int_eq(ASK(TOKEN_LIST, .by = "t", .tenant = "u"), -EACCES);
    ck_assert_int_eq(ASK(TOKEN_LIST, .by = "t", .name = id_of("u")), -ENOENT);
    ck_assert_int_eq(ASK(TOKEN_REVOKE, .by = "t", .name = id_of("u")), -ENOENT);
    ck_assert_int_eq(ASK(USER_LIST, .by = "t", .name = "ada"), -ENOENT);
    ck_assert_int_eq(ASK(USER_RESET, .by = "t", .name = "bo@u", .secret = "i"), -ENOENT);
    ck_assert_int_eq(ASK(USER_DELETE, .by = "t", .name = "bo@u"), -ENOENT);
}
END_TEST

START_TEST(nothing_outlives_the_token_that_made_it)
{
    int64_t end_sec = now_sec + 600;
    ck_assert_int_eq(ASK(TOKEN_CREATE, .secret = "a", .role = ROLE(REALM_ADMIN), .life_sec = 600),
                     0);
    ck_assert_int_eq(
        ASK(TOKEN_CREATE, .by = "a", .secret = "b", .role = ROLE(BILLING), .life_sec = 601),
        -EACCES);
    ck_assert_int_eq(ASK(TOKEN_CREATE, .secret = "b", .role = ROLE(BILLING), .life_sec = 367 * DAY),
                     -EINVAL);
    ck_assert_int_eq(ASK(USER_RESET, .by = "a", .name = "ada", .secret = "j"), -EACCES);
    for (char **name = (char *[]){"bo", "cy", NULL}; *name; name++)
        ck_assert_int_eq(
            ASK(USER_CREATE, .by = "a", .name = *name, .role = ROLE(REALM_ADMIN), .secret = "j"),
            0);
    ck_assert(ASK(USER_RESET, .name = "cy", .secret = "k") == 0 && !answer->users[0]->expires_sec);
    enrol("bo", "j");
    ck_assert(log_in("bo", "s") == 0 && answer->expires_sec == end_sec);
    ck_assert_int_eq(make_token("s", "b", ROLE(BILLING), "", ""), 0);
    ck_assert_int_eq(answer->tokens[0]->expires_sec, end_sec);

    ck_assert_int_eq(bh_realm_access_advance(realm, now_sec), end_sec);
    now_sec = end_sec;
    ck_assert(!actor_of("a") && !actor_of("b") && !actor_of("s"));
    ck_assert_int_eq(log_in("bo", "s"), -EKEYREJECTED);
    ck_assert(ASK(USER_LIST) == 0 && answer->n_users == 2);
    ck_assert_int_eq(bh_realm_access_advance(realm, now_sec), INT64_MAX);
    restart();
    ck_assert(g_tree_nnodes(realm->access->tokens) == 0 &&
              g_tree_nnodes(realm->access->users) == 2);
}
END_TEST

START_TEST(tokens_go_with_their_makers)
{
    ck_assert_int_eq(log_in("ada", "c0"), 0);
    for (int i = 1; i <= 9; i++)
        ck_assert_int_eq(make_token(text("c", i - 1), text("c", i), ROLE(REALM_ADMIN), "", ""),
                         i <= 8 ? 0 : -EACCES);
    ck_assert_int_eq(make_token(NULL, "other", ROLE(BILLING), "", ""), 0);
    Bh__Actor *late = actor_of("c4");
    ck_assert_int_eq(ASK(TOKEN_REVOKE, .name = id_of("c3")), 0);
    ck_assert(actor_of("c2") && !actor_of("c3") && !actor_of("c8"));

    Bh__AccessRequest request = BH__ACCESS_REQUEST__INIT;
    request.verb = BH__ACCESS_REQUEST__VERB__TOKEN_CREATE;
    request.role = ROLE(BILLING);
    request.digest = digest_of("x");
    ck_assert_int_eq(send_as(late, &request), -EKEYREJECTED);

    ck_assert_int_eq(ASK(USER_DELETE, .name = "ada"), 0);
    restart();
    ck_assert(!actor_of("c0") && !actor_of("c1") && !actor_of("c2") && actor_of("other"));
}
END_TEST

START_TEST(a_namesake_inherits_nothing)
{
    ck_assert_int_eq(make_token(NULL, "mount", ROLE(MOUNT_ONLY), "t", "v"), 0);
    ck_assert_int_eq(make_token(NULL, "t", ROLE(TENANT_ADMIN), "t", ""), 0);
    ck_assert_int_eq(make_token(NULL, "u", ROLE(TENANT_ADMIN), "u", ""), 0);
    ck_assert_int_eq(
        ASK(USER_CREATE, .name = "bo", .tenant = "t", .role = ROLE(AUDITOR), .secret = "j"), 0);
    enrol("bo@t", "j");
    ck_assert_int_eq(log_in("bo@t", "s"), 0);
    ck_assert_int_eq(delete_volume("v"), 0);
    ck_assert(!actor_of("mount") && actor_of("t") && actor_of("s"));
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "t"), 0);
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "t"), 0);
    restart();
    ck_assert(!actor_of("mount") && !actor_of("t") && !actor_of("s") && actor_of("u"));
    ck_assert(ASK(USER_LIST) == 0 && answer->n_users == 1);
}
END_TEST

START_TEST(a_repeat_is_applied_once)
{
    struct asking login = {BH__ACCESS_REQUEST__VERB__LOGIN,
                           .name = "ada",
                           .secret = "s",
                           .verified = HASH,
                           .code = next_code(),
                           .token = "0123456789abcdef"};
    struct asking create = {BH__ACCESS_REQUEST__VERB__TOKEN_CREATE, .secret = "a",
                            .role = ROLE(BILLING), .token = "fedcba9876543210"};
    ck_assert(ask(&login) == 0 && ask(&create) == 0);
    restart();
    ck_assert(ask(&login) == 0 && ask(&create) == 0);
    ck_assert_int_eq(ASK(TOKEN_REVOKE, .name = id_of("a")), 0);
    ck_assert(ask(&create) == -ENOENT && !actor_of("a"));
    login.secret = create.secret = "fresh";
    ck_assert(ask(&login) == -EALREADY && ask(&create) == -EALREADY && !actor_of("fresh"));
    for (int i = 0; i < 10; i++) {
        ck_assert_int_eq(ASK(ATTEMPT, .name = "ada", .token = "the very same 16"), 0);
        ck_assert_str_eq(answer->password_hash, HASH);
    }
}
END_TEST

START_TEST(a_tenant_has_only_so_many)
{
    ck_assert_int_eq(ASK(TOKEN_CREATE, .secret = "a", .role = ROLE(REALM_ADMIN), .life_sec = 9), 0);
    for (int i = 0; i <= 256; i++)
        ck_assert_int_eq(ASK(USER_CREATE, .by = i ? NULL : "a", .name = text("n", i), .tenant = "t",
                             .role = ROLE(BILLING), .secret = "i"),
                         i < 256 ? 0 : -ENOSPC);
    ck_assert_int_eq(
        ASK(USER_CREATE, .name = "n0", .tenant = "u", .role = ROLE(BILLING), .secret = "i"), 0);
    now_sec += 9;
    ck_assert_int_eq(
        ASK(USER_CREATE, .name = "n0", .tenant = "t", .role = ROLE(BILLING), .secret = "i"), 0);
}
END_TEST

START_TEST(strangers_make_the_realm_write_only_so_much)
{
    ck_assert_int_eq(log_in("ada", "s"), 0);
    uint64_t before = bh_store_position(realm->store).index;
    ck_assert(actor_of("s") && !actor_of("altered") && wait_of("ada", NULL) == 0);
    ck_assert_int_eq(bh_store_position(realm->store).index, before);
    for (int i = 0; i < 150; i++)
        ck_assert_int_eq(ASK(LOGIN, .name = "nobody", .secret = "t"), -EKEYREJECTED);
    ck_assert_int_le(bh_store_position(realm->store).index, before + 100);
    ck_assert_int_eq(realm->access->unrecorded_tries, 50);
    ck_assert_int_eq(bh_realm_access_advance(realm, now_sec), now_sec + 60);
    bh_realm_access_advance(realm, now_sec + 60);
    ck_assert_int_eq(realm->access->unrecorded_tries, 0);
}
END_TEST

START_TEST(refuses_a_newer_record)
{
    Bh__UserRecord record = *(Bh__UserRecord *)g_tree_lookup(realm->access->users, "ada");
    record.version++;
    bh_access_put_user(realm, &record);
    bh_access_unload(realm);
    ck_assert_int_eq(bh_access_load(realm, &error), -EPROTONOSUPPORT);
    ck_assert_int_eq(bh_records_commit(realm, &error), 0);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_ada, tear_down);
    tcase_add_test(tests, a_user_is_nothing_until_it_has_spent_its_invitation);
    tcase_add_test(tests, each_code_works_once_and_only_with_the_password);
    tcase_add_test(tests, logins_end);
    tcase_add_loop_test(tests, tries_are_throttled_alike_for_any_name, 0, 2);
    tcase_add_test(tests, strangers_cannot_keep_a_user_out);
    tcase_add_test(tests, recovery_codes_are_not_traded_without_end);
    tcase_add_test(tests, nobody_grants_more_than_it_has);
    tcase_add_test(tests, a_tenant_sees_only_its_own);
    tcase_add_test(tests, nothing_outlives_the_token_that_made_it);
    tcase_add_test(tests, tokens_go_with_their_makers);
    tcase_add_test(tests, a_namesake_inherits_nothing);
    tcase_add_test(tests, a_repeat_is_applied_once);
    tcase_add_test(tests, a_tenant_has_only_so_many);
    tcase_add_test(tests, strangers_make_the_realm_write_only_so_much);
    tcase_add_test(tests, refuses_a_newer_record);
}
