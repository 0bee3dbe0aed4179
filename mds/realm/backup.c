#include "mds/realm/backup.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/unknown_fields.h"
#include "mds/family/records.h"
#include "mds/realm/audit.h"

#define TEXT_MAX_BYTES 4096
#define VERB(name) BH__UPKEEP_REQUEST__VERB__##name
#define STATE(name) BH__BACKUP_RECORD__STATE__##name
#define KEY_OF(id) BH_KEY((enum bh_tag)BH_BACKUP_KEY, (id))

struct call {
    struct bh_realm *realm;
    const Bh__UpkeepRequest *request;
    GPtrArray *arena;
    Bh__UpkeepReply *reply;
    struct bh_error *error;
    int64_t from_sec, until_sec; /* only backups that were being taken then are of interest */
};

static void *allocate(void *arena, size_t bytes)
{
    return bh_arena_take(arena, 1, bytes);
}

static void leave(void *arena G_GNUC_UNUSED, void *memory G_GNUC_UNUSED)
{
}

static int unpack(struct bh_slice value, GPtrArray *arena, Bh__BackupRecord **record,
                  struct bh_error *error)
{
    *record = bh__backup_record__unpack(&(ProtobufCAllocator){allocate, leave, arena}, value.length,
                                        value.data);
    if (!*record)
        return bh_fail(error, -EBADMSG, "the realm's list of backups is damaged: " BH_STORE_CURE);
    if ((*record)->version > BH_BACKUP_RECORD_VERSION || bh_unknown_fields_found(&(*record)->base))
        return bh_fail(error, -EPROTONOSUPPORT, "a backup has a newer format: upgrade the MDS");
    (*record)->family_count = (uint32_t)(*record)->n_families;
    return 0;
}

static int load(struct call *call, Bh__BackupRecord **record)
{
    uint64_t id = call->request->backup;
    g_autoptr(GBytes) bytes = NULL;
    if (bh_store_get(call->realm->store, BH_STORE_FAMILY_DB, KEY_OF(id), &bytes)) {
        if (bh_records_check(call->realm, call->error))
            return -EIO;
        return bh_fail(call->error, -ENOENT,
                       "the realm has no backup %016" PRIx64 ": see `bulkhead backup list`", id);
    }
    struct bh_slice value;
    value.data = g_bytes_get_data(bytes, &value.length);
    return unpack(value, call->arena, record, call->error);
}

static int save(struct call *call, const Bh__BackupRecord *record)
{
    g_autofree uint8_t *packed = g_malloc(bh__backup_record__get_packed_size(record));
    bh_store_put(call->realm->store, BH_STORE_FAMILY_DB, KEY_OF(record->id),
                 (struct bh_slice){packed, bh__backup_record__pack(record, packed)});
    bh_realm_audit_changing(call->realm);
    return bh_records_commit(call->realm, call->error);
}

/* The record lasts only for the visit. */
typedef int backup_visit(struct call *call, Bh__BackupRecord *record);

struct scan {
    struct call *call;
    backup_visit *visit;
};

static int visit_stored(void *context, struct bh_slice key G_GNUC_UNUSED, struct bh_slice value)
{
    struct scan *scan = context;
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__BackupRecord *record;
    int status = unpack(value, arena, &record, scan->call->error);
    return status ? status : scan->visit(scan->call, record);
}

static int each_backup(struct call *call, backup_visit *visit)
{
    int status =
        bh_store_scan(call->realm->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_BACKUP_KEY),
                      BH_BARE_KEY(BH_BACKUP_KEY + 1), visit_stored, &(struct scan){call, visit});
    return bh_records_check(call->realm, call->error) ? -EIO : status;
}

