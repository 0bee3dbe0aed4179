/*
 * A route of the REST API is one row of a table. From the row the gateway checks the caller's role
 * and tenant, validates the path, query and body, and writes the OpenAPI file. The handler runs
 * only after all that, on a thread of its own, and may block.
 *
 *     {"PUT", "/v1/tenants/{tenant}/motto", "Set a tenant's motto", BH_API_ADMINS, set_motto,
 *      .body = motto_fields, .example = "{\"text\": \"Onward\"}", .reply = motto_fields},
 */
#pragma once

#include "common/error.h"
#include "common/message_json.h"
#include "proto/control.pb-c.h"

/* Rows leave out what they do not need. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

enum bh_api_type {
    BH_API_TEXT,   /* a string; from an enum, the lower-case name of its value */
    BH_API_NUMBER, /* 0 to 2^63-1, and no more than its protobuf field holds */
    BH_API_SIGNED,
    BH_API_FLAG,
    BH_API_BYTES,  /* base64 */
    BH_API_ID,     /* 64 bits as decimal text, since many JSON readers round above 2^53 */
    BH_API_DATE,   /* ISO 8601; Unix seconds in protobuf, where 0 is null */
    BH_API_OBJECT, /* of `fields`; or, in a body or reply, all of `message` by message_json.h */
};

enum {
    BH_API_REQUIRED = 1 << 0, /* in a request */
    BH_API_ARRAY = 1 << 1,    /* of its type */
    BH_API_NULLABLE = 1 << 2, /* null stands for 0, for "" and for no message */
    BH_API_OWN = 1 << 3,      /* no protobuf field matches: the handler reads or writes it */
};

/* A table of these ends with {0}. */
struct bh_api_field {
    const char *name;
    enum bh_api_type type;
    unsigned flags;
    const char *about;          /* may be NULL */
    const char *source;         /* the protobuf field, if its name differs */
    const char *const *choices; /* TEXT: all that it may be, up to NULL; an enum's, by number */
    const struct bh_api_field *fields;
    const ProtobufCMessageDescriptor *message;
};

enum {
    BH_API_REALM_ADMIN = 1 << BH__ROLE__REALM_ADMIN,
    BH_API_OPERATOR = 1 << BH__ROLE__OPERATOR,
    BH_API_TENANT_ADMIN = 1 << BH__ROLE__TENANT_ADMIN,
    BH_API_MOUNT_ONLY = 1 << BH__ROLE__MOUNT_ONLY,
    BH_API_AUDITOR = 1 << BH__ROLE__AUDITOR,
    BH_API_BILLING = 1 << BH__ROLE__BILLING,
    BH_API_JOINER = 1 << 8,    /* the certificate in a join token */
    BH_API_CERTIFIED = 1 << 9, /* the certificate of an admin, a mount or a node */
    BH_API_ANYONE = 1 << 10,   /* nobody is authenticated, and the actor has only its address */

    BH_API_ADMINS = BH_API_REALM_ADMIN | BH_API_TENANT_ADMIN,
    BH_API_OPERATORS = BH_API_REALM_ADMIN | BH_API_OPERATOR,
    BH_API_ALL_ROLES =
        BH_API_ADMINS | BH_API_OPERATOR | BH_API_MOUNT_ONLY | BH_API_AUDITOR | BH_API_BILLING,
};

/*
 * An actor that is confined to a tenant is refused unless {tenant} in the path is its own, and
 * likewise for {volume}. On a path without them, these flags admit it: the handler, or the office
 * that it calls, must then confine it.
 */
enum {
    BH_API_CONFINES_TENANT = 1 << 0,
    BH_API_CONFINES_VOLUME = 1 << 1,
    BH_API_TOKENS_ONLY = 1 << 2, /* refused to a mount's certificate */
    BH_API_BULKY = 1 << 3,       /* its body may have 4 MiB, not just 64 KiB */
    BH_API_CREATES = 1 << 4,     /* success is 201 */
};

struct bh_api_call;

/* A table of these ends with {0}. A literal step of a path wins over a parameter. */
struct bh_api_route {
    const char *method;
    const char *path; /* such as /v1/tenants/{tenant}/users/{user} */
    const char *summary;
    unsigned roles;
    /* 0, or a negative errno with call->error filled. */
    int (*handle)(struct bh_api_call *call);
    int verb; /* the handler's own, so that several rows can share it */
    unsigned flags;
    const struct bh_api_field *query; /* TEXT, NUMBER, FLAG, ID or DATE */
    const struct bh_api_field *body;
    const char *example; /* of a valid body; needed if any field is required */
    const struct bh_api_field *reply;
    /* Makes it paged: it takes `limit` and `after`, and answers {LIST: [reply...], "next": ...}. */
    const char *list;
    const char *media;                 /* the type of a reply that is call->raw and not JSON */
    const struct bh_api_field *beside; /* paged: what else the reply has */
};

