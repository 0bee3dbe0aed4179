/* The input as an erasure's certificate, and as a statement that is then signed properly. */
#include "mds/realm/erase_format.h"
#include "tools/cli/erase.h"

#include <sodium.h>

static int parse(const char *text, size_t length)
{
    g_autoptr(json_t) certificate = NULL;
    struct bh_error error = {0};
    int rc = bh_erase_parse_certificate(text, length, &certificate, &error);
    bh_assert(rc < 0 ? error.text[0] && !certificate : certificate != NULL);
    return rc;
}

static json_t *hex_of(const uint8_t *data, size_t length)
{
    char text[2 * crypto_sign_BYTES + 1];
    return json_string(sodium_bin2hex(text, sizeof text, data, length));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    parse((const char *)data, size);
    /* Short, so that the envelope cannot take it past the parser's limit on nesting. */
    g_autoptr(json_t) statement = json_loadb((const char *)data, MIN(size, 2048), 0, NULL);
    if (json_object_set_new(statement, "version", json_integer(BH_ERASURE_CERTIFICATE_VERSION)) < 0)
        return 0;
    uint8_t public_key[crypto_sign_PUBLICKEYBYTES];
    uint8_t secret_key[crypto_sign_SECRETKEYBYTES];
    uint8_t signature[crypto_sign_BYTES];
    crypto_sign_seed_keypair(public_key, secret_key, (uint8_t[crypto_sign_SEEDBYTES]){0});
    g_autofree char *message = bh_erasure_signed_text(statement);
    crypto_sign_detached(signature, NULL, (const uint8_t *)message, strlen(message), secret_key);
    g_autoptr(json_t) certificate = json_pack("{sO so so}", "erasure", statement, "public_key",
                                              hex_of(public_key, sizeof public_key), "signature",
                                              hex_of(signature, sizeof signature));
    g_autofree char *text = json_dumps(certificate, JSON_INDENT(1) | JSON_ENSURE_ASCII);
    bh_assert(parse(text, strlen(text)) == 0);
    return 0;
}
