/* The realm's records in its store: loading them at start, and changing them. */
#include "mds/realm/office.h"

#include "common/log.h"
#include "common/unknown_fields.h"
#include "mds/realm/activity.h"
#include "mds/realm/metering.h"
#include "mds/store/store.h"

#include <sodium.h>
#include <string.h>

/* In the order of loading: a record refers only to kinds before its own. */
static const struct kind {
    char letter;
    const ProtobufCMessageDescriptor *type;
    const char *key_fields[3]; /* numbers, or a string; none if there is only one such record */
} kinds[] = {
    {'H', &bh__realm_record__descriptor, {NULL}},
    {'N', &bh__node_record__descriptor, {"id"}},
    {'R', &bh__receipt_record__descriptor, {"slot"}},
    {'S', &bh__storage_set_record__descriptor, {"id"}},
    {'T', &bh__tenant_record__descriptor, {"name"}},
    {'F', &bh__family_record__descriptor, {"family"}},
    {'V', &bh__volume_record__descriptor, {"family", "volume"}},
    {'X', &bh__tombstone_record__descriptor, {"family"}},
};

const struct bh_office *const bh_offices[] = {&bh_audit_office,
                                              &bh_access_office,
                                              &bh_network_office,
                                              &bh_erase_office,
                                              &bh_metering_office,
                                              &bh_activity_office,
                                              NULL};

struct step {
    ProtobufCMessage *record;
    bool remove;
};

static GString *append_field(GString *key, const ProtobufCMessage *record, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(record->descriptor, name);
    const void *value = (const char *)record + field->offset;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return g_string_append(key, *(char *const *)value);
    uint64_t number =
        GUINT64_TO_BE(field->type == PROTOBUF_C_TYPE_UINT32 ? *(const uint32_t *)value
                                                            : *(const uint64_t *)value);
    return g_string_append_len(key, (const char *)&number, sizeof(number));
}

static GString *key_of(const ProtobufCMessage *record)
{
    const struct kind *kind = kinds;
    while (kind->type != record->descriptor) {
        kind++;
        bh_assert(kind < kinds + G_N_ELEMENTS(kinds));
    }
    GString *key = g_string_new_len(&kind->letter, 1);
    for (const char *const *name = kind->key_fields; *name; name++)
        key = append_field(key, record, *name);
    return key;
}

/* The model gets what a restart would read: the record, packed and unpacked again. */
static void add_step(struct bh_realm *realm, const ProtobufCMessage *record, bool remove)
{
    g_autoptr(GString) key = key_of(record);
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(record) + 1);
    size_t length = protobuf_c_message_pack(record, packed);
    struct step step = {protobuf_c_message_unpack(record->descriptor, NULL, length, packed),
                        remove};
    bh_assert(step.record);
    g_array_append_val(realm->change, step);
    struct bh_slice key_slice = {key->str, key->len};
    if (remove)
        bh_store_delete(realm->store, BH_STORE_FAMILY_DB, key_slice);
    else
        bh_store_put(realm->store, BH_STORE_FAMILY_DB, key_slice,
                     (struct bh_slice){packed, length});
    bh_realm_metering_follow(realm, record, remove);
}

void bh_records_put(struct bh_realm *realm, const ProtobufCMessage *record)
{
    add_step(realm, record, false);
}

void bh_records_delete(struct bh_realm *realm, const ProtobufCMessage *record)
{
    add_step(realm, record, true);
}

int bh_records_check(const struct bh_realm *realm, struct bh_error *error)
{
    const char *failure = bh_store_failure(realm->store);
    if (!failure)
        return 0;
    return bh_fail(
        error, -EIO,
        "the MDS cannot store the realm's records (%s): see to its disk, then restart it", failure);
}

int bh_records_commit(struct bh_realm *realm, struct bh_error *error)
{
    bh_store_commit(realm->store);
    int status = bh_store_sync(realm->store);
    pthread_mutex_lock(&realm->lock);
    for (guint i = 0; i < realm->change->len; i++) {
        struct step *step = &g_array_index(realm->change, struct step, i);
        if (status == 0 && step->remove)
            bh_model_remove(realm, step->record);
        if (status == 0 && !step->remove)
            bh_assert(bh_model_put(realm, step->record));
        else
            protobuf_c_message_free_unpacked(step->record, NULL);
    }
    pthread_mutex_unlock(&realm->lock);
    g_array_set_size(realm->change, 0);
    if (status < 0 && bh_records_check(realm, error) == 0)
        bh_error_set(error, "another MDS has taken over the realm: try again");
    return status;
}

static bool is_newer(const ProtobufCMessage *record)
{
    return bh_unknown_fields_found(record) ||
           (record->descriptor == &bh__realm_record__descriptor &&
            ((const Bh__RealmRecord *)record)->version > BH_REALM_VERSION);
}

