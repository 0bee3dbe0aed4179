/* The erase office's requests. */
#include "mds/realm/erase_state.h"

#include "mds/realm/admin.h"
#include "mds/realm/audit.h"
#include "mds/realm/backup.h"
#include "mds/realm/name.h"
#include "mds/upkeep/terms.h"

#define VERB(name) BH__ERASE_REQUEST__VERB__##name
#define PAGE_MAX 256
#define TOKEN_BYTES 16
#define TEND_MS 10000

struct call {
    struct bh_realm *realm;
    const Bh__EraseRequest *request;
    Bh__Actor *actor;
    GPtrArray *arena;
    Bh__EraseReply *reply;
    struct bh_error *error;
    bool must_close;
};

static bool may_see(const struct call *call, const char *tenant, uint64_t family)
{
    const char *own = call->actor->tenant;
    return !own[0] || (strcmp(own, tenant) == 0 && !bh_erasure_is_bygone(call->realm, own, family));
}

static int find_by_id(struct call *call, Bh__ErasureRecord **record)
{
    const Bh__EraseRequest *request = call->request;
    guint64 family = 0;
    int status = strlen(request->id) == BH_ERASURE_ID_DIGITS &&
                         g_ascii_string_to_unsigned(request->id, 16, 1, UINT64_MAX, &family, NULL)
                     ? bh_erasure_load(call->realm, family, call->arena, record, call->error)
                     : -ENOENT;
    if (status == -ENOENT ||
        (status == 0 && ((request->tenant[0] && strcmp(request->tenant, (*record)->tenant) != 0) ||
                         (request->volume[0] && strcmp(request->volume, (*record)->volume) != 0) ||
                         !may_see(call, (*record)->tenant, family))))
        return bh_fail(call->error, -ENOENT, "there is no erasure %s: see `bulkhead erasure list`",
                       bh_erasure_text(request->id, call->arena));
    return status;
}

static int answer(struct call *call, Bh__ErasureRecord *record)
{
    call->reply->erasures[call->reply->n_erasures++] =
        bh_erasure_describe(call->realm, record, call->arena);
    call->reply->erasures[0]->must_close = call->must_close;
    return 0;
}

static int list_one(void *context, const char *name, uint64_t family)
{
    struct call *call = context;
    Bh__EraseReply *reply = call->reply;
    g_autofree char *tenant = g_strndup(name, strcspn(name, "/"));
    if (!may_see(call, tenant, family))
        return 0;
    if (reply->n_erasures == MIN(call->request->limit ? call->request->limit : PAGE_MAX, PAGE_MAX))
        return 1;
    g_autoptr(GPtrArray) scratch = g_ptr_array_new_with_free_func(g_free);
    Bh__ErasureRecord *record;
    int status = bh_erasure_load(call->realm, family, scratch, &record, call->error);
    if (status < 0)
        return status == -ENOENT ? 0 : status;
    reply->erasures[reply->n_erasures++] = bh_erasure_summarize(record, call->arena);
    reply->next = bh_arena_keep(call->arena, g_strdup(name));
    return 0;
}

static int list(struct call *call)
{
    const char *tenant = call->request->tenant[0] ? call->request->tenant : call->actor->tenant;
    int status = tenant[0] ? bh_name_check("tenant", tenant, call->error) : 0;
    g_autofree char *prefix = g_strconcat(tenant, tenant[0] ? "/" : "", NULL);
    if (status == 0)
        status = bh_erasures_each(call->realm, prefix, call->request->after, list_one, call);
    if (status == 0)
        call->reply->next = "";
    return bh_records_check(call->realm, call->error) ? -EIO : MIN(status, 0);
}

static int note_latest(void *context, const char *name G_GNUC_UNUSED, uint64_t family)
{
    uint64_t *latest = context;
    if ((uint32_t)family > (uint32_t)*latest)
        *latest = family;
    return 0;
}

