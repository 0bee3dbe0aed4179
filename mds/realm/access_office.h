/* What the files of the access office share. */
#pragma once

#include "mds/realm/access.h"
#include "mds/realm/access_throttle.h"
#include "proto/access_record.pb-c.h"

#include <sodium.h>

#define BH_ACCESS_LETTER 'U'
#define BH_ACCESS_VERSION 1
#define BH_ACCESS_DIGEST_BYTES 32
#define BH_ACCESS_ID_DIGITS 16
#define BH_ACCESS_RECENT_TRIES 256

/*
 * Memory changes along with the store, ahead of the commit. So once a commit has failed, the
 * office answers nothing more.
 */
struct bh_access {
    GTree *users;       /* Bh__UserRecord by name */
    GTree *tokens;      /* Bh__TokenRecord by id */
    GHashTable *logins; /* from a login's digest to its user's record */
    int64_t expiry_sec; /* nothing expires before this */
    int64_t swept_sec;
    bool failed;

    struct bh_throttle *throttle;
    /* Requests that were counted but changed nothing, so that a repeat is not counted again. */
    uint8_t recent_tries[BH_ACCESS_RECENT_TRIES][BH_RECEIPT_BYTES];
    size_t last_try;

    /* What strangers make the audit log hold. */
    int64_t failure_counter;
    uint64_t unrecorded_tries;
    int64_t summary_sec; /* when those are recorded as a number */
};

struct bh_access_call {
    struct bh_realm *realm;
    struct bh_access *access;
    const Bh__Actor *actor;
    const Bh__AccessRequest *request;
    int64_t now_sec;
    GPtrArray *arena;
    Bh__AccessReply *reply;
    struct bh_error *error;
    uint8_t receipt[BH_RECEIPT_BYTES];
    Bh__AuditEvent event; /* recorded with the change, or with its refusal; points into the arena */
};

typedef int bh_access_step(struct bh_access_call *call);

/* What a user or token may do, and where. */
struct bh_scope {
    Bh__Role role;
    const char *tenant;
    const char *volume;
};
#define BH_SCOPE_OF(holder) ((struct bh_scope){(holder)->role, (holder)->tenant, (holder)->volume})

static inline bool bh_access_is_past(int64_t expires_sec, int64_t now_sec)
{
    return expires_sec != 0 && expires_sec <= now_sec;
}

static inline bool bh_access_same_digest(ProtobufCBinaryData one, ProtobufCBinaryData other)
{
    return one.len == BH_ACCESS_DIGEST_BYTES && other.len == BH_ACCESS_DIGEST_BYTES &&
           sodium_memcmp(one.data, other.data, BH_ACCESS_DIGEST_BYTES) == 0;
}

/* access.c */

/* Commits what is pending, with the call's event and its receipt. */
int bh_access_commit(struct bh_access_call *call);
/* Whether a request that left no receipt has been noted lately. */
bool bh_access_was_tried(const struct bh_access_call *call);
void bh_access_note_try(struct bh_access_call *call);
/* For a request of the gateway's own making that lacks something. */
int bh_access_malformed(struct bh_access_call *call);

/* access_audit.c: these fill in the call's event, and copy what they are given. */

void bh_access_concerns(struct bh_access_call *call, const char *kind, const char *name,
                        struct bh_scope scope);
void bh_access_detail(struct bh_access_call *call, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Whether a stranger's failure may have a record of its own. If not, it is counted. */
bool bh_access_may_record_failure(struct bh_access *access, int64_t now_sec);
void bh_access_count_unrecorded(struct bh_access *access, int64_t now_sec);
/* These two stage an event that is the realm's own doing. */
void bh_access_record_unrecorded(struct bh_realm *realm);
void bh_access_record_forgotten(struct bh_realm *realm, const char *tenant, const char *volume,
                                size_t users, size_t tokens);

/* access_records.c: each change is pending until a commit. */

int bh_access_load(struct bh_realm *realm, struct bh_error *error);
void bh_access_unload(struct bh_realm *realm);
/* Both copy the record, and free the one that it replaces. */
void bh_access_put_user(struct bh_realm *realm, const Bh__UserRecord *record);
void bh_access_put_token(struct bh_realm *realm, const Bh__TokenRecord *record);

typedef bool bh_user_test(const Bh__UserRecord *record, const void *context);
typedef bool bh_token_test(const Bh__TokenRecord *record, const void *context);
/* Both say how many they removed. */
size_t bh_access_remove_users(struct bh_realm *realm, bh_user_test *test, const void *context);
size_t bh_access_remove_tokens(struct bh_realm *realm, bh_token_test *test, const void *context);
/* Removes what has expired. */
void bh_access_sweep(struct bh_realm *realm, int64_t now_sec);

/* These give NULL for what does not exist, or has expired. */
const Bh__UserRecord *bh_access_user(const struct bh_access_call *call, const char *name);
const Bh__TokenRecord *bh_access_token(const struct bh_access_call *call, const char *id);
const Bh__TokenRecord *bh_access_token_by_digest(const struct bh_access_call *call);
const Bh__LoginRecord *bh_access_login_by_digest(const struct bh_access_call *call,
                                                 const Bh__UserRecord **user);
/* Of the request's digest. */
char *bh_access_token_id(const struct bh_access_call *call);

/* access_rights.c */

const char *bh_access_role_name(Bh__Role role);
/* Whether the actor may read, or change, any users and tokens at all. */
int bh_access_check_reader(struct bh_access_call *call);
int bh_access_check_manager(struct bh_access_call *call);
bool bh_access_sees(const struct bh_access_call *call, const char *tenant);
/* Whether the scope makes sense, names what exists, and is within the actor's. */
int bh_access_check_grant(struct bh_access_call *call, struct bh_scope scope);
/* When the actor expires, or 0. `token` gets its record if it is one, and NULL otherwise. */
int bh_access_horizon(struct bh_access_call *call, int64_t *expires_sec,
                      const Bh__TokenRecord **token);
/* Fails if the tenant, or the realm, has as many as it may. */
int bh_access_check_room(struct bh_access_call *call, GTree *tree, const char *tenant);
/* A page of the users or tokens that the actor sees, as Bh__User or Bh__Token. */
int bh_access_page(struct bh_access_call *call, GTree *tree, void ***items, size_t *count);

/* access_users.c */

bh_access_step bh_access_create_user, bh_access_answer_new_user, bh_access_list_users,
    bh_access_reset_user, bh_access_delete_user;
void bh_access_show_user(struct bh_access_call *call, const Bh__UserRecord *record);

/* access_tokens.c */

bh_access_step bh_access_create_token, bh_access_answer_new_token, bh_access_list_tokens,
    bh_access_revoke_token, bh_access_authenticate;
/* A bh_token_test: whether the actor of that name made it, or made one of its makers. */
bool bh_access_token_stems_from(const Bh__TokenRecord *record, const void *maker);

/* access_login.c */

bh_access_step bh_access_attempt, bh_access_login, bh_access_answer_login, bh_access_logout,
    bh_access_set_password, bh_access_renew_recovery, bh_access_start_enrolment, bh_access_enrol,
    bh_access_answer_user;
