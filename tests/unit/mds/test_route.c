/* The route against stand-ins for several MDS, over real TLS on loopback. */
#include "common/route.h"
#include "mds/listener.h"
#include "tests/unit/mds/support_site.h"

#include <unistd.h>

#define SITES 4
#define FAMILY 77
#define NOBODY SITES
#define SLOW_MS 500

enum mood {
    WELL,
    MUTE,   /* reads requests, and answers none */
    SLOW,   /* answers late */
    FROZEN, /* never shakes hands */
    DEAD,
    FORGETFUL, /* hangs up on one request, and is then well */
};

static struct site {
    char address[32];
    int fd;
    struct bh_listener *listener;
    _Atomic enum mood mood;
    atomic_int served; /* requests other than Attach */
} sites[SITES + 1];    /* the last is NOBODY */

static atomic_uint realm_primary, volume_primary;
static struct bh_route route;
static const struct bh_route_terms patient = {
    .timeout_ms = BH_SITE_TIMEOUT_MS, .vacancy_ms = BH_SITE_TIMEOUT_MS, .insistent = true};

/* Routes as the MDS does. A success names the site in its message. */
static void on_request(void *context, struct bh_peer *peer, struct bh_session *session,
                       Bh__Request *request)
{
    struct site *site = context;
    bool attaches = request->body_case == BH__REQUEST__BODY_ATTACH;
    bool of_realm =
        request->body_case == BH__REQUEST__BODY_ADMIN ||
        (attaches && !request->attach->family && site != &sites[atomic_load(&realm_primary)]);
    unsigned primary = of_realm ? realm_primary : volume_primary;
    Bh__Referral referral = BH__REFERRAL__INIT;
    Bh__VolumeInfo volume = BH__VOLUME_INFO__INIT;
    Bh__Reply reply = BH__REPLY__INIT;
    reply.id = request->id;
    reply.message = site->address;
    if (site != &sites[primary]) {
        referral.address = primary == NOBODY ? "" : sites[primary].address;
        referral.family = of_realm ? 0 : FAMILY;
        reply.error = EREMOTE;
        reply.referral = &referral;
    } else if (attaches) {
        session->family = volume.family = FAMILY;
        reply.volume = &volume;
    } else {
        reply.error = of_realm || session->family ? 0 : ENOTCONN;
        site->served++;
    }
    if (site->mood == SLOW)
        g_usleep(SLOW_MS * G_TIME_SPAN_MILLISECOND);
    if (site->mood == FORGETFUL) {
        site->mood = WELL;
        bh_peer_close(peer);
    } else if (site->mood != MUTE) {
        bh_peer_send(peer, &reply);
    }
    bh_peer_request_free(peer, request);
}

static void on_closed(void *context, struct bh_peer *peer, const struct bh_session *session)
{
    (void)context, (void)peer, (void)session;
}

static void start_sites(const enum mood moods[SITES])
{
    struct bh_credential credential;
    ck_assert_int_eq(bh_credential_load("mds", &credential, NULL), 0);
    struct bh_listener_options options = {.credential = &credential,
                                          .max_connections = 64,
                                          .max_handshakes = 64,
                                          .handshake_timeout_ms = BH_SITE_TIMEOUT_MS};
    for (struct site *site = sites; site < sites + SITES; site++) {
        *site = (struct site){.mood = moods[site - sites]};
        site->fd = bh_site_listen(site->address);
        struct bh_listener_handler handler = {site, on_request, on_closed};
        if (site->mood != FROZEN && site->mood != DEAD)
            ck_assert_int_eq(bh_listener_start(site->fd, &options, &handler, &site->listener, NULL),
                             0);
    }
    for (struct site *site = sites; site < sites + SITES; site++)
        if (site->mood == DEAD) /* refuses, but keeps its port */
            shutdown(site->fd, SHUT_RDWR);
    bh_credential_clear(&credential);
}

/* The route is told of the first `listed`. */
static void set_up(const enum mood moods[SITES], unsigned listed, unsigned primary)
{
    bh_site_enter();
    bh_site_credential(BH_ROLE_MDS, "mds");
    bh_site_credential(BH_ROLE_ADMIN, "admin");
    realm_primary = volume_primary = primary;
    start_sites(moods);
    g_autoptr(GString) list = g_string_new(sites[0].address);
    for (unsigned i = 1; i < listed; i++)
        g_string_append_printf(list, ", %s", sites[i].address);
    bh_route_init(&route, list->str, "admin", "config");
    bh_route_attach(&route, "tenant", "volume");
}

static void tear_down(void)
{
    bh_route_close(&route);
    for (struct site *site = sites; site < sites + SITES; site++) {
        if (site->listener)
            bh_listener_stop(site->listener);
        else
            close(site->fd);
    }
    bh_site_leave();
}

/* The site that served it, or a negative errno. */
static int call(bool of_volume, struct bh_route_terms terms)
{
    Bh__AdminRequest admin = BH__ADMIN_REQUEST__INIT;
    Bh__ListClients clients = BH__LIST_CLIENTS__INIT;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = of_volume ? BH__REQUEST__BODY_LIST_CLIENTS : BH__REQUEST__BODY_ADMIN;
    if (of_volume)
        request.list_clients = &clients;
    else
        request.admin = &admin;
    Bh__Reply *reply = NULL;
    struct bh_error error;
    int rc = bh_route_call(&route, &request, terms, &reply, &error);
    for (int i = 0; reply && i < SITES; i++)
        rc = g_str_equal(reply->message, sites[i].address) ? i : rc;
    bh__reply__free_unpacked(reply, NULL);
    return rc;
}

