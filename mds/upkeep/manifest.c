#include "mds/upkeep/manifest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_NAME "bulkhead metadata backup"
#define MANIFEST_MAX_BYTES (32U << 20)
#define LATEST_SEC (INT64_C(1) << 40)
#define DAMAGED "%s is damaged: use another copy of the backup, or another backup"
#define NEWER "%s has a newer format: upgrade Bulkhead"

void bh_manifest_clear(struct bh_manifest *manifest)
{
    g_clear_pointer(&manifest->files, g_array_unref);
    g_clear_pointer(&manifest->volumes, g_array_unref);
}

static const struct bh_manifest_volume *volume_at(const struct bh_manifest *manifest, guint index)
{
    return &g_array_index(manifest->volumes, struct bh_manifest_volume, index);
}

const struct bh_manifest_file *bh_manifest_file_of(const struct bh_manifest *manifest,
                                                   const char *volume)
{
    uint64_t family = 0;
    for (guint i = 0; i < manifest->volumes->len; i++) {
        if (g_str_equal(volume_at(manifest, i)->name, volume))
            family = volume_at(manifest, i)->family;
    }
    for (guint i = 0; family && i < manifest->files->len; i++) {
        if (bh_manifest_file(manifest, i)->family == family)
            return bh_manifest_file(manifest, i);
    }
    return NULL;
}

char *bh_manifest_names(const struct bh_manifest *manifest, const struct bh_manifest_file *file)
{
    GString *names = g_string_new(NULL);
    for (guint i = 0; i < manifest->volumes->len; i++) {
        if (volume_at(manifest, i)->family == file->family)
            g_string_append_printf(names, "%s%s", names->len ? ", " : "",
                                   volume_at(manifest, i)->name);
    }
    return g_string_free(names, FALSE);
}

static json_t *hex(const uint8_t *bytes, size_t length)
{
    char text[2 * BH_MANIFEST_DIGEST_BYTES + 1];
    return json_string(sodium_bin2hex(text, sizeof text, bytes, length));
}

static bool unhex(const char *text, void *bytes, size_t length)
{
    return strlen(text) == 2 * length &&
           sodium_hex2bin(bytes, length, text, 2 * length, NULL, NULL, NULL) == 0;
}

static json_t *id_text(uint64_t id)
{
    return json_sprintf("%016" PRIx64, id);
}

bool bh_manifest_parse_id(const char *text, uint64_t *id)
{
    uint64_t big = 0;
    bool good = unhex(text, &big, sizeof big);
    *id = GUINT64_FROM_BE(big);
    return good;
}

static char *dump(const json_t *object, size_t flags)
{
    size_t length = json_dumpb(object, NULL, 0, flags);
    char *text = g_malloc0(length + 2);
    json_dumpb(object, text, length, flags);
    text[length] = '\n';
    return text;
}

/* Of all its other members. Removes the object's own. */
static json_t *checksum_of(json_t *object)
{
    json_object_del(object, "checksum");
    g_autofree char *text = dump(object, JSON_COMPACT | JSON_SORT_KEYS);
    uint8_t digest[BH_MANIFEST_DIGEST_BYTES];
    crypto_generichash(digest, sizeof digest, (const uint8_t *)text, strlen(text), NULL, 0);
    return hex(digest, sizeof digest);
}

char *bh_manifest_seal(json_t *object)
{
    json_object_set_new(object, "checksum", checksum_of(object));
    return dump(object, JSON_INDENT(2));
}

char *bh_manifest_format(const struct bh_manifest *manifest)
{
    json_t *files = json_array();
    for (guint i = 0; i < manifest->files->len; i++) {
        const struct bh_manifest_file *file = bh_manifest_file(manifest, i);
        json_t *entry = json_pack("{so ss sI so}", "family", id_text(file->family), "volume",
                                  file->volume, "bytes", (json_int_t)file->length_bytes,
                                  "blake2b_256", hex(file->digest, sizeof file->digest));
        bh_assert(json_array_append_new(files, entry) == 0);
    }
    json_t *volumes = json_object();
    for (guint i = 0; i < manifest->volumes->len; i++)
        json_object_set_new(volumes, volume_at(manifest, i)->name,
                            id_text(volume_at(manifest, i)->family));
    json_auto_t *object = json_pack(
        "{ss si so so sI so so}", "format", FORMAT_NAME, "version", BH_MANIFEST_VERSION, "backup",
        id_text(manifest->backup), "realm", hex(manifest->realm, sizeof manifest->realm),
        "created_sec", (json_int_t)manifest->created_sec, "files", files, "volumes", volumes);
    return bh_manifest_seal(object);
}

static bool parse_file(json_t *entry, struct bh_manifest_file *file)
{
    const char *family;
    const char *volume;
    const char *digest;
    json_int_t bytes;
    if (json_unpack(entry, "{ss ss sI ss}", "family", &family, "volume", &volume, "bytes", &bytes,
                    "blake2b_256", &digest))
        return false;
    file->length_bytes = (uint64_t)bytes;
    return bytes >= 0 && bh_manifest_parse_id(family, &file->family) &&
           g_strlcpy(file->volume, volume, sizeof file->volume) < sizeof file->volume &&
           !file->family == !volume[0] && unhex(digest, file->digest, sizeof file->digest);
}

