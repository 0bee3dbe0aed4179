/* Erasures in the realm's store, and the open ones in memory. Keys: docs/internals/realm.md. */
#include "mds/realm/erase_state.h"

#include "common/log.h"
#include "common/order.h"
#include "common/unknown_fields.h"
#include "mds/realm/audit.h"
#include "mds/store/store.h"

#include <inttypes.h>

#define RECORDS "Er"
#define NAMES "En"
#define FLOORS "Et"
#define DOOMED_KEYS "Ek"
/* Twice a capability's life. The last MDS to stop serving a family may just have issued one. */
#define BARRED_SEC 7200

static struct bh_slice slice_of(const char *text)
{
    return (struct bh_slice){text, strlen(text)};
}

char *bh_erasure_id(uint64_t family, GPtrArray *arena)
{
    return bh_arena_keep(arena, g_strdup_printf("%016" PRIx64, family));
}

char *bh_erasure_text(const char *text, GPtrArray *arena)
{
    char *valid = g_utf8_make_valid(text, (gssize)strnlen(text, BH_ERASURE_DETAIL_BYTES));
    bh_log_flatten(valid);
    return bh_arena_keep(arena, valid);
}

bool bh_erasure_awaits_servers(const Bh__ErasureRecord *record)
{
    for (size_t i = 0; i < record->n_servers; i++) {
        if (!record->servers[i]->verified_sec && !record->servers[i]->removed)
            return true;
    }
    return record->n_servers == 0;
}

bool bh_erasure_key_is_settled(const Bh__ErasureKey *key)
{
    return key->outcome == BH__ERASURE_KEY__OUTCOME__DESTROYED ||
           key->outcome == BH__ERASURE_KEY__OUTCOME__ABSENT ||
           key->outcome == BH__ERASURE_KEY__OUTCOME__KEPT;
}

static bool is_complete(const Bh__ErasureRecord *record)
{
    bool complete = record->n_servers > 0;
    for (size_t i = 0; i < record->n_servers; i++)
        complete &= record->servers[i]->verified_sec != 0;
    for (size_t i = 0; i < record->n_targets; i++)
        complete &= record->targets[i]->verified_sec != 0;
    for (size_t i = 0; i < record->n_keys; i++)
        complete &= bh_erasure_key_is_settled(record->keys[i]);
    return complete;
}

static bool needs_orders(const struct bh_realm *realm, const Bh__ErasureRecord *record)
{
    if (time(NULL) - BARRED_SEC < record->changed_sec || bh_erasure_awaits_servers(record))
        return true;
    for (size_t i = 0; i < record->n_targets; i++) {
        if (!record->targets[i]->verified_sec && bh_model_target(realm, record->targets[i]->target))
            return true;
    }
    return false;
}

static void free_open(void *pointer)
{
    struct bh_open_erasure *open = pointer;
    bh__erasure_record__free_unpacked(open->record, NULL);
    g_hash_table_unref(open->nodes);
    g_free(open);
}

static void hold_open(struct bh_realm *realm, struct bh_slice packed)
{
    struct bh_open_erasure *open = g_new(struct bh_open_erasure, 1);
    open->record = bh__erasure_record__unpack(NULL, packed.length, packed.data);
    bh_assert(open->record);
    open->nodes = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (size_t i = 0; i < open->record->n_targets; i++) {
        if (!open->record->targets[i]->verified_sec)
            g_hash_table_add(open->nodes, &open->record->targets[i]->node);
    }
    g_tree_replace(realm->erasures->open, &open->record->family, open);
}

static void *allocate(void *arena, size_t bytes)
{
    return bh_arena_take(arena, 1, bytes ? bytes : 1);
}

static void leave(void *arena G_GNUC_UNUSED, void *memory G_GNUC_UNUSED)
{
}

