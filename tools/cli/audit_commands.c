#include "common/text.h"
#include "tools/cli/audit_verify.h"
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define PAGE_RECORDS 1000
#define LIST_USUAL_RECORDS 50
#define LIST_MAX_RECORDS 100000
#define KEY_FILE_MAX_BYTES 4096
#define SCOPE (WITH(TENANT) | WITH(CHAIN))
#define PERIOD (WITH(SINCE) | WITH(UNTIL))

static const struct bh_column columns[] = {
    {"seq", "SEQ"}, {"time", "TIME"},     {"who", "ACTOR"},   {"action", "ACTION"},
    {"what", "OF"}, {"result", "RESULT"}, {"note", "DETAIL"}, {0}};

static int check_scope(const struct bh_call *call, struct bh_error *error)
{
    const char *tenant = call->option[BH_OPTION_TENANT], *chain = call->option[BH_OPTION_CHAIN];
    if (tenant && chain)
        return bh_fail(error, -EINVAL, "--tenant and --chain each name a log: give only one");
    /* An unset variable in a script must not export every tenant's records. */
    if ((tenant && !tenant[0]) || (chain && !chain[0]))
        return bh_fail(error, -EINVAL, "--%s is empty: give a value, or leave it out",
                       tenant ? "tenant" : "chain");
    return 0;
}

/* `limit` is 0 for a route that has no pages. */
static int get(const struct bh_call *call, struct bh_admin *admin, const char *route,
               const char *after, uint64_t limit, json_t **reply, struct bh_error *error)
{
    int rc = check_scope(call, error);
    if (rc < 0)
        return rc;
    const char *tenant = call->option[BH_OPTION_TENANT];
    g_autofree char *base = tenant ? bh_rest_path("/v1/tenants/%s", tenant) : g_strdup("/v1");
    g_autofree char *path = g_strconcat(base, route, NULL);
    g_autofree char *count = limit ? g_strdup_printf("%" PRIu64, limit) : NULL;
    bh_rest_path_add(&path, "chain", call->option[BH_OPTION_CHAIN]);
    bh_rest_path_add(&path, "since", call->option[BH_OPTION_SINCE]);
    bh_rest_path_add(&path, "until", call->option[BH_OPTION_UNTIL]);
    bh_rest_path_add(&path, "after", after);
    bh_rest_path_add(&path, "limit", count);
    return bh_rest_call(admin, "GET", path, NULL, reply, error);
}

static int cannot_write(const char *path, struct bh_error *error)
{
    return bh_fail(error, -EIO, "cannot write %s: %m; send the export somewhere else", path);
}

static int write_export(const struct bh_call *call, FILE *file, const char *name,
                        struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    g_autofree char *after = NULL;
    while (rc == 0 && (!after || after[0])) {
        g_autoptr(json_t) page = NULL;
        rc = get(call, &admin, "/audit/export", after, PAGE_RECORDS, &page, error);
        const json_t *lines = json_object_get(page, "lines");
        if (rc == 0 && !json_array_size(lines))
            return bh_rest_malformed(&admin, error);
        for (size_t i = 0; i < json_array_size(lines); i++) {
            if (fprintf(file, "%s\n", bh_text_of(json_array_get(lines, i), "line")) < 0)
                return cannot_write(name, error);
        }
        g_free(after);
        after = g_strdup(bh_text_of(page, "next"));
    }
    return rc;
}

static int export_log(const struct bh_call *call, struct bh_error *error)
{
    const char *path = call->option[BH_OPTION_OUT];
    if (!path)
        return write_export(call, stdout, "the output", error);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == EEXIST ? bh_fail(error, -EEXIST, "%s exists: name a new file", path)
                               : cannot_write(path, error);
    FILE *file = fdopen(fd, "w");
    bh_assert(file);
    int rc = write_export(call, file, path, error);
    if (rc == 0 && (fflush(file) != 0 || fsync(fd) != 0))
        rc = cannot_write(path, error);
    fclose(file);
    if (rc < 0)
        unlink(path);
    return rc;
}

static void add_cells(json_t *record)
{
    const json_t *actor = json_object_get(record, "actor");
    const char *name = bh_text_of(actor, "name"), *volume = bh_text_of(record, "volume");
    json_object_set_new(record, "who", json_string(name[0] ? name : bh_text_of(actor, "address")));
    g_autofree char *what = g_strconcat(bh_text_of(record, "tenant"), volume[0] ? "/" : "", volume,
                                        " ", bh_text_of(record, "subject"), NULL);
    json_object_set_new(record, "what", json_string(g_strstrip(what)));
    json_object_set(record, "note",
                    json_object_get(record, "refusal") ?: json_object_get(record, "details"));
}

static int list_records(const struct bh_call *call, struct bh_error *error)
{
    const char *limit = call->option[BH_OPTION_LIMIT];
    uint64_t wanted = LIST_USUAL_RECORDS;
    int rc = limit ? bh_spelling_number("--limit", limit, 1, LIST_MAX_RECORDS, &wanted, error) : 0;
    g_auto(bh_admin_t) admin = {0};
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    g_autoptr(json_t) newest = json_array();
    g_autofree char *after = NULL;
    while (rc == 0 && json_array_size(newest) < wanted && (!after || after[0])) {
        g_autoptr(json_t) page = NULL;
        rc = get(call, &admin, "/audit/records", after,
                 MIN(wanted - json_array_size(newest), PAGE_RECORDS), &page, error);
        json_array_extend(newest, json_object_get(page, "records"));
        g_free(after);
        after = g_strdup(bh_text_of(page, "next"));
    }
    if (rc < 0)
        return rc;
    g_autoptr(json_t) records = json_array();
    for (size_t i = json_array_size(newest); i-- > 0;) {
        if (!call->option[BH_OPTION_JSON])
            add_cells(json_array_get(newest, i));
        json_array_append(records, json_array_get(newest, i));
    }
    bh_report_list(call, records, columns);
    return 0;
}

