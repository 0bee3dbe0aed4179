/* Known answers, from docs/internals/data-plane.md and plain OpenSSL calls, pin the formats. */
#include "client/crypto/cipher.h"
#include "tests/unit/unit.h"

#include <ftw.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_KEY_HEX "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

static const uint8_t volume_key[32] = "the volume key, thirty-two bytes";
static uint8_t realm[16] = "sixteen of realm";
static char *directory;
static char *key_path;
static uint8_t wrapped[61];
static struct bh_error error;
static struct bh_settings settings;
static struct bh_keyring ring = {.settings = &settings};

static void set_up(void)
{
    directory = g_dir_make_tmp("bulkhead-crypto-XXXXXX", NULL);
    settings.key_directory = directory;
    key_path = g_build_filename(directory, "key", NULL);
    ck_assert(g_file_set_contents(key_path, FILE_KEY_HEX "\n", -1, NULL));
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED,
                        int type G_GNUC_UNUSED, struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

static void tear_down(void)
{
    ck_assert_int_eq(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    g_free(key_path);
    g_free(directory);
}

/* The first two blocks of HKDF-Expand. */
static void expand(const uint8_t key[32], const void *info, size_t length, uint8_t output[64])
{
    uint8_t message[128];
    memcpy(message + 32, info, length);
    message[32 + length] = 1;
    ck_assert(HMAC(EVP_sha256(), key, 32, message + 32, length + 1, output, NULL));
    memcpy(message, output, 32);
    message[32 + length] = 2;
    ck_assert(HMAC(EVP_sha256(), key, 32, message, 32 + length + 1, output + 32, NULL));
}

static void encipher(const char *name, const uint8_t *key, const uint8_t *iv, const uint8_t *bound,
                     int bound_bytes, const uint8_t *input, int length, uint8_t *output,
                     uint8_t *tag)
{
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, name, NULL);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int written;
    ck_assert(EVP_EncryptInit_ex(context, cipher, NULL, key, iv));
    ck_assert(!bound || EVP_EncryptUpdate(context, NULL, &written, bound, bound_bytes));
    ck_assert(EVP_EncryptUpdate(context, output, &written, input, length));
    ck_assert(EVP_EncryptFinal_ex(context, output + written, &written));
    ck_assert(!tag || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, tag));
    EVP_CIPHER_CTX_free(context);
    EVP_CIPHER_free(cipher);
}

static Bh__VolumeInfo known_volume(Bh__Cipher cipher)
{
    uint8_t file_key[32];
    for (uint8_t i = 0; i < 32; i++)
        file_key[i] = i;
    uint8_t wrapping_key[64];
    expand(file_key, "bulkhead wrap 1", 15, wrapping_key);
    uint8_t bound[29] = "\1sixteen of realm\7\0\0\0\2\0\0\0";
    bound[25] = (uint8_t)cipher;
    memset(wrapped, 1, 13);
    encipher("AES-256-GCM", wrapping_key, wrapped + 1, bound, 29, volume_key, 32, wrapped + 13,
             wrapped + 45);

    Bh__VolumeInfo volume = BH__VOLUME_INFO__INIT;
    volume.realm = (ProtobufCBinaryData){sizeof(realm), realm};
    volume.family = 0x200000007;
    volume.cipher = cipher;
    volume.wrapped_key = (ProtobufCBinaryData){sizeof(wrapped), wrapped};
    return volume;
}

static int unlock(const Bh__VolumeInfo *volume, const char *path, struct bh_keys **keys)
{
    g_auto(bh_keyring_t) named = {.settings = &settings, .key_file = path};
    return bh_keys_unlock(volume, &named, keys, &error);
}

static struct bh_keys *known_keys(int cipher)
{
    Bh__VolumeInfo volume = known_volume((Bh__Cipher)cipher);
    struct bh_keys *keys;
    const char *path = cipher == BH__CIPHER__NO_CIPHER ? NULL : key_path;
    ck_assert_msg(!unlock(&volume, path, &keys), "%s", error.text);
    return keys;
}