/* A record is a warrant to delete, so it counts only beside its tombstone. */
static int unpack(const struct bh_realm *realm, struct bh_slice value, GPtrArray *arena,
                  Bh__ErasureRecord **record, struct bh_error *error)
{
    *record = bh__erasure_record__unpack(&(ProtobufCAllocator){allocate, leave, arena},
                                         value.length, value.data);
    if (*record &&
        ((*record)->version > BH_ERASURE_VERSION || bh_unknown_fields_found(&(*record)->base)))
        return bh_fail(error, -EPROTONOSUPPORT, "an erasure has a newer format: upgrade the MDS");
    if (!*record || !g_hash_table_contains(realm->tombstones, &(*record)->family))
        return bh_fail(error, -EBADMSG, "the realm's list of erasures is damaged: " BH_STORE_CURE);
    return 0;
}

int bh_erasure_load(struct bh_realm *realm, uint64_t family, GPtrArray *arena,
                    Bh__ErasureRecord **record, struct bh_error *error)
{
    if (!g_hash_table_contains(realm->tombstones, &family))
        return -ENOENT;
    g_autofree char *key = g_strdup_printf(RECORDS "%016" PRIx64, family);
    g_autoptr(GBytes) bytes = NULL;
    if (bh_store_get(realm->store, BH_STORE_FAMILY_DB, slice_of(key), &bytes))
        return bh_records_check(realm, error) ? -EIO : -ENOENT;
    struct bh_slice value;
    value.data = g_bytes_get_data(bytes, &value.length);
    return unpack(realm, value, arena, record, error);
}

void bh_erasure_audit(struct bh_realm *realm, const Bh__ErasureRecord *record, Bh__Actor *actor,
                      const char *action, const char *detail)
{
    g_autofree char *subject = g_strdup_printf("%016" PRIx64, record->family);
    Bh__AuditEvent event = BH__AUDIT_EVENT__INIT;
    event.actor = actor;
    event.action = (char *)action;
    event.subject = subject;
    if (!bh_erasure_is_bygone(realm, record->tenant, record->family)) {
        event.tenant = record->tenant;
        event.volume = record->volume;
    }
    event.details = (char **)&detail;
    event.n_details = detail != NULL;
    bh_realm_audit_stage(realm, &event);
}

static char *doomed_key(const char *reference, const char *end)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, reference, -1);
    return g_strconcat(DOOMED_KEYS, digest, end, NULL);
}

static void index_keys(struct bh_realm *realm, const Bh__ErasureRecord *record)
{
    g_autofree char *id = g_strdup_printf("%016" PRIx64, record->family);
    for (size_t i = 0; i < record->n_keys; i++) {
        g_autofree char *key = doomed_key(record->keys[i]->reference, id);
        if (bh_erasure_key_is_settled(record->keys[i]))
            bh_store_delete(realm->store, BH_STORE_FAMILY_DB, slice_of(key));
        else
            bh_store_put(realm->store, BH_STORE_FAMILY_DB, slice_of(key), slice_of(""));
    }
}

static int note_found(void *found, struct bh_slice key G_GNUC_UNUSED,
                      struct bh_slice value G_GNUC_UNUSED)
{
    *(bool *)found = true;
    return 0;
}

bool bh_realm_erase_awaits_key(struct bh_realm *realm, const char *reference)
{
    g_autofree char *from = doomed_key(reference, "");
    g_autofree char *to = doomed_key(reference, "g");
    bool found = false;
    int status = bh_store_scan(realm->store, BH_STORE_FAMILY_DB, slice_of(from), slice_of(to),
                               note_found, &found);
    return status < 0 || found;
}

int bh_erasure_save(struct bh_realm *realm, Bh__ErasureRecord *record, struct bh_error *error)
{
    record->changed_sec = time(NULL);
    bool complete = is_complete(record);
    if (complete && !record->completed_sec)
        bh_erasure_audit(realm, record, NULL, "erasure.complete", NULL);
    if (!complete || !record->completed_sec)
        record->completed_sec = complete ? record->changed_sec : 0;

    g_autofree char *key = g_strdup_printf(RECORDS "%016" PRIx64, record->family);
    g_autofree char *name =
        g_strdup_printf(NAMES "%s/%s/%016" PRIx64, record->tenant, record->volume, record->family);
    g_autofree uint8_t *packed = g_malloc(bh__erasure_record__get_packed_size(record));
    struct bh_slice value = {packed, bh__erasure_record__pack(record, packed)};
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, slice_of(key), value);
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, slice_of(name), slice_of(""));
    index_keys(realm, record);
    int status = bh_records_commit(realm, error);
    if (status == 0)
        hold_open(realm, value);
    return status;
}

