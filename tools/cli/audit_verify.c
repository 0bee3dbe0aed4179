#include "tools/cli/audit_verify.h"

#include "common/text.h"
#include "tools/cli/rest.h"

#include <inttypes.h>
#include <string.h>

#define CURE "; get the file again from its source"

struct verifier {
    FILE *file;
    GString *line;
    uint64_t line_number;
    uint8_t key[BH_AUDIT_PUBLIC_KEY_BYTES];
    uint8_t header_hash[BH_AUDIT_HASH_BYTES];
    uint8_t prev[BH_AUDIT_HASH_BYTES];
    json_int_t first, next, last;
    struct bh_error *error;
};

G_GNUC_PRINTF(2, 3) static int bad(const struct verifier *verifier, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return bh_fail(verifier->error, -EBADMSG, "line %" PRIu64 ": %s", verifier->line_number, cause);
}

/* 1, or 0 at the end of the file. */
static int read_line(struct verifier *verifier)
{
    GString *line = g_string_truncate(verifier->line, 0);
    verifier->line_number++;
    int byte;
    while ((byte = getc_unlocked(verifier->file)) != EOF && byte != '\n') {
        if (line->len > BH_AUDIT_LINE_MAX_BYTES)
            return bad(verifier, "it is longer than any line of an export" CURE);
        g_string_append_c(line, (char)byte);
    }
    if (ferror(verifier->file))
        return bh_fail(verifier->error, -EIO, "cannot read it: %m; name a file that you may read");
    if (byte == EOF && !line->len)
        return 0;
    if (line->len && line->str[line->len - 1] == '\r')
        g_string_truncate(line, line->len - 1);
    return 1;
}

static json_t *parse_line(const struct verifier *verifier)
{
    return json_loadb(verifier->line->str, verifier->line->len, JSON_REJECT_DUPLICATES, NULL);
}

static bool says(const json_t *object, const char *key, const char *text)
{
    return g_strcmp0(json_string_value(json_object_get(object, key)), text) == 0;
}

static json_int_t number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static bool read_hex(const json_t *object, const char *key, uint8_t bytes[32])
{
    return bh_audit_unhex(json_string_value(json_object_get(object, key)), bytes, 32);
}

static bool has_hash(const json_t *object, const char *key, const uint8_t *hash)
{
    uint8_t given[BH_AUDIT_HASH_BYTES];
    return read_hex(object, key, given) && memcmp(given, hash, sizeof given) == 0;
}

static int check_signature(const struct verifier *verifier)
{
    return bh_audit_line_is_signed(verifier->line->str, verifier->line->len, verifier->key)
               ? 0
               : bad(verifier, "its signature does not match, so it was changed or cut short" CURE);
}

static int read_header(struct verifier *verifier, const uint8_t *public_key, json_t **header)
{
    int rc = read_line(verifier);
    if (rc <= 0)
        return rc < 0 ? rc : bad(verifier, "the file is empty" CURE);
    GString *line = verifier->line;
    if (g_str_has_prefix(line->str, "\xff\xfe") || g_str_has_prefix(line->str, "\xfe\xff"))
        return bad(verifier, "the file is in UTF-16; convert it to UTF-8");
    if (g_str_has_prefix(line->str, BH_UTF8_MARK))
        g_string_erase(line, 0, strlen(BH_UTF8_MARK));
    *header = parse_line(verifier);
    if (!says(*header, "type", "header") || !says(*header, "format", BH_AUDIT_FORMAT))
        return bad(verifier, "it is not the header of an audit export" CURE);
    if (number_in(*header, "version") != BH_AUDIT_VERSION)
        return bad(verifier, "the export has another version than %d; upgrade bulkhead",
                   BH_AUDIT_VERSION);
    verifier->first = verifier->next = number_in(*header, "first");
    verifier->last = number_in(*header, "last");
    if (!read_hex(*header, "public_key", verifier->key) ||
        !read_hex(*header, "prev", verifier->prev) || verifier->first < 1 ||
        verifier->last < verifier->first - 1 || verifier->last == INT64_MAX)
        return bad(verifier, "the header is malformed" CURE);
    if (public_key && memcmp(public_key, verifier->key, sizeof verifier->key) != 0)
        return bad(verifier, "the export names another key than the one given; distrust it, "
                             "unless that is the key of another realm");
    bh_audit_line_hash(line->str, line->len, verifier->header_hash);
    return check_signature(verifier);
}

/* The record that is due, or after the last one the trailer. */
static int read_due(struct verifier *verifier, json_t **object)
{
    bool record = verifier->next <= verifier->last;
    char due[48] = "the trailer";
    if (record)
        snprintf(due, sizeof due, "record %" JSON_INTEGER_FORMAT, verifier->next);
    int rc = read_line(verifier);
    if (rc <= 0)
        return rc < 0 ? rc
                      : bad(verifier, "the file ends before %s, so it was truncated" CURE, due);
    rc = check_signature(verifier);
    if (rc < 0)
        return rc;
    *object = parse_line(verifier);
    if (record ? number_in(*object, "seq") != verifier->next : !says(*object, "type", "trailer"))
        return bad(verifier, "%s belongs here, so lines were removed, added or reordered" CURE,
                   due);
    if (!has_hash(*object, "prev", verifier->prev))
        return bad(verifier, "it does not follow the line before, so logs were spliced" CURE);
    return 0;
}

static int read_records(struct verifier *verifier)
{
    for (; verifier->next <= verifier->last; verifier->next++) {
        g_autoptr(json_t) record = NULL;
        int rc = read_due(verifier, &record);
        if (rc < 0)
            return rc;
        bh_audit_line_hash(verifier->line->str, verifier->line->len, verifier->prev);
    }
    return 0;
}

static int read_end(struct verifier *verifier)
{
    g_autoptr(json_t) trailer = NULL;
    int rc = read_due(verifier, &trailer);
    if (rc < 0)
        return rc;
    if (!has_hash(trailer, "header", verifier->header_hash) ||
        number_in(trailer, "records") != verifier->next - verifier->first)
        return bad(verifier, "the trailer belongs to another export" CURE);
    while ((rc = read_line(verifier)) > 0) {
        if (verifier->line->len)
            return bad(verifier, "it comes after the trailer; keep one export to a file");
    }
    return rc;
}

/* Known members only, since a file that brings its own key could add a verdict of its own. */
static json_t *summarise(const struct verifier *verifier, const json_t *header)
{
    static const char *const keys[] = {"realm",   "tenant", "chain",          "exported",
                                       "since",   "until",  "first",          "last",
                                       "expired", "newest", "retention_days", "public_key"};
    json_t *summary = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        json_object_set(summary, keys[i], json_object_get(header, keys[i]) ?: json_null());
    g_autofree char *head = bh_audit_hex(verifier->prev, sizeof verifier->prev);
    json_object_set_new(summary, "records", json_integer(verifier->next - verifier->first));
    json_object_set_new(summary, "head", json_string(head));
    return summary;
}

int bh_audit_verify(FILE *file, const uint8_t *public_key, json_t **summary, struct bh_error *error)
{
    g_autoptr(GString) line = g_string_new("");
    g_autoptr(json_t) header = NULL;
    struct verifier verifier = {.file = file, .line = line, .error = error};
    int rc = read_header(&verifier, public_key, &header);
    if (rc == 0)
        rc = read_records(&verifier);
    if (rc == 0)
        rc = read_end(&verifier);
    if (rc < 0)
        return rc;
    *summary = summarise(&verifier, header);
    return 0;
}