static void expect_unit(int kind, const uint8_t *salt, uint64_t number, const uint8_t *plaintext,
                        const uint8_t *unit)
{
    uint8_t info[32] = "bulkhead chunk 1";
    memcpy(info + 16, salt, 16);
    uint8_t key[64];
    expand(volume_key, info, sizeof(info), key);
    uint8_t iv[16] = {0};
    for (int i = 0; i < 8; i++)
        iv[i] = (uint8_t)(number >> 8 * i);
    uint8_t expected[4096];
    if (kind == BH__CIPHER__AES_256_XTS)
        encipher("AES-256-XTS", key, iv, NULL, 0, plaintext, 4096, expected, NULL);
    else if (kind == BH__CIPHER__AES_256_GCM)
        encipher("AES-256-GCM", key, iv, NULL, 0, plaintext, 4080, expected, expected + 4080);
    else
        memcpy(expected, plaintext, 4096);
    ck_assert_mem_eq(unit, expected, 4096);
}

/* More salts than are cached, in any order and both directions. */
START_TEST(units_match_the_format)
{
    struct bh_keys *keys = known_keys(_i);
    struct bh_cipher *cipher = bh_cipher_new(keys);
    size_t payload = bh_unit_payload((Bh__Cipher)_i);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint8_t plaintext[3 * 4096];
    uint8_t units[3 * 4096];
    uint8_t back[3 * 4096];
    for (size_t i = 0; i < sizeof(plaintext); i++)
        plaintext[i] = (uint8_t)g_rand_int(random);

    for (int round = 0; round < 200; round++) {
        const uint8_t salt[16] = {[15] = (uint8_t)g_rand_int_range(random, 0, 11)};
        uint32_t first = round ? g_rand_int(random) : UINT32_MAX;
        bh_cipher_encrypt(cipher, salt, first, 3, plaintext, units);
        for (size_t i = 0; i < 3; i++)
            expect_unit(_i, salt, (uint64_t)first + i, plaintext + i * payload, units + i * 4096);
        if (_i == BH__CIPHER__AES_256_GCM) {
            int32_t byte = g_rand_int_range(random, 0, sizeof(units));
            units[byte] ^= 1;
            ck_assert_int_eq(bh_cipher_decrypt(cipher, salt, first, 3, units, back), -EBADMSG);
            units[byte] ^= 1;
            ck_assert_int_eq(bh_cipher_decrypt(cipher, salt, first ^ 1, 3, units, back), -EBADMSG);
        }
        ck_assert_int_eq(bh_cipher_decrypt(cipher, salt, first, 3, units, back), 0);
        ck_assert_mem_eq(back, plaintext, 3 * payload);
    }
    bh_cipher_free(cipher);
    bh_keys_free(keys);
}
END_TEST

START_TEST(sealed_values_match_the_format)
{
    struct bh_keys *keys = known_keys(_i);
    struct bh_cipher *cipher = bh_cipher_new(keys);
    uint8_t key[64];
    expand(volume_key, "bulkhead seal 1", 15, key);
    for (size_t length = 0; length <= 255; length++) {
        uint8_t padded[256] = {0};
        memset(padded, length % 2 ? 0x80 : (int)(length % 3), length);
        ProtobufCBinaryData sealed =
            bh_cipher_seal(cipher, BH_SEAL_XATTRS, 0x0102, length ? padded : NULL, length);
        uint8_t expected[17 + 256] = {1};
        size_t padded_bytes = length / 16 * 16 + 16;
        padded[length] = 0x80;
        if (_i == BH__CIPHER__NO_CIPHER)
            memcpy(expected + 1, padded, length);
        else
            encipher("AES-256-SIV", key, NULL, (const uint8_t[10]){1, 3, 2, 1}, 10, padded,
                     (int)padded_bytes, expected + 17, expected + 1);
        ck_assert_uint_eq(sealed.len, _i == BH__CIPHER__NO_CIPHER ? 1 + length : 17 + padded_bytes);
        ck_assert_mem_eq(sealed.data, expected, sealed.len);

        g_autofree char *back = NULL;
        size_t back_length;
        ck_assert_int_eq(
            bh_cipher_unseal(cipher, BH_SEAL_XATTRS, 0x0102, sealed, &back, &back_length), 0);
        ck_assert(back_length == length && !memcmp(back, padded, length) && !back[length]);
        g_free(sealed.data);
    }
    bh_cipher_free(cipher);
    bh_keys_free(keys);
}
END_TEST