static int add_summary(struct call *call, Bh__BackupRecord *record)
{
    if (call->reply->n_backups == BH_REALM_MAX_BACKUPS)
        return 0;
    Bh__BackupRecord *summary = bh_arena_take(call->arena, 1, sizeof *summary);
    *summary = *record;
    summary->base.n_unknown_fields = 0;
    summary->n_families = 0;
    summary->host = bh_arena_keep(call->arena, g_strdup(record->host));
    summary->path = bh_arena_keep(call->arena, g_strdup(record->path));
    call->reply->backups[call->reply->n_backups++] = summary;
    return 0;
}

static int list(struct call *call)
{
    if (!call->request->backup)
        return each_backup(call, add_summary);
    call->reply->n_backups = 1;
    return load(call, &call->reply->backups[0]);
}

static int begin(struct call *call)
{
    const Bh__UpkeepRequest *request = call->request;
    if (!request->backup || strlen(request->host) + strlen(request->path) > TEXT_MAX_BYTES)
        return bh_fail(call->error, -EINVAL, "the backup's path is too long: give a shorter one");
    if (call->realm->header->restored)
        return bh_fail(call->error, -EBUSY, BH_UPKEEP_HELD);
    int status = list(call);
    if (status != -ENOENT)
        return status;
    call->reply->n_backups = 0;
    status = each_backup(call, add_summary);
    if (status)
        return status;
    if (call->reply->n_backups == BH_REALM_MAX_BACKUPS)
        return bh_fail(call->error, -ENOSPC, "a realm has at most %d backups: delete one first",
                       BH_REALM_MAX_BACKUPS);

    Bh__BackupRecord record = BH__BACKUP_RECORD__INIT;
    record.version = BH_BACKUP_RECORD_VERSION;
    record.id = request->backup;
    record.created_sec = time(NULL);
    record.expires_sec = record.created_sec + request->life_sec;
    record.host = request->host;
    record.path = request->path;
    record.families =
        bh_arena_take(call->arena, g_hash_table_size(call->realm->ledgers), sizeof(uint64_t));
    for (GTreeNode *at = g_tree_node_first(call->realm->volumes); at; at = g_tree_node_next(at)) {
        const Bh__VolumeRecord *volume = g_tree_node_value(at);
        if (volume == bh_model_ledger(call->realm, volume->family)->volumes->pdata[0])
            record.families[record.n_families++] = volume->family;
    }
    status = save(call, &record);
    return status ? status : list(call);
}

static bool is_alive(const Bh__BackupRecord *record)
{
    return record->state == STATE(COMPLETE) ||
           (record->state == STATE(INCOMPLETE) && time(NULL) < record->expires_sec);
}

static void exclude(Bh__BackupRecord *record, uint64_t family)
{
    size_t kept = 0;
    for (size_t i = 0; i < record->n_families; i++) {
        if (record->families[i] != family)
            record->families[kept++] = record->families[i];
    }
    record->n_families = kept;
}

static int change(struct call *call)
{
    Bh__UpkeepRequest__Verb verb = call->request->verb;
    Bh__BackupRecord *record = NULL;
    int status = load(call, &record);
    if (status == -ENOENT && verb != VERB(FINISH))
        return 0;
    if (status == -ENOENT || (!status && verb == VERB(FINISH) && !is_alive(record)))
        return bh_fail(call->error, -ETIME, BH_UPKEEP_LAPSED, call->request->backup);
    if (status)
        return status;
    if (verb == VERB(FORGET)) {
        bh_store_delete(call->realm->store, BH_STORE_FAMILY_DB, KEY_OF(record->id));
        bh_realm_audit_changing(call->realm);
        return bh_records_commit(call->realm, call->error);
    }
    if (verb == VERB(FINISH) && record->state == STATE(INCOMPLETE))
        record->expires_sec = time(NULL); /* it has nothing that is made later */
    if (verb == VERB(EXCLUDE))
        exclude(record, call->request->family);
    else
        record->state = verb == VERB(FINISH) ? STATE(COMPLETE) : STATE(DELETING);
    return save(call, record);
}

