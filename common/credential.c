#include "common/credential.h"

#include "common/text.h"

#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sodium.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define BACKDATE_DAYS 7
#define VALID_DAYS (30 * 365)
#define PEM_MAX_BYTES 16384

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free_all)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)

struct bh_authority {
    EVP_PKEY *key;
    X509 *certificate;
};

struct bh_key_pair {
    EVP_PKEY *key;
};

static const char *const role_names[] = {
    [BH_ROLE_MDS] = "mds",     [BH_ROLE_ADMIN] = "admin", [BH_ROLE_NODE] = "node",
    [BH_ROLE_MOUNT] = "mount", [BH_ROLE_JOIN] = "join",
};

const char *bh_role_name(enum bh_role role)
{
    bh_assert(role >= BH_ROLE_MDS && role <= BH_ROLE_JOIN);
    return role_names[role];
}

static int write_synced(int fd, BIO *contents)
{
    char *data;
    long left = BIO_get_mem_data(contents, &data);
    while (left > 0) {
        ssize_t done = write(fd, data, (size_t)left);
        if (done < 0)
            return -errno;
        data += done;
        left -= done;
    }
    return fsync(fd) < 0 ? -errno : 0;
}

static int sync_parent(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int status = fsync(fd) < 0 ? -errno : 0;
    close(fd);
    return status;
}

/* `second` may be NULL. */
static BIO *format_pem(EVP_PKEY *key, X509 *first, X509 *second)
{
    BIO *pem = BIO_new(BIO_s_secmem());
    bh_assert(pem && PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL));
    bh_assert(PEM_write_bio_X509(pem, first) && (!second || PEM_write_bio_X509(pem, second)));
    return pem;
}

static int write_pem(const char *path, bool replace, EVP_PKEY *key, X509 *first, X509 *second,
                     struct bh_error *error)
{
    g_autoptr(BIO) pem = format_pem(key, first, second);
    g_autofree char *temporary = g_strconcat(path, ".XXXXXX", NULL);
    int fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0600);
    int status = fd < 0 ? -errno : write_synced(fd, pem);
    if (status == 0 && (replace ? rename(temporary, path) : link(temporary, path)) < 0)
        status = -errno;
    if (fd >= 0) {
        close(fd);
        if (status < 0 || !replace)
            unlink(temporary);
    }
    if (status == 0)
        status = sync_parent(path);
    if (status == -EEXIST)
        return bh_fail(error, status, "%s already exists: keep it, or choose another path", path);
    if (status < 0)
        return bh_fail(error, status, "cannot write %s: %s; check its directory", path,
                       g_strerror(-status));
    return 0;
}

/* Parts that the file lacks stay NULL. */
static int read_pem(const char *path, struct bh_credential *parts, struct bh_error *error)
{
    *parts = (struct bh_credential){0};
    char text[PEM_MAX_BYTES];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    if (length < 0)
        return bh_fail(error, cause ? -cause : -EIO, "cannot read %s: %s; check its path and owner",
                       path, g_strerror(cause));
    text[length] = '\0';
    if (bh_text_check(path, text, (size_t)length, error) < 0) {
        sodium_memzero(text, sizeof(text));
        return -EINVAL;
    }
    bh_text_tidy(text); /* OpenSSL skips a block that is indented */
    g_autoptr(BIO) keys = BIO_new_mem_buf(text, -1);
    g_autoptr(BIO) certificates = BIO_new_mem_buf(text, -1);
    /* The empty passphrase keeps OpenSSL from prompting on the terminal. */
    parts->key = PEM_read_bio_PrivateKey(keys, NULL, NULL, "");
    parts->certificate = PEM_read_bio_X509(certificates, NULL, NULL, "");
    parts->authority = PEM_read_bio_X509(certificates, NULL, NULL, "");
    sodium_memzero(text, sizeof(text));
    ERR_clear_error();
    return 0;
}

static char *certificate_to_pem(X509 *certificate)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());
    bh_assert(pem && PEM_write_bio_X509(pem, certificate));
    char *data;
    long length = BIO_get_mem_data(pem, &data);
    return g_strndup(data, (size_t)length);
}