START_TEST(a_changed_or_moved_value_does_not_unseal)
{
    struct bh_keys *keys = known_keys(BH__CIPHER__AES_256_XTS);
    struct bh_cipher *cipher = bh_cipher_new(keys);
    ProtobufCBinaryData sealed = bh_cipher_seal(cipher, BH_SEAL_NAME, 5, "model.safetensors", 17);
    g_autofree char *name = NULL;
    size_t length;
    ck_assert_int_eq(bh_cipher_unseal(cipher, BH_SEAL_NAME, 6, sealed, &name, &length), -EBADMSG);
    ck_assert_int_eq(bh_cipher_unseal(cipher, BH_SEAL_XATTRS, 5, sealed, &name, &length), -EBADMSG);
    for (size_t i = 0; i < sealed.len; i++) {
        ProtobufCBinaryData cut = {i, sealed.data};
        ck_assert_int_eq(bh_cipher_unseal(cipher, BH_SEAL_NAME, 5, cut, &name, &length), -EBADMSG);
        sealed.data[i] ^= 2;
        ck_assert_int_eq(bh_cipher_unseal(cipher, BH_SEAL_NAME, 5, sealed, &name, &length),
                         -EBADMSG);
        sealed.data[i] ^= 2;
    }
    ck_assert_int_eq(bh_cipher_unseal(cipher, BH_SEAL_NAME, 5, sealed, &name, &length), 0);
    ck_assert_str_eq(name, "model.safetensors");
    g_free(sealed.data);
    bh_cipher_free(cipher);
    bh_keys_free(keys);
}
END_TEST

static void expect_open(const Bh__VolumeInfo *volume, const char *path, int code, const char *words)
{
    struct bh_keys *keys = NULL;
    ck_assert_int_eq(unlock(volume, path, &keys), code);
    ck_assert_msg(!code || strstr(error.text, words), "%s", error.text);
    bh_keys_free(keys);
}

START_TEST(a_new_key_opens_only_its_own_volume)
{
    g_autofree char *path = g_build_filename(directory, "a", "b", "new", NULL);
    g_autofree char *reference = NULL;
    ck_assert_int_eq(bh_provider_create(&ring, "file:a/b/new", "", &reference, &error), 0);
    struct stat status;
    ck_assert(!stat(path, &status) && (status.st_mode & 0777) == 0600 && status.st_size == 65);

    Bh__VolumeInfo volume = known_volume(BH__CIPHER__AES_256_GCM);
    g_autoptr(GBytes) made = NULL;
    ck_assert_int_eq(bh_keys_wrap(&volume, NULL, &ring, reference, &made, &error), 0);
    ck_assert_uint_eq(g_bytes_get_size(made), sizeof(wrapped));
    memcpy(wrapped, g_bytes_get_data(made, NULL), sizeof(wrapped));
    ck_assert_int_eq(bh_provider_create(&ring, reference, "", &reference, &error), -EEXIST);
    expect_open(&volume, path, 0, "");
    expect_open(&volume, key_path, -EKEYREJECTED, "wrong key");
    expect_open(&volume, NULL, -EINVAL, "not a key reference");

    Bh__VolumeInfo other = volume;
    other.family++;
    expect_open(&other, path, -EKEYREJECTED, "wrong key");
    other = volume;
    other.cipher = BH__CIPHER__AES_256_XTS;
    expect_open(&other, path, -EKEYREJECTED, "wrong key");
    other.cipher = (Bh__Cipher)9;
    expect_open(&other, path, -EPROTONOSUPPORT, "upgrade");
    other = volume;
    other.realm.data = (uint8_t[16]){0};
    expect_open(&other, path, -EKEYREJECTED, "wrong key");
    volume.wrapped_key.len--;
    expect_open(&volume, path, -EBADMSG, "damaged");
    wrapped[0] = 2;
    expect_open(&volume, path, -EPROTONOSUPPORT, "upgrade");
}
END_TEST

START_TEST(key_files_are_text)
{
    Bh__VolumeInfo volume = known_volume(BH__CIPHER__AES_256_XTS);
    const char *good[] = {
        FILE_KEY_HEX,
        "\xef\xbb\xbf" FILE_KEY_HEX "\r\n",
        " 0 00102030405060708090A0B0C0D0E0F\r\n\t101112131415161718191A1B1C1D1E1F \n\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        ck_assert(g_file_set_contents(key_path, good[i], -1, NULL));
        expect_open(&volume, key_path, 0, "");
    }
    char utf16[2 + 128] = "\xff\xfe";
    for (size_t i = 0; i < 64; i++)
        utf16[2 + 2 * i] = FILE_KEY_HEX[i];
    ck_assert(g_file_set_contents(key_path, utf16, sizeof(utf16), NULL));
    expect_open(&volume, key_path, 0, "");

    g_autofree char *letters = g_strnfill(64, 'g');
    g_autofree char *huge = g_strdup_printf("%s%5000s", FILE_KEY_HEX, "0");
    const char *bad[] = {"", &FILE_KEY_HEX[1], (FILE_KEY_HEX "0"), letters, huge};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        ck_assert(g_file_set_contents(key_path, bad[i], -1, NULL));
        expect_open(&volume, key_path, -EINVAL, "64 hexadecimal digits");
    }
    expect_open(&volume, directory, -EISDIR, "regular file");
    ck_assert_int_eq(remove(key_path), 0);
    expect_open(&volume, key_path, -ENOENT, "does not exist");
    ck_assert_int_eq(mkfifo(key_path, 0600), 0);
    ck_assert_int_eq(bh_key_file_check(key_path, &error), -ESPIPE);
}
END_TEST