static int find_latest(struct call *call, Bh__ErasureRecord **record)
{
    const Bh__EraseRequest *request = call->request;
    g_autofree char *prefix = g_strconcat(request->tenant, "/", request->volume, "/", NULL);
    uint64_t family = 0;
    bh_erasures_each(call->realm, prefix, "", note_latest, &family);
    int status = may_see(call, request->tenant, family)
                     ? bh_erasure_load(call->realm, family, call->arena, record, call->error)
                     : -ENOENT;
    if (status == -ENOENT)
        return bh_fail(call->error, -ENOENT, "there is no volume %s/%s: see `bulkhead volume list`",
                       request->tenant, request->volume);
    return status;
}

static char *keep(struct call *call, const char *text)
{
    return bh_arena_keep(call->arena, g_strdup(text));
}

static void add_keys(struct call *call, const Bh__FamilyRecord *family, Bh__ErasureRecord *record)
{
    record->keys = bh_arena_take(call->arena, family->n_other_key_references + 1, sizeof(void *));
    for (size_t i = 0; family->key_reference[0] && i <= family->n_other_key_references; i++) {
        Bh__ErasureKey *key = bh_arena_message(call->arena, &bh__erasure_key__descriptor);
        key->reference =
            keep(call, i ? family->other_key_references[i - 1] : family->key_reference);
        record->keys[record->n_keys++] = key;
    }
}

/* Whether or not a slot names them now, since one may have done so earlier. */
static void add_targets(struct call *call, const Bh__StorageSetRecord *set,
                        Bh__ErasureRecord *record)
{
    size_t count = 0;
    for (size_t i = 0; i < set->n_nodes; i++)
        count += bh_model_node(call->realm, set->nodes[i])->record->n_targets;
    record->targets = bh_arena_take(call->arena, count, sizeof(void *));
    for (size_t i = 0; i < set->n_nodes; i++) {
        const Bh__NodeRecord *node = bh_model_node(call->realm, set->nodes[i])->record;
        for (size_t j = 0; j < node->n_targets; j++) {
            Bh__ErasurePlace *place = bh_arena_message(call->arena, &bh__erasure_place__descriptor);
            place->name = node->name;
            place->node = node->id;
            place->target = node->targets[j]->id;
            place->uuid = node->targets[j]->uuid;
            record->targets[record->n_targets++] = place;
        }
    }
}

static int count_open(const struct bh_realm *realm, const char *tenant)
{
    int count = 0;
    for (GTreeNode *at = g_tree_node_first(realm->erasures->open); at; at = g_tree_node_next(at)) {
        const struct bh_open_erasure *open = g_tree_node_value(at);
        count += strcmp(open->record->tenant, tenant) == 0;
    }
    return count;
}

/* No tenant can use up the others' room, nor all of them together the realm admins'. */
static int check_room(struct call *call)
{
    const char *tenant = call->actor->tenant;
    int open = g_tree_nnodes(call->realm->erasures->open);
    if (tenant[0] && count_open(call->realm, tenant) >= BH_ERASURES_MAX_OPEN_OF_TENANT)
        return bh_fail(call->error, -ENOSPC,
                       "%d erasures of tenant %s are recent or wait for a server: try again in two "
                       "hours, or ask a realm admin to erase it",
                       BH_ERASURES_MAX_OPEN_OF_TENANT, tenant);
    if (tenant[0] && open >= BH_ERASURES_MAX_OPEN - BH_ERASURES_KEPT_FOR_REALM)
        return bh_fail(
            call->error, -ENOSPC,
            "too many of the realm's erasures are recent or wait for a server: try again "
            "in two hours, or ask a realm admin to erase it");
    if (open >= BH_ERASURES_MAX_OPEN)
        return bh_fail(call->error, -ENOSPC,
                       "%d erasures are recent or wait for a server: bring back or remove those "
                       "that are down, and try again in two hours",
                       BH_ERASURES_MAX_OPEN);
    return 0;
}

