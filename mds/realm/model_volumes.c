/* Families and their volumes in the model. */
#include "mds/realm/model.h"

#include "mds/qos/rates.h"
#include "mds/realm/name.h"

#include <string.h>

static char *volume_key(const char *tenant, const char *name)
{
    return g_strconcat(tenant, "/", name, NULL);
}

struct bh_ledger *bh_model_ledger(const struct bh_realm *realm, uint64_t family)
{
    return g_hash_table_lookup(realm->ledgers, &family);
}

Bh__VolumeRecord *bh_model_volume(const struct bh_realm *realm, const char *tenant,
                                  const char *name)
{
    g_autofree char *key = volume_key(tenant, name);
    return g_tree_lookup(realm->volumes, key);
}

Bh__VolumeRecord *bh_ledger_volume(const struct bh_ledger *ledger, uint64_t id)
{
    for (guint i = 0; ledger && i < ledger->volumes->len; i++) {
        Bh__VolumeRecord *volume = ledger->volumes->pdata[i];
        if (volume->volume == id)
            return volume;
    }
    return NULL;
}

size_t bh_ledger_credential_count(const struct bh_ledger *ledger)
{
    size_t count = 0;
    for (guint i = 0; i < ledger->volumes->len; i++)
        count += ((const Bh__VolumeRecord *)ledger->volumes->pdata[i])->n_credentials;
    return count;
}

Bh__Credential *bh_volume_credential(const Bh__VolumeRecord *volume, uint64_t id)
{
    for (size_t i = 0; volume && i < volume->n_credentials; i++) {
        if (volume->credentials[i]->id == id)
            return volume->credentials[i];
    }
    return NULL;
}

Bh__VolumeRecord *bh_model_volume_opened_by(const struct bh_realm *realm, struct bh_mount_name name)
{
    const struct bh_ledger *ledger = bh_model_ledger(realm, name.family);
    for (guint i = 0; ledger && i < ledger->volumes->len; i++) {
        if (bh_volume_credential(ledger->volumes->pdata[i], name.credential))
            return ledger->volumes->pdata[i];
    }
    return NULL;
}

void bh_ledger_free(void *pointer)
{
    struct bh_ledger *ledger = pointer;
    bh__family_record__free_unpacked(ledger->record, NULL);
    g_ptr_array_unref(ledger->volumes);
    g_free(ledger);
}

bool bh_model_put_family(struct bh_realm *realm, Bh__FamilyRecord *record)
{
    struct bh_tenant *tenant = g_tree_lookup(realm->tenants, record->tenant);
    struct bh_ledger *ledger = bh_model_ledger(realm, record->family);
    if (!tenant || (ledger && ledger->tenant != tenant) ||
        !bh_model_storageset_of(realm, record->family) ||
        !bh_id_given_out((uint32_t)record->family, realm->header->last_family) ||
        record->cipher > BH__CIPHER__NO_CIPHER ||
        g_hash_table_contains(realm->tombstones, &record->family))
        return false;
    if (!ledger) {
        ledger = g_new(struct bh_ledger, 1);
        *ledger = (struct bh_ledger){
            .family = record->family, .tenant = tenant, .volumes = g_ptr_array_new()};
        g_hash_table_insert(realm->ledgers, &ledger->family, ledger);
    }
    bh__family_record__free_unpacked(ledger->record, NULL);
    ledger->record = record;
    bh_policy_touch(realm, &ledger->policy_serial);
    return true;
}

static bool good_credentials(const Bh__VolumeRecord *record, uint64_t last_credential)
{
    for (size_t i = 0; i < record->n_credentials; i++) {
        const Bh__Credential *credential = record->credentials[i];
        if (!bh_id_given_out(credential->id, last_credential) ||
            credential->volume != record->volume ||
            (i > 0 && credential->id <= record->credentials[i - 1]->id))
            return false;
    }
    return record->n_credentials <= BH_VOLUME_MAX_CREDENTIALS;
}

static bool good_state(Bh__VolumeState state)
{
    return state == BH__VOLUME_STATE__READY || state == BH__VOLUME_STATE__CLONING ||
           state == BH__VOLUME_STATE__DELETED;
}

