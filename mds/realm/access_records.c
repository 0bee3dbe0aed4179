/* Users and tokens, in the store and in memory. A key is the letter, a kind, and a name or id. */
#include "mds/realm/access_office.h"

#include "common/unknown_fields.h"
#include "mds/store/store.h"

#include <string.h>

#define USER_KIND 'u'
#define TOKEN_KIND 't'

static GString *key_of(char kind, const char *name)
{
    GString *key = g_string_new(NULL);
    g_string_printf(key, "%c%c%s", BH_ACCESS_LETTER, kind, name);
    return key;
}

static guint hash_digest(const void *digest)
{
    guint hash;
    memcpy(&hash, digest, sizeof(hash));
    return hash;
}

static gboolean equal_digests(const void *one, const void *other)
{
    return sodium_memcmp(one, other, BH_ACCESS_DIGEST_BYTES) == 0;
}

static int compare_names(const void *one, const void *other, void *context G_GNUC_UNUSED)
{
    return strcmp(one, other);
}

static void free_record(void *record)
{
    protobuf_c_message_free_unpacked(record, NULL);
}

static void note_expiry(struct bh_access *access, int64_t expires_sec)
{
    if (expires_sec != 0)
        access->expiry_sec = MIN(access->expiry_sec, expires_sec);
}

static void drop_user(struct bh_access *access, const char *name)
{
    const Bh__UserRecord *record = g_tree_lookup(access->users, name);
    for (size_t i = 0; record && i < record->n_logins; i++)
        g_hash_table_remove(access->logins, record->logins[i]->digest.data);
    g_tree_remove(access->users, name);
}

static void keep_user(struct bh_access *access, Bh__UserRecord *record)
{
    drop_user(access, record->user->name);
    g_tree_insert(access->users, record->user->name, record);
    note_expiry(access, record->user->expires_sec);
    for (size_t i = 0; i < record->n_logins; i++) {
        g_hash_table_replace(access->logins, record->logins[i]->digest.data, record);
        note_expiry(access, record->logins[i]->expires_sec);
    }
}

static void keep_token(struct bh_access *access, Bh__TokenRecord *record)
{
    g_tree_replace(access->tokens, record->token->id, record);
    note_expiry(access, record->token->expires_sec);
}

/* Gives what a restart would read. */
static void *store(struct bh_realm *realm, char kind, const char *name,
                   const ProtobufCMessage *record)
{
    g_autoptr(GString) key = key_of(kind, name);
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(record));
    size_t length = protobuf_c_message_pack(record, packed);
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key->str, key->len},
                 (struct bh_slice){packed, length});
    void *copy = protobuf_c_message_unpack(record->descriptor, NULL, length, packed);
    bh_assert(copy);
    return copy;
}

static void unstore(struct bh_realm *realm, char kind, const char *name)
{
    g_autoptr(GString) key = key_of(kind, name);
    bh_store_delete(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key->str, key->len});
}

void bh_access_put_user(struct bh_realm *realm, const Bh__UserRecord *record)
{
    keep_user(realm->access, store(realm, USER_KIND, record->user->name, &record->base));
}

void bh_access_put_token(struct bh_realm *realm, const Bh__TokenRecord *record)
{
    keep_token(realm->access, store(realm, TOKEN_KIND, record->token->id, &record->base));
}

/* A tree cannot be changed while it is walked. */
static GPtrArray *records_of(GTree *tree)
{
    GPtrArray *records = g_ptr_array_sized_new((guint)g_tree_nnodes(tree));
    for (GTreeNode *at = g_tree_node_first(tree); at; at = g_tree_node_next(at))
        g_ptr_array_add(records, g_tree_node_value(at));
    return records;
}