static int resume(struct call *call)
{
    struct bh_realm *realm = call->realm;
    if (!realm->header->restored)
        return 0;
    Bh__RealmRecord header = *realm->header;
    header.restored = false;
    bh_records_put(realm, &header.base);
    bh_realm_audit_changing(realm);
    int status = bh_records_commit(realm, call->error);
    if (status)
        return status;
    bh_log_info("the restored realm is resumed");
    for (GTreeNode *at = g_tree_node_first(realm->storagesets); at; at = g_tree_node_next(at))
        bh_storageset_refresh(realm, g_tree_node_value(at));
    return 0;
}

static int serve_verb(struct call *call, struct bh_readers *readers)
{
    switch (call->request->verb) {
    case VERB(LIST):
        return list(call);
    case VERB(OPEN):
        return bh_readers_open(readers, call->realm->store, 0, NULL, bh_now_ms(),
                               &call->reply->reader, call->error);
    case VERB(READ):
        return bh_readers_read(readers, call->request, bh_now_ms(), call->reply, call->error);
    case VERB(RESUME):
        return resume(call);
    case VERB(BEGIN):
        return begin(call);
    case VERB(FINISH):
    case VERB(CONDEMN):
    case VERB(FORGET):
    case VERB(EXCLUDE):
        return change(call);
    case VERB(RELOCATE):
        return bh_realm_backup_relocate(call->realm, call->request, call->error);
    default:
        return bh_fail(call->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    }
}

int bh_realm_upkeep(struct bh_realm *realm, struct bh_readers *readers,
                    const Bh__UpkeepRequest *request, GPtrArray *arena, Bh__UpkeepReply *reply,
                    struct bh_error *error)
{
    reply->backups = bh_arena_take(arena, BH_REALM_MAX_BACKUPS, sizeof(void *));
    int status = bh_records_check(realm, error);
    if (status == 0)
        status = serve_verb(
            &(struct call){
                .realm = realm, .request = request, .arena = arena, .reply = reply, .error = error},
            readers);
    g_ptr_array_add(arena, reply->piece.data);
    reply->realm = realm->header->id;
    reply->held = realm->header->restored;
    return status;
}

static int refuse_if_pinned(struct call *call, Bh__BackupRecord *record)
{
    exclude(record, call->request->family);
    if (record->n_families == record->family_count || !is_alive(record) ||
        record->expires_sec < call->from_sec || record->created_sec > call->until_sec)
        return 0;
    return bh_fail(call->error, -EBUSY,
                   "backup %016" PRIx64 " pins the volume's data: take the volume out of all "
                   "backups with `bulkhead backup release` first",
                   record->id);
}

int bh_realm_backup_allows_forgetting(struct bh_realm *realm, uint64_t family, int64_t from_sec,
                                      int64_t until_sec, struct bh_error *error)
{
    Bh__UpkeepRequest request = BH__UPKEEP_REQUEST__INIT;
    request.family = family;
    struct call call = {.realm = realm,
                        .request = &request,
                        .error = error,
                        .from_sec = from_sec,
                        .until_sec = until_sec};
    return each_backup(&call, refuse_if_pinned);
}

int bh_realm_backup_allows_delete(struct bh_realm *realm, uint64_t family, struct bh_error *error)
{
    return bh_realm_backup_allows_forgetting(realm, family, INT64_MIN, INT64_MAX, error);
}

int bh_realm_backups_since(struct bh_realm *realm, int64_t since_sec, uint64_t *ids, size_t *count,
                           struct bh_error *error)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__UpkeepReply reply = BH__UPKEEP_REPLY__INIT;
    reply.backups = bh_arena_take(arena, BH_REALM_MAX_BACKUPS, sizeof(void *));
    int status =
        each_backup(&(struct call){.realm = realm, .arena = arena, .reply = &reply, .error = error},
                    add_summary);
    *count = 0;
    for (size_t i = 0; i < reply.n_backups; i++) {
        if (reply.backups[i]->created_sec >= since_sec)
            ids[(*count)++] = reply.backups[i]->id;
    }
    return status;
}
