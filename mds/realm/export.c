/* What the realm tells the MDS that serve its families, and what it takes from them. */
#include "mds/realm/erase.h"

#define REPORT_MAX_FAMILIES 2048
#define REPORT_MAX_MAPS BH_REALM_MAX_STORAGESETS
#define MAPS_MAX_BYTES (1U << 20)     /* exceeded by one map at most */
#define POLICIES_MAX_BYTES (1U << 20) /* likewise */

Bh__VolumeInfo bh_export_family(const struct bh_realm *realm, const Bh__FamilyRecord *family)
{
    Bh__VolumeInfo info = BH__VOLUME_INFO__INIT;
    info.realm = realm->header->id;
    info.family = family->family;
    info.volume = BH_FIRST_VOLUME;
    info.cipher = (Bh__Cipher)family->cipher;
    info.key_reference = family->key_reference;
    return info;
}

static void add_rules(struct bh_realm *realm, const Bh__FamilyReport *report, size_t *policy_bytes,
                      GPtrArray *arena, Bh__FamilyOrders *family)
{
    family->quota = bh_arena_take(arena, 1, sizeof *family->quota);
    pthread_mutex_lock(&realm->lock);
    if (report->served)
        bh_policy_charge(realm, report->family, report->charged_bytes, report->charged_inodes);
    *family->quota = bh_policy_quota(realm, report->family);
    pthread_mutex_unlock(&realm->lock);
    family->policy_serial = bh_policy_serial(realm, report->family);
    if (*policy_bytes >= POLICIES_MAX_BYTES)
        return;
    family->policy.data =
        bh_policy_pack(realm, report->family, report->policy_serial, &family->policy.len);
    g_ptr_array_add(arena, family->policy.data);
    *policy_bytes += family->policy.len;
}

static void add_family(struct bh_realm *realm, const Bh__FamilyReport *report, size_t *policy_bytes,
                       GPtrArray *arena, Bh__MdsOrders *orders)
{
    const struct bh_ledger *ledger = bh_model_ledger(realm, report->family);
    bool deleted = g_hash_table_contains(realm->tombstones, &report->family);
    if (!ledger && !deleted && (uint32_t)report->family > realm->header->last_family)
        return;
    Bh__FamilyOrders *family = bh_arena_message(arena, &bh__family_orders__descriptor);
    family->family = report->family;
    family->deleted = deleted;
    family->abandoned = !ledger && !deleted;
    if (ledger && (report->served || report->wants_volume))
        add_rules(realm, report, policy_bytes, arena, family);
    if (ledger && report->wants_volume) {
        family->volume = bh_arena_take(arena, 1, sizeof *family->volume);
        *family->volume = bh_export_family(realm, ledger->record);
    }
    orders->families[orders->n_families++] = family;
}

static Bh__StorageSetView *view_storageset(const struct bh_realm *realm,
                                           const struct bh_storageset *set, bool with_map,
                                           GPtrArray *arena)
{
    Bh__StorageSetView *view = bh_arena_message(arena, &bh__storage_set_view__descriptor);
    view->id = set->record->id;
    view->key_generation = set->record->key_generation;
    view->key = set->record->key;
    view->capacity_bytes = set->capacity_bytes;
    view->free_bytes = set->free_bytes;
    view->epoch = set->epoch;
    if (!with_map || !set->map)
        return view;
    view->map.data = (uint8_t *)g_bytes_get_data(set->map, &view->map.len);
    view->nodes = bh_arena_take(arena, set->record->n_nodes, sizeof(char *));
    for (size_t i = 0; i < set->record->n_nodes; i++)
        view->nodes[view->n_nodes++] = bh_model_node(realm, set->record->nodes[i])->record->name;
    return view;
}

int bh_realm_mds_report(struct bh_realm *realm, const Bh__MdsReport *report, GPtrArray *arena,
                        Bh__MdsOrders *orders, struct bh_error *error)
{
    if (report->n_families > REPORT_MAX_FAMILIES || report->n_maps > REPORT_MAX_MAPS)
        return bh_fail(error, -E2BIG, "an MDS's report is too long: upgrade every MDS");
    struct bh_realm_link link = bh_realm_link(realm);
    for (size_t i = 0; i < report->n_dead; i++) {
        if (report->dead[i]->chunk)
            link.chunk_died(realm, report->dead[i]->family, report->dead[i]->chunk);
    }
    for (size_t i = 0; i < report->n_sweep; i++)
        link.sweep(realm, report->sweep[i]);
    for (size_t i = 0; i < report->n_untidy; i++)
        link.untidy(realm, report->untidy[i]);

    orders->erasures = bh_realm_erase_mds_orders(realm, report->erasures, arena);
    orders->realm = realm->header->id;
    orders->families = bh_arena_take(arena, report->n_families, sizeof(void *));
    size_t policy_bytes = 0;
    for (size_t i = 0; i < report->n_families; i++)
        add_family(realm, report->families[i], &policy_bytes, arena, orders);
    orders->storagesets = bh_arena_take(arena, report->n_maps, sizeof(void *));
    size_t map_bytes = 0;
    for (size_t i = 0; i < report->n_maps; i++) {
        const Bh__KnownMap *known = report->maps[i];
        const struct bh_storageset *set =
            bh_model_storageset_of(realm, (uint64_t)known->storageset << 32);
        if (!set)
            continue;
        Bh__StorageSetView *view = view_storageset(
            realm, set, set->epoch != known->epoch && map_bytes < MAPS_MAX_BYTES, arena);
        map_bytes += protobuf_c_message_get_packed_size(&view->base);
        orders->storagesets[orders->n_storagesets++] = view;
    }
    return 0;
}

bool bh_realm_deleted(struct bh_realm *realm, uint64_t family)
{
    pthread_mutex_lock(&realm->lock);
    bool deleted = g_hash_table_contains(realm->tombstones, &family);
    pthread_mutex_unlock(&realm->lock);
    return deleted;
}

bool bh_realm_current(struct bh_realm *realm)
{
    if (!realm->loan)
        return true;
    /* The model has only what was released, so only the lease is in question. */
    struct bh_loan_ticket ticket = {0, bh_loan_ticket(realm->loan).decided_ms};
    return bh_loan_released(realm->loan, ticket, NULL, NULL);
}

bool bh_realm_confirm(struct bh_realm *realm)
{
    return !realm->loan || bh_loan_wait(realm->loan, bh_loan_ticket(realm->loan));
}