uint64_t bh_storageset_room(const struct bh_storageset *set, enum bh_resource resource,
                            const Bh__VolumeRecord *volume)
{
    uint64_t own = bh_rates_of(volume ? volume->qos : NULL).min[resource];
    return bh_throughput_of(set->record->throughput, resource) - (set->guaranteed[resource] - own);
}

static bool good_qos(const struct bh_realm *realm, const Bh__VolumeRecord *record,
                     const Bh__VolumeRecord *old)
{
    const struct bh_storageset *set = bh_model_storageset_of(realm, record->family);
    struct bh_rates rates = bh_rates_of(record->qos);
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        if (rates.min[resource] > bh_storageset_room(set, resource, old))
            return false;
    }
    return bh_qos_valid(record->qos) && bh_qos_valid(record->allowance) &&
           realm->qos_volumes - bh_volume_has_qos(old) + bh_volume_has_qos(record) <=
               BH_REALM_MAX_QOS_VOLUMES;
}

/* Either record may be NULL. */
static void count_qos(struct bh_realm *realm, uint64_t family, const Bh__VolumeRecord *old,
                      const Bh__VolumeRecord *record)
{
    struct bh_storageset *set = bh_model_storageset_of(realm, family);
    struct bh_rates before = bh_rates_of(old ? old->qos : NULL);
    struct bh_rates after = bh_rates_of(record ? record->qos : NULL);
    for (int resource = 0; resource < BH_RESOURCES; resource++)
        set->guaranteed[resource] =
            set->guaranteed[resource] - before.min[resource] + after.min[resource];
    realm->qos_volumes = realm->qos_volumes - bh_volume_has_qos(old) + bh_volume_has_qos(record);
}

bool bh_model_put_volume(struct bh_realm *realm, Bh__VolumeRecord *record)
{
    struct bh_ledger *ledger = bh_model_ledger(realm, record->family);
    Bh__VolumeRecord *old = bh_ledger_volume(ledger, record->volume);
    if (!ledger || strcmp(record->tenant, ledger->record->tenant) != 0 ||
        bh_name_check("volume", record->name, NULL) < 0 || !good_state(record->state) ||
        !bh_id_given_out(record->volume, ledger->record->last_volume) ||
        !good_credentials(record, ledger->record->last_credential) ||
        bh_model_volume(realm, record->tenant, record->name) != old ||
        !good_qos(realm, record, old))
        return false;
    count_qos(realm, record->family, old, record);
    guint place;
    if (g_ptr_array_find(ledger->volumes, old, &place)) {
        ledger->volumes->pdata[place] = record;
    } else {
        g_ptr_array_add(ledger->volumes, record);
        bh_model_storageset_of(realm, record->family)->volume_count++;
        ledger->tenant->volume_count++;
    }
    bh_policy_touch(realm, &ledger->policy_serial);
    g_tree_insert(realm->volumes, volume_key(record->tenant, record->name), record);
    return true;
}

void bh_model_remove_volume(struct bh_realm *realm, const Bh__VolumeRecord *record)
{
    struct bh_ledger *ledger = bh_model_ledger(realm, record->family);
    g_autofree char *key = volume_key(record->tenant, record->name);
    bh_model_storageset_of(realm, record->family)->volume_count--;
    ledger->tenant->volume_count--;
    bh_policy_touch(realm, &ledger->policy_serial);
    Bh__VolumeRecord *old = bh_ledger_volume(ledger, record->volume);
    count_qos(realm, record->family, old, NULL);
    realm->qos_changes += bh_volume_has_qos(old);
    g_ptr_array_remove(ledger->volumes, old);
    g_tree_remove(realm->volumes, key);
}

void bh_model_remove_family(struct bh_realm *realm, uint64_t family)
{
    bh_assert(bh_model_ledger(realm, family)->volumes->len == 0);
    bh_policy_charge(realm, family, 0, 0);
    g_hash_table_remove(realm->ledgers, &family);
}

bool bh_model_has_empty_family(const struct bh_realm *realm)
{
    GHashTableIter ledgers;
    g_hash_table_iter_init(&ledgers, realm->ledgers);
    for (struct bh_ledger *ledger; g_hash_table_iter_next(&ledgers, NULL, (void **)&ledger);) {
        if (ledger->volumes->len == 0)
            return true;
    }
    return false;
}