void bh_realm_erase_forget(struct bh_realm *realm, const char *tenant)
{
    g_autofree char *key = g_strconcat(FLOORS, tenant, NULL);
    uint32_t floor = GUINT32_TO_BE(realm->header->last_family);
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, slice_of(key),
                 (struct bh_slice){&floor, sizeof floor});
}

bool bh_erasure_is_bygone(struct bh_realm *realm, const char *tenant, uint64_t family)
{
    g_autofree char *key = g_strconcat(FLOORS, tenant, NULL);
    g_autoptr(GBytes) bytes = NULL;
    int status = bh_store_get(realm->store, BH_STORE_FAMILY_DB, slice_of(key), &bytes);
    uint32_t floor;
    if (status < 0 || g_bytes_get_size(bytes) != sizeof floor)
        return status != -ENOENT;
    memcpy(&floor, g_bytes_get_data(bytes, NULL), sizeof floor);
    return (uint32_t)family <= GUINT32_FROM_BE(floor);
}

struct walk {
    bh_erasure_visit *visit;
    void *context;
};

static int visit_name(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    const struct walk *walk = context;
    g_autofree char *text = g_strndup(key.data, key.length);
    const char *id = strrchr(text, '/');
    return id ? walk->visit(walk->context, text + strlen(NAMES), g_ascii_strtoull(id + 1, NULL, 16))
              : 0;
}

int bh_erasures_each(struct bh_realm *realm, const char *prefix, const char *after,
                     bh_erasure_visit *visit, void *context)
{
    /* Names are ASCII, and have no byte as low as a space. */
    g_autofree char *from =
        g_strconcat(NAMES, strcmp(after, prefix) > 0 ? after : prefix, " ", NULL);
    g_autofree char *to = g_strconcat(NAMES, prefix, "\x7f", NULL);
    return strcmp(from, to) >= 0
               ? 0
               : bh_store_scan(realm->store, BH_STORE_FAMILY_DB, slice_of(from), slice_of(to),
                               visit_name, &(struct walk){visit, context});
}

struct loading {
    struct bh_realm *realm;
    struct bh_error *error;
};

static int visit_record(void *context, struct bh_slice key G_GNUC_UNUSED, struct bh_slice value)
{
    const struct loading *loading = context;
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__ErasureRecord *record;
    int status = unpack(loading->realm, value, arena, &record, loading->error);
    if (status == 0 && needs_orders(loading->realm, record))
        hold_open(loading->realm, value);
    return status;
}

static int compare_families(const void *first, const void *second, void *unused G_GNUC_UNUSED)
{
    return bh_compare_u64(first, second);
}

int bh_erasures_open(struct bh_realm *realm, struct bh_error *error)
{
    realm->erasures = g_new0(struct bh_erasures, 1);
    realm->erasures->open = g_tree_new_full(compare_families, NULL, NULL, free_open);
    int status =
        bh_store_scan(realm->store, BH_STORE_FAMILY_DB, slice_of(RECORDS), slice_of(RECORDS "g"),
                      visit_record, &(struct loading){realm, error});
    return bh_records_check(realm, error) ? -EIO : status;
}

void bh_erasures_close(struct bh_realm *realm)
{
    g_tree_unref(realm->erasures->open);
    g_clear_pointer(&realm->erasures, g_free);
}

void bh_erasures_prune(struct bh_realm *realm)
{
    GTree *tree = realm->erasures->open;
    for (GTreeNode *at = g_tree_node_first(tree); at;) {
        const struct bh_open_erasure *open = g_tree_node_value(at);
        uint64_t family = open->record->family;
        if (!needs_orders(realm, open->record))
            g_tree_remove(tree, &family);
        at = g_tree_upper_bound(tree, &family);
    }
}