static int show_record(const struct bh_call *call, struct bh_admin *admin, const char *text,
                       struct bh_error *error)
{
    uint64_t seq;
    int rc = bh_spelling_number("SEQ", text, 1, INT64_MAX, &seq, error);
    if (rc < 0)
        return rc;
    g_autofree char *after = g_strdup_printf("%" PRIu64, seq + 1);
    g_autoptr(json_t) page = NULL;
    rc = get(call, admin, "/audit/records", after, 1, &page, error);
    if (rc < 0)
        return rc;
    json_t *record = json_array_get(json_object_get(page, "records"), 0);
    if (bh_number_of(record, "seq") != seq)
        return bh_fail(error, -ENOENT, "this log has no record %s: see `bulkhead audit list`",
                       text);
    const char *key;
    json_t *value;
    json_t *actor = call->option[BH_OPTION_JSON] ? NULL : json_object_get(record, "actor");
    json_object_foreach(actor, key, value)
    {
        g_autofree char *flat = g_strconcat("actor_", key, NULL);
        json_object_set(record, flat, value);
    }
    if (actor)
        json_object_del(record, "actor");
    bh_report_object(call, record);
    return 0;
}

static int show(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0 && bh_call_argument(call, 0))
        return show_record(call, &admin, bh_call_argument(call, 0), error);
    g_autoptr(json_t) status = NULL;
    if (rc == 0)
        rc = get(call, &admin, "/audit", NULL, 0, &status, error);
    if (rc == 0)
        bh_report_object(call, status);
    return rc;
}

static int show_key(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) key = NULL;
    int rc = bh_rest_call_once(call, "GET", "/v1/audit/key", NULL, &key, error);
    if (rc == 0 && call->option[BH_OPTION_JSON])
        bh_report_json(key);
    else if (rc == 0)
        puts(bh_text_of(key, "public_key"));
    return rc;
}

static int set_retention(const struct bh_call *call, struct bh_error *error)
{
    uint64_t days;
    int rc = bh_spelling_number("--retention-days", call->option[BH_OPTION_RETENTION_DAYS], 1,
                                BH_AUDIT_MAX_RETENTION_DAYS, &days, error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) body = json_pack("{si}", "retention_days", (int)days);
    return bh_rest_call_once(call, "PATCH", "/v1/audit", body, NULL, error);
}

/* The digits themselves, or a file with what `audit key` prints, with or without --json. */
static int load_key(const char *given, uint8_t key[BH_AUDIT_PUBLIC_KEY_BYTES],
                    struct bh_error *error)
{
    if (bh_audit_unhex(given, key, BH_AUDIT_PUBLIC_KEY_BYTES))
        return 0;
    g_autofree char *text = NULL;
    int rc = bh_text_load(given, KEY_FILE_MAX_BYTES, &text, error);
    if (rc == -ENOENT)
        return bh_fail(error, rc, "cannot read %s: %s; save `bulkhead audit key` there", given,
                       g_strerror(ENOENT));
    if (rc < 0)
        return rc;
    g_autoptr(json_t) object = json_loads(text, 0, NULL);
    if (bh_audit_unhex(object ? bh_text_of(object, "public_key") : text, key,
                       BH_AUDIT_PUBLIC_KEY_BYTES))
        return 0;
    return bh_fail(error, -EINVAL, "%s holds no public key: save `bulkhead audit key` there",
                   given);
}

static int verify(const struct bh_call *call, struct bh_error *error)
{
    const char *path = bh_call_argument(call, 0), *given = call->option[BH_OPTION_PUBLIC_KEY];
    uint8_t key[BH_AUDIT_PUBLIC_KEY_BYTES];
    int rc = given ? load_key(given, key, error) : 0;
    if (rc < 0)
        return rc;
    FILE *file = fopen(g_str_equal(path, "-") ? "/dev/stdin" : path, "re");
    if (!file)
        return bh_fail(error, -ENOENT, "cannot read %s: %m; name an audit export", path);
    g_autoptr(json_t) summary = NULL;
    rc = bh_audit_verify(file, given ? key : NULL, &summary, error);
    fclose(file);
    if (rc < 0)
        return bh_fail(error, rc, "%.200s: %s", path, error->text);
    json_object_set_new(summary, "key_from", json_string(given ? "--public-key" : "the file"));
    json_object_set_new(summary, "intact", json_true());
    bh_report_object(call, summary);
    if (!given)
        bh_report_warning("the key was taken from the file, so anyone could have made it: give "
                          "--public-key, with what `bulkhead audit key` printed");
    return 0;
}

const struct bh_command bh_audit_commands[] = {
    {"audit", "list", "", 0, 0, 0, SCOPE | PERIOD | WITH(LIMIT) | REPORTS, list_records,
     "List the newest records of the audit log"},
    {"audit", "show", "[SEQ]", 0, 1, 0, SCOPE | REPORTS, show,
     "Show the state of the audit log, or one record"},
    {"audit", "export", "", 0, 0, 0, SCOPE | PERIOD | WITH(OUT), export_log,
     "Write the audit log as signed JSON lines, to --out or the standard output"},
    {"audit", "verify", "FILE", 1, 1, 0, WITH(PUBLIC_KEY) | REPORTS, verify,
     "Check that an export is whole and unchanged; needs no realm"},
    {"audit", "key", "", 0, 0, 0, REPORTS, show_key,
     "Print the public key that verifies exports and erase certificates"},
    {"audit", "set", "", 0, 0, WITH(RETENTION_DAYS), 0, set_retention,
     "Set how long audit records are kept"},
    {0},
};