static X509 *certificate_from_pem(const char *text)
{
    g_autoptr(BIO) pem = BIO_new_mem_buf(text, -1);
    return PEM_read_bio_X509(pem, NULL, NULL, "");
}

static bool belong_together(EVP_PKEY *key, X509 *certificate, X509 *issuer)
{
    bool good = key && certificate && issuer && X509_check_private_key(certificate, key) == 1 &&
                X509_verify(certificate, X509_get0_pubkey(issuer)) == 1;
    ERR_clear_error();
    return good;
}

static void add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, nid, value);
    bh_assert(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

/* Unsigned. With no `issuer`, it is its own. */
static X509 *new_certificate(EVP_PKEY *key, const char *unit, const char *name, X509 *issuer)
{
    X509 *certificate = X509_new();
    bh_assert(certificate && X509_set_version(certificate, X509_VERSION_3));
    uint64_t serial;
    randombytes_buf(&serial, sizeof(serial));
    bh_assert(ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1));
    bh_assert(X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATE_DAYS, 0, NULL));
    bh_assert(X509_time_adj_ex(X509_getm_notAfter(certificate), VALID_DAYS, 0, NULL));
    X509_NAME *subject = X509_get_subject_name(certificate);
    bh_assert(X509_NAME_add_entry_by_NID(subject, NID_organizationalUnitName, MBSTRING_ASC,
                                         (const unsigned char *)unit, -1, -1, 0));
    bh_assert(X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_ASC,
                                         (const unsigned char *)name, -1, -1, 0));
    bh_assert(X509_set_issuer_name(certificate, issuer ? X509_get_subject_name(issuer) : subject));
    bh_assert(X509_set_pubkey(certificate, key));
    add_extension(certificate, certificate, NID_subject_key_identifier, "hash");
    return certificate;
}

static EVP_PKEY *new_key(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    bh_assert(key);
    return key;
}

