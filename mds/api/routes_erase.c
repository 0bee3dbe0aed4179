/* Erasing volumes. The realm's erase office confines an actor to its tenant's erasures. */
#include "mds/api/shapes.h"

#define VERB(name) BH__ERASE_REQUEST__VERB__##name
#define READERS (BH_API_ADMINS | BH_API_AUDITOR)

static const char *const states[] = {"planned", "pending", "complete", NULL};
static const char *const outcomes[] = {"unknown", "destroyed", "absent", "kept", "failed", NULL};

static const struct bh_api_field key_fields[] = {
    {"reference", BH_API_TEXT},
    {"outcome", BH_API_TEXT, .choices = outcomes},
    {"detail", BH_API_TEXT, BH_API_NULLABLE},
    {"attested_by", BH_API_TEXT, BH_API_NULLABLE},
    {"attested", BH_API_DATE, BH_API_NULLABLE, .source = "attested_sec"},
    {"in_use", BH_API_FLAG, .about = "Another volume has this reference now: do not destroy it"},
    {0},
};

#define SUMMARY_FIELDS                                                                             \
    {"id", BH_API_TEXT}, {"tenant", BH_API_TEXT}, {"volume", BH_API_TEXT},                         \
        {"state", BH_API_TEXT, .choices = states}, {"requested_by", BH_API_TEXT, BH_API_NULLABLE}, \
        {"started", BH_API_DATE, BH_API_NULLABLE, .source = "started_sec"},                        \
        {"completed", BH_API_DATE, BH_API_NULLABLE, .source = "completed_sec"},                    \
        {"verified_places", BH_API_NUMBER, .about = "Targets and MDS"},                            \
    {                                                                                              \
        "unverified_places", BH_API_NUMBER                                                         \
    }

static const struct bh_api_field summary_fields[] = {SUMMARY_FIELDS, {0}};

static const struct bh_api_field erasure_fields[] = {
    SUMMARY_FIELDS,
    {"keys", BH_API_OBJECT, BH_API_ARRAY, "The current one first", .fields = key_fields},
    {"waiting_for", BH_API_TEXT, BH_API_ARRAY, "Up to 16 things, each with its cause"},
    {0},
};

static const struct bh_api_field start_fields[] = {
    {"confirm", BH_API_TEXT, BH_API_REQUIRED, "TENANT/VOLUME again"},
    {"id", BH_API_TEXT, 0, "From the plan: erase no other volume of this name"},
    {0},
};

static const struct bh_api_field attested_key_fields[] = {
    {"reference", BH_API_TEXT, BH_API_REQUIRED},
    {"outcome", BH_API_TEXT, BH_API_REQUIRED, .choices = outcomes},
    {"detail", BH_API_TEXT, 0, "The first 255 bytes are kept"},
    {0},
};

static const struct bh_api_field attest_fields[] = {
    {"keys", BH_API_OBJECT, BH_API_REQUIRED | BH_API_ARRAY, .fields = attested_key_fields},
    {0},
};

static const struct bh_api_field certificate_fields[] = {
    {"erasure", BH_API_OBJECT, BH_API_OWN, "The statement; see docs/reference/audit.md"},
    {"public_key", BH_API_TEXT, BH_API_OWN, "Ed25519, in hexadecimal: the audit log's"},
    {"signature", BH_API_TEXT, BH_API_OWN},
    {0},
};

/* `closed` is NULL, or the planned erasure whose family has been closed. */
static int ask_after(struct bh_api_call *call, const Bh__Erasure *closed, Bh__EraseReply **answer)
{
    Bh__EraseRequest request = BH__ERASE_REQUEST__INIT;
    request.verb = (Bh__EraseRequest__Verb)call->route->verb;
    request.tenant = (char *)call->tenant;
    request.volume = (char *)call->volume;
    request.id = bh_api_text(call, "erasure");
    request.request_token = call->request_token;
    if (call->route->list) {
        request.after = (char *)call->after;
        request.limit = call->limit;
    }
    Bh__Reply *reply = NULL;
    int status = bh_api_fill(call, &request.base);
    if (closed) {
        request.id = closed->id;
        request.closed = true;
    }
    if (status == 0)
        status = bh_api_ask_realm(call, BH_API_REQUEST(ERASE, erase, &request), &reply);
    if (status != 0)
        return status;
    *answer = reply->erase;
    return *answer ? 0 : bh_fail(&call->error, -EPROTO, "the realm's MDS is too old: upgrade it");
}

