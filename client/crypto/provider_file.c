#include "client/crypto/key_file.h"
#include "client/crypto/keys.h"
#include "client/crypto/provider_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_SCHEME "file:"
#define WRAP_LABEL "bulkhead wrap 1" /* part of the stored format */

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

int bh_key_file_check(const char *path, struct bh_error *error)
{
    g_autoptr(bh_key_file_t) file = NULL;
    return bh_key_file_read(path, &file, error);
}

static const char *passphrase_source(const struct bh_keyring *ring)
{
    return ring->passphrase_file ? ring->passphrase_file : ring->settings->passphrase_file;
}

static int find_passphrase(struct bh_keyring *ring, const char *path, bool is_new,
                           struct bh_error *error)
{
    const char *source = passphrase_source(ring);
    if (source && strcmp(source, "-") != 0)
        return ring->passphrase ? 0
                                : bh_secret_read(source, "passphrase", &ring->passphrase, error);
    if (ring->passphrase && g_strcmp0(ring->asked_for, path) == 0)
        return 0;
    bh_keyring_clear(ring);
    ring->asked_for = g_strdup(path);
    int rc = ring->ask ? ring->ask(path, is_new, &ring->passphrase, error) : -ENOTTY;
    if (rc == -ENOTTY)
        return bh_fail(error, -ENOKEY,
                       "key file %s needs a passphrase: give --passphrase-file FILE (or -, at a "
                       "terminal), or set passphrase_file in the config",
                       path);
    return rc;
}

static int create(struct bh_keyring *ring, const char *place, const char *name, char **reference,
                  struct bh_error *error)
{
    g_autofree char *chosen = *place ? g_strconcat(FILE_SCHEME, place, NULL)
                                     : g_strconcat(FILE_SCHEME, name, ".key", NULL);
    if (!*place && !ring->settings->key_directory)
        return bh_fail(error, -EINVAL,
                       "there is nowhere to put the key: add 'key_directory = DIR' to %s, or give "
                       "--key-file or --key",
                       ring->settings->path);
    g_autofree char *path = NULL;
    bool locked = passphrase_source(ring) != NULL;
    int rc = bh_key_reference_path(chosen, ring->settings->key_directory, &path, error);
    if (rc == 0 && locked)
        rc = find_passphrase(ring, path, true, error);
    if (rc == 0)
        rc = bh_key_file_make(path, locked ? ring->passphrase : NULL, error);
    if (rc == 0)
        *reference = g_steal_pointer(&chosen);
    return rc;
}

/* A missing directory or a dangling link may be a disk that is not mounted. */
static bool is_absent(const char *path)
{
    struct stat status;
    g_autofree char *directory = g_path_get_dirname(path);
    return lstat(path, &status) < 0 && errno == ENOENT &&
           g_file_test(directory, G_FILE_TEST_IS_DIR);
}

static int check(struct bh_keyring *ring, const char *reference, enum bh_key_state *state,
                 struct bh_error *error)
{
    g_autofree char *path = NULL;
    g_autoptr(bh_key_file_t) file = NULL;
    int rc = bh_key_reference_path(reference, ring->settings->key_directory, &path, error);
    if (rc == 0 && !is_absent(path))
        rc = bh_key_file_read(path, &file, error);
    if (rc == 0)
        *state =
            file && bh_key_file_form(file) != BH_KEY_FILE_DESTROYED ? BH_KEY_PRESENT : BH_KEY_GONE;
    return rc;
}

/* file:NAME counts only in its one plain spelling, and through no link. */
static bool may_destroy(const struct bh_keyring *ring, const char *reference, const char *real_path)
{
    const char *name = reference + strlen(FILE_SCHEME);
    g_autofree char *named = ring->key_file ? realpath(ring->key_file, NULL) : NULL;
    if (ring->typed || g_strcmp0(named, real_path) == 0)
        return true;
    g_autofree char *directory =
        g_path_is_absolute(name) ? NULL : realpath(ring->settings->key_directory, NULL);
    g_autofree char *expected = directory ? g_strconcat(directory, "/", name, NULL) : NULL;
    return g_strcmp0(expected, real_path) == 0;
}