int bh_authority_create(const char *path, struct bh_error *error)
{
    g_autoptr(EVP_PKEY) key = new_key();
    g_autofree char *unique = g_uuid_string_random();
    g_autoptr(X509) certificate = new_certificate(key, "Bulkhead realm", unique, NULL);
    add_extension(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
    add_extension(certificate, certificate, NID_key_usage, "critical,keyCertSign,cRLSign");
    bh_assert(X509_sign(certificate, key, EVP_sha256()) > 0);
    return write_pem(path, false, key, certificate, NULL, error);
}

int bh_authority_load(const char *path, struct bh_authority **authority, struct bh_error *error)
{
    struct bh_credential parts;
    int status = read_pem(path, &parts, error);
    if (status < 0)
        return status;
    if (parts.authority || !belong_together(parts.key, parts.certificate, parts.certificate) ||
        !EVP_PKEY_is_a(parts.key, "EC")) {
        bh_credential_clear(&parts);
        return bh_fail(error, -EINVAL,
                       "%s is not an authority: name the file with the realm's CA key and "
                       "certificate",
                       path);
    }
    *authority = g_new(struct bh_authority, 1);
    **authority = (struct bh_authority){parts.key, parts.certificate};
    return 0;
}

void bh_authority_free(struct bh_authority *authority)
{
    if (!authority)
        return;
    EVP_PKEY_free(authority->key);
    X509_free(authority->certificate);
    g_free(authority);
}

char *bh_authority_certificate(const struct bh_authority *authority)
{
    return certificate_to_pem(authority->certificate);
}

void bh_authority_derive(const struct bh_authority *authority, const void *context, size_t length,
                         uint8_t secret[32])
{
    BIGNUM *number = NULL;
    uint8_t key[66]; /* enough for any curve */
    bh_assert(EVP_PKEY_get_bn_param(authority->key, OSSL_PKEY_PARAM_PRIV_KEY, &number));
    bh_assert(BN_bn2binpad(number, key, sizeof key) > 0);
    bh_assert(HMAC(EVP_sha256(), key, sizeof key, context, length, secret, NULL));
    BN_clear_free(number);
    sodium_memzero(key, sizeof key);
}

static bool printable_name(const char *name)
{
    size_t length = 0;
    while (g_ascii_isgraph(name[length]))
        length++;
    return !name[length] && length > 0 && length <= BH_NAME_MAX_BYTES;
}

static EVP_PKEY *parse_public_key(const uint8_t *der, size_t length)
{
    if (length == 0 || length > PEM_MAX_BYTES)
        return NULL;
    const uint8_t *cursor = der;
    g_autoptr(EVP_PKEY) key = d2i_PUBKEY(NULL, &cursor, (long)length);
    char group[32];
    uint8_t *again = NULL;
    /* Some keys parse and then cannot be encoded, such as the point at infinity. */
    bool good = key && cursor == der + length &&
                EVP_PKEY_get_group_name(key, group, sizeof(group), NULL) &&
                strcmp(group, SN_X9_62_prime256v1) == 0 && i2d_PUBKEY(key, &again) > 0;
    OPENSSL_free(again);
    EVP_PKEY_CTX *context = good ? EVP_PKEY_CTX_new(key, NULL) : NULL;
    good = context && EVP_PKEY_public_check(context) == 1;
    EVP_PKEY_CTX_free(context);
    ERR_clear_error();
    return good ? g_steal_pointer(&key) : NULL;
}

int bh_public_key_check(const uint8_t *public_key, size_t length, struct bh_error *error)
{
    g_autoptr(EVP_PKEY) key = parse_public_key(public_key, length);
    return key ? 0
               : bh_fail(error, -EINVAL, "the public key is not usable: send a P-256 key in DER");
}

int bh_authority_issue(const struct bh_authority *authority, enum bh_role role, const char *name,
                       const uint8_t *public_key, size_t length, char **certificate,
                       struct bh_error *error)
{
    return bh_authority_issue_for(authority, role, name, 0, public_key, length, certificate, error);
}

int bh_authority_issue_for(const struct bh_authority *authority, enum bh_role role,
                           const char *name, uint32_t life_sec, const uint8_t *public_key,
                           size_t length, char **certificate, struct bh_error *error)
{
    if (!printable_name(name))
        return bh_fail(error, -EINVAL,
                       "'%s' cannot name a credential: use 1 to %d ASCII characters and no spaces",
                       name, BH_NAME_MAX_BYTES);
    g_autoptr(EVP_PKEY) key = parse_public_key(public_key, length);
    if (!key)
        return bh_public_key_check(public_key, length, error);
    X509 *issuer = authority->certificate;
    g_autoptr(X509) issued = new_certificate(key, bh_role_name(role), name, issuer);
    if (role == BH_ROLE_JOIN)
        bh_assert(X509_time_adj_ex(X509_getm_notAfter(issued), BH_JOIN_MAX_DAYS + 1, 0, NULL));
    else if (life_sec)
        bh_assert(X509_time_adj_ex(X509_getm_notAfter(issued), 0, life_sec, NULL));
    add_extension(issued, issuer, NID_basic_constraints, "critical,CA:FALSE");
    add_extension(issued, issuer, NID_key_usage, "critical,digitalSignature");
    add_extension(issued, issuer, NID_authority_key_identifier, "keyid");
    add_extension(issued, issuer, NID_ext_key_usage,
                  role == BH_ROLE_MDS ? "serverAuth,clientAuth" : "clientAuth");
    bh_assert(X509_sign(issued, authority->key, EVP_sha256()) > 0);
    *certificate = certificate_to_pem(issued);
    return 0;
}

static void issue_for_hosts(const struct bh_authority *authority, const char *name,
                            const char *usage, const char *const *hosts, char **key,
                            char **certificate)
{
    g_autoptr(EVP_PKEY) pair = new_key();
    X509 *issuer = authority->certificate;
    g_autoptr(X509) issued = new_certificate(pair, name, name, issuer);
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    for (; *hosts; hosts++)
        bh_assert(sk_GENERAL_NAME_push(
            names,
            a2i_GENERAL_NAME(NULL, NULL, NULL,
                             g_hostname_is_ip_address(*hosts) && !strchr(*hosts, '%') ? GEN_IPADD
                                                                                      : GEN_DNS,
                             *hosts, 0)));
    bh_assert(X509_add1_ext_i2d(issued, NID_subject_alt_name, names, 0, 0) == 1);
    GENERAL_NAMES_free(names);
    add_extension(issued, issuer, NID_basic_constraints, "critical,CA:FALSE");
    add_extension(issued, issuer, NID_key_usage, "critical,digitalSignature");
    add_extension(issued, issuer, NID_authority_key_identifier, "keyid");
    add_extension(issued, issuer, NID_ext_key_usage, usage);
    bh_assert(X509_sign(issued, authority->key, EVP_sha256()) > 0);
    *certificate = certificate_to_pem(issued);
    g_autoptr(BIO) pem = BIO_new(BIO_s_secmem());
    bh_assert(pem && PEM_write_bio_PrivateKey(pem, pair, NULL, NULL, 0, NULL, NULL));
    char *data;
    long length = BIO_get_mem_data(pem, &data);
    *key = g_strndup(data, (size_t)length);
}

void bh_authority_issue_web(const struct bh_authority *authority, const char *const *hosts,
                            char **key, char **certificate)
{
    issue_for_hosts(authority, "api", "serverAuth", hosts, key, certificate);
}

void bh_authority_issue_etcd(const struct bh_authority *authority, const char *const *hosts,
                             char **key, char **certificate)
{
    issue_for_hosts(authority, "etcd", "serverAuth,clientAuth", hosts, key, certificate);
}

int bh_authority_write_credential(const struct bh_authority *authority, enum bh_role role,
                                  const char *name, const char *path, struct bh_error *error)
{
    struct bh_key_pair *pair = bh_key_pair_new();
    size_t length;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &length);
    g_autofree char *issuer = bh_authority_certificate(authority);
    g_autofree char *certificate = NULL;
    int status = bh_authority_issue(authority, role, name, public_key, length, &certificate, error);
    if (status == 0)
        status = bh_credential_write(path, pair, certificate, issuer, error);
    bh_key_pair_free(pair);
    return status;
}

