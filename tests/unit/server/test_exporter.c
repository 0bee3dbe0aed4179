#include "common/address.h"
#include "common/metrics/exporter.h"
#include "tests/unit/unit.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define GET "GET /metrics HTTP/1.1\r\nHost: h\r\n\r\n"

static struct bh_exporter *exporter;
static struct sockaddr_storage address;
static socklen_t address_bytes;
static char *address_text;
static atomic_uint padding_bytes;

static void collect(void *context G_GNUC_UNUSED, struct bh_metrics *page)
{
    g_autofree char *padding = g_strnfill(padding_bytes, 'x');
    bh_metrics_histogram(page, "t_seconds", "T.", BH_LABELS("v", padding),
                         &(struct bh_histogram){0});
}

static void start(void)
{
    struct bh_error error;
    int fd = bh_address_listen("127.0.0.1:0", &error);
    ck_assert_msg(fd >= 0, "%s", error.text);
    address_bytes = sizeof address;
    getsockname(fd, (struct sockaddr *)&address, &address_bytes);
    address_text = bh_address_format(&address);
    close(fd);
    ck_assert_int_eq(bh_exporter_start(address_text, "test", collect, NULL, &exporter, &error), 0);
}

static void stop(void)
{
    bh_exporter_stop(g_steal_pointer(&exporter));
    g_clear_pointer(&address_text, g_free);
}

static int ask(const char *request)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, address_bytes), 0);
    ck_assert_int_eq(send(fd, request, strlen(request), MSG_NOSIGNAL), (ssize_t)strlen(request));
    return fd;
}

static char *read_all(int fd)
{
    GString *text = g_string_new(NULL);
    char buffer[4096];
    for (ssize_t got; (got = read(fd, buffer, sizeof buffer)) > 0;)
        g_string_append_len(text, buffer, got);
    close(fd);
    return g_string_free(text, FALSE);
}

static const char *const exchanges[][3] = {
    {GET, " 200 ", "\nbulkhead_build_info{program=\"test\",version=\"" BH_VERSION "\"} 1\n"},
    {"GET /metrics?a=b HTTP/1.0\r\n\r\n", " 200 ", "\nprocess_open_fds "},
    {"HEAD /metrics HTTP/1.1\r\nHost: h\r\n\r\n", " 200 ", "text/plain; version=0.0.4"},
    {"GET / HTTP/1.1\r\nHost: h\r\n\r\n", " 404 ", "only GET /metrics"},
    {"PUT /metrics HTTP/1.1\r\nHost: h\r\nContent-Length: 9999\r\n\r\n", " 405 ", "Allow: GET"},
};

START_TEST(answers_and_hangs_up)
{
    g_autofree char *reply = read_all(ask(exchanges[_i][0]));
    ck_assert_msg(strstr(reply, exchanges[_i][1]) == reply + strlen("HTTP/1.1"), "%s", reply);
    ck_assert_msg(strstr(reply, exchanges[_i][2]), "%s", reply);
}

START_TEST(a_stalled_scraper_hinders_no_other_and_no_stop)
{
    int silent = ask("GET /met");
    padding_bytes = 1U << 20; /* a page of 23 MiB, which no socket's buffers hold */
    int deaf = ask(GET);
    ck_assert_int_eq(read(deaf, &(char){0}, 1), 1);
    padding_bytes = 0;
    g_autofree char *reply = read_all(ask(GET));
    ck_assert_ptr_nonnull(strstr(reply, "\nt_seconds_count 0\n"));
    stop();
    g_autofree char *nothing = read_all(silent);
    ck_assert_str_eq(nothing, "");
    close(deaf);
}

START_TEST(names_the_key_and_the_cause_of_a_refusal)
{
    struct bh_exporter *second;
    struct bh_error error;
    ck_assert_int_eq(bh_exporter_start(address_text, "test", collect, NULL, &second, &error),
                     -EADDRINUSE);
    ck_assert_msg(strstr(error.text, "metrics_listen") && strstr(error.text, "in use"), "%s",
                  error.text);
    ck_assert_int_eq(bh_exporter_start("9701", "test", collect, NULL, &second, &error), -EINVAL);
    ck_assert_int_eq(bh_exporter_start(NULL, "test", collect, NULL, &second, &error), 0);
    ck_assert_ptr_null(second);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, answers_and_hangs_up, 0, G_N_ELEMENTS(exchanges));
    tcase_add_test(tests, a_stalled_scraper_hinders_no_other_and_no_stop);
    tcase_add_test(tests, names_the_key_and_the_cause_of_a_refusal);
}