static int ask(struct bh_api_call *call, Bh__EraseReply **answer)
{
    return ask_after(call, NULL, answer);
}

static int list(struct bh_api_call *call)
{
    Bh__EraseReply *reply;
    int status = ask(call, &reply);
    for (size_t i = 0; status == 0 && i < reply->n_erasures; i++)
        bh_api_add(call, bh_api_show(summary_fields, reply->erasures[i]));
    if (status == 0)
        bh_api_next(call, reply->next);
    return status;
}

static int one(struct bh_api_call *call)
{
    Bh__EraseReply *reply;
    int status = ask(call, &reply);
    if (status == 0 && reply->n_erasures > 0)
        bh_api_answer(call, reply->erasures[0]);
    return status;
}

/* By its ids, since closing cannot be undone and the name may have passed to another volume. */
static int close_family(struct bh_api_call *call, const Bh__Erasure *planned)
{
    const Bh__VolumeStatus *volume;
    int status = bh_api_find_volume(call, &volume);
    if (status != 0)
        return status;
    if (volume->family != g_ascii_strtoull(planned->id, NULL, 16))
        return bh_fail(&call->error, -ENOENT,
                       "%s/%s was deleted meanwhile: see `bulkhead volume list`", call->tenant,
                       call->volume);
    Bh__MemberRequest request = BH__MEMBER_REQUEST__INIT;
    request.verb = BH__MEMBER_REQUEST__VERB__CLOSE;
    return bh_api_ask_volume(call, BH_API_REQUEST(MEMBERS, members, &request), NULL);
}

static int start(struct bh_api_call *call)
{
    Bh__EraseReply *reply;
    int status = ask(call, &reply);
    if (status == 0 && reply->n_erasures > 0 && reply->erasures[0]->must_close)
        status =
            close_family(call, reply->erasures[0]) ?: ask_after(call, reply->erasures[0], &reply);
    if (status == 0 && reply->n_erasures > 0)
        bh_api_answer(call, reply->erasures[0]);
    return status;
}

static int certify(struct bh_api_call *call)
{
    Bh__EraseReply *reply;
    int status = ask(call, &reply);
    if (status == 0 && json_object_update_new(call->reply, json_loads(reply->certificate, 0, NULL)))
        return bh_fail(&call->error, -EPROTO, "the realm sent no certificate: upgrade every MDS");
    return status;
}

const struct bh_api_route bh_api_erase_routes[] = {
    {"GET", "/v1/tenants/{tenant}/volumes/{volume}/erasure",
     "Show what erasing a volume would do, or its latest erasure if it is gone", READERS, one,
     VERB(PLAN), .reply = erasure_fields},
    {"POST", "/v1/tenants/{tenant}/volumes/{volume}/erasure",
     "Erase a volume, mounted or not; the caller must then destroy its keys", BH_API_ADMINS, start,
     VERB(START), .body = start_fields, .example = "{\"confirm\": \"acme/data\"}",
     .reply = erasure_fields},
    {"GET", "/v1/erasures", "List the erasures", READERS, list, VERB(LIST), BH_API_CONFINES_TENANT,
     .reply = summary_fields, .list = "erasures"},
    {"GET", "/v1/tenants/{tenant}/erasures", "List a tenant's erasures", READERS, list, VERB(LIST),
     .reply = summary_fields, .list = "erasures"},
    {"GET", "/v1/erasures/{erasure}", "Show an erasure, and what it waits for", READERS, one,
     VERB(SHOW), BH_API_CONFINES_TENANT, .reply = erasure_fields},
    {"POST", "/v1/erasures/{erasure}/keys", "Attest what became of an erased volume's keys",
     BH_API_ADMINS, one, VERB(ATTEST), BH_API_CONFINES_TENANT, .body = attest_fields,
     .example = "{\"keys\": [{\"reference\": \"file:data.key\", \"outcome\": \"destroyed\"}]}",
     .reply = erasure_fields},
    {"GET", "/v1/erasures/{erasure}/certificate", "Get an erasure's signed certificate", READERS,
     certify, VERB(CERTIFY), BH_API_CONFINES_TENANT, .reply = certificate_fields},
    {0},
};
