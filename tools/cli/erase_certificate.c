/* Saving an erasure's certificate, and checking one with no realm at hand. */
#include "common/text.h"
#include "tools/cli/erase.h"

#include "mds/realm/erase_format.h"
#include "tools/cli/files.h"
#include "tools/cli/report.h"

#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#define CERTIFICATE_MAX_BYTES (16 * BH_MIB)
#define KEY_FILE_MAX_BYTES 256

int bh_erase_check_out(const struct bh_call *call, struct bh_error *error)
{
    const char *path = call->option[BH_OPTION_OUT];
    if (!path)
        return 0;
    if (bh_file_exists(path))
        return bh_fail(error, -EEXIST, "%s exists: give --out another name", path);
    g_autofree char *directory = g_path_get_dirname(path);
    if (access(directory, W_OK | X_OK) < 0)
        return bh_fail(error, -EIO, "cannot write in %s: %m; give --out another place", directory);
    return 0;
}

int bh_erase_save_certificate(const struct bh_call *call, struct bh_admin *admin, const char *id,
                              struct bh_error *error)
{
    if (!call->option[BH_OPTION_OUT])
        return 0;
    g_autofree char *path = bh_rest_path("/v1/erasures/%s/certificate", id);
    g_autoptr(json_t) certificate = NULL;
    int rc = bh_rest_call(admin, "GET", path, NULL, &certificate, error);
    if (rc < 0)
        return rc;
    g_autofree char *dumped = json_dumps(certificate, JSON_INDENT(2));
    g_autofree char *text = g_strconcat(dumped, "\n", NULL);
    return bh_file_replace(call->option[BH_OPTION_OUT], text, error);
}

static bool decode(const char *hex, uint8_t *bytes, size_t length)
{
    return strlen(hex) == 2 * length &&
           sodium_hex2bin(bytes, length, hex, 2 * length, NULL, NULL, NULL) == 0;
}

int bh_erase_parse_certificate(const char *text, size_t length, json_t **certificate,
                               struct bh_error *error)
{
    /* A reader might believe a member that is repeated or added, and so not signed. */
    g_autoptr(json_t) parsed = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    json_t *statement = json_object_get(parsed, "erasure");
    /* Before the signature, which a later version may make in another way. */
    if (json_integer_value(json_object_get(statement, "version")) > BH_ERASURE_CERTIFICATE_VERSION)
        return bh_fail(
            error, -EPROTONOSUPPORT,
            "it claims a newer format, which this release cannot check: upgrade bulkhead");
    uint8_t public_key[crypto_sign_PUBLICKEYBYTES];
    uint8_t signature[crypto_sign_BYTES];
    if (json_object_size(parsed) != 3 || !json_is_object(statement) ||
        !decode(bh_text_of(parsed, "public_key"), public_key, sizeof public_key) ||
        !decode(bh_text_of(parsed, "signature"), signature, sizeof signature))
        return bh_fail(error, -EBADMSG,
                       "it is no erasure certificate, or was altered: get it again with `bulkhead "
                       "erasure show ID --out FILE`");
    g_autofree char *message = bh_erasure_signed_text(statement);
    if (crypto_sign_verify_detached(signature, (const uint8_t *)message, strlen(message),
                                    public_key) != 0)
        return bh_fail(error, -EBADMSG,
                       "its signature does not match, so it was altered: do not trust it");
    if (json_integer_value(json_object_get(statement, "version")) != BH_ERASURE_CERTIFICATE_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT, "it has another format: upgrade bulkhead");
    *certificate = g_steal_pointer(&parsed);
    return 0;
}

static int check_signer(const char *path, const char *signer, struct bh_error *error)
{
    g_autofree char *trusted = NULL;
    int rc = bh_text_load(path, KEY_FILE_MAX_BYTES, &trusted, error);
    if (rc < 0)
        return rc;
    if (!decode(trusted, (uint8_t[crypto_sign_PUBLICKEYBYTES]){0}, crypto_sign_PUBLICKEYBYTES))
        return bh_fail(error, -EINVAL, "%s is no public key: get one with `bulkhead audit key`",
                       path);
    if (g_ascii_strcasecmp(trusted, signer) != 0)
        return bh_fail(error, -EKEYREJECTED,
                       "the certificate was signed by another key than %s: do not trust it", path);
    return 0;
}

static void summarize(const json_t *statement)
{
    const json_t *volume = json_object_get(statement, "volume");
    const json_t *verified = json_object_get(statement, "verified");
    bh_erase_say("The signature is good. Erasure %s of %s/%s was complete at %s: %s.",
                 bh_text_of(statement, "id"), bh_text_of(volume, "tenant"),
                 bh_text_of(volume, "name"), bh_text_of(statement, "completed"),
                 bh_text_of(statement, "method"));
    bh_erase_say(
        "Verified: nothing of it is on %zu target(s) and %zu MDS.",
        json_array_size(json_object_get(json_object_get(verified, "storage"), "targets")),
        json_array_size(json_object_get(json_object_get(verified, "metadata"), "servers")));
    const json_t *keys = json_object_get(json_object_get(statement, "attested"), "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        bh_erase_say("Attested by %s: key %s is %s.", bh_text_of(key, "by"),
                     bh_text_of(key, "reference"), bh_text_of(key, "outcome"));
    }
    const json_t *unchecked = json_object_get(statement, "not_checked");
    for (size_t i = 0; i < json_array_size(unchecked); i++)
        bh_erase_say("Not checked: %s", json_string_value(json_array_get(unchecked, i)) ?: "");
}

int bh_run_erasure_verify(const struct bh_call *call, struct bh_error *error)
{
    const char *path = bh_call_argument(call, 0);
    g_autofree char *text = NULL;
    int rc = bh_text_load(path, CERTIFICATE_MAX_BYTES, &text, error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) certificate = NULL;
    rc = bh_erase_parse_certificate(text, strlen(text), &certificate, error);
    if (rc < 0)
        return bh_fail(error, rc, "%s: %s", path, error->text);
    const char *signer = bh_text_of(certificate, "public_key");
    const char *trusted = call->option[BH_OPTION_PUBLIC_KEY];
    rc = trusted ? check_signer(trusted, signer, error) : 0;
    if (rc < 0)
        return rc;
    const json_t *statement = json_object_get(certificate, "erasure");
    if (strcmp(bh_text_of(statement, "state"), "complete") != 0)
        return bh_fail(error, -EINPROGRESS,
                       "%s is intact, but says that the erasure is pending: see `outstanding` in "
                       "it, and get a later one",
                       path);
    if (!trusted)
        bh_report_warning(
            "anyone can sign a certificate: check that %s is the realm's key, or give "
            "that with --public-key",
            signer);
    if (call->option[BH_OPTION_JSON])
        bh_report_json(statement);
    else
        summarize(statement);
    return 0;
}