static int check_alone(struct call *call, const Bh__VolumeRecord *volume)
{
    const GPtrArray *volumes = bh_model_ledger(call->realm, volume->family)->volumes;
    if (volumes->len == 1)
        return 0;
    const Bh__VolumeRecord *other = volumes->pdata[volumes->pdata[0] == volume];
    return bh_fail(call->error, -EBUSY,
                   "%s/%s shares its key with %s%s, which erasing would destroy too: first "
                   "run `bulkhead volume delete --snapshots` on each other volume of the family",
                   volume->tenant, volume->name, other->name,
                   volumes->len > 2                            ? " and others"
                   : other->state == BH__VOLUME_STATE__DELETED ? " (deleted, but not gone)"
                                                               : "");
}

/* This lets a plan tell early. What counts is the family's answer to CLOSE. */
static int check_unretained(struct call *call, const Bh__VolumeRecord *volume)
{
    if (!bh_admin_may_retain(volume) || call->request->closed)
        return 0;
    struct bh_families *families = call->realm->families;
    if (bh_families_stats(families, volume->family).failure.text[0])
        return bh_fail(call->error, -EPERM, BH_STOPPED_WRITE_ONCE, volume->tenant, volume->name);
    int64_t until_sec =
        bh_families_volume_stats(families, volume->family, volume->volume).retained_until_sec;
    if (until_sec <= time(NULL))
        return 0;
    g_autoptr(GDateTime) until = g_date_time_new_from_unix_utc(until_sec);
    g_autofree char *date = until ? g_date_time_format_iso8601(until) : NULL;
    return bh_fail(call->error, -EPERM,
                   "%s/%s is write-once, and has files that are retained until %s: erase it after "
                   "that",
                   volume->tenant, volume->name, date ? date : "further notice");
}

static int draft(struct call *call, const Bh__VolumeRecord *volume, Bh__ErasureRecord **drafted)
{
    struct bh_realm *realm = call->realm;
    const Bh__FamilyRecord *family = bh_model_ledger(realm, volume->family)->record;
    int status = bh_admin_check_unprotected(volume, call->error)
                     ?: check_alone(call, volume)
                     ?: check_unretained(call, volume)
                     ?: bh_realm_backup_allows_delete(realm, volume->family, call->error)
                     ?: check_room(call);
    if (status < 0)
        return status;
    const Bh__StorageSetRecord *set = bh_model_storageset_of(realm, volume->family)->record;
    Bh__ErasureRecord *record = bh_arena_message(call->arena, &bh__erasure_record__descriptor);
    record->version = BH_ERASURE_VERSION;
    record->family = volume->family;
    record->tenant = keep(call, volume->tenant);
    record->volume = keep(call, volume->name);
    record->storageset = set->name;
    record->cipher = family->cipher;
    record->created_sec = volume->created_sec;
    add_keys(call, family, record);
    add_targets(call, set, record);
    record->backups = bh_arena_take(call->arena, BH_REALM_MAX_BACKUPS, sizeof(uint64_t));
    *drafted = record;
    return bh_realm_backups_since(realm, family->created_sec, record->backups, &record->n_backups,
                                  call->error);
}

/* The erasure that has begun, or else a draft. An id keeps a repeat off a later volume. */
static int plan(struct call *call, Bh__ErasureRecord **record)
{
    const Bh__EraseRequest *request = call->request;
    int status = bh_name_check("tenant", request->tenant, call->error);
    if (status == 0)
        status = bh_name_check("volume", request->volume, call->error);
    if (status < 0)
        return status;
    const Bh__VolumeRecord *volume = bh_model_volume(call->realm, request->tenant, request->volume);
    if (volume && may_see(call, volume->tenant, volume->family) &&
        (!request->id[0] || strcmp(request->id, bh_erasure_id(volume->family, call->arena)) == 0))
        return draft(call, volume, record);
    return request->id[0] ? find_by_id(call, record) : find_latest(call, record);
}