struct bh_key_pair *bh_key_pair_new(void)
{
    struct bh_key_pair *pair = g_new(struct bh_key_pair, 1);
    pair->key = new_key();
    return pair;
}

void bh_key_pair_free(struct bh_key_pair *pair)
{
    if (pair)
        EVP_PKEY_free(pair->key);
    g_free(pair);
}

uint8_t *bh_key_pair_public(const struct bh_key_pair *pair, size_t *length)
{
    uint8_t *der = NULL;
    int size = i2d_PUBKEY(pair->key, &der);
    bh_assert(size > 0);
    *length = (size_t)size;
    uint8_t *copy = g_memdup2(der, *length);
    OPENSSL_free(der);
    return copy;
}

int bh_credential_write(const char *path, const struct bh_key_pair *pair, const char *certificate,
                        const char *authority_certificate, struct bh_error *error)
{
    g_autoptr(X509) own = certificate_from_pem(certificate);
    g_autoptr(X509) issuer = certificate_from_pem(authority_certificate);
    if (!belong_together(pair->key, own, issuer))
        return bh_fail(error, -EINVAL,
                       "the certificate for %s does not match its key or the realm's authority: "
                       "check `authority` in the MDS's config",
                       path);
    return write_pem(path, true, pair->key, own, issuer, error);
}

int bh_credential_format(const struct bh_key_pair *pair, const char *certificate,
                         const char *authority_certificate, char **text, struct bh_error *error)
{
    g_autoptr(X509) own = certificate_from_pem(certificate);
    g_autoptr(X509) issuer = certificate_from_pem(authority_certificate);
    if (!belong_together(pair->key, own, issuer))
        return bh_fail(error, -EINVAL,
                       "the new certificate does not match its key or the realm's authority: "
                       "check `authority` in the MDS's config");
    g_autoptr(BIO) pem = format_pem(pair->key, own, issuer);
    char *data;
    long length = BIO_get_mem_data(pem, &data);
    *text = g_strndup(data, (size_t)length);
    return 0;
}

