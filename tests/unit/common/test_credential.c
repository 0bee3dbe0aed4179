#include "common/credential.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <openssl/x509.h>
#include <sys/stat.h>
#include <unistd.h>

static char *directory;
static struct bh_authority *authority;

static void set_up(void)
{
    directory = g_dir_make_tmp("bulkhead-credential-XXXXXX", NULL);
    ck_assert_int_eq(chdir(directory), 0);
    ck_assert_int_eq(bh_authority_create("authority", NULL), 0);
    ck_assert_int_eq(bh_authority_load("authority", &authority, NULL), 0);
}

static void tear_down(void)
{
    bh_authority_free(authority);
    unlink("authority");
    unlink("file");
    ck_assert_msg(rmdir(directory) == 0, "a temporary file was left behind");
    g_free(directory);
}

START_TEST(a_credential_keeps_its_identity_and_authority)
{
    umask(0);
    g_autofree char *name = g_strnfill(BH_NAME_MAX_BYTES, 'n');
    for (enum bh_role role = BH_ROLE_MDS; role <= BH_ROLE_JOIN; role++) {
        ck_assert_int_eq(bh_authority_write_credential(authority, role, name, "file", NULL), 0);
        struct bh_identity identity;
        ck_assert_int_eq(bh_credential_identity("file", &identity, NULL), 0);
        ck_assert_int_eq(identity.role, role);
        ck_assert_str_eq(identity.name, name);
    }
    struct stat file;
    ck_assert(stat("file", &file) == 0 && (file.st_mode & 0777) == 0600);
    ck_assert(stat("authority", &file) == 0 && (file.st_mode & 0777) == 0600);
    g_autofree char *own = bh_authority_certificate(authority);
    g_autofree char *copied = NULL;
    ck_assert_int_eq(bh_credential_authority("file", &copied, NULL), 0);
    ck_assert_str_eq(copied, own);

    struct bh_credential credential;
    ck_assert_int_eq(bh_credential_load("file", &credential, NULL), 0);
    time_t yesterday = time(NULL) - 86400;
    time_t far_off = time(NULL) + 20L * 365 * 86400;
    ck_assert_int_lt(X509_cmp_time(X509_get0_notBefore(credential.certificate), &yesterday), 0);
    ck_assert_int_lt(X509_cmp_time(X509_get0_notAfter(credential.certificate), &far_off), 0);
    bh_credential_clear(&credential);
    ck_assert_int_eq(bh_authority_write_credential(authority, BH_ROLE_NODE, "n", "file", NULL), 0);
    ck_assert_int_eq(bh_credential_load("file", &credential, NULL), 0);
    ck_assert_int_gt(X509_cmp_time(X509_get0_notAfter(credential.certificate), &far_off), 0);
    bh_credential_clear(&credential);
}

START_TEST(an_authority_is_never_replaced)
{
    g_autofree char *before = NULL;
    g_autofree char *after = NULL;
    ck_assert(g_file_get_contents("authority", &before, NULL, NULL));
    ck_assert_int_eq(bh_authority_create("authority", NULL), -EEXIST);
    ck_assert(g_file_get_contents("authority", &after, NULL, NULL));
    ck_assert_str_eq(before, after);
}

START_TEST(refuses_files_of_the_wrong_kind)
{
    struct bh_identity identity;
    struct bh_authority *other;
    ck_assert_int_eq(bh_credential_identity("file", &identity, NULL), -ENOENT);
    ck_assert_int_eq(bh_credential_identity("authority", &identity, NULL), -EINVAL);
    ck_assert_int_eq(bh_authority_write_credential(authority, BH_ROLE_ADMIN, "a", "file", NULL), 0);
    ck_assert_int_eq(bh_authority_load("file", &other, NULL), -EINVAL);
    for (off_t length = 1200; length >= 0; length -= 200) {
        ck_assert_int_eq(truncate("file", length), 0);
        ck_assert_int_eq(bh_credential_identity("file", &identity, NULL), -EINVAL);
    }
}

static int issue(const char *name, const uint8_t *key, size_t length)
{
    g_autofree char *certificate = NULL;
    return bh_authority_issue(authority, BH_ROLE_NODE, name, key, length, &certificate, NULL);
}

START_TEST(certifies_only_good_keys_and_names)
{
    struct bh_key_pair *pair = bh_key_pair_new();
    size_t length;
    g_autofree uint8_t *key = bh_key_pair_public(pair, &length);
    bh_key_pair_free(pair);
    g_autofree char *too_long = g_strnfill(BH_NAME_MAX_BYTES + 1, 'n');
    ck_assert_int_eq(issue("a", key, length), 0);
    ck_assert_int_eq(issue("", key, length), -EINVAL);
    ck_assert_int_eq(issue("a\nb", key, length), -EINVAL);
    ck_assert_int_eq(issue(too_long, key, length), -EINVAL);
    ck_assert_int_eq(issue("a", NULL, 0), -EINVAL);
    ck_assert_int_eq(issue("a", key, length - 1), -EINVAL);
    key[length - 1] ^= 1; /* off the curve */
    ck_assert_int_eq(issue("a", key, length), -EINVAL);
    key[1] = 25, key[24] = 2, key[26] = 0; /* the point at infinity */
    ck_assert_int_eq(issue("a", key, 27), -EINVAL);
}

START_TEST(writes_only_parts_that_belong_together)
{
    struct bh_key_pair *pair = bh_key_pair_new();
    struct bh_key_pair *other = bh_key_pair_new();
    size_t length;
    g_autofree uint8_t *key = bh_key_pair_public(pair, &length);
    g_autofree char *issuer = bh_authority_certificate(authority);
    g_autofree char *own = NULL;
    ck_assert_int_eq(bh_authority_issue(authority, BH_ROLE_NODE, "a", key, length, &own, NULL), 0);
    ck_assert_int_eq(bh_credential_write("file", other, own, issuer, NULL), -EINVAL);
    ck_assert_int_eq(bh_credential_write("file", pair, own, own, NULL), -EINVAL);
    ck_assert_int_eq(bh_credential_write("file", pair, "", issuer, NULL), -EINVAL);
    ck_assert_int_ne(access("file", F_OK), 0);
    ck_assert_int_eq(bh_credential_write("absent/file", pair, own, issuer, NULL), -ENOENT);
    ck_assert_int_eq(bh_credential_write("file", pair, own, issuer, NULL), 0);
    bh_key_pair_free(pair);
    bh_key_pair_free(other);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_credential_keeps_its_identity_and_authority);
    tcase_add_test(tests, an_authority_is_never_replaced);
    tcase_add_test(tests, refuses_files_of_the_wrong_kind);
    tcase_add_test(tests, certifies_only_good_keys_and_names);
    tcase_add_test(tests, writes_only_parts_that_belong_together);
}