static int load_record(void *context, struct bh_slice key, struct bh_slice value)
{
    ProtobufCMessage *record = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (kinds[i].letter == *(const char *)key.data)
            record = protobuf_c_message_unpack(kinds[i].type, NULL, value.length, value.data);
    }
    if (!record)
        return -EBADMSG;
    g_autoptr(GString) expected = key_of(record);
    int status = 0;
    if (expected->len != key.length || memcmp(expected->str, key.data, key.length) != 0)
        status = -EBADMSG;
    else if (is_newer(record))
        status = -EPROTONOSUPPORT;
    if (status == 0)
        return bh_model_put(context, record) ? 0 : -EBADMSG;
    protobuf_c_message_free_unpacked(record, NULL);
    return status;
}

/* Letter by letter, since the offices and backup.c keep theirs outside the model. */
static int load_records(struct bh_realm *realm)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < G_N_ELEMENTS(kinds); i++) {
        const char bounds[] = {kinds[i].letter, (char)(kinds[i].letter + 1)};
        status = bh_store_scan(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){bounds, 1},
                               (struct bh_slice){bounds + 1, 1}, load_record, realm);
    }
    return status == 0 && bh_model_has_empty_family(realm) ? -EBADMSG : status;
}

static int load(struct bh_realm *realm, const char *directory, bool may_create,
                struct bh_error *error)
{
    int status = realm->loan ? 0 : bh_store_open(realm->pool, directory, &realm->store, error);
    if (status == -ENOENT && may_create)
        return bh_store_create(realm->pool, directory, 0, &realm->store, error);
    if (status < 0 && status != -ENOENT)
        return status;
    if (status == 0)
        status = load_records(realm);
    if (status == -EPROTONOSUPPORT)
        return bh_fail(error, status, "%s has a newer format: upgrade bulkhead-mds", directory);
    if (status == -ENOENT || (status == 0 && !realm->header && !may_create))
        return bh_fail(
            error, -ENOENT,
            "the realm's records are missing from %s, though it has volumes: " BH_STORE_CURE,
            directory);
    if (status < 0)
        return bh_fail(error, status, "the realm's records in %s are damaged: " BH_STORE_CURE,
                       directory);
    return 0;
}

static int count_start(struct bh_realm *realm, struct bh_error *error)
{
    uint8_t id[BH_REALM_ID_BYTES];
    Bh__RealmRecord header = BH__REALM_RECORD__INIT;
    if (realm->header) {
        header = *realm->header;
    } else {
        randombytes_buf(id, sizeof(id));
        header.version = BH_REALM_VERSION;
        header.id = (ProtobufCBinaryData){sizeof(id), id};
        bh_log_info("starting a new realm");
    }
    header.starts++;
    bh_records_put(realm, &header.base);
    return bh_records_commit(realm, error);
}

static int start(struct bh_realm *made, const char *directory, bool may_create,
                 struct bh_realm **realm, struct bh_error *error)
{
    made->change = g_array_new(FALSE, FALSE, sizeof(struct step));
    int status = load(made, directory, may_create, error);
    if (status == 0)
        status = count_start(made, error);
    while (status == 0 && bh_offices[made->open_offices])
        status = bh_offices[made->open_offices++]->open(made, error);
    if (status < 0) {
        bh_realm_close(made);
        return status;
    }
    for (GTreeNode *at = g_tree_node_first(made->nodes); at; at = g_tree_node_next(at))
        ((struct bh_node *)g_tree_node_value(at))->awaited = true;
    for (GTreeNode *at = g_tree_node_first(made->storagesets); at; at = g_tree_node_next(at))
        bh_storageset_refresh(made, g_tree_node_value(at));
    *realm = made;
    return 0;
}

int bh_realm_open(const char *directory, bool may_create, const struct bh_authority *authority,
                  struct bh_realm **realm, struct bh_error *error)
{
    struct bh_realm *made = bh_model_new();
    made->authority = authority;
    made->pool = bh_store_pool_new(2);
    return start(made, directory, may_create, realm, error);
}

int bh_realm_borrow(struct bh_loan *loan, const char *directory,
                    const struct bh_authority *authority, struct bh_realm **realm,
                    struct bh_error *error)
{
    struct bh_realm *made = bh_model_new();
    made->authority = authority;
    made->loan = loan;
    made->store = bh_loan_store(loan, true);
    return start(made, directory, false, realm, error);
}

void bh_realm_close(struct bh_realm *realm)
{
    if (!realm)
        return;
    while (realm->open_offices)
        bh_offices[--realm->open_offices]->close(realm);
    if (realm->families && !realm->loan) /* it has started, so the store is of this version */
        bh_store_empty_log(realm->store);
    if (!realm->loan)
        bh_store_close(realm->store);
    bh_store_pool_free(realm->pool);
    g_array_unref(realm->change);
    bh_model_free(realm);
}
