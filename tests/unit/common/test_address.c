#include "common/address.h"
#include "tests/unit/unit.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <glib.h>
#include <netinet/tcp.h>
#include <unistd.h>

START_TEST(reads_names_and_both_kinds_of_number)
{
    struct sockaddr_storage address;
    socklen_t length;
    ck_assert_int_eq(bh_address_resolve("127.0.0.1:7000", &address, &length, NULL), 0);
    ck_assert_uint_eq(ntohl(((struct sockaddr_in *)&address)->sin_addr.s_addr), INADDR_LOOPBACK);
    ck_assert_uint_eq(ntohs(((struct sockaddr_in *)&address)->sin_port), 7000);
    ck_assert_int_eq(bh_address_resolve("[::1]:65535", &address, &length, NULL), 0);
    ck_assert_int_eq(address.ss_family, AF_INET6);
    ck_assert_uint_eq(ntohs(((struct sockaddr_in6 *)&address)->sin6_port), 65535);
    ck_assert_int_eq(bh_address_resolve("localhost:1", &address, &length, NULL), 0);
}

START_TEST(refuses_bad_spellings)
{
    g_autofree char *host = g_strnfill(300, 'a');
    g_autofree char *too_long = g_strconcat(host, ":1", NULL);
    const char *bad[] = {"",     ":",     "a",     "a:",   ":1",    "a:65536", "a:-1",
                         "a:+1", "::1:7", "[::1]", "[]:1", "a b:1", "a:1x",    too_long};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_msg(!bh_address_valid(bad[i]), "%s", bad[i]);
    ck_assert_int_eq(bh_address_listen("nonsense", NULL), -EINVAL);
}

START_TEST(splits_lists)
{
    g_auto(GStrv) three = bh_address_split("a:1, [::1]:2 ,c:3");
    ck_assert(g_strv_equal((const char **)three, (const char *[]){"a:1", "[::1]:2", "c:3", NULL}));
    static const char *const bad[] = {"", ",", "a:1,", "a:1,,b:2", "a:1 b:2", "a:1,b"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_int_eq(bh_address_check_mds("config", bad[i], NULL), -EINVAL);
    g_autoptr(GString) list = g_string_new("a:1");
    for (int count = 1; count <= BH_ADDRESS_LIST_MAX + 1; count++) {
        ck_assert_int_eq(bh_address_check_mds("config", list->str, NULL),
                         count <= BH_ADDRESS_LIST_MAX ? 0 : -EINVAL);
        g_string_append(list, ",a:1");
    }
}

START_TEST(says_when_the_port_is_in_use)
{
    int fd = bh_address_listen("127.0.0.1:0", NULL);
    ck_assert_int_ge(fd, 0);
    ck_assert(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    struct sockaddr_in bound = {0};
    socklen_t length = sizeof(bound);
    ck_assert_int_eq(getsockname(fd, (struct sockaddr *)&bound, &length), 0);
    g_autofree char *address = g_strdup_printf("127.0.0.1:%d", ntohs(bound.sin_port));
    struct bh_error error;
    ck_assert_int_eq(bh_address_listen(address, &error), -EADDRINUSE);
    ck_assert_ptr_nonnull(strstr(error.text, "in use"));
    close(fd);
}

static char *congestion_control(int fd)
{
    char name[16] = "";
    socklen_t length = sizeof name - 1;
    ck_assert_int_eq(getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &length), 0);
    close(fd);
    return g_strdup(name);
}

START_TEST(both_ends_keep_any_congestion_control_but_bbr)
{
    g_autofree char *usual = congestion_control(socket(AF_INET, SOCK_STREAM, 0));
    int listener = bh_address_listen("127.0.0.1:0", NULL);
    struct sockaddr_in bound = {0};
    socklen_t length = sizeof(bound);
    ck_assert_int_eq(getsockname(listener, (struct sockaddr *)&bound, &length), 0);
    int caller = bh_address_socket(AF_INET, 0);
    ck_assert_int_eq(connect(caller, (struct sockaddr *)&bound, length), 0);
    int ends[] = {accept(listener, NULL, NULL), caller};
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        g_autofree char *name = congestion_control(ends[i]);
        ck_assert_str_eq(name, g_str_has_prefix(usual, "bbr") ? "reno" : usual);
    }
    close(listener);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, reads_names_and_both_kinds_of_number);
    tcase_add_test(tests, refuses_bad_spellings);
    tcase_add_test(tests, splits_lists);
    tcase_add_test(tests, says_when_the_port_is_in_use);
    tcase_add_test(tests, both_ends_keep_any_congestion_control_but_bbr);
}
