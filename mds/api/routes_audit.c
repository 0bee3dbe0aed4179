/* Reading the audit log, and setting how long it is kept. */
#include "mds/api/route.h"

#define READERS (BH_API_ADMINS | BH_API_AUDITOR)
#define VERB(name) BH__AUDIT_REQUEST__VERB__##name

static const char about_chain[] = "Only this chain, such as that of a deleted tenant";

static const struct bh_api_field chain_query[] = {{"chain", BH_API_TEXT, 0, about_chain}, {0}};
static const struct bh_api_field whole_query[] = {
    {"chain", BH_API_TEXT, 0, about_chain},
    {"since", BH_API_TEXT, 0, "From this time or date on, in ISO 8601; UTC unless it has a zone"},
    {"until", BH_API_TEXT, 0, "Before this time or date"},
    {0},
};

static const struct bh_api_field key_fields[] = {
    {"realm", BH_API_TEXT},
    {"public_key", BH_API_TEXT, 0, "Ed25519, as 64 hexadecimal digits"},
    {0},
};

static const struct bh_api_field status_fields[] = {
    {"realm", BH_API_TEXT},
    {"tenant", BH_API_TEXT, BH_API_NULLABLE, "Null for the whole log"},
    {"chain", BH_API_TEXT},
    {"records", BH_API_NUMBER, 0, "That are kept"},
    {"expired", BH_API_NUMBER},
    {"head", BH_API_TEXT, 0, "SHA-256 of the newest record's line"},
    {"retention_days", BH_API_NUMBER},
    {"public_key", BH_API_TEXT, 0, "Ed25519, as 64 hexadecimal digits"},
    {0},
};

static const struct bh_api_field settings_fields[] = {
    {"retention_days", BH_API_NUMBER, BH_API_REQUIRED, "From 1 to 36525"},
    {0},
};

static const struct bh_api_field line_fields[] = {
    {"line", BH_API_TEXT, BH_API_OWN, "Exactly as it was signed, without a line feed"},
    {0},
};

static const struct bh_api_field actor_fields[] = {
    {"name", BH_API_TEXT, BH_API_OWN},    {"role", BH_API_TEXT, BH_API_OWN},
    {"tenant", BH_API_TEXT, BH_API_OWN},  {"volume", BH_API_TEXT, BH_API_OWN},
    {"address", BH_API_TEXT, BH_API_OWN}, {0},
};

static const struct bh_api_field record_fields[] = {
    {"seq", BH_API_NUMBER, BH_API_OWN, "Its place in the chain that is listed"},
    {"time", BH_API_DATE, BH_API_OWN},
    {"occurred", BH_API_DATE, BH_API_OWN, "If that was a second or more from `time`"},
    {"action", BH_API_TEXT, BH_API_OWN},
    {"result", BH_API_TEXT, BH_API_OWN,
     .choices = (const char *const[]){"done", "asked", "refused", NULL}},
    {"actor", BH_API_OBJECT, BH_API_OWN, .fields = actor_fields},
    {"tenant", BH_API_TEXT, BH_API_OWN},
    {"volume", BH_API_TEXT, BH_API_OWN},
    {"subject", BH_API_TEXT, BH_API_OWN},
    {"refusal", BH_API_TEXT, BH_API_OWN},
    {"details", BH_API_TEXT, BH_API_OWN | BH_API_ARRAY, "KEY=VALUE"},
    {0},
};

static int ask(struct bh_api_call *call, const Bh__AuditReply **answer)
{
    Bh__AuditRequest request = BH__AUDIT_REQUEST__INIT;
    int status = bh_api_fill(call, &request.base);
    request.verb = (Bh__AuditRequest__Verb)call->route->verb;
    request.tenant = (char *)call->tenant;
    if (call->route->list) {
        request.after = (char *)call->after;
        request.limit = call->limit;
    }
    Bh__Reply *reply;
    if (status == 0)
        status = bh_api_ask_realm(call, BH_API_REQUEST(AUDIT, audit, &request), &reply);
    if (status != 0)
        return status;
    *answer = reply->audit;
    return reply->audit && (call->route->list || reply->audit->status)
               ? 0
               : bh_fail(&call->error, -EPROTO, "the realm's reply is empty: upgrade every MDS");
}

static int show(struct bh_api_call *call)
{
    const Bh__AuditReply *reply;
    int status = ask(call, &reply);
    if (status == 0)
        bh_api_answer(call, reply->status);
    return status;
}

/* The API's objects have fixed members, so details become a list. */
static json_t *describe_record(const char *line)
{
    json_t *record = json_loads(line, 0, NULL);
    json_t *details = json_array();
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(record, "details"), key, value)
        json_array_append_new(details, json_sprintf("%s=%s", key, json_string_value(value) ?: ""));
    json_object_set_new(record, "details", details);
    json_object_del(record, "prev");
    json_object_del(record, "signature");
    return record;
}

static int page(struct bh_api_call *call)
{
    const Bh__AuditReply *reply;
    int status = ask(call, &reply);
    for (size_t i = 0; status == 0 && i < reply->n_lines; i++) {
        json_t *item = call->route->verb == VERB(LIST) ? describe_record(reply->lines[i])
                                                       : json_pack("{ss}", "line", reply->lines[i]);
        if (!item)
            return bh_fail(&call->error, -EBADMSG,
                           "a record of the audit log is damaged: restore a backup");
        bh_api_add(call, item);
    }
    if (status == 0)
        bh_api_next(call, reply->next);
    return status;
}

const struct bh_api_route bh_api_audit_routes[] = {
    {"GET", "/v1/audit", "Show the state of the audit log, or of the caller's tenant's part",
     READERS, show, VERB(SHOW), BH_API_CONFINES_TENANT, .query = chain_query,
     .reply = status_fields},
    {"PATCH", "/v1/audit", "Set how long audit records are kept", BH_API_REALM_ADMIN, show,
     VERB(SET), .body = settings_fields, .example = "{\"retention_days\": 2192}",
     .reply = status_fields},
    {"GET", "/v1/audit/key", "Get the key that verifies audit exports and erase certificates",
     BH_API_ALL_ROLES, show, VERB(SHOW), BH_API_CONFINES_TENANT | BH_API_CONFINES_VOLUME,
     .reply = key_fields},
    {"GET", "/v1/audit/records", "List the audit records that the caller may see, newest first",
     READERS, page, VERB(LIST), BH_API_CONFINES_TENANT, .query = whole_query,
     .reply = record_fields, .list = "records"},
    {"GET", "/v1/audit/export", "Export those records: the lines of all pages make a signed file",
     READERS, page, VERB(EXPORT), BH_API_CONFINES_TENANT, .query = whole_query,
     .reply = line_fields, .list = "lines"},
    {"GET", "/v1/tenants/{tenant}/audit", "Show the state of a tenant's audit log", READERS, show,
     VERB(SHOW), .reply = status_fields},
    {"GET", "/v1/tenants/{tenant}/audit/records", "List a tenant's audit records, newest first",
     READERS, page, VERB(LIST), .query = whole_query + 1, .reply = record_fields,
     .list = "records"},
    {"GET", "/v1/tenants/{tenant}/audit/export",
     "Export a tenant's audit log: the lines of all pages make a signed file", READERS, page,
     VERB(EXPORT), .query = whole_query + 1, .reply = line_fields, .list = "lines"},
    {0},
};