START_TEST(finds_the_primaries_whatever_the_others_do)
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)_i);
    static const enum mood choices[] = {WELL, MUTE, FROZEN, DEAD, FORGETFUL};
    enum mood moods[SITES];
    for (int i = 0; i < SITES; i++)
        moods[i] = choices[g_rand_int_range(random, 0, G_N_ELEMENTS(choices))];
    int well[] = {g_rand_int_range(random, 0, SITES), g_rand_int_range(random, 0, SITES)};
    moods[well[0]] = moods[well[1]] = WELL;
    set_up(moods, (unsigned)g_rand_int_range(random, well[0] + 1, SITES + 1), NOBODY);
    for (int step = 0; step < 8; step++) {
        realm_primary = (unsigned)well[g_rand_boolean(random)];
        volume_primary = (unsigned)well[g_rand_boolean(random)];
        bool of_volume = g_rand_boolean(random);
        ck_assert_int_eq(call(of_volume, patient), of_volume ? volume_primary : realm_primary);
    }
    tear_down();
}

START_TEST(waits_for_a_slow_primary_and_asks_it_once_under_any_name)
{
    set_up((enum mood[]){SLOW, WELL, WELL, DEAD}, SITES, 0);
    g_autofree char *text = g_strdup_printf("mds = 127.1%s\n", strchr(sites[0].address, ':'));
    ck_assert(g_file_set_contents("config", text, -1, NULL));
    ck_assert_int_eq(call(false, patient), 0);
    ck_assert_int_eq(call(false, patient), 0);
    ck_assert_int_eq(sites[0].served, 2);
    tear_down();
}

START_TEST(tells_a_vacancy_from_an_outage)
{
    struct bh_route_terms hasty = {.timeout_ms = 10 * BH_SITE_TIMEOUT_MS};
    set_up((enum mood[]){DEAD, DEAD, FROZEN, WELL}, 2, NOBODY);
    ck_assert_int_eq(call(false, hasty), -EHOSTUNREACH);
    ck_assert(!route.answered && !route.reply_lost);
    tear_down();
    set_up((enum mood[]){DEAD, DEAD, FROZEN, WELL}, SITES, NOBODY);
    ck_assert_int_eq(call(false, hasty), -EREMOTE);
    bh_route_cancel(&route);
    ck_assert_int_eq(call(false, patient), -EHOSTUNREACH);
    tear_down();
}

START_TEST(reads_the_config_file_again)
{
    set_up((enum mood[]){DEAD, WELL, WELL, WELL}, 1, 2);
    g_autofree char *text = g_strdup_printf("other = 1\nMDS = %s\n", sites[1].address);
    ck_assert(g_file_set_contents("config", text, -1, NULL));
    ck_assert(!bh_route_knows_several(&route));
    ck_assert_int_eq(call(true, patient), 2);
    ck_assert(bh_route_knows_several(&route));
    tear_down();
}

START_TEST(repeats_a_request_unless_it_is_pinned)
{
    struct bh_route_terms pinned = patient;
    pinned.pinned = true;
    set_up((enum mood[]){FORGETFUL, WELL, WELL, WELL}, 2, 0);
    ck_assert_int_eq(call(false, patient), 0);
    ck_assert(route.reply_lost && sites[0].served == 2);

    ck_assert_int_eq(call(true, patient), 0);
    sites[0].mood = FORGETFUL;
    ck_assert_int_eq(call(true, pinned), -EHOSTUNREACH);
    ck_assert(route.reply_lost && sites[0].served == 4);

    ck_assert_int_eq(call(true, patient), 0);
    sites[0].mood = MUTE;
    volume_primary = 3;
    ck_assert_int_eq(call(true, pinned), -EREMOTE);
    ck_assert_int_eq(sites[3].served, 0);
    tear_down();
}

START_TEST(leaves_a_taken_connection_only_for_a_successor)
{
    set_up((enum mood[]){WELL, WELL, FROZEN, WELL}, 3, 0);
    ck_assert_int_eq(call(true, patient), 0);
    struct bh_channel *channel = bh_route_take(&route);
    sites[0].mood = SLOW;
    Bh__Heartbeat heartbeat = BH__HEARTBEAT__INIT;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_HEARTBEAT;
    request.heartbeat = &heartbeat;
    ck_assert_int_eq(bh_channel_send(channel, &request), 0);
    ck_assert(!bh_route_await_successor(&route, channel));
    Bh__Reply *reply = NULL;
    ck_assert_int_eq(bh_channel_receive(channel, BH_SITE_TIMEOUT_MS, &reply), 0);
    bh__reply__free_unpacked(reply, NULL);

    volume_primary = 3;
    ck_assert(bh_route_await_successor(&route, channel));
    ck_assert_str_eq(bh_route_latest(&route), sites[3].address);
    bh_channel_free(channel);
    tear_down();
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, finds_the_primaries_whatever_the_others_do, 0, 16);
    tcase_add_test(tests, waits_for_a_slow_primary_and_asks_it_once_under_any_name);
    tcase_add_test(tests, tells_a_vacancy_from_an_outage);
    tcase_add_test(tests, reads_the_config_file_again);
    tcase_add_test(tests, repeats_a_request_unless_it_is_pinned);
    tcase_add_test(tests, leaves_a_taken_connection_only_for_a_successor);
}
