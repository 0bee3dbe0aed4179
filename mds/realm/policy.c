/* What the realm tells a family about its volume and tenant. All of it with the lock. */
#include "mds/realm/network.h"

void bh_policy_touch(struct bh_realm *realm, uint64_t *serial)
{
    *serial = ++realm->last_policy;
}

static struct bh_ledger *ledger_of(const struct bh_realm *realm, uint64_t family)
{
    return g_hash_table_lookup(realm->ledgers, &family);
}

uint64_t bh_policy_serial(const struct bh_realm *realm, uint64_t family)
{
    const struct bh_ledger *ledger = ledger_of(realm, family);
    return ledger ? (uint64_t)realm->header->starts << 32 |
                        MAX(ledger->policy_serial, ledger->tenant->policy_serial)
                  : 0;
}

uint8_t *bh_policy_pack(const struct bh_realm *realm, uint64_t family, uint64_t known_serial,
                        size_t *length)
{
    const Bh__VolumeRecord *volume = g_hash_table_lookup(realm->volumes_by_family, &family);
    Bh__Policy policy = BH__POLICY__INIT;
    policy.serial = bh_policy_serial(realm, family);
    if (!volume || policy.serial == known_serial)
        return NULL;
    policy.tenant = volume->tenant;
    Bh__VolumePolicy own = BH__VOLUME_POLICY__INIT; /* PLACEHOLDER: all of the family's */
    own.id = volume->volume;
    own.name = volume->name;
    own.audit_opens = volume->audit_opens;
    policy.volumes = &(Bh__VolumePolicy *){&own};
    policy.n_volumes = 1;
    for (size_t i = 0; i < volume->n_credentials; i++)
        volume->credentials[i]->volume = volume->volume;
    policy.credentials = volume->credentials;
    policy.n_credentials = volume->n_credentials;
    policy.last_credential = volume->last_credential;
    policy.network = (Bh__Network *)bh_realm_network_of(realm, volume->tenant);
    uint8_t *packed = g_malloc(bh__policy__get_packed_size(&policy));
    *length = bh__policy__pack(&policy, packed);
    return packed;
}

Bh__Quota bh_policy_quota(const struct bh_realm *realm, uint64_t family)
{
    Bh__Quota quota = BH__QUOTA__INIT;
    const Bh__VolumeRecord *volume = g_hash_table_lookup(realm->volumes_by_family, &family);
    const struct bh_ledger *ledger = ledger_of(realm, family);
    if (!volume)
        return quota;
    quota.bytes = volume->quota_bytes;
    quota.inodes = volume->quota_inodes;
    quota.tenant_bytes = ledger->tenant->record->quota_bytes;
    quota.tenant_inodes = ledger->tenant->record->quota_inodes;
    quota.others_bytes = ledger->tenant->charged_bytes - ledger->charged_bytes;
    quota.others_inodes = ledger->tenant->charged_inodes - ledger->charged_inodes;
    return quota;
}

void bh_policy_charge(struct bh_realm *realm, uint64_t family, uint64_t bytes, uint64_t inodes)
{
    struct bh_ledger *ledger = ledger_of(realm, family);
    if (!ledger)
        return;
    ledger->tenant->charged_bytes += bytes - ledger->charged_bytes;
    ledger->tenant->charged_inodes += inodes - ledger->charged_inodes;
    ledger->charged_bytes = bytes;
    ledger->charged_inodes = inodes;
}
