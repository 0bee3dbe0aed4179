/* Sealed values, wrapped keys and key files. */
#include "client/crypto/cipher.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static Bh__VolumeInfo volume = BH__VOLUME_INFO__INIT;
static struct bh_keys *keys[2];
static struct bh_cipher *ciphers[2];
static char key_path[32];
static int key_fd;
static struct bh_settings settings;
static struct bh_keyring ring = {.settings = &settings, .key_file = key_path};

static void set_key_file(const void *data, size_t size)
{
    bool ok = !ftruncate(key_fd, 0) && pwrite(key_fd, data, size, 0) == (ssize_t)size;
    bh_assert(ok);
}

static void set_good_key_file(void)
{
    char digits[64];
    memset(digits, 'a', sizeof(digits));
    set_key_file(digits, sizeof(digits));
}

static void set_up(void)
{
    static uint8_t realm[16];
    key_fd = memfd_create("key", 0);
    g_snprintf(key_path, sizeof(key_path), "/proc/self/fd/%d", key_fd);
    set_good_key_file();
    volume.realm = (ProtobufCBinaryData){sizeof(realm), realm};
    g_autoptr(GBytes) wrapped = NULL;
    g_autofree char *reference = g_strconcat("file:", key_path, NULL);
    bh_assert(!bh_keys_wrap(&volume, NULL, &ring, reference, &wrapped, NULL));
    volume.wrapped_key.data = (uint8_t *)g_bytes_get_data(wrapped, &volume.wrapped_key.len);
    for (size_t i = 0; i < 2; i++) {
        volume.cipher = i ? BH__CIPHER__AES_256_XTS : BH__CIPHER__NO_CIPHER;
        bh_assert(!bh_keys_unlock(&volume, &ring, &keys[i], NULL));
        ciphers[i] = bh_cipher_new(keys[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!ciphers[0])
        set_up();
    const ProtobufCBinaryData input = {size, (uint8_t *)data};
    for (size_t i = 0; i < 2; i++) {
        char *plaintext;
        size_t length;
        if (!bh_cipher_unseal(ciphers[i], BH_SEAL_NAME, 1, input, &plaintext, &length)) {
            bh_assert(i == 0 && !plaintext[length]);
            g_free(plaintext);
        }
        ProtobufCBinaryData sealed = bh_cipher_seal(ciphers[i], BH_SEAL_XATTRS, 1, data, size);
        bh_assert(!bh_cipher_unseal(ciphers[i], BH_SEAL_XATTRS, 1, sealed, &plaintext, &length));
        bh_assert(length == size && (!size || !memcmp(plaintext, data, size)));
        g_free(plaintext);
        g_free(sealed.data);
    }

    struct bh_keys *forged;
    volume.wrapped_key = input;
    set_good_key_file();
    bh_assert(bh_keys_unlock(&volume, &ring, &forged, NULL) < 0);
    set_key_file(data, size);
    bh_key_file_check(key_path, NULL);
    g_autofree char *locked =
        g_strdup_printf("bulkhead-locked-key:%.*s", (int)size, size ? (const char *)data : "");
    set_key_file(locked, strlen(locked));
    bh_key_file_check(key_path, NULL);
    return 0;
}
