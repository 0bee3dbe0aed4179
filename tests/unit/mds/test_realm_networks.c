#include "tests/unit/mds/realm_fixture.h"

#include "common/clock.h"
#include "common/network.h"
#include "mds/realm/network.h"

#define ASK(what, ...)                                                                             \
    ask((Bh__NetworkRequest){.verb = BH__NETWORK_REQUEST__VERB__##what, __VA_ARGS__})
#define WEEK_MS (UINT64_C(7) * 86400 * 1000)

static Bh__NetworkReport news = BH__NETWORK_REPORT__INIT;
static Bh__Actor actor = BH__ACTOR__INIT;
static Bh__NetworkReply *answer;

static int ask(Bh__NetworkRequest body)
{
    body.tenant = body.tenant ?: "";
    body.after = body.after ?: "";
    Bh__Request request = {.actor = &actor, .network = &body};
    Bh__Reply envelope = BH__REPLY__INIT;
    int status = bh_network_office.serve(
        &(struct bh_office_call){realm, &request, arena, &envelope, &error});
    answer = envelope.network;
    return status;
}

static int create(char *tenant, uint32_t vlan, char *subnet, char *servers)
{
    Bh__Network wish = {.vlan = vlan, .subnet = subnet, .servers = servers};
    return ASK(CREATE, .tenant = tenant, .network = &wish);
}

static uint32_t poll_as(char *address, bool alone)
{
    Bh__NetworkSeat self = {.mds = address, .port = bh_network_port(address)};
    Bh__NetworkReport fresh = BH__NETWORK_REPORT__INIT;
    ck_assert_int_eq(ASK(POLL, .mds = &self, .alone = alone, .report = &fresh), 0);
    return answer->orders->seat;
}

static uint32_t seat_of(int node)
{
    report(node, "a");
    return orders.networks->seat;
}

/* The MDS has seat 1, and n0 to n2 the next three. */
static void set_up_seats(void)
{
    set_up();
    report_template.networks = &news;
    ck_assert_int_eq(ADMIN(TENANT_CREATE, .tenant = "u"), 0);
    ck_assert_uint_eq(poll_as("192.0.2.1:7000", false), 1);
    for (int node = 0; node < 3; node++)
        ck_assert_uint_eq(seat_of(node), node + 2);
}

START_TEST(a_bad_network_is_refused_with_its_cause)
{
    static const struct {
        uint32_t vlan;
        int status;
        char *subnet, *servers, *cause;
    } cases[] = {
        {4095, -EINVAL, "10.2.0.0/24", "", "1 to 4094"},
        {0, -EINVAL, "10.2.0.0", "", "not a subnet"},
        {0, -EINVAL, "10.2.0.0/33", "", "not a subnet"},
        {0, -EINVAL, "10.2.0.7/24", "", "as 10.2.0.0/24"},
        {0, -EINVAL, "10.2.0.0/30", "", "too small"},
        {0, -EINVAL, "::/0", "", "too large"},
        {0, -EINVAL, "127.1.0.0/24", "", "loopback"},
        {0, -EINVAL, "10.2.0.0/29", "", "too small for the 5 addresses"},
        {0, -EINVAL, "10.2.0.0/24", "10.2.0.1-10.2.0.4", "too small for the 5 addresses"},
        {0, -EINVAL, "10.2.0.0/24", "10.2.0.9-10.2.0.255", "within 10.2.0.1-10.2.0.254"},
        {0, -EINVAL, "10.2.0.0/24", "10.2.0.9-10.2.0.1", "FIRST-LAST"},
        {7, -EBUSY, "10.2.0.0/24", "", "has VLAN 7"},
        {0, -EBUSY, "10.0.0.0/8", "", "overlaps"},
        {0, -EBUSY, "10.1.0.64/26", "", "overlaps"},
        {0, -EBUSY, "192.0.2.0/24", "", "realm's own address"},
    };
    ck_assert_int_eq(create("t", 7, "10.1.0.0/24", ""), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ck_assert_int_eq(create("u", cases[i].vlan, cases[i].subnet, cases[i].servers),
                         cases[i].status);
        ck_assert_msg(strstr(error.text, cases[i].cause), "%s", error.text);
    }
    ck_assert_int_eq(create("t", 8, "10.1.0.0/24", ""), -EEXIST);
    ck_assert_int_eq(create("t", 7, "10.1.0.0/25", ""), -EEXIST);
    ck_assert_int_eq(create("v", 0, "10.2.0.0/24", ""), -ENOENT);
    ck_assert_int_eq(create("t", 7, "10.1.0.0/24", ""), 0);
    ck_assert(!answer->created);
    ck_assert_ptr_null(bh_realm_network_of(realm, "u"));
}

START_TEST(policy_and_map_follow_the_network_across_a_restart)
{
    uint64_t family = create_volume("v");
    uint64_t serial = bh_policy_serial(realm, family);
    ck_assert_int_eq(create("t", 0, "FD00:1:0::/64", "fd00:1::a-fd00:1::ff"), 0);
    ck_assert_uint_ne(bh_policy_serial(realm, family), serial);
    stop();
    start();
    const Bh__Network *network = bh_realm_network_of(realm, "t");
    ck_assert_str_eq(network->subnet, "fd00:1::/64");
    ck_assert_uint_eq(network->n_mds, 1);
    ck_assert_str_eq(network->mds[0], "[fd00:1::a]:7000");
    Bh__StorageMap *map = map_of(family);
    bh_network_translate_map(network, map);
    for (size_t i = 0; i < 3; i++) {
        g_autofree char *expected = g_strdup_printf("[fd00:1::%x]:1", 10 + (int)map->nodes[i]->id);
        ck_assert_str_eq(map->nodes[i]->address, expected);
        ck_assert_str_eq(map->nodes[i]->rdma_addresses, "");
    }
    bh__storage_map__free_unpacked(map, NULL);

    uint32_t id = network->id;
    serial = bh_policy_serial(realm, family);
    ck_assert_int_eq(ASK(DELETE, .tenant = "t"), 0);
    ck_assert_uint_ne(bh_policy_serial(realm, family), serial);
    ck_assert_int_eq(create("u", 0, "fd00:1::/64", ""), 0);
    ck_assert_uint_gt(bh_realm_network_of(realm, "u")->id, id);
    ck_assert_int_eq(ADMIN(TENANT_DELETE, .tenant = "u"), 0);
    stop();
    start();
    ck_assert_int_eq(ASK(LIST), 0);
    ck_assert_uint_eq(answer->n_networks, 0);
}

START_TEST(a_seat_is_kept_while_its_holder_is_and_then_reused)
{
    ck_assert_int_eq(create("t", 0, "10.1.0.0/24", "10.1.0.1-10.1.0.5"), 0);
    ck_assert_uint_eq(seat_of(3), 5);
    ck_assert_uint_eq(poll_as("192.0.2.2:7000", false), 6);
    ck_assert_uint_eq(bh_realm_network_of(realm, "t")->n_mds, 1); /* no room for the second */
    ck_assert_int_eq(ADMIN(NODE_DELETE, .name = "n3", .force = true), 0);
    ck_assert_uint_eq(poll_as("192.0.2.3:7001", false), 5);
    ck_assert_str_eq(bh_realm_network_of(realm, "t")->mds[1], "10.1.0.5:7001");
    stop();
    start();
    ck_assert_uint_eq(seat_of(1), 3);

    bh_realm_advance(realm, bh_now_ms() + WEEK_MS);
    ck_assert_uint_eq(poll_as("192.0.2.3:7001", false), 5);
    ck_assert_uint_eq(bh_realm_network_of(realm, "t")->n_mds, 1);
    ck_assert_uint_eq(poll_as("192.0.2.4:7002", true), 5);
    ck_assert_str_eq(bh_realm_network_of(realm, "t")->mds[0], "10.1.0.5:7002");
}

static Bh__NetworkHost *first_node(void)
{
    ck_assert_int_eq(ASK(SHOW, .tenant = "t"), 0);
    return answer->networks[0]->hosts[1];
}

START_TEST(a_host_is_shown_as_it_reports_but_not_to_a_tenant)
{
    ck_assert_int_eq(create("t", 0, "10.1.0.0/24", ""), 0);
    ck_assert_int_eq(create("u", 0, "10.2.0.0/24", ""), 0);
    report(0, "a");
    ck_assert_uint_eq(orders.networks->n_networks, 2);
    ck_assert_str_eq(first_node()->state, "pending");
    news.known_serial = news.applied_serial = orders.networks->serial;
    report(0, "a");
    ck_assert_ptr_null(orders.networks);
    ck_assert_str_eq(first_node()->state, "ready");
    ck_assert_str_eq(first_node()->address, "10.1.0.129");
    news.troubles = (Bh__NetworkTrouble *[]){&(Bh__NetworkTrouble){.text = "no\ndevice"}};
    news.n_troubles = 1;
    report(0, "a");
    ck_assert_str_eq(first_node()->state, "failed");
    ck_assert_str_eq(first_node()->trouble, "no?device");

    ck_assert_int_eq(ASK(LIST, .limit = 1), 0);
    ck_assert_str_eq(answer->next, "t");
    ck_assert_int_eq(ASK(LIST, .limit = 1, .after = "t"), 0);
    ck_assert_str_eq(answer->networks[0]->tenant, "u");
    ck_assert_str_eq(answer->next, "");
    actor.tenant = "u";
    ck_assert_int_eq(ASK(LIST), 0);
    ck_assert_uint_eq(answer->n_networks, 1);
    ck_assert_int_eq(ASK(SHOW, .tenant = "u"), 0);
    ck_assert_uint_eq(answer->networks[0]->n_hosts, 0);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_seats, tear_down);
    tcase_add_test(tests, a_bad_network_is_refused_with_its_cause);
    tcase_add_test(tests, policy_and_map_follow_the_network_across_a_restart);
    tcase_add_test(tests, a_seat_is_kept_while_its_holder_is_and_then_reused);
    tcase_add_test(tests, a_host_is_shown_as_it_reports_but_not_to_a_tenant);
}