static bool is_repeat(struct call *call, Bh__ErasureRecord **record)
{
    ProtobufCBinaryData token = call->request->request_token;
    return token.len == TOKEN_BYTES && find_latest(call, record) == 0 &&
           (*record)->request_token.len == token.len &&
           memcmp((*record)->request_token.data, token.data, token.len) == 0;
}

static int start(struct call *call, Bh__ErasureRecord **planned)
{
    struct bh_realm *realm = call->realm;
    int status = is_repeat(call, planned) ? 0 : plan(call, planned);
    if (status < 0)
        return status;
    Bh__ErasureRecord *record = *planned;
    g_autofree char *name = g_strconcat(record->tenant, "/", record->volume, NULL);
    if (strcmp(call->request->confirm, name) != 0)
        return bh_fail(call->error, -EINVAL,
                       "erasing cannot be undone: to confirm it, give '%s' as `confirm`", name);
    if (record->started_sec)
        return 0;
    const struct bh_ledger *ledger = bh_model_ledger(realm, record->family);
    call->must_close = bh_admin_may_retain(ledger->volumes->pdata[0]) &&
                       !(call->request->closed && call->request->id[0]);
    if (call->must_close)
        return 0;
    record->requested_by = bh_erasure_text(call->actor->name, call->arena);
    record->started_sec = time(NULL);
    if (call->request->request_token.len == TOKEN_BYTES)
        record->request_token = call->request->request_token;
    uint64_t family = record->family;
    bh_admin_stage_tombstone(realm, ledger);
    bh_erasure_audit(realm, record, call->actor, "volume.erase", NULL);
    status = bh_erasure_save(realm, record, call->error);
    if (status < 0)
        return status;
    bh_erasures_purge_here(realm);
    return bh_erasure_load(realm, family, call->arena, planned, call->error);
}

static Bh__ErasureKey *find_key(const Bh__ErasureRecord *record, const char *reference)
{
    for (size_t i = 0; i < record->n_keys; i++) {
        if (strcmp(record->keys[i]->reference, reference) == 0)
            return record->keys[i];
    }
    return NULL;
}

/* A settled key only moves on: from kept to absent, and from either to destroyed. */
static bool supersedes(const Bh__ErasureKey *told, const Bh__ErasureKey *key)
{
    if (!bh_erasure_key_is_settled(key))
        return told->outcome != key->outcome || strcmp(told->detail, key->detail) != 0;
    if (key->outcome == BH__ERASURE_KEY__OUTCOME__ABSENT)
        return told->outcome == BH__ERASURE_KEY__OUTCOME__DESTROYED;
    return key->outcome == BH__ERASURE_KEY__OUTCOME__KEPT && told->outcome != key->outcome &&
           bh_erasure_key_is_settled(told);
}

static int attest(struct call *call, Bh__ErasureRecord *record)
{
    const Bh__EraseRequest *request = call->request;
    bool valid = request->n_keys > 0 && request->n_keys <= record->n_keys;
    for (size_t i = 0; valid && i < request->n_keys; i++) {
        const Bh__ErasureKey *told = request->keys[i];
        valid =
            find_key(record, told->reference) &&
            (bh_erasure_key_is_settled(told) || told->outcome == BH__ERASURE_KEY__OUTCOME__FAILED);
    }
    if (!valid)
        return bh_fail(
            call->error, -EINVAL,
            "that is no attestation of this erasure's keys: give each one's `reference`, "
            "and an `outcome` of destroyed, absent, kept or failed");
    bool news = false;
    for (size_t i = 0; i < request->n_keys; i++) {
        const Bh__ErasureKey *told = request->keys[i];
        Bh__ErasureKey *key = find_key(record, told->reference);
        if (!supersedes(told, key))
            continue;
        key->outcome = told->outcome;
        key->detail = bh_erasure_text(told->detail, call->arena);
        key->attested_by = bh_erasure_text(call->actor->name, call->arena);
        key->attested_sec = time(NULL);
        const ProtobufCEnumValue *outcome = protobuf_c_enum_descriptor_get_value(
            &bh__erasure_key__outcome__descriptor, (int)key->outcome);
        g_autofree char *word = g_ascii_strdown(outcome->name, -1);
        g_autofree char *detail = g_strconcat(word, "=", key->reference, NULL);
        bh_erasure_audit(call->realm, record, call->actor, "erasure.attest", detail);
        news = true;
    }
    return news ? bh_erasure_save(call->realm, record, call->error) : 0;
}

