/* What one tenant's capability can reach on a node that also holds another's shards. */
#include "tests/unit/server/support_network.h"

#include "common/capability.h"
#include "common/network_plan.h"

#include <endian.h>
#include <unistd.h>

static struct shard theirs;
static struct shard ours; /* the same chunk, of another family */

static void set_up(void)
{
    node_set_up();
    node_start();
    theirs = ours = shard_of(1, 2);
    ours.family++;
    ours.variant++;
    struct caller caller = caller_open();
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, theirs), BH_WIRE_OK);
    close(caller.fd);
}

static void tear_down(void)
{
    ck_assert_int_eq(get(theirs), 0);
    node_tear_down();
}

/* All that a tenant has: what the MDS gave it, and not the StorageSet's key. */
static void secret_of(const struct bh_wire_request *request, uint8_t secret[BH_WIRE_SECRET_BYTES])
{
    uint8_t key[BH_STORAGESET_KEY_BYTES] = {KEY_GENERATION};
    bh_capability_secret(&request->capability, key, secret);
}

START_TEST(a_valid_capability_reaches_only_its_family)
{
    struct caller caller = caller_open();
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, ours), BH_WIRE_NO_SHARD);
    ck_assert_int_eq(call(&caller, BH_WIRE_LIST, ours), BH_WIRE_DENIED);
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, ours), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, ours), BH_WIRE_OK);
    close(caller.fd);
}

START_TEST(no_byte_of_a_capability_can_be_changed)
{
    for (size_t i = 0; i < sizeof(struct bh_wire_capability); i++) {
        struct caller caller = caller_open();
        struct bh_wire_request request = request_for(BH_WIRE_READ, ours);
        ck_assert_int_eq(exchange(&caller, request, ours), BH_WIRE_NO_SHARD);
        uint8_t secret[BH_WIRE_SECRET_BYTES];
        secret_of(&request, secret);
        if (i == 0)
            request.capability.family = htole64(theirs.family);
        else
            ((uint8_t *)&request.capability)[i] ^= 4;
        request.sequence = htole64(++caller.sequence);
        bh_request_sign(&request, caller.nonce, secret);
        send_bytes(&caller, &request, sizeof request);
        bool names_a_key = le64toh(request.capability.family) >> 32 == FAMILY >> 32 &&
                           le16toh(request.capability.key_generation) == KEY_GENERATION;
        if (names_a_key) {
            assert_hung_up(caller.fd);
        } else {
            ck_assert_int_eq(receive_reply(&caller, NULL, 1), BH_WIRE_DENIED);
            close(caller.fd);
        }
    }
}

START_TEST(an_overheard_or_expired_capability_is_worthless)
{
    struct caller owner = caller_open();
    struct bh_wire_request overheard = request_for(BH_WIRE_READ, theirs);
    sign(&owner, &overheard);
    send_bytes(&owner, &overheard, sizeof overheard);
    ck_assert_int_eq(receive_reply(&owner, &theirs, 1), BH_WIRE_OK);

    struct caller other = caller_open();
    send_bytes(&other, &overheard, sizeof overheard);
    assert_hung_up(other.fd);

    struct bh_wire_request expired = request_for(BH_WIRE_READ, theirs);
    expired.capability.expires_sec = htole32(time(NULL) - 1);
    ck_assert_int_eq(exchange(&owner, expired, theirs), BH_WIRE_DENIED);
    close(owner.fd);
}

static struct sockaddr_storage address_of(const char *text)
{
    struct bh_ip ip;
    ck_assert(bh_ip_parse(text, &ip));
    return bh_ip_with_port(ip, 7000);
}

static int judge(struct bh_session *session, uint32_t network)
{
    struct bh_wire_request request = request_for(BH_WIRE_READ, theirs);
    request.capability.network = htole32(network);
    struct caller caller = {.sequence = session->sequence};
    memcpy(caller.nonce, session->nonce, sizeof caller.nonce);
    sign(&caller, &request);
    struct bh_target *target;
    return bh_service_admit(node.service, session, &request, &target);
}

START_TEST(both_ends_must_be_in_the_capabilitys_subnet)
{
    static const struct {
        const char *local, *remote;
        uint32_t network; /* the only one that admits them, or 0 */
    } cases[] = {
        {"10.1.0.128", "10.1.0.1", 1},    {"::ffff:10.1.0.128", "::ffff:10.1.0.255", 1},
        {"10.1.0.128", "10.1.1.0", 0},    {"10.1.0.128", "10.0.255.255", 0},
        {"10.9.0.1", "10.1.0.1", 0},      {"fd00:2::8000", "fd00:2::1", 2},
        {"fd00:2::8000", "fd00:3::1", 0}, {"::10.1.0.128", "::10.1.0.1", 0},
    };
    node_set_networks((const char *[]){"10.1.0.0/24", "fd00:2::/64", NULL});
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct bh_session session = {.local = address_of(cases[i].local),
                                     .remote = address_of(cases[i].remote)};
        for (uint32_t network = 1; network <= 3; network++)
            ck_assert_int_eq(judge(&session, network),
                             network == cases[i].network ? BH_WIRE_OK : BH_WIRE_DENIED);
        ck_assert_int_eq(session.authenticated, cases[i].network != 0);
    }
}

START_TEST(a_network_counts_from_when_it_is_ordered_until_it_is_withdrawn)
{
    struct bh_session session = {.local = address_of("10.1.0.128"),
                                 .remote = address_of("10.1.0.1")};
    ck_assert_int_eq(judge(&session, 1), BH_WIRE_DENIED);
    node_set_networks((const char *[]){"10.1.0.0/24", NULL});
    ck_assert_int_eq(judge(&session, 1), BH_WIRE_OK);
    node_set_key(KEY_GENERATION);
    ck_assert_int_eq(judge(&session, 1), BH_WIRE_OK);
    node_set_networks((const char *[]){NULL});
    ck_assert_int_eq(judge(&session, 1), BH_WIRE_DENIED);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_valid_capability_reaches_only_its_family);
    tcase_add_test(tests, no_byte_of_a_capability_can_be_changed);
    tcase_add_test(tests, an_overheard_or_expired_capability_is_worthless);
    tcase_add_test(tests, both_ends_must_be_in_the_capabilitys_subnet);
    tcase_add_test(tests, a_network_counts_from_when_it_is_ordered_until_it_is_withdrawn);
}
