#include "tools/cli/rest_identity.h"

#include "common/text.h"
#include "tools/cli/https.h"
#include "tools/cli/report.h"

#include <openssl/pem.h>
#include <string.h>

#define TOKEN_VARIABLE "BULKHEAD_TOKEN"
#define TOKEN_MAX_BYTES 1024
#define TEXT_MAX_BYTES (64 << 10)

static int read_certificate(const char *path, char **certificate, struct bh_error *error)
{
    g_autofree char *saved = NULL;
    int rc = bh_text_load(path, TEXT_MAX_BYTES, &saved, error);
    if (rc == -ENOENT)
        return bh_fail(error, -EIO, "cannot read %s: %s; copy the realm's authority.pem there",
                       path, g_strerror(ENOENT));
    if (rc < 0)
        return rc;
    BIO *source = BIO_new_mem_buf(saved, -1);
    X509 *parsed = PEM_read_bio_X509(source, NULL, NULL, "");
    BIO_free(source);
    if (!parsed)
        return bh_fail(error, -EINVAL,
                       "%s is not a certificate: copy the realm's authority.pem there", path);
    BIO *memory = BIO_new(BIO_s_mem());
    bh_assert(memory && PEM_write_bio_X509(memory, parsed));
    char *text = NULL;
    long length = BIO_get_mem_data(memory, &text);
    *certificate = g_strndup(text, (size_t)length);
    BIO_free(memory);
    X509_free(parsed);
    return 0;
}

int bh_rest_authority(const struct bh_settings *settings, char **certificate,
                      struct bh_error *error)
{
    if (settings->credential)
        return bh_credential_authority(settings->credential, certificate, error);
    if (!settings->authority)
        return bh_fail(error, -EINVAL,
                       "nothing says which realm to trust: copy its authority.pem, and add "
                       "'authority = FILE' to %s",
                       settings->path);
    return read_certificate(settings->authority, certificate, error);
}

/* It goes into a header, so it must be one word. */
static int take_token(const char *source, const char *text, char **token, struct bh_error *error)
{
    g_autofree char *word = g_strstrip(g_strdup(text));
    bool valid = *word && strlen(text) <= TOKEN_MAX_BYTES;
    for (const char *at = word; *at; at++)
        valid &= g_ascii_isgraph(*at) && !strchr("\"'", *at);
    if (!valid)
        return bh_fail(error, -EINVAL,
                       "%s does not hold a token: put one there, alone and without quotes, or run "
                       "'bulkhead login'",
                       source);
    *token = g_steal_pointer(&word);
    return 0;
}

static int find_token(const struct bh_settings *settings, char **token, struct bh_error *error)
{
    const char *given = g_getenv(TOKEN_VARIABLE);
    bool is_given = given && *given;
    if (settings->credential && is_given)
        bh_report_warning("$" TOKEN_VARIABLE " is not used, since %s names a credential",
                          settings->path);
    if (settings->credential)
        return 0;
    if (is_given || !settings->token_file)
        return take_token("$" TOKEN_VARIABLE, is_given ? given : "", token, error);
    g_autofree char *text = NULL;
    int rc = bh_text_load(settings->token_file, TEXT_MAX_BYTES, &text, error);
    if (rc == -ENOENT)
        return bh_fail(error, -EACCES,
                       "cannot read %s: %s; put a token there, or run 'bulkhead login'",
                       settings->token_file, g_strerror(ENOENT));
    return rc < 0 ? rc : take_token(settings->token_file, text, token, error);
}

int bh_rest_prepare(struct bh_admin *admin, struct bh_error *error)
{
    if (admin->https)
        return 0;
    g_autofree char *authority = NULL;
    int rc = bh_rest_authority(&admin->settings, &authority, error);
    if (rc == 0 && !admin->token_chosen)
        rc = find_token(&admin->settings, &admin->token, error);
    if (rc == 0)
        admin->https = bh_https_new(admin->settings.mds, authority);
    return rc;
}