size_t bh_access_remove_users(struct bh_realm *realm, bh_user_test *test, const void *context)
{
    g_autoptr(GPtrArray) records = records_of(realm->access->users);
    size_t removed = 0;
    for (guint i = 0; i < records->len; i++) {
        const Bh__UserRecord *record = records->pdata[i];
        if (!test(record, context))
            continue;
        unstore(realm, USER_KIND, record->user->name);
        drop_user(realm->access, record->user->name);
        removed++;
    }
    return removed;
}

size_t bh_access_remove_tokens(struct bh_realm *realm, bh_token_test *test, const void *context)
{
    g_autoptr(GPtrArray) records = records_of(realm->access->tokens);
    size_t removed = 0;
    for (guint i = 0; i < records->len; i++) {
        const Bh__TokenRecord *record = records->pdata[i];
        if (!test(record, context))
            continue;
        unstore(realm, TOKEN_KIND, record->token->id);
        g_tree_remove(realm->access->tokens, record->token->id);
        removed++;
    }
    return removed;
}

static bool user_has_expired(const Bh__UserRecord *record, const void *now_sec)
{
    return bh_access_is_past(record->user->expires_sec, *(const int64_t *)now_sec);
}

static bool token_has_expired(const Bh__TokenRecord *record, const void *now_sec)
{
    return bh_access_is_past(record->token->expires_sec, *(const int64_t *)now_sec);
}

static void sweep_logins(struct bh_realm *realm, const Bh__UserRecord *record, int64_t now_sec)
{
    g_autofree Bh__LoginRecord **logins = g_new(Bh__LoginRecord *, record->n_logins + 1);
    Bh__UserRecord swept = *record;
    swept.logins = logins;
    swept.n_logins = 0;
    for (size_t i = 0; i < record->n_logins; i++) {
        if (bh_access_is_past(record->logins[i]->expires_sec, now_sec))
            continue;
        logins[swept.n_logins++] = record->logins[i];
        note_expiry(realm->access, record->logins[i]->expires_sec);
    }
    note_expiry(realm->access, record->user->expires_sec);
    if (swept.n_logins < record->n_logins)
        bh_access_put_user(realm, &swept);
}

void bh_access_sweep(struct bh_realm *realm, int64_t now_sec)
{
    struct bh_access *access = realm->access;
    bh_access_remove_users(realm, user_has_expired, &now_sec);
    bh_access_remove_tokens(realm, token_has_expired, &now_sec);
    access->swept_sec = now_sec;
    access->expiry_sec = INT64_MAX;
    g_autoptr(GPtrArray) users = records_of(access->users);
    for (guint i = 0; i < users->len; i++)
        sweep_logins(realm, users->pdata[i], now_sec);
    for (GTreeNode *at = g_tree_node_first(access->tokens); at; at = g_tree_node_next(at))
        note_expiry(access, ((const Bh__TokenRecord *)g_tree_node_value(at))->token->expires_sec);
}

const Bh__UserRecord *bh_access_user(const struct bh_access_call *call, const char *name)
{
    const Bh__UserRecord *record = g_tree_lookup(call->access->users, name);
    return record && !user_has_expired(record, &call->now_sec) ? record : NULL;
}

const Bh__TokenRecord *bh_access_token(const struct bh_access_call *call, const char *id)
{
    const Bh__TokenRecord *record = g_tree_lookup(call->access->tokens, id);
    return record && !token_has_expired(record, &call->now_sec) ? record : NULL;
}

char *bh_access_token_id(const struct bh_access_call *call)
{
    ProtobufCBinaryData digest = call->request->digest;
    return sodium_bin2hex(bh_arena_take(call->arena, BH_ACCESS_ID_DIGITS + 1, 1),
                          BH_ACCESS_ID_DIGITS + 1, digest.data,
                          MIN(digest.len, BH_ACCESS_ID_DIGITS / 2));
}

const Bh__TokenRecord *bh_access_token_by_digest(const struct bh_access_call *call)
{
    const Bh__TokenRecord *record = bh_access_token(call, bh_access_token_id(call));
    return record && bh_access_same_digest(record->digest, call->request->digest) ? record : NULL;
}

