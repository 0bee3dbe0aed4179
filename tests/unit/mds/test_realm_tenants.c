/* Onboarding, credentials, quotas' ledgers and key references, in a real realm. */
#include "tests/unit/mds/realm_fixture.h"

#include <inttypes.h>

#define ONBOARD(...) ADMIN(VOLUME_ONBOARD, .tenant = "new", .name = "v", __VA_ARGS__)
#define ON_V(what, ...) ADMIN(what, .tenant = "t", .name = "v", __VA_ARGS__)

typedef Bh__Policy policy_t;
static void free_policy(policy_t *policy)
{
    bh__policy__free_unpacked(policy, NULL);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(policy_t, free_policy)

static policy_t *policy_of(uint64_t family, uint64_t known_serial)
{
    size_t length;
    g_autofree uint8_t *packed = view.policy(realm, family, known_serial, &length);
    return packed ? bh__policy__unpack(NULL, length, packed) : NULL;
}

static int renew(uint64_t family, uint64_t id)
{
    g_autofree char *name = g_strdup_printf("mount:%" PRIu64 ".%" PRIu64, family, id);
    return ADMIN(CREDENTIAL_RENEW, .name = name);
}

START_TEST(onboarding_is_whole_or_nothing_and_may_be_repeated)
{
    create_volume("taken");
    ck_assert_int_eq(ONBOARD(.set = "none", .key = "k"), -ENOENT);
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "k", .label = "two\nlines"), -EINVAL);
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "taken"), -EINVAL);
    ck_assert_ptr_null(strstr(error.text, "t/taken"));
    ck_assert_int_eq(ADMIN(TENANT_LIST, .tenant = "new"), -ENOENT);

    uint64_t family = 0;
    for (int round = 0; round < 3; round++) {
        ck_assert_int_eq(ONBOARD(.set = "s", .key = "k", .quota_bytes = GIB), 0);
        ck_assert(reply.created == !round && reply.certificate[0]);
        ck_assert_uint_eq(reply.credentials[0]->id, 1);
        family = round ? family : reply.volumes[0]->family;
        ck_assert_uint_eq(reply.volumes[0]->family, family);
        stop();
        start();
    }
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "k"), -EEXIST);
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "other", .quota_bytes = GIB), -EEXIST);
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "k", .quota_bytes = GIB, .root_squash = true),
                     -EEXIST);
}

START_TEST(a_revoked_credential_never_returns)
{
    uint64_t family = create_volume("v");
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(ON_V(VOLUME_CREDENTIAL, .label = i ? "second" : "first"), 0);
    g_autoptr(policy_t) before = policy_of(family, 0);
    ck_assert(before->n_credentials == 2 && !policy_of(family, before->serial));
    ck_assert_int_eq(renew(family, 1), 0);
    ck_assert_int_eq(ON_V(CREDENTIAL_REVOKE, .credential = 1), 0);
    ck_assert_int_eq(ON_V(CREDENTIAL_REVOKE, .credential = 1), -ENOENT);
    ck_assert_int_eq(ON_V(VOLUME_CREDENTIAL, .label = "first"), 0);
    for (int round = 0; round < 2; round++) {
        g_autoptr(policy_t) after = policy_of(family, before->serial);
        ck_assert(after->n_credentials == 2 && after->last_credential == 3);
        ck_assert(after->credentials[0]->id == 2 && after->credentials[1]->id == 3);
        ck_assert_int_eq(renew(family, 1), -EACCES);
        ck_assert_int_eq(renew(family + 1, 2), -EACCES);
        stop();
        start();
    }
    ck_assert_int_eq(ADMIN(CREDENTIAL_RENEW, .name = "node:n0"), 0);
    char *others[] = {"node:gone", "mds:any", "join:any", "mount:", "admin", ""};
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        ck_assert_int_eq(ADMIN(CREDENTIAL_RENEW, .name = others[i]), -EACCES);
}

START_TEST(a_tenants_volumes_share_its_quota)
{
    uint64_t first = create_volume("v");
    uint64_t second = create_volume("w");
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "k"), 0);
    uint64_t stranger = reply.volumes[0]->family;
    ck_assert_int_eq(ADMIN(TENANT_SET, .tenant = "t", .quota_bytes = GIB), -EINVAL);
    ck_assert_int_eq(ADMIN(TENANT_SET, .tenant = "t", .quota_bytes = GIB, .change = "quota_bytes"),
                     0);
    ck_assert_int_eq(ADMIN(TENANT_SET, .tenant = "t", .change = "quota_inodes"), 0);
    view.charge(realm, stranger, 1000, 1000);
    view.charge(realm, first, 500, 5);
    view.charge(realm, first, 300, 3);
    Bh__Quota quota = view.quota(realm, second);
    ck_assert(quota.tenant_bytes == GIB && quota.others_bytes == 300 && quota.others_inodes == 3);
    ck_assert_uint_eq(view.quota(realm, stranger).tenant_bytes, 0);

    ck_assert_int_eq(ON_V(VOLUME_SET, .protect = true, .change = "protect"), 0);
    ck_assert_int_eq(ON_V(VOLUME_SET, .change = "quota_bytes"), 0);
    ck_assert_int_eq(delete_volume("v"), -EBUSY);
    ck_assert_int_eq(ON_V(VOLUME_SET, .change = "protect"), 0);
    ck_assert_int_eq(delete_volume("v"), 0);
    ck_assert_uint_eq(view.quota(realm, second).others_bytes, 0);
}

START_TEST(every_key_that_wrapped_a_volume_stays_its_own)
{
    create_volume("v");
    create_volume("w");
    ck_assert_int_eq(ON_V(VOLUME_RESERVE_KEY, .key = "w"), -EINVAL);
    ck_assert_int_eq(ON_V(VOLUME_SET_KEY, .key = "next"), -EINVAL);
    for (int round = 0; round < 2; round++) {
        ck_assert_int_eq(ON_V(VOLUME_RESERVE_KEY, .key = "next"), 0);
        ck_assert_int_eq(ON_V(VOLUME_SET_KEY, .key = "next"), 0);
        ck_assert_str_eq(reply.volumes[0]->key_reference, "next");
        ck_assert_uint_eq(reply.volumes[0]->n_other_key_references, 1);
        ck_assert_str_eq(reply.volumes[0]->other_key_references[0], "v");
    }
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "v"), -EINVAL);
}

/* The count is set by hand, since each real volume would cost a store. */
START_TEST(a_tenant_has_only_so_many_volumes)
{
    struct bh_tenant *tenant = g_tree_lookup(realm->tenants, "t");
    tenant->volume_count = 1023;
    create_volume("last");
    ck_assert_int_eq(ON_V(VOLUME_CREATE, .set = "s", .key = "k"), -ENOSPC);
    ck_assert_int_eq(ON_V(VOLUME_ONBOARD, .set = "s", .key = "k"), -ENOSPC);
    ck_assert_ptr_nonnull(strstr(error.text, "a tenant has at most 1024"));
    ck_assert_int_eq(ONBOARD(.set = "s", .key = "k"), 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, onboarding_is_whole_or_nothing_and_may_be_repeated);
    tcase_add_test(tests, a_revoked_credential_never_returns);
    tcase_add_test(tests, a_tenants_volumes_share_its_quota);
    tcase_add_test(tests, every_key_that_wrapped_a_volume_stays_its_own);
    tcase_add_test(tests, a_tenant_has_only_so_many_volumes);
}
