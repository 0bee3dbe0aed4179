/* `bulkhead top`: its options, and its output where there is no screen to draw on. */
#include "common/clock.h"
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/top/screen.h"
#include "tools/cli/top/table.h"

#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#define USUAL_INTERVAL_MS 1000
#define LEAST_INTERVAL_SEC 0.1
#define MOST_INTERVAL_SEC 3600

struct plan {
    struct bh_top_query query;
    uint64_t interval_ms;
    uint64_t updates;
    bool json;
};

/* Gives the choice's index, or a negative errno. */
static int read_choice(const struct bh_call *call, enum bh_option option,
                       const char *const *choices, int usual, struct bh_error *error)
{
    const char *text = call->option[option];
    for (int i = 0; text && choices[i]; i++) {
        if (g_str_equal(text, choices[i]))
            return i;
    }
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    return text ? bh_fail(error, -EINVAL, "--%s cannot be '%s': write one of %s",
                          bh_options[option].name, text, list)
                : usual;
}

static int read_scope(const struct bh_call *call, struct bh_volume_name *only,
                      struct bh_error *error)
{
    const char *tenant = call->option[BH_OPTION_TENANT], *volume = call->option[BH_OPTION_VOLUME];
    if (tenant && g_strlcpy(only->tenant, tenant, sizeof only->tenant) >= sizeof only->tenant)
        return bh_fail(error, -EINVAL, "--tenant is too long: a name has at most %d characters",
                       BH_NAME_MAX_BYTES);
    if (!volume)
        return 0;
    g_autofree char *whole =
        tenant && !strchr(volume, '/') ? g_strconcat(tenant, "/", volume, NULL) : g_strdup(volume);
    int status = bh_spelling_volume(whole, only, error);
    if (status == 0 && tenant && !g_str_equal(tenant, only->tenant))
        return bh_fail(error, -EINVAL, "%s is not a volume of %s: leave out --tenant", volume,
                       tenant);
    return status;
}

static int read_timing(const struct bh_call *call, struct plan *plan, struct bh_error *error)
{
    const char *interval = call->option[BH_OPTION_INTERVAL], *count = call->option[BH_OPTION_TIMES];
    plan->interval_ms = USUAL_INTERVAL_MS;
    plan->updates = interval ? UINT64_MAX : 1;
    if (interval) {
        char *end;
        double seconds = g_ascii_strtod(interval, &end);
        if ((*end && !g_str_equal(end, "s")) ||
            !(seconds >= LEAST_INTERVAL_SEC && seconds <= MOST_INTERVAL_SEC))
            return bh_fail(error, -EINVAL, "--interval cannot be '%s': write 0.1 to 3600 seconds",
                           interval);
        plan->interval_ms = (uint64_t)(seconds * 1000);
    }
    return count ? bh_spelling_number("--count", count, 1, UINT32_MAX, &plan->updates, error) : 0;
}

static int read_plan(const struct bh_call *call, struct plan *plan, struct bh_error *error)
{
    int by = read_choice(call, BH_OPTION_BY, bh_top_views, BH_TOP_BY_VOLUME, error);
    if (by < 0)
        return by;
    int sort = read_choice(call, BH_OPTION_SORT, bh_top_sorts, BH_TOP_SORT_BANDWIDTH, error);
    if (sort < 0)
        return sort;
    plan->query = (struct bh_top_query){.by = by, .sort = sort, .limit = BH_TOP_MAX_ROWS};
    plan->json = call->option[BH_OPTION_JSON];
    return read_scope(call, &plan->query.only, error) ?: read_timing(call, plan, error);
}

/* One line of printable ASCII, since this too may be on a terminal. Jansson leaves DEL as it is. */
static void print_json(json_t *reply, const char *time)
{
    json_object_set_new(reply, "time", json_string(time));
    g_autofree char *dump = json_dumps(reply, JSON_ENSURE_ASCII);
    g_autoptr(GString) text = g_string_new(dump);
    g_string_replace(text, "\x7f", "\\u007F", 0);
    puts(text->str);
}

static void print_table(const json_t *reply, const struct bh_top_query *query, const char *time)
{
    g_autofree char *total = bh_top_total(reply);
    g_autofree char *background = bh_top_background(reply);
    printf("%s   %s%s%s\n", time, total, *background ? "   " : "", background);
    g_autoptr(GPtrArray) lines = bh_top_table(reply, query, 0).lines;
    for (size_t i = 0; i < lines->len; i++)
        puts(g_strchomp(lines->pdata[i]));
    if (bh_number_of(reply, "count") >= lines->len)
        printf("  and %" PRIu64 " more\n", bh_number_of(reply, "count") - (lines->len - 1));
}

static int print_updates(struct bh_admin *admin, const struct plan *plan, struct bh_error *error)
{
    for (uint64_t done = 0, due_ms = 0; done < plan->updates;) {
        uint64_t now_ms = bh_now_ms();
        if (now_ms < due_ms)
            g_usleep((due_ms - now_ms) * G_TIME_SPAN_MILLISECOND);
        due_ms = MAX(due_ms, now_ms) + plan->interval_ms;
        g_autoptr(json_t) reply = NULL;
        int status = bh_top_fetch(admin, &plan->query, &reply, error);
        if (status != 0 && (!done || bh_top_is_final(status)))
            return status;
        if (status != 0) {
            bh_report_warning("%s", error->text);
            continue;
        }
        g_autoptr(GDateTime) now = g_date_time_new_now_utc();
        g_autofree char *time = g_date_time_format(now, "%Y-%m-%dT%H:%M:%SZ");
        if (done++ && !plan->json)
            putchar('\n');
        if (plan->json)
            print_json(reply, time);
        else
            print_table(reply, &plan->query, time);
        if (fflush(stdout) != 0 || ferror(stdout))
            return errno == EPIPE ? 0
                                  : bh_fail(error, -EIO,
                                            "cannot write the output: %m; send it somewhere else");
    }
    return 0;
}

static int run(const struct bh_call *call, struct bh_error *error)
{
    struct plan plan = {0};
    g_auto(bh_admin_t) admin = {0};
    int status = read_plan(call, &plan, error)
                     ?: bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (status != 0)
        return status;
    setlocale(LC_CTYPE, "");
    if (!plan.json && !call->option[BH_OPTION_TIMES] && bh_top_screen_is_possible())
        return bh_top_screen_run(&admin, &plan.query, plan.interval_ms, error);
    return print_updates(&admin, &plan, error);
}

const struct bh_command bh_top_commands[] = {
    {"top", NULL, "", 0, 0, 0,
     WITH(BY) | WITH(SORT) | WITH(TENANT) | WITH(VOLUME) | WITH(INTERVAL) | WITH(TIMES) | REPORTS,
     run, "Watch the rates of tenants, volumes and clients, and who is being throttled"},
    {0},
};