static bool parse_volumes(json_t *volumes, struct bh_manifest *manifest)
{
    manifest->volumes = g_array_new(FALSE, TRUE, sizeof(struct bh_manifest_volume));
    for (void *at = json_object_iter(volumes); at; at = json_object_iter_next(volumes, at)) {
        struct bh_manifest_volume volume;
        const char *family = json_string_value(json_object_iter_value(at));
        if (!family || !bh_manifest_parse_id(family, &volume.family) ||
            g_strlcpy(volume.name, json_object_iter_key(at), sizeof volume.name) >=
                sizeof volume.name)
            return false;
        g_array_append_val(manifest->volumes, volume);
    }
    return json_is_object(volumes);
}

static bool parse_members(json_t *object, struct bh_manifest *manifest)
{
    const char *backup;
    const char *realm;
    json_int_t created_sec;
    json_t *files;
    if (json_unpack(object, "{ss ss sI so}", "backup", &backup, "realm", &realm, "created_sec",
                    &created_sec, "files", &files) ||
        !bh_manifest_parse_id(backup, &manifest->backup) || !manifest->backup ||
        !unhex(realm, manifest->realm, sizeof manifest->realm) || created_sec < 0 ||
        created_sec > LATEST_SEC || !json_array_size(files))
        return false;
    manifest->created_sec = created_sec;
    manifest->files = g_array_new(FALSE, TRUE, sizeof(struct bh_manifest_file));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < json_array_size(files); i++) {
        struct bh_manifest_file file = {0};
        bool last = i + 1 == json_array_size(files);
        if (!parse_file(json_array_get(files, i), &file) || last != (file.family == 0) ||
            !g_hash_table_add(seen, GSIZE_TO_POINTER(file.family)))
            return false;
        g_array_append_val(manifest->files, file);
    }
    return parse_volumes(json_object_get(object, "volumes"), manifest);
}

int bh_manifest_parse(struct bh_slice text, struct bh_manifest *manifest)
{
    json_auto_t *object = json_loadb(text.data, text.length, JSON_REJECT_DUPLICATES, NULL);
    const char *format;
    json_int_t version;
    if (json_unpack(object, "{ss sI}", "format", &format, "version", &version) ||
        strcmp(format, FORMAT_NAME) != 0 || version < 1)
        return -EBADMSG;
    if (version > BH_MANIFEST_VERSION)
        return -EPROTONOSUPPORT;
    json_auto_t *stated = json_incref(json_object_get(object, "checksum"));
    json_auto_t *actual = checksum_of(object);
    return json_equal(stated, actual) && parse_members(object, manifest) ? 0 : -EBADMSG;
}

/* NULL on failure. */
static GBytes *map_file(const char *path, struct bh_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        bh_error_set(error, "cannot read %s: %m; name the directory of a whole backup", path);
        return NULL;
    }
    struct stat status;
    g_autoptr(GMappedFile) mapped = fstat(fd, &status) == 0 && S_ISREG(status.st_mode)
                                        ? g_mapped_file_new_from_fd(fd, FALSE, NULL)
                                        : NULL;
    close(fd);
    if (!mapped)
        bh_error_set(error, "cannot map %s: copy the backup to a local disk", path);
    return mapped ? g_mapped_file_get_bytes(mapped) : NULL;
}

static int explain(int result, const char *path, struct bh_error *error)
{
    if (result == -EPROTONOSUPPORT)
        return bh_fail(error, result, NEWER, path);
    return result ? bh_fail(error, result, DAMAGED, path) : 0;
}

int bh_manifest_load(const char *directory, struct bh_manifest *manifest, struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, BH_MANIFEST_NAME, NULL);
    g_autoptr(GBytes) bytes = map_file(path, error);
    if (!bytes)
        return -EIO;
    struct bh_slice text;
    text.data = g_bytes_get_data(bytes, &text.length);
    bool fits = text.length && text.length <= MANIFEST_MAX_BYTES;
    return explain(fits ? bh_manifest_parse(text, manifest) : -EBADMSG, path, error);
}

char *bh_manifest_image_path(const char *directory, uint64_t family)
{
    return family ? g_strdup_printf("%s/family-%016" PRIx64 ".image", directory, family)
                  : g_strconcat(directory, "/realm.image", NULL);
}

int bh_manifest_open_image(const char *directory, const struct bh_manifest_file *file,
                           struct bh_image **image, struct bh_error *error)
{
    g_autofree char *path = bh_manifest_image_path(directory, file->family);
    g_autoptr(GBytes) bytes = map_file(path, error);
    if (!bytes)
        return -EIO;
    size_t length;
    const uint8_t *data = g_bytes_get_data(bytes, &length);
    uint8_t digest[BH_MANIFEST_DIGEST_BYTES];
    crypto_generichash(digest, sizeof digest, data, length, NULL, 0);
    bool intact = length == file->length_bytes && memcmp(digest, file->digest, sizeof digest) == 0;
    return explain(intact ? bh_image_parse(bytes, file->family, image) : -EBADMSG, path, error);
}