START_TEST(references_stay_in_the_key_directory)
{
    const char *good[][2] = {{"file:a/b..c", "/keys/a/b..c"}, {"file:/etc/k", "/etc/k"}};
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        g_autofree char *path = NULL;
        ck_assert_int_eq(bh_key_reference_path(good[i][0], "/keys", &path, &error), 0);
        ck_assert_str_eq(path, good[i][1]);
    }
    char *path;
    const char *bad[] = {"", "file:", "kmip:a", "file:..", "file:../a", "file:a/../../b"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_int_eq(bh_key_reference_path(bad[i], "/keys", &path, &error), -EINVAL);
    ck_assert_int_eq(bh_key_reference_path("file:a", NULL, &path, &error), -EINVAL);
}
END_TEST

START_TEST(only_what_this_host_names_is_destroyed)
{
    g_autofree char *inside = g_build_filename(directory, "keys", NULL);
    g_autofree char *link = g_build_filename(inside, "link", NULL);
    g_autofree char *absolute = g_strconcat("file:", key_path, NULL);
    g_autofree char *alias = g_strconcat("file:", inside, "/own", NULL);
    g_autofree char *own = NULL;
    settings.key_directory = inside;
    ck_assert_int_eq(bh_provider_create(&ring, "file:own", "", &own, &error), 0);
    ck_assert_int_eq(symlink(key_path, link), 0);

    enum bh_key_state state;
    const char *refused[] = {absolute, alias, "file:link", "file:./own"};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++) {
        ck_assert_int_eq(bh_provider_destroy(&ring, refused[i], &error), -EPERM);
        ck_assert(!bh_provider_check(&ring, refused[i], &state, &error) && state == BH_KEY_PRESENT);
    }
    ck_assert_int_eq(bh_provider_destroy(&ring, "file:../key", &error), -EINVAL);

    struct bh_keyring named = {.settings = &settings, .key_file = key_path};
    for (int repeat = 0; repeat < 2; repeat++) {
        ck_assert_int_eq(bh_provider_destroy(&ring, own, &error), 0);
        ck_assert_int_eq(bh_provider_destroy(&named, absolute, &error), 0);
    }
    ck_assert(!bh_provider_check(&ring, own, &state, &error) && state == BH_KEY_GONE);
    ck_assert(!bh_provider_check(&ring, absolute, &state, &error) && state == BH_KEY_GONE);
    ck_assert_int_eq(bh_provider_check(&ring, "file:link", &state, &error), -ENOENT);
}
END_TEST

START_TEST(a_locked_key_file_has_bounded_costs)
{
    const struct {
        const char *head; /* version, passes, memory */
        int code;
    } cases[] = {{"01 03000000 00000100", 0},       {"02 03000000 00000100", -EPROTONOSUPPORT},
                 {"01 00000000 00000100", -EINVAL}, {"01 11000000 00000100", -EINVAL},
                 {"01 03000000 01001000", -EINVAL}, {"01 03000000 07000000", -EINVAL},
                 {"01 03000000 000001", -EINVAL}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdup_printf("bulkhead-locked-key:%s%0152d", cases[i].head, 0);
        ck_assert(g_file_set_contents(key_path, text, -1, NULL));
        ck_assert_int_eq(bh_key_file_check(key_path, &error), cases[i].code);
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, units_match_the_format, 0, 3);
    tcase_add_loop_test(tests, sealed_values_match_the_format, 0, 3);
    tcase_add_test(tests, a_changed_or_moved_value_does_not_unseal);
    tcase_add_test(tests, a_new_key_opens_only_its_own_volume);
    tcase_add_test(tests, key_files_are_text);
    tcase_add_test(tests, a_locked_key_file_has_bounded_costs);
    tcase_add_test(tests, only_what_this_host_names_is_destroyed);
    tcase_add_test(tests, references_stay_in_the_key_directory);
}
