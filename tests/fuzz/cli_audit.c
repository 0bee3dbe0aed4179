/*
 * The input as an audit export; then with each line as the members of a properly signed and
 * chained one, which takes the fuzzer past the signatures; and as a time.
 */
#include "tools/cli/audit_verify.h"

#include <sodium.h>

#define MAX_LINES 8

static void verify(const void *text, size_t length)
{
    FILE *file = fmemopen((void *)text, length, "r");
    json_t *summary = NULL;
    struct bh_error error = {0};
    int rc = bh_audit_verify(file, NULL, &summary, &error);
    bh_assert(rc < 0 ? g_str_has_prefix(error.text, "line ") && !summary : summary != NULL);
    json_decref(summary);
    fclose(file);
}

static void verify_signed(const char *text, uint8_t records)
{
    static uint8_t public_key[BH_AUDIT_PUBLIC_KEY_BYTES], secret[BH_AUDIT_SECRET_KEY_BYTES];
    static char *key;
    if (!key) {
        crypto_sign_seed_keypair(public_key, secret, (uint8_t[32]){1});
        key = bh_audit_hex(public_key, sizeof public_key);
    }
    uint8_t prev[BH_AUDIT_HASH_BYTES] = {0}, header[BH_AUDIT_HASH_BYTES] = {0};
    g_autoptr(GString) file = g_string_new("");
    g_auto(GStrv) parts = g_strsplit(text, "\n", MAX_LINES);
    for (size_t i = 0; parts[i]; i++) {
        g_autofree char *hash = bh_audit_hex(header, sizeof header);
        g_autofree char *members =
            i ? g_strdup_printf("%s\"type\":\"trailer\",\"records\":%u,\"header\":\"%s\"", parts[i],
                                records, hash)
              : g_strdup_printf("%s\"type\":\"header\",\"format\":\"bulkhead-audit\",\"version\":1,"
                                "\"first\":1,\"last\":%u,\"public_key\":\"%s\"",
                                parts[i], records, key);
        uint8_t signature[BH_AUDIT_SIGNATURE_BYTES];
        GString *open = bh_audit_line_open(i, members, prev);
        bh_audit_line_sign(open, secret, signature);
        g_autofree char *line = bh_audit_line_close(open, signature);
        bh_audit_line_hash(line, strlen(line), i ? prev : header);
        g_string_append_printf(file, "%s\n", line);
    }
    verify(file->str, file->len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    verify(data, size);
    g_autofree char *text = g_strndup((const char *)data + 1, size - 1);
    verify_signed(text, data[0] % 4);
    int64_t time_ms;
    if (bh_audit_time_parse(text, &time_ms))
        g_free(bh_audit_time_text(time_ms));
    return 0;
}
