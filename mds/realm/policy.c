/* What the realm tells a family about its volumes and tenant. All of it with the lock. */
#include "mds/realm/network.h"

void bh_policy_touch(struct bh_realm *realm, uint64_t *serial)
{
    *serial = ++realm->last_policy;
}

uint64_t bh_policy_serial(const struct bh_realm *realm, uint64_t family)
{
    const struct bh_ledger *ledger = bh_model_ledger(realm, family);
    return ledger ? (uint64_t)realm->header->starts << 32 |
                        MAX(ledger->policy_serial, ledger->tenant->policy_serial)
                  : 0;
}

static int by_id(const void *a, const void *b)
{
    uint64_t left = (*(Bh__Credential *const *)a)->id;
    uint64_t right = (*(Bh__Credential *const *)b)->id;
    return (left > right) - (left < right);
}

/* Without labels, the largest policy has about 250 KiB. */
static void add_volume(Bh__Policy *policy, const Bh__VolumeRecord *volume, GPtrArray *arena)
{
    Bh__VolumePolicy *rules = bh_arena_message(arena, &bh__volume_policy__descriptor);
    rules->id = volume->volume;
    rules->name = volume->name;
    rules->audit_opens = volume->audit_opens;
    policy->volumes[policy->n_volumes++] = rules;
    for (size_t i = 0; i < volume->n_credentials; i++) {
        Bh__Credential *credential = bh_arena_take(arena, 1, sizeof *credential);
        *credential = *volume->credentials[i];
        credential->label = "";
        policy->credentials[policy->n_credentials++] = credential;
    }
}

uint8_t *bh_policy_pack(const struct bh_realm *realm, uint64_t family, uint64_t known_serial,
                        size_t *length)
{
    const struct bh_ledger *ledger = bh_model_ledger(realm, family);
    Bh__Policy policy = BH__POLICY__INIT;
    policy.serial = bh_policy_serial(realm, family);
    if (!ledger || policy.serial == known_serial)
        return NULL;
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    policy.tenant = ledger->record->tenant;
    policy.volumes = bh_arena_take(arena, ledger->volumes->len, sizeof(void *));
    policy.credentials = bh_arena_take(arena, bh_ledger_credential_count(ledger), sizeof(void *));
    for (guint i = 0; i < ledger->volumes->len; i++)
        add_volume(&policy, ledger->volumes->pdata[i], arena);
    qsort(policy.credentials, policy.n_credentials, sizeof(void *), by_id);
    policy.last_credential = ledger->record->last_credential;
    policy.network = (Bh__Network *)bh_realm_network_of(realm, policy.tenant);
    uint8_t *packed = g_malloc(bh__policy__get_packed_size(&policy));
    *length = bh__policy__pack(&policy, packed);
    return packed;
}

Bh__Quota bh_policy_quota(const struct bh_realm *realm, uint64_t family)
{
    Bh__Quota quota = BH__QUOTA__INIT;
    const struct bh_ledger *ledger = bh_model_ledger(realm, family);
    if (!ledger)
        return quota;
    quota.bytes = ledger->record->quota_bytes;
    quota.inodes = ledger->record->quota_inodes;
    quota.tenant_bytes = ledger->tenant->record->quota_bytes;
    quota.tenant_inodes = ledger->tenant->record->quota_inodes;
    quota.others_bytes = ledger->tenant->charged_bytes - ledger->charged_bytes;
    quota.others_inodes = ledger->tenant->charged_inodes - ledger->charged_inodes;
    return quota;
}

void bh_policy_charge(struct bh_realm *realm, uint64_t family, uint64_t bytes, uint64_t inodes)
{
    struct bh_ledger *ledger = bh_model_ledger(realm, family);
    if (!ledger)
        return;
    ledger->tenant->charged_bytes += bytes - ledger->charged_bytes;
    ledger->tenant->charged_inodes += inodes - ledger->charged_inodes;
    ledger->charged_bytes = bytes;
    ledger->charged_inodes = inodes;
}
