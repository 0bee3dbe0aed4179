#include "mds/store/catalog.h"

#include "mds/store/files.h"
#include "mds/store/format.h"

#include <endian.h>
#include <isa-l/crc.h>

#define SUMMED_FROM offsetof(struct bh_catalog_header, version)

static uint32_t checksum(const void *file, size_t length)
{
    return crc32_iscsi((unsigned char *)file + SUMMED_FROM, (int)(length - SUMMED_FROM), 1);
}

void bh_catalog_clear(struct bh_catalog *catalog)
{
    g_clear_pointer(&catalog->listings, g_array_unref);
}

int bh_catalog_parse(struct bh_slice bytes, struct bh_catalog *catalog)
{
    struct bh_catalog_header header;
    struct bh_catalog_item item;
    if (bytes.length < sizeof header || bytes.length > INT_MAX)
        return -EUCLEAN;
    memcpy(&header, bytes.data, sizeof header);
    if (memcmp(header.magic, BH_CATALOG_MAGIC, sizeof header.magic) != 0 ||
        le32toh(header.crc) != checksum(bytes.data, bytes.length))
        return -EUCLEAN;
    if (le32toh(header.version) > BH_CATALOG_VERSION)
        return -EPROTONOSUPPORT;
    if (bytes.length == sizeof header || (bytes.length - sizeof header) % sizeof item)
        return -EUCLEAN;
    *catalog =
        (struct bh_catalog){.level = {le64toh(header.level), le64toh(header.level_epoch)},
                            .changed = le64toh(header.changed),
                            .listings = g_array_new(FALSE, FALSE, sizeof(struct bh_listing))};
    uint64_t previous = 0;
    for (size_t at = sizeof header; at < bytes.length; at += sizeof item) {
        memcpy(&item, (const char *)bytes.data + at, sizeof item);
        struct bh_listing listing = {.id = le64toh(item.database),
                                     .base = le64toh(item.base),
                                     .stamp = {le64toh(item.author), le64toh(item.applied)},
                                     .frozen = le32toh(item.flags) & BH_DATABASE_FROZEN};
        if (at == sizeof header ? listing.id || listing.frozen : listing.id <= previous)
            return -EUCLEAN;
        previous = listing.id;
        g_array_append_val(catalog->listings, listing);
    }
    return 0;
}

int bh_catalog_read(const char *directory, struct bh_catalog *catalog, struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, BH_CATALOG_NAME, NULL);
    g_autofree char *bytes = NULL;
    g_autoptr(GError) failure = NULL;
    gsize length;
    if (!g_file_get_contents(path, &bytes, &length, &failure))
        return bh_fail(error, -EIO, "%s; " BH_STORE_CURE, failure->message);
    int result = bh_catalog_parse((struct bh_slice){bytes, length}, catalog);
    if (result == -EPROTONOSUPPORT)
        return bh_fail(error, result, "%s has a newer format; upgrade Bulkhead", path);
    return result ? bh_fail(error, result, "%s is damaged; " BH_STORE_CURE, path) : 0;
}

int bh_catalog_write(const char *directory, const struct bh_catalog *catalog,
                     struct bh_error *error)
{
    struct bh_catalog_header header = {.version = htole32(BH_CATALOG_VERSION),
                                       .level = htole64(catalog->level.index),
                                       .level_epoch = htole64(catalog->level.epoch),
                                       .changed = htole64(catalog->changed)};
    memcpy(header.magic, BH_CATALOG_MAGIC, sizeof header.magic);
    g_autoptr(GByteArray) bytes =
        g_byte_array_append(g_byte_array_new(), (const guint8 *)&header, sizeof header);
    for (guint i = 0; i < catalog->listings->len; i++) {
        const struct bh_listing *listing = &g_array_index(catalog->listings, struct bh_listing, i);
        struct bh_catalog_item item = {.database = htole64(listing->id),
                                       .base = htole64(listing->base),
                                       .author = htole64(listing->stamp.author),
                                       .applied = htole64(listing->stamp.applied),
                                       .flags = htole32(listing->frozen ? BH_DATABASE_FROZEN : 0)};
        g_byte_array_append(bytes, (const guint8 *)&item, sizeof item);
    }
    header.crc = htole32(checksum(bytes->data, bytes->len));
    memcpy(bytes->data, &header, sizeof header);
    g_autofree char *path = g_build_filename(directory, BH_CATALOG_NAME, NULL);
    int result = bh_files_replace(path, bytes->data, bytes->len);
    return result ? bh_fail(error, -EIO, "cannot write %s: %s; check the disk and its free space",
                            path, g_strerror(-result))
                  : 0;
}