static int certify(struct call *call, const Bh__ErasureRecord *record)
{
    char *certificate = bh_erasure_certify(call->realm, record);
    if (!certificate)
        return bh_fail(call->error, -EBADMSG, "the erasure's record is damaged: " BH_STORE_CURE);
    call->reply->certificate = bh_arena_keep(call->arena, certificate);
    return 0;
}

static int serve_verb(struct call *call)
{
    Bh__EraseRequest__Verb verb = call->request->verb;
    if ((uint32_t)verb > VERB(CERTIFY))
        return bh_fail(call->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    if (verb == VERB(LIST))
        return list(call);
    Bh__ErasureRecord *record = NULL;
    int status = verb == VERB(PLAN)    ? plan(call, &record)
                 : verb == VERB(START) ? start(call, &record)
                                       : find_by_id(call, &record);
    if (status == 0 && verb == VERB(ATTEST))
        status = attest(call, record);
    if (status < 0)
        return status;
    return verb == VERB(CERTIFY) ? certify(call, record) : answer(call, record);
}

/* The CLI plans first, so that is where it meets a volume's protection or a backup's pin. */
static void audit_refusal(const struct call *call, int status)
{
    const Bh__EraseRequest *request = call->request;
    bool attests = request->verb == VERB(ATTEST);
    if (!attests && request->verb != VERB(START) &&
        (request->verb != VERB(PLAN) || (status != -EBUSY && status != -EPERM)))
        return;
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.actor = call->actor;
    event.action = attests                        ? "erasure.attest"
                   : request->verb == VERB(START) ? "volume.erase"
                                                  : "erasure.plan";
    event.tenant = call->actor->tenant[0] ? call->actor->tenant : request->tenant;
    event.volume = request->volume;
    event.subject = bh_erasure_text(request->id, call->arena);
    event.refusal = call->error->text;
    bh_realm_audit_stage(call->realm, &event);
    bh_records_commit(call->realm, &(struct bh_error){0});
}

static int serve(struct bh_office_call *office)
{
    Bh__EraseReply *reply = bh_arena_message(office->arena, &bh__erase_reply__descriptor);
    reply->erasures = bh_arena_take(office->arena, PAGE_MAX, sizeof(void *));
    struct call call = {.realm = office->realm,
                        .request = office->request->erase,
                        .actor = office->request->actor,
                        .arena = office->arena,
                        .reply = reply,
                        .error = office->error};
    if (bh_records_check(call.realm, call.error))
        return -EIO;
    int status = serve_verb(&call);
    if (status < 0)
        audit_refusal(&call, status);
    office->reply->erase = status < 0 ? NULL : reply;
    return status;
}

static uint64_t advance(struct bh_realm *realm, uint64_t now_ms)
{
    struct bh_erasures *erasures = realm->erasures;
    if (g_tree_nnodes(erasures->open) == 0)
        return UINT64_MAX;
    if (now_ms >= erasures->due_ms) {
        bh_erasures_purge_here(realm);
        bh_erasures_prune(realm);
        erasures->due_ms = now_ms + TEND_MS;
    }
    return erasures->due_ms;
}

const struct bh_office bh_erase_office = {
    'E', BH__REQUEST__BODY_ERASE, bh_erasures_open, bh_erasures_close, serve, advance};