const Bh__LoginRecord *bh_access_login_by_digest(const struct bh_access_call *call,
                                                 const Bh__UserRecord **user)
{
    ProtobufCBinaryData digest = call->request->digest;
    if (digest.len != BH_ACCESS_DIGEST_BYTES)
        return NULL;
    *user = g_hash_table_lookup(call->access->logins, digest.data);
    for (size_t i = 0; *user && i < (*user)->n_logins; i++) {
        const Bh__LoginRecord *login = (*user)->logins[i];
        if (bh_access_same_digest(login->digest, digest))
            return bh_access_is_past(login->expires_sec, call->now_sec) ? NULL : login;
    }
    return NULL;
}

static bool is_keyed_by(struct bh_slice key, const char *name)
{
    return key.length == 2 + strlen(name) &&
           memcmp((const char *)key.data + 2, name, key.length - 2) == 0;
}

static int check_user(const Bh__UserRecord *record, struct bh_slice key)
{
    if (record->version > BH_ACCESS_VERSION || bh_unknown_fields_found(&record->base))
        return -EPROTONOSUPPORT;
    bool sound = record->user && is_keyed_by(key, record->user->name) &&
                 record->recovery_digests.len % BH_ACCESS_DIGEST_BYTES == 0;
    for (size_t i = 0; i < record->n_logins; i++)
        sound &= record->logins[i]->digest.len == BH_ACCESS_DIGEST_BYTES;
    return sound ? 0 : -EBADMSG;
}

static int check_token(const Bh__TokenRecord *record, struct bh_slice key)
{
    if (record->version > BH_ACCESS_VERSION || bh_unknown_fields_found(&record->base))
        return -EPROTONOSUPPORT;
    return record->token && is_keyed_by(key, record->token->id) ? 0 : -EBADMSG;
}

static int load_record(void *access, struct bh_slice key, struct bh_slice value)
{
    char kind = key.length > 1 ? ((const char *)key.data)[1] : '\0';
    if (kind != USER_KIND && kind != TOKEN_KIND)
        return -EPROTONOSUPPORT;
    bool is_user = kind == USER_KIND;
    void *record = protobuf_c_message_unpack(is_user ? &bh__user_record__descriptor
                                                     : &bh__token_record__descriptor,
                                             NULL, value.length, value.data);
    if (!record)
        return -EBADMSG;
    int status = is_user ? check_user(record, key) : check_token(record, key);
    if (status < 0)
        free_record(record);
    else if (is_user)
        keep_user(access, record);
    else
        keep_token(access, record);
    return status;
}

int bh_access_load(struct bh_realm *realm, struct bh_error *error)
{
    struct bh_access *access = realm->access = g_new0(struct bh_access, 1);
    access->users = g_tree_new_full(compare_names, NULL, NULL, free_record);
    access->tokens = g_tree_new_full(compare_names, NULL, NULL, free_record);
    access->logins = g_hash_table_new(hash_digest, equal_digests);
    access->throttle = bh_throttle_new();
    access->expiry_sec = INT64_MAX;
    const char bounds[] = {BH_ACCESS_LETTER, BH_ACCESS_LETTER + 1};
    int status = bh_store_scan(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){bounds, 1},
                               (struct bh_slice){bounds + 1, 1}, load_record, access);
    if (status == -EPROTONOSUPPORT)
        return bh_fail(error, status,
                       "the realm's users and tokens have a newer format: upgrade bulkhead-mds");
    if (status < 0)
        return bh_fail(error, status, "the realm's users and tokens are damaged: " BH_STORE_CURE);
    return 0;
}

void bh_access_unload(struct bh_realm *realm)
{
    struct bh_access *access = g_steal_pointer(&realm->access);
    g_hash_table_unref(access->logins);
    g_tree_unref(access->users);
    g_tree_unref(access->tokens);
    g_free(access->throttle);
    g_free(access);
}
