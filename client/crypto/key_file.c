#include "client/crypto/key_file.h"

#include "common/text.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/types.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MAX_BYTES 1024
#define LOCKED_MARK "bulkhead-locked-key:"
#define DESTROYED_MARK "bulkhead-destroyed-key"
#define LOCKED_VERSION 1
#define PASSES 3
#define MEMORY_KIB (64 << 10)
#define PASSES_MAX 16
#define MEMORY_MAX_KIB (1 << 20)

/* What precedes the envelope is its associated data. */
struct locked_key {
    uint8_t version;
    __le32 passes;
    __le32 memory_kib;
    uint8_t salt[crypto_pwhash_SALTBYTES];
    struct bh_envelope envelope;
} __attribute__((packed));

_Static_assert(sizeof(struct locked_key) == 85, "stored format");

struct bh_key_file {
    enum bh_key_file_form form;
    uint8_t key[BH_KEY_BYTES];
    struct locked_key locked;
    uint8_t stretched[BH_KEY_BYTES];
    char text[FILE_MAX_BYTES + 1];
};

/* Editors and shells add byte order marks and white space, and PowerShell writes UTF-16. */
static size_t squeeze(char *text, size_t length)
{
    bool utf16 = length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2));
    size_t kept = 0;
    for (size_t i = utf16 ? 2 : 0; i < length; i++) {
        if (!g_ascii_isspace(text[i]) && !(utf16 && text[i] == '\0'))
            text[kept++] = text[i];
    }
    return kept;
}

static bool from_hex(void *bytes, size_t size, const char *text, size_t length)
{
    return length == 2 * size && sodium_hex2bin(bytes, size, text, length, NULL, NULL, NULL) == 0;
}

static int parse(struct bh_key_file *file, size_t length)
{
    const size_t mark = strlen(LOCKED_MARK);
    if (g_utf8_validate_len(file->text, length, NULL)) {
        file->text[length] = '\0';
        length = strlen(bh_text_trim(file->text));
    }
    length = squeeze(file->text, length);
    if (length == strlen(DESTROYED_MARK) && !memcmp(file->text, DESTROYED_MARK, length)) {
        file->form = BH_KEY_FILE_DESTROYED;
        return 0;
    }
    if (length < mark + 2 || memcmp(file->text, LOCKED_MARK, mark) != 0)
        return from_hex(file->key, BH_KEY_BYTES, file->text, length) ? 0 : -EINVAL;

    struct locked_key *locked = &file->locked;
    file->form = BH_KEY_FILE_LOCKED;
    if (from_hex(&locked->version, 1, file->text + mark, 2) && locked->version > LOCKED_VERSION)
        return -EPROTONOSUPPORT;
    bool sound = from_hex(locked, sizeof *locked, file->text + mark, length - mark) &&
                 locked->version == LOCKED_VERSION && locked->passes &&
                 le32toh(locked->passes) <= PASSES_MAX &&
                 le32toh(locked->memory_kib) >= crypto_pwhash_MEMLIMIT_MIN >> 10 &&
                 le32toh(locked->memory_kib) <= MEMORY_MAX_KIB;
    return sound ? 0 : -EINVAL;
}

/* Returns the length. Merely opening a device or a FIFO can have effects. */
static ssize_t read_start(const char *path, char *text, size_t size)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -ESPIPE;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    ssize_t length = pread(fd, text, size, 0);
    if (length < 0)
        length = -errno;
    close(fd);
    return length;
}

int bh_key_file_read(const char *path, struct bh_key_file **result, struct bh_error *error)
{
    g_autoptr(bh_key_file_t) file = bh_guarded_new(sizeof *file);
    ssize_t length = read_start(path, file->text, sizeof file->text);
    if (length == -ENOENT)
        return bh_fail(error, -ENOENT,
                       "key file %s does not exist; copy the volume's key file to that path", path);
    if (length < 0)
        return bh_fail(error, (int)length,
                       "cannot read key file %s: %s; name a regular file that this user may read",
                       path, g_strerror((int)-length));
    int rc = length > FILE_MAX_BYTES ? -EINVAL : parse(file, (size_t)length);
    if (rc == -EPROTONOSUPPORT)
        return bh_fail(error, rc,
                       "key file %s has format %u, newer than this version's %u; upgrade Bulkhead "
                       "on this host",
                       path, file->locked.version, LOCKED_VERSION);
    if (rc < 0)
        return bh_fail(error, rc,
                       "%s is not a key file, which holds exactly 64 hexadecimal digits or one "
                       "locked key; name the right file or restore it from a copy",
                       path);
    *result = g_steal_pointer(&file);
    return 0;
}

enum bh_key_file_form bh_key_file_form(const struct bh_key_file *file)
{
    return file->form;
}

