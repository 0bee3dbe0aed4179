#include "mds/family/volume.h"

#include <endian.h>
#include <sys/stat.h>

void bh_volume_init(struct bh_volume *volume, struct bh_store *store, uint64_t id,
                    Bh__Cipher cipher)
{
    *volume =
        (struct bh_volume){.store = store,
                           .id = id,
                           .unit_payload = bh_unit_payload(cipher),
                           .recounts = g_array_new(FALSE, FALSE, sizeof(struct bh_recount)),
                           .overwrites = g_array_new(FALSE, FALSE, sizeof(struct bh_overwrite)),
                           .new_orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
}

void bh_volume_destroy(struct bh_volume *volume)
{
    g_array_unref(volume->recounts);
    g_array_unref(volume->overwrites);
    g_array_unref(volume->new_orphans);
}

void bh_volume_format(struct bh_volume *volume, struct bh_root wish, struct timespec now)
{
    struct bh_inode root = {.attr = BH__ATTR__INIT};
    root.attr.ino = BH_ROOT_INO;
    root.attr.parent = BH_ROOT_INO;
    root.attr.mode = S_IFDIR | wish.mode;
    root.attr.uid = wish.uid;
    root.attr.gid = wish.gid;
    root.attr.nlink = 2;
    root.attr.next_cookie = BH_FIRST_COOKIE;
    root.attr.atime_sec = root.attr.mtime_sec = root.attr.ctime_sec = now.tv_sec;
    root.attr.atime_nsec = root.attr.mtime_nsec = root.attr.ctime_nsec = now.tv_nsec;
    bh_volume_put_inode(volume, &root);
    volume->usage = (struct bh_volume_record){.version = BH_FAMILY_FORMAT_VERSION, .inodes = 1};
}

int bh_volume_load(struct bh_volume *volume)
{
    int result = bh_record_get_versioned(volume->store, volume->id, BH_TAG_VOLUME, &volume->usage,
                                         sizeof volume->usage);
    volume->saved_usage = volume->usage;
    return result;
}

static void end_change(struct bh_volume *volume)
{
    volume->saved_usage = volume->usage;
    g_array_set_size(volume->recounts, 0);
    g_array_set_size(volume->overwrites, 0);
    g_array_set_size(volume->new_orphans, 0);
}

void bh_volume_commit(struct bh_volume *volume)
{
    if (memcmp(&volume->usage, &volume->saved_usage, sizeof volume->usage) != 0)
        bh_record_put_words(volume->store, volume->id, BH_BARE_KEY(BH_TAG_VOLUME), &volume->usage,
                            sizeof volume->usage);
    bh_store_commit(volume->store);
    end_change(volume);
}

void bh_volume_rollback(struct bh_volume *volume)
{
    bh_store_rollback(volume->store);
    volume->usage = volume->saved_usage;
    end_change(volume);
}

static int decode_inode(struct bh_volume *volume, uint64_t ino,
                        const struct bh_inode_record *record, struct bh_inode *inode)
{
    Bh__Attr *attr = &inode->attr;
    bh__attr__init(attr);
    attr->ino = ino;
    attr->size = le64toh(record->size);
    attr->rdev = le64toh(record->rdev);
    attr->allocated_bytes = le64toh(record->allocated_bytes);
    attr->xattr_version = le64toh(record->xattr_version);
    attr->parent = le64toh(record->parent);
    attr->entry_count = le64toh(record->entry_count);
    attr->next_cookie = le64toh(record->next_cookie);
    attr->atime_sec = (int64_t)le64toh(record->atime_sec);
    attr->mtime_sec = (int64_t)le64toh(record->mtime_sec);
    attr->ctime_sec = (int64_t)le64toh(record->ctime_sec);
    attr->atime_nsec = le32toh(record->atime_nsec);
    attr->mtime_nsec = le32toh(record->mtime_nsec);
    attr->ctime_nsec = le32toh(record->ctime_nsec);
    attr->mode = le32toh(record->mode);
    attr->uid = le32toh(record->uid);
    attr->gid = le32toh(record->gid);
    attr->nlink = le32toh(record->nlink);
    attr->extent_count = le64toh(record->extent_count);
    attr->retained_until_sec = (int64_t)le64toh(record->retained_until_sec);
    attr->sealed = (le32toh(record->flags) & BH_INODE_SEALED) != 0;
    inode->has_xattrs = le32toh(record->flags) & BH_INODE_HAS_XATTRS;
    if (attr->size > BH_FILE_MAX_BYTES || attr->allocated_bytes > attr->size)
        return bh_store_stop(volume->store, "an inode has an impossible size");
    return 0;
}

int bh_volume_get_inode(struct bh_volume *volume, uint64_t ino, struct bh_inode *inode)
{
    struct bh_inode_record record;
    int result =
        bh_record_get(volume->store, volume->id, BH_KEY(BH_TAG_INODE, ino), &record, sizeof record);
    if (result)
        return result == -ENOENT ? -ESTALE : result;
    return decode_inode(volume, ino, &record, inode);
}

struct inode_listing {
    struct bh_volume *volume;
    bh_inode_visit *visit;
    void *context;
};

static int visit_inode(void *context, struct bh_slice key, struct bh_slice value)
{
    const struct inode_listing *listing = context;
    struct bh_inode_record record;
    struct bh_inode inode;
    uint64_t ino;
    if (bh_key_last_number(listing->volume->store, key, 1, &ino) || value.length != sizeof record)
        return bh_store_stop(listing->volume->store, "an inode has the wrong length");
    memcpy(&record, value.data, sizeof record);
    return decode_inode(listing->volume, ino, &record, &inode)
               ?: listing->visit(listing->context, &inode.attr);
}

int bh_volume_list_inodes(struct bh_volume *volume, uint64_t first, bh_inode_visit *visit,
                          void *context)
{
    struct inode_listing listing = {volume, visit, context};
    return bh_store_scan(volume->store, volume->id, BH_KEY(BH_TAG_INODE, first),
                         BH_BARE_KEY(BH_TAG_INODE + 1), visit_inode, &listing);
}

void bh_volume_put_inode(struct bh_volume *volume, const struct bh_inode *inode)
{
    const Bh__Attr *attr = &inode->attr;
    struct bh_inode_record record = {
        .size = htole64(attr->size),
        .rdev = htole64(attr->rdev),
        .allocated_bytes = htole64(attr->allocated_bytes),
        .xattr_version = htole64(attr->xattr_version),
        .parent = htole64(attr->parent),
        .entry_count = htole64(attr->entry_count),
        .next_cookie = htole64(attr->next_cookie),
        .atime_sec = htole64(attr->atime_sec),
        .mtime_sec = htole64(attr->mtime_sec),
        .ctime_sec = htole64(attr->ctime_sec),
        .atime_nsec = htole32(attr->atime_nsec),
        .mtime_nsec = htole32(attr->mtime_nsec),
        .ctime_nsec = htole32(attr->ctime_nsec),
        .mode = htole32(attr->mode),
        .uid = htole32(attr->uid),
        .gid = htole32(attr->gid),
        .nlink = htole32(attr->nlink),
        .flags = htole32((inode->has_xattrs ? BH_INODE_HAS_XATTRS : 0) |
                         (attr->sealed ? BH_INODE_SEALED : 0)),
        .extent_count = htole64(attr->extent_count),
        .retained_until_sec = htole64(attr->retained_until_sec),
    };
    bh_store_put(volume->store, volume->id, BH_KEY(BH_TAG_INODE, attr->ino),
                 (struct bh_slice){&record, sizeof record});
}

void bh_volume_delete_inode(struct bh_volume *volume, const struct bh_inode *inode)
{
    uint64_t ino = inode->attr.ino;
    bh_store_delete(volume->store, volume->id, BH_KEY(BH_TAG_INODE, ino));
    if (S_ISLNK(inode->attr.mode))
        bh_store_delete(volume->store, volume->id, BH_KEY(BH_TAG_TARGET, ino));
    if (inode->has_xattrs)
        bh_store_delete(volume->store, volume->id, BH_KEY(BH_TAG_XATTRS, ino));
    volume->usage.inodes--;
}

int bh_volume_get_blob(struct bh_volume *volume, enum bh_tag tag, uint64_t ino, GBytes **blob)
{
    if (bh_store_get(volume->store, volume->id, BH_KEY(tag, ino), blob) ||
        g_bytes_get_size(*blob) > BH_STORED_XATTRS_MAX_BYTES)
        return bh_store_stop(volume->store, "an inode has lost its link target or its xattrs");
    return 0;
}

static struct bh_entry decode_entry(const struct bh_entry_record *record)
{
    return (struct bh_entry){le64toh(record->ino), le64toh(record->cookie), le32toh(record->type)};
}

int bh_volume_get_entry(struct bh_volume *volume, uint64_t directory, ProtobufCBinaryData name,
                        struct bh_entry *entry)
{
    struct bh_key key;
    struct bh_entry_record record;
    int result = bh_record_get(volume->store, volume->id, bh_key_name(&key, directory, name),
                               &record, sizeof record);
    if (!result)
        *entry = decode_entry(&record);
    return result;
}

void bh_volume_put_entry(struct bh_volume *volume, uint64_t directory, ProtobufCBinaryData name,
                         const struct bh_entry *entry)
{
    struct bh_key key;
    struct {
        struct bh_entry_record record;
        uint8_t name[BH_STORED_NAME_MAX_BYTES];
    } value = {.record = {htole64(entry->ino), htole64(entry->cookie), htole32(entry->type), 0}};
    bh_store_put(volume->store, volume->id, bh_key_name(&key, directory, name),
                 (struct bh_slice){&value, sizeof value.record});
    memcpy(value.name, name.data, name.len);
    bh_store_put(volume->store, volume->id, BH_KEY(BH_TAG_COOKIE, directory, entry->cookie),
                 (struct bh_slice){&value, sizeof value.record + name.len});
}

void bh_volume_delete_entry(struct bh_volume *volume, uint64_t directory, ProtobufCBinaryData name,
                            uint64_t cookie)
{
    struct bh_key key;
    bh_store_delete(volume->store, volume->id, bh_key_name(&key, directory, name));
    bh_store_delete(volume->store, volume->id, BH_KEY(BH_TAG_COOKIE, directory, cookie));
}

struct listing {
    struct bh_store *store;
    bh_entry_visit *visit;
    void *context;
};

static int visit_cookie(void *context, struct bh_slice key G_GNUC_UNUSED, struct bh_slice value)
{
    const struct listing *listing = context;
    struct bh_entry_record record;
    if (value.length <= sizeof record || value.length > sizeof record + BH_STORED_NAME_MAX_BYTES)
        return bh_store_stop(listing->store, "an entry has the wrong length");
    memcpy(&record, value.data, sizeof record);
    struct bh_entry entry = decode_entry(&record);
    struct bh_slice name = {(const char *)value.data + sizeof record, value.length - sizeof record};
    return listing->visit(listing->context, name, &entry);
}

int bh_volume_list(struct bh_volume *volume, const Bh__Attr *directory, uint64_t cookie,
                   bh_entry_visit *visit, void *context)
{
    /* An emptied directory may be all tombstones. */
    if (!directory->entry_count)
        return 0;
    struct listing listing = {volume->store, visit, context};
    return bh_store_scan(volume->store, volume->id, BH_KEY(BH_TAG_COOKIE, directory->ino, cookie),
                         BH_KEY(BH_TAG_COOKIE, directory->ino, directory->next_cookie),
                         visit_cookie, &listing);
}