int bh_credential_load(const char *path, struct bh_credential *credential, struct bh_error *error)
{
    int status = read_pem(path, credential, error);
    if (status < 0)
        return status;
    if (belong_together(credential->key, credential->certificate, credential->authority) &&
        bh_certificate_identity(credential->certificate, &credential->identity) == 0)
        return 0;
    bh_credential_clear(credential);
    return bh_fail(error, -EINVAL,
                   "%s is not a credential (a private key, its certificate and the realm's): ask "
                   "the realm's admin for a new one",
                   path);
}

static int64_t unix_sec(const ASN1_TIME *time)
{
    struct tm parts = {0};
    ASN1_TIME_to_tm(time, &parts);
    return timegm(&parts);
}

void bh_credential_life(const struct bh_credential *credential, int64_t *issued_sec,
                        int64_t *expires_sec)
{
    *issued_sec =
        unix_sec(X509_get0_notBefore(credential->certificate)) + BACKDATE_DAYS * INT64_C(86400);
    *expires_sec = unix_sec(X509_get0_notAfter(credential->certificate));
}

void bh_credential_clear(struct bh_credential *credential)
{
    EVP_PKEY_free(credential->key);
    X509_free(credential->certificate);
    X509_free(credential->authority);
    *credential = (struct bh_credential){0};
}

int bh_credential_authority(const char *path, char **certificate, struct bh_error *error)
{
    struct bh_credential credential;
    int status = bh_credential_load(path, &credential, error);
    if (status < 0)
        return status;
    *certificate = certificate_to_pem(credential.authority);
    bh_credential_clear(&credential);
    return 0;
}

int bh_credential_identity(const char *path, struct bh_identity *identity, struct bh_error *error)
{
    struct bh_credential credential;
    int status = bh_credential_load(path, &credential, error);
    if (status < 0)
        return status;
    *identity = credential.identity;
    bh_credential_clear(&credential);
    return 0;
}

char *bh_mount_name_format(struct bh_mount_name name)
{
    return g_strdup_printf("%" PRIu64 ".%" PRIu64, name.family, name.credential);
}

bool bh_mount_name_parse(const char *text, struct bh_mount_name *name)
{
    g_auto(GStrv) parts = g_strsplit(text, ".", 2);
    guint64 family;
    guint64 credential;
    bool valid = g_strv_length(parts) == 2 &&
                 g_ascii_string_to_unsigned(parts[0], 10, 1, UINT64_MAX, &family, NULL) &&
                 g_ascii_string_to_unsigned(parts[1], 10, 1, UINT64_MAX, &credential, NULL);
    *name = valid ? (struct bh_mount_name){.family = family, .credential = credential}
                  : (struct bh_mount_name){0};
    return valid;
}

struct bh_mount_name bh_mount_name_of_actor(const char *actor_name)
{
    static const char prefix[] = "mount:";
    struct bh_mount_name name = {0};
    if (g_str_has_prefix(actor_name, prefix))
        bh_mount_name_parse(actor_name + strlen(prefix), &name);
    return name;
}

/* False unless the subject has exactly one such field, and it is a whole printable name. */
static bool subject_field(const X509_NAME *subject, int nid, char text[BH_NAME_MAX_BYTES + 1])
{
    int index = X509_NAME_get_index_by_NID(subject, nid, -1);
    if (index < 0 || X509_NAME_get_index_by_NID(subject, nid, index) >= 0)
        return false;
    const ASN1_STRING *value = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index));
    int length = ASN1_STRING_length(value);
    if (length <= 0 || length > BH_NAME_MAX_BYTES)
        return false;
    memcpy(text, ASN1_STRING_get0_data(value), (size_t)length);
    text[length] = '\0';
    return strlen(text) == (size_t)length && printable_name(text);
}

int bh_certificate_identity(const X509 *certificate, struct bh_identity *identity)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    char role[BH_NAME_MAX_BYTES + 1];
    if (!subject_field(subject, NID_organizationalUnitName, role) ||
        !subject_field(subject, NID_commonName, identity->name))
        return -EINVAL;
    for (enum bh_role each = BH_ROLE_MDS; each <= BH_ROLE_JOIN; each++) {
        if (strcmp(role, role_names[each]) == 0) {
            identity->role = each;
            identity->expires_sec = unix_sec(X509_get0_notAfter(certificate));
            return 0;
        }
    }
    return -EINVAL;
}