struct bh_api_call {
    const struct bh_api_route *route;
    Bh__Actor *actor;
    const char *bearer; /* the token that it showed, or NULL */
    const char *tenant; /* {tenant} and {volume}, which are valid names; else "" */
    const char *volume;
    json_t *path;  /* objects, never NULL. These are text, without control characters. */
    json_t *query; /* these two hold just what the caller gave, typed as the row says */
    json_t *body;
    uint32_t limit;    /* paged: from 1 to 1000 */
    const char *after; /* paged: "" for the first page */
    /* 16 bytes: the same for the same actor, path and Idempotency-Key; else random. */
    ProtobufCBinaryData request_token;
    GPtrArray *arena; /* each is given to g_free when the call ends */

    json_t *reply; /* an empty object; fill it or replace it. If paged, LIST and `next` are set. */
    GBytes *raw;   /* with `media`; the gateway releases it */
    /*
     * If not 0, the HTTP status. Otherwise it is 200 or 201, or follows the errno: EINVAL 400,
     * EKEYREJECTED 401, EACCES 403, ENOENT 404, EEXIST EBUSY EPERM and the like 409, EUSERS 429,
     * EAGAIN and EHOSTUNREACH 503. The gateway sends each 401 and 403 to the audit log.
     */
    unsigned status;
    uint32_t retry_after_sec; /* sent as Retry-After, unless 0 */
    bool recorded;            /* the handler has seen to the audit log, so the gateway does not */
    bool reply_lost; /* an attempt at the last request may have been applied, whatever its result */
    struct bh_error error;

    struct bh_api_caller *caller; /* private */
};

/* The value in the path, the query or the body, in that order: else "", 0 or false. */
char *bh_api_text(const struct bh_api_call *call, const char *name);
uint64_t bh_api_number(const struct bh_api_call *call, const char *name); /* NUMBER or ID */
bool bh_api_flag(const struct bh_api_call *call, const char *name);
bool bh_api_given(const struct bh_api_call *call, const char *name);
/* A number in the path; -EINVAL unless it is one. */
int bh_api_path_number(struct bh_api_call *call, const char *name, uint64_t *number);

/* Copies the query and body into `message`, but for the OWN fields. Its parts are in the arena. */
int bh_api_fill(struct bh_api_call *call, ProtobufCMessage *message);
/* A new object with the fields of `message`, where the OWN ones are null. Null for NULL. */
json_t *bh_api_show(const struct bh_api_field *fields, const void *message);
/* A new DATE, or null for 0. */
json_t *bh_api_date(int64_t unix_sec);
/* Adds the row's `reply` fields of `message` to call->reply. */
void bh_api_answer(struct bh_api_call *call, const void *message);
/* Paged: adds an item, which it takes over; and says where to go on, unless `next` is "". */
void bh_api_add(struct bh_api_call *call, json_t *item);
void bh_api_next(struct bh_api_call *call, const char *next);
/* Paged, for a list that comes whole: takes over `items`, sorts them by `key` and adds a page. */
void bh_api_add_page(struct bh_api_call *call, json_t *items, const char *key);

/*
 * These send a request in the actor's name to the realm, or to the family of {tenant}/{volume},
 * wherever it is served. It may be sent more than once. The reply lives as long as the call.
 */
int bh_api_ask_realm(struct bh_api_call *call, Bh__Request *request, Bh__Reply **reply);
int bh_api_ask_volume(struct bh_api_call *call, Bh__Request *request, Bh__Reply **reply);
/* Has `verb`, the call's token and page, and {tenant} and {volume} as tenant and name. */
Bh__AdminRequest bh_api_admin_request(const struct bh_api_call *call, int verb);
/* Puts any warning in call->reply. `reply` may be NULL. */
int bh_api_ask_admin(struct bh_api_call *call, Bh__AdminRequest *request, Bh__AdminReply **reply);

/* A request whose body is `value`, as in BH_API_REQUEST(AUDIT, audit, &body). */
#define BH_API_REQUEST(KIND, field, value)                                                         \
    (&(Bh__Request){.base = PROTOBUF_C_MESSAGE_INIT(&bh__request__descriptor),                     \
                    .body_case = BH__REQUEST__BODY_##KIND,                                         \
                    .field = (value)})

extern const struct bh_api_route bh_api_realm_routes[], bh_api_node_routes[],
    bh_api_storageset_routes[], bh_api_mds_routes[], bh_api_tenant_routes[], bh_api_volume_routes[],
    bh_api_credential_routes[], bh_api_client_routes[], bh_api_access_routes[],
    bh_api_audit_routes[], bh_api_network_routes[], bh_api_erase_routes[], bh_api_keys_routes[],
    bh_api_snapshot_routes[], bh_api_du_routes[], bh_api_usage_routes[], bh_api_activity_routes[];