const uint8_t *bh_key_file_key(const struct bh_key_file *file)
{
    return file->key;
}

static int stretch(struct bh_key_file *file, const struct bh_secret *passphrase,
                   struct bh_error *error)
{
    size_t memory_kib = le32toh(file->locked.memory_kib);
    if (crypto_pwhash(file->stretched, BH_KEY_BYTES, passphrase->text, passphrase->length,
                      file->locked.salt, le32toh(file->locked.passes), memory_kib << 10,
                      crypto_pwhash_ALG_ARGON2ID13) < 0)
        return bh_fail(
            error, -ENOMEM,
            "the passphrase takes %zu MiB to work out: free some memory, or raise 'ulimit -v'",
            memory_kib >> 10);
    return 0;
}

static struct bh_bound bound_of(const struct bh_key_file *file)
{
    return (struct bh_bound){&file->locked, offsetof(struct locked_key, envelope)};
}

int bh_key_file_unlock(struct bh_key_file *file, const char *path,
                       const struct bh_secret *passphrase, struct bh_error *error)
{
    int rc = stretch(file, passphrase, error);
    if (rc == 0 &&
        !bh_envelope_open(&file->locked.envelope, file->stretched, bound_of(file), file->key))
        return bh_fail(error, -EKEYREJECTED,
                       "wrong passphrase for key file %s: give the one that it was made with",
                       path);
    return rc;
}

static int sync_parent(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int rc = fsync(fd) ? -errno : 0;
    close(fd);
    return rc;
}

static int make_parents(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *directory = g_strndup(path, (size_t)(slash - path));
        if (!*directory || access(directory, F_OK) == 0)
            continue;
        int rc = mkdir(directory, 0700) && errno != EEXIST ? -errno : sync_parent(directory);
        if (rc)
            return rc;
    }
    return 0;
}

static int make_text(struct bh_key_file *file, const struct bh_secret *passphrase,
                     struct bh_error *error)
{
    randombytes_buf(file->key, BH_KEY_BYTES);
    if (!passphrase) {
        sodium_bin2hex(file->text, sizeof file->text, file->key, BH_KEY_BYTES);
        return 0;
    }
    randombytes_buf(&file->locked, sizeof file->locked);
    file->locked.version = LOCKED_VERSION;
    file->locked.passes = htole32(PASSES);
    file->locked.memory_kib = htole32(MEMORY_KIB);
    int rc = stretch(file, passphrase, error);
    if (rc < 0)
        return rc;
    bh_envelope_close(&file->locked.envelope, file->stretched, bound_of(file), file->key);
    size_t mark = g_strlcpy(file->text, LOCKED_MARK, sizeof file->text);
    sodium_bin2hex(file->text + mark, sizeof file->text - mark, (const uint8_t *)&file->locked,
                   sizeof file->locked);
    return 0;
}

/* Closes `fd`. */
static int write_durably(int fd, const char *text, size_t length)
{
    ssize_t written = write(fd, text, length);
    int rc = written < 0 || fsync(fd) ? -errno : 0;
    close(fd);
    return !rc && (size_t)written != length ? -ENOSPC : rc;
}

static int create_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int rc = write_durably(fd, text, strlen(text));
    if (!rc)
        rc = sync_parent(path);
    if (rc)
        unlink(path);
    return rc;
}

int bh_key_file_make(const char *path, const struct bh_secret *passphrase, struct bh_error *error)
{
    g_autoptr(bh_key_file_t) file = bh_guarded_new(sizeof *file);
    int rc = make_text(file, passphrase, error);
    if (rc < 0)
        return rc;
    g_strlcat(file->text, "\n", sizeof file->text);
    rc = make_parents(path);
    if (!rc)
        rc = create_file(path, file->text);
    if (rc == -EEXIST)
        return bh_fail(error, rc,
                       "key file %s exists, and a volume may depend on it; choose another name",
                       path);
    if (rc)
        return bh_fail(error, rc,
                       "cannot create key file %s: %s; choose a place that this user can write to",
                       path, g_strerror(-rc));
    return 0;
}

/* The mark lets a repeat after a crash, or another hard link, see what has happened. */
int bh_key_file_destroy(const char *path, struct bh_error *error)
{
    char text[FILE_MAX_BYTES + 1];
    g_snprintf(text, sizeof text, "%-*s\n", FILE_MAX_BYTES - 1, DESTROYED_MARK);
    if (access(path, W_OK) < 0)
        chmod(path, 0600);
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    int rc = fd < 0 ? -errno : write_durably(fd, text, FILE_MAX_BYTES);
    if (!rc)
        rc = unlink(path) < 0 ? -errno : sync_parent(path);
    if (rc)
        return bh_fail(
            error, rc,
            "cannot destroy key file %s: %s; run this as a user who may write and remove it", path,
            g_strerror(-rc));
    return 0;
}
