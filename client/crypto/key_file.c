#include "client/crypto/key_file.h"

#include "client/crypto/keys.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_DIGITS ((size_t)2 * BH_KEY_BYTES)
#define FILE_MAX_BYTES 1024
#define FILE_SCHEME "file:"

void *bh_guarded_new(size_t size_bytes)
{
    void *memory = sodium_init() < 0 ? NULL : sodium_malloc(size_bytes);
    bh_assert(memory);
    return memory;
}

/* Editors and shells add byte order marks and white space, and PowerShell writes UTF-16. */
static bool parse_key(char *text, size_t length, uint8_t key[BH_KEY_BYTES])
{
    bool utf8 = length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3);
    bool utf16 = length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2));
    size_t digits = 0;
    for (size_t i = (utf8 ? 3 : 0) + (utf16 ? 2 : 0); i < length; i++) {
        if (!g_ascii_isspace(text[i]) && !(utf16 && text[i] == '\0'))
            text[digits++] = text[i];
    }
    return digits == KEY_DIGITS &&
           sodium_hex2bin(key, BH_KEY_BYTES, text, digits, NULL, NULL, NULL) == 0;
}

/* Returns the length. O_NONBLOCK keeps a FIFO at `path` from hanging the caller. */
static ssize_t read_start(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    ssize_t length = pread(fd, text, size, 0);
    if (length < 0)
        length = -errno;
    close(fd);
    return length;
}

int bh_key_file_read(const char *path, uint8_t key[BH_KEY_BYTES], struct bh_error *error)
{
    if (!path)
        return bh_fail(error, -ENOKEY, "the volume is encrypted; name its key file");

    char *text = bh_guarded_new(FILE_MAX_BYTES + 1);
    ssize_t length = read_start(path, text, FILE_MAX_BYTES + 1);
    bool parsed = length >= 0 && length <= FILE_MAX_BYTES && parse_key(text, (size_t)length, key);
    sodium_free(text);

    if (length == -ENOENT)
        return bh_fail(error, -ENOENT,
                       "key file %s does not exist; copy the volume's key file to that path", path);
    if (length < 0)
        return bh_fail(error, (int)length,
                       "cannot read key file %s: %s; name a regular file that this user may read",
                       path, g_strerror((int)-length));
    if (!parsed)
        return bh_fail(error, -EINVAL,
                       "%s is not a key file, which holds exactly 64 hexadecimal digits; "
                       "name the right file or restore it from a copy",
                       path);
    return 0;
}

int bh_key_file_check(const char *path, struct bh_error *error)
{
    uint8_t *key = bh_guarded_new(BH_KEY_BYTES);
    int rc = bh_key_file_read(path, key, error);
    sodium_free(key);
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

static int write_random_key(int fd)
{
    struct {
        uint8_t key[BH_KEY_BYTES];
        char text[KEY_DIGITS + 1];
    } *secret = bh_guarded_new(sizeof(*secret));
    randombytes_buf(secret->key, sizeof(secret->key));
    sodium_bin2hex(secret->text, sizeof(secret->text), secret->key, sizeof(secret->key));
    secret->text[KEY_DIGITS] = '\n';

    ssize_t written = write(fd, secret->text, sizeof(secret->text));
    int rc = written < 0 || fsync(fd) ? -errno : 0;
    if (!rc && written != sizeof(secret->text))
        rc = -ENOSPC;
    sodium_free(secret);
    return rc;
}

static int create_file(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int rc = write_random_key(fd);
    close(fd);
    if (!rc)
        rc = sync_parent(path);
    if (rc)
        unlink(path);
    return rc;
}

int bh_key_file_create(const char *path, struct bh_error *error)
{
    int rc = make_parents(path);
    if (!rc)
        rc = create_file(path);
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

int bh_key_reference_path(const char *reference, const char *key_directory, char **path,
                          struct bh_error *error)
{
    if (!g_str_has_prefix(reference, FILE_SCHEME) || !reference[strlen(FILE_SCHEME)])
        return bh_fail(error, -EINVAL,
                       "key reference '%s' names no key file; write file:NAME or file:/PATH",
                       reference);
    const char *name = reference + strlen(FILE_SCHEME);
    if (g_path_is_absolute(name)) {
        *path = g_strdup(name);
        return 0;
    }

    g_auto(GStrv) parts = g_strsplit(name, "/", -1);
    if (g_strv_contains((const char *const *)parts, ".."))
        return bh_fail(error, -EINVAL,
                       "key reference '%s' leaves the key directory; drop the '..' or write "
                       "file:/PATH",
                       reference);
    if (!key_directory)
        return bh_fail(error, -EINVAL,
                       "key reference '%s' needs a key directory; set key_directory in the "
                       "configuration",
                       reference);
    *path = g_build_filename(key_directory, name, NULL);
    return 0;
}