static int destroy(struct bh_keyring *ring, const char *reference, struct bh_error *error)
{
    g_autofree char *path = NULL;
    int rc = bh_key_reference_path(reference, ring->settings->key_directory, &path, error);
    if (rc < 0 || is_absent(path) || (rc = bh_key_file_check(path, error)) < 0)
        return rc;
    g_autofree char *real_path = realpath(path, NULL);
    if (!real_path || !may_destroy(ring, reference, real_path))
        return bh_fail(error, -EPERM,
                       "%s is not a plain name in this host's key directory: if that is the key to "
                       "destroy, give it to 'bulkhead key delete'",
                       reference);
    rc = bh_key_file_destroy(real_path, error);
    if (rc == 0 && g_file_test(path, G_FILE_TEST_IS_SYMLINK))
        unlink(path);
    return rc;
}

static int find_wrapping_key(struct bh_keyring *ring, const char *path, uint8_t key[BH_KEY_BYTES],
                             struct bh_error *error)
{
    g_autoptr(bh_key_file_t) file = NULL;
    int rc = bh_key_file_read(path, &file, error);
    if (rc < 0)
        return rc;
    if (bh_key_file_form(file) == BH_KEY_FILE_DESTROYED)
        return bh_provider_fail_gone(path, error);
    if (bh_key_file_form(file) == BH_KEY_FILE_LOCKED &&
        (rc = find_passphrase(ring, path, false, error)) == 0)
        rc = bh_key_file_unlock(file, path, ring->passphrase, error);
    if (rc == 0)
        bh_key_expand(bh_key_file_key(file), WRAP_LABEL, strlen(WRAP_LABEL), key, BH_KEY_BYTES);
    return rc;
}

static int transform(struct bh_keyring *ring, const char *reference, struct bh_wrapping *wrapping,
                     struct bh_error *error)
{
    g_autofree char *path = NULL;
    int rc = bh_key_reference_path(reference, ring->settings->key_directory, &path, error);
    if (rc < 0)
        return rc;
    uint8_t *outer = bh_guarded_new(BH_KEY_BYTES);
    rc = find_wrapping_key(ring, path, outer, error);
    if (rc == 0 && wrapping->wrap)
        bh_envelope_close(&wrapping->envelope, outer, bh_wrapping_bound(wrapping), wrapping->key);
    if (rc == 0 && !bh_envelope_open(&wrapping->envelope, outer, bh_wrapping_bound(wrapping),
                                     wrapping->opened))
        rc = bh_provider_fail_wrong_key(path, error);
    bh_guarded_free(outer);
    return rc;
}

static bool find_file(const struct bh_keyring *ring, const char *reference, struct stat *status)
{
    g_autofree char *path = NULL;
    return bh_key_reference_path(reference, ring->settings->key_directory, &path, NULL) == 0 &&
           stat(path, status) == 0;
}

/* By inode, since overwriting a file reaches its hard links too. */
static int same(struct bh_keyring *ring, const char *plain, const char *other,
                struct bh_error *error G_GNUC_UNUSED)
{
    struct stat first;
    struct stat second;
    return find_file(ring, plain, &first) && find_file(ring, other, &second) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* A link is not replaced by its target, which may be what changes when a secret is installed. */
static char *plain(struct bh_keyring *ring, const char *reference)
{
    const char *directory = ring->settings->key_directory;
    g_autofree char *given = NULL;
    if (!directory || bh_key_reference_path(reference, directory, &given, NULL) < 0)
        return NULL;
    g_autofree char *path = g_canonicalize_filename(given, NULL);
    g_autofree char *written = g_canonicalize_filename(directory, NULL);
    g_autofree char *real = realpath(directory, NULL);
    const char *homes[] = {written, real};
    for (size_t i = 0; i < G_N_ELEMENTS(homes); i++) {
        if (!homes[i] || !g_str_has_prefix(path, homes[i]) || path[strlen(homes[i])] != '/')
            continue;
        g_autofree char *name = g_strconcat(FILE_SCHEME, path + strlen(homes[i]) + 1, NULL);
        if (same(ring, name, reference, NULL))
            return g_steal_pointer(&name);
    }
    return NULL;
}

const struct bh_provider bh_file_provider = {"file",    create, check, destroy,
                                             transform, plain,  same};
