#include "mds/upkeep/restore.h"

#include "common/log.h"
#include "mds/family/family.h"
#include "mds/family/records.h"
#include "mds/realm/network_state.h"
#include "mds/store/files.h"
#include "mds/upkeep/manifest.h"
#include "mds/upkeep/refill.h"
#include "mds/upkeep/terms.h"
#include "proto/realm_record.pb-c.h"

#include <stdio.h>
#include <unistd.h>

#define SYNC_BYTES (8U << 20)
#define ID_ERA_SEC INT64_C(1704067200) /* the start of 2024 */
#define REALM_HEADER_KEY 'H'
#define FAMILY_RECORD_KEY 'F'
#define NEXT_STEP "start the MDS and the storage nodes, then run `bulkhead backup resume`"

typedef struct restore {
    const char *backup;
    struct bh_manifest manifest;
    uint64_t then_ms; /* and now_ms, since the start of the era */
    uint64_t now_ms;
    char *workshop; /* where stores are built, so that no part of one is ever served */
    struct bh_store_pool *pool;
    struct bh_store *store;
    struct bh_error *error;
} restore_t;

static void end(struct restore *restore)
{
    bh_store_close(restore->store);
    bh_store_pool_free(restore->pool);
    if (restore->workshop)
        bh_files_remove_tree(restore->workshop);
    g_free(restore->workshop);
    bh_manifest_clear(&restore->manifest);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(restore_t, end)

static int begin(struct restore *restore, const char *data_directory)
{
    int result = bh_manifest_load(restore->backup, &restore->manifest, restore->error);
    if (result)
        return result;
    int64_t then_ms = MAX(restore->manifest.created_sec - ID_ERA_SEC, 0) * 1000;
    int64_t now_ms = g_get_real_time() / 1000 - ID_ERA_SEC * 1000;
    if (now_ms < then_ms)
        return bh_fail(restore->error, -ERANGE,
                       "this host's clock is behind the backup, and new ids depend on it: set it");
    restore->then_ms = (uint64_t)then_ms;
    restore->now_ms = (uint64_t)now_ms;
    restore->pool = bh_refill_pool_new();
    restore->workshop = g_build_filename(data_directory, "restoring", NULL);
    g_autofree char *families = g_build_filename(restore->workshop, "families", NULL);
    if (bh_files_remove_tree(restore->workshop) || g_mkdir_with_parents(families, 0700))
        return bh_fail(restore->error, -EIO, "cannot make %s: %m; check the disk", families);
    return 0;
}

/*
 * Nothing records what was given out after the backup, or after an earlier restore of it. So a
 * counter goes to where it would be had it risen by one in each `step_ms` since the era began.
 */
static uint64_t leap(const struct restore *restore, uint64_t counter, uint64_t step_ms)
{
    uint64_t then = restore->then_ms / step_ms;
    return MAX(counter, then) + (restore->now_ms / step_ms - then) + 1;
}

static int malformed(const struct restore *restore)
{
    return bh_fail(restore->error, -EBADMSG,
                   "the backup in %s has impossible records: use another backup", restore->backup);
}

static int flush(struct restore *restore)
{
    bh_store_commit(restore->store);
    if (bh_store_sync(restore->store))
        return bh_fail(restore->error, -EIO, "%s", bh_store_failure(restore->store));
    return 0;
}

static int finish(struct restore *restore)
{
    int result = flush(restore);
    bh_store_empty_log(restore->store);
    if (!result)
        result = flush(restore);
    g_clear_pointer(&restore->store, bh_store_close);
    return result;
}

/* Its own pin was not yet kept when the image was taken. */
static int keep_pin(struct restore *restore, const struct bh_image *image)
{
    struct bh_slice key = BH_KEY(BH_TAG_PIN, restore->manifest.backup);
    struct bh_image_pair pair;
    struct bh_pin_record pin;
    struct bh_upkeep_record upkeep;
    if (!bh_image_find(image, BH_STORE_FAMILY_DB, key, &pair) ||
        !bh_image_words(&pair, &pin, sizeof pin) ||
        !bh_image_find(image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_UPKEEP), &pair) ||
        !bh_image_words(&pair, &upkeep, sizeof upkeep))
        return malformed(restore);
    pin.expires_sec = 0;
    upkeep.held = true;
    upkeep.restore = leap(restore, upkeep.restore, 1);
    bh_record_put_words(restore->store, BH_STORE_FAMILY_DB, key, &pin, sizeof pin);
    bh_record_put_words(restore->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_UPKEEP), &upkeep,
                        sizeof upkeep);
    return 0;
}

static char *store_path(const char *directory, uint64_t family)
{
    g_autofree char *families = g_build_filename(directory, "families", NULL);
    return bh_family_path(families, family);
}

static int build_family(struct restore *restore, const struct bh_manifest_file *file)
{
    g_autoptr(bh_image_t) image = NULL;
    int result = bh_manifest_open_image(restore->backup, file, &image, restore->error);
    if (result)
        return result;
    struct bh_image_pair pair;
    struct bh_family_record record;
    if (!bh_image_find(image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_FAMILY), &pair) ||
        !bh_image_words(&pair, &record, sizeof record) || record.family != file->family ||
        !record.volume || record.version != BH_FAMILY_FORMAT_VERSION)
        return malformed(restore);
    g_autofree char *path = store_path(restore->workshop, file->family);
    result = bh_refill(restore->pool, image, path, &restore->store, restore->error);
    if (!result)
        result = keep_pin(restore, image);
    if (result)
        return result;
    record.next_client = leap(restore, record.next_client, 1);
    record.next_member = leap(restore, record.next_member, 1);
    record.next_ino = leap(restore, record.next_ino / BH_RANGE_INODES, 1) * BH_RANGE_INODES;
    record.next_chunk = leap(restore, record.next_chunk / BH_RANGE_CHUNKS, 1) * BH_RANGE_CHUNKS;
    bh_record_put_words(restore->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_FAMILY), &record,
                        sizeof record);
    return finish(restore);
}

static void *find_message(const struct bh_image *image, struct bh_slice key,
                          const ProtobufCMessageDescriptor *type)
{
    struct bh_image_pair pair;
    return bh_image_find(image, BH_STORE_FAMILY_DB, key, &pair)
               ? protobuf_c_message_unpack(type, NULL, pair.value.length, pair.value.data)
               : NULL;
}

/* Frees the message. */
static void put_message(struct restore *restore, struct bh_slice key, ProtobufCMessage *message)
{
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    bh_store_put(restore->store, BH_STORE_FAMILY_DB, key,
                 (struct bh_slice){packed, protobuf_c_message_pack(message, packed)});
    protobuf_c_message_free_unpacked(message, NULL);
}

static int mend_realm_header(struct restore *restore, const struct bh_image *image)
{
    Bh__RealmRecord *header =
        find_message(image, BH_BARE_KEY(REALM_HEADER_KEY), &bh__realm_record__descriptor);
    if (!header)
        return malformed(restore);
    uint64_t starts = leap(restore, header->starts, 1000);
    uint64_t storageset = leap(restore, header->last_storageset, 1000);
    uint64_t family = leap(restore, header->last_family, 1000);
    header->starts = (uint32_t)starts;
    header->last_storageset = (uint32_t)storageset;
    header->last_family = (uint32_t)family;
    header->last_node = leap(restore, header->last_node, 1);
    header->last_target = leap(restore, header->last_target, 1);
    header->restored = true;
    put_message(restore, BH_BARE_KEY(REALM_HEADER_KEY), &header->base);
    if ((starts | storageset | family) > INT32_MAX)
        return bh_fail(restore->error, -ERANGE, "the realm's ids would overflow: check the clock");
    return 0;
}

/*
 * A certificate names its volume and its credential by id. Families take the credentials that are
 * skipped for revoked, so those made since the backup stay useless.
 */
static int mend_family_records(struct restore *restore, const struct bh_image *image)
{
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(image, BH_STORE_FAMILY_DB, BH_BARE_KEY(FAMILY_RECORD_KEY), pair)) {
        Bh__FamilyRecord *family =
            bh__family_record__unpack(NULL, pair.value.length, pair.value.data);
        if (!family)
            return malformed(restore);
        family->last_volume = leap(restore, family->last_volume, 1);
        family->last_credential = leap(restore, family->last_credential, 1);
        put_message(restore, pair.key, &family->base);
        if (bh_store_pending_bytes(restore->store) > SYNC_BYTES && flush(restore))
            return -EIO;
    }
    return 0;
}

/* A capability names its network by id, and may outlast the restore. */
static int mend_network_ledger(struct restore *restore, const struct bh_image *image)
{
    struct bh_slice key = {BH_NETWORK_LEDGER_KEY, strlen(BH_NETWORK_LEDGER_KEY)};
    struct bh_image_pair pair;
    bool found = bh_image_find(image, BH_STORE_FAMILY_DB, key, &pair);
    struct bh_slice value = found ? pair.value : (struct bh_slice){"", 0};
    Bh__NetworkLedger *ledger = bh__network_ledger__unpack(NULL, value.length, value.data);
    if (!ledger)
        return malformed(restore);
    ledger->version = found ? ledger->version : BH_NETWORK_LEDGER_VERSION;
    ledger->last_id = (uint32_t)MIN(leap(restore, ledger->last_id, 1000), UINT32_MAX);
    put_message(restore, key, &ledger->base);
    return 0;
}

static int mend_backup_record(struct restore *restore, const struct bh_image *image)
{
    struct bh_slice key = BH_KEY((enum bh_tag)BH_BACKUP_KEY, restore->manifest.backup);
    Bh__BackupRecord *record = find_message(image, key, &bh__backup_record__descriptor);
    if (!record)
        return malformed(restore);
    record->state = BH__BACKUP_RECORD__STATE__COMPLETE;
    put_message(restore, key, &record->base);
    return 0;
}

static int build_realm(struct restore *restore, const struct bh_manifest_file *file)
{
    g_autoptr(bh_image_t) image = NULL;
    g_autofree char *path = g_build_filename(restore->workshop, "realm", NULL);
    int result = bh_manifest_open_image(restore->backup, file, &image, restore->error);
    if (!result)
        result = bh_refill(restore->pool, image, path, &restore->store, restore->error);
    if (!result)
        result = mend_realm_header(restore, image);
    if (!result)
        result = mend_family_records(restore, image);
    if (!result)
        result = mend_network_ledger(restore, image);
    if (!result)
        result = mend_backup_record(restore, image);
    return result ? result : finish(restore);
}

static int move(const char *from, const char *to, struct bh_error *error)
{
    int result = rename(from, to) ? -errno : bh_files_sync_parent(to);
    if (result)
        return bh_fail(error, result, "cannot move %s to %s: %s; check the disk", from, to,
                       g_strerror(-result));
    return 0;
}

static bool is_unused(const char *data_directory)
{
    g_autofree char *families = g_build_filename(data_directory, "families", NULL);
    g_autofree char *realm = g_build_filename(data_directory, "realm", NULL);
    g_autofree char *member = g_build_filename(data_directory, "member", NULL);
    g_autoptr(GDir) listing = g_dir_open(families, 0, NULL);
    return listing && !g_dir_read_name(listing) && access(realm, F_OK) && access(member, F_OK);
}

int bh_restore_realm(const char *backup, const char *data_directory, struct bh_error *error)
{
    if (!is_unused(data_directory))
        return bh_fail(error, -EEXIST,
                       "%s is in use: move it aside to restore the whole realm, or add --volume",
                       data_directory);
    g_auto(restore_t) restore = {.backup = backup, .error = error};
    int result = begin(&restore, data_directory);
    for (guint i = 0; !result && i < restore.manifest.files->len; i++) {
        const struct bh_manifest_file *file = bh_manifest_file(&restore.manifest, i);
        result = file->family ? build_family(&restore, file) : build_realm(&restore, file);
    }
    /* In this order, since an MDS refuses to start with families and no realm. */
    static const char *const parts[] = {"families", "realm"};
    for (size_t i = 0; !result && i < G_N_ELEMENTS(parts); i++) {
        g_autofree char *from = g_build_filename(restore.workshop, parts[i], NULL);
        g_autofree char *to = g_build_filename(data_directory, parts[i], NULL);
        result = move(from, to, error);
    }
    if (!result)
        bh_log_info("restored the realm and %u volume(s): " NEXT_STEP,
                    restore.manifest.volumes->len);
    return result;
}

static bool pins(GBytes *stored, uint64_t family)
{
    size_t length;
    const uint8_t *data = g_bytes_get_data(stored, &length);
    Bh__BackupRecord *record = bh__backup_record__unpack(NULL, length, data);
    bool found = false;
    for (size_t i = 0; record && i < record->n_families; i++)
        found |=
            record->families[i] == family && record->state == BH__BACKUP_RECORD__STATE__COMPLETE;
    bh__backup_record__free_unpacked(record, NULL);
    return found;
}

/* A backup's id is random, so this also shows that the backup is of this realm. */
static int check_pinned(struct restore *restore, const char *data_directory,
                        const struct bh_manifest_file *file)
{
    g_autofree char *path = g_build_filename(data_directory, "realm", NULL);
    int result = bh_store_open(restore->pool, path, &restore->store, restore->error);
    if (result == -ENOENT)
        return bh_fail(restore->error, result,
                       "%s has no realm: leave out --volume to restore all of it", data_directory);
    if (result)
        return result;
    g_autoptr(GBytes) stored = NULL;
    result = bh_store_get(restore->store, BH_STORE_FAMILY_DB,
                          BH_KEY((enum bh_tag)BH_BACKUP_KEY, restore->manifest.backup), &stored);
    g_clear_pointer(&restore->store, bh_store_close);
    if (result || !pins(stored, file->family))
        return bh_fail(restore->error, -ESTALE,
                       "backup %016" PRIx64 " does not pin %s in this realm, so its data may be "
                       "gone: use one that `bulkhead backup list` shows",
                       restore->manifest.backup, file->volume);
    return 0;
}

static int install(struct restore *restore, const char *data_directory, uint64_t family)
{
    g_autofree char *built = store_path(restore->workshop, family);
    g_autofree char *path = store_path(data_directory, family);
    if (access(path, F_OK) == 0) {
        g_autofree char *aside = g_strdup_printf("%s/replaced-%016" PRIx64 "-%" PRIu64,
                                                 data_directory, family, restore->now_ms);
        if (move(path, aside, restore->error))
            return -EIO;
        bh_log_info("the volume's old store is now %s: remove it once all is well", aside);
    }
    return move(built, path, restore->error);
}

int bh_restore_volume(const char *backup, const char *volume, const char *data_directory,
                      bool member, struct bh_error *error)
{
    g_auto(restore_t) restore = {.backup = backup, .error = error};
    int result = begin(&restore, data_directory);
    if (result)
        return result;
    const struct bh_manifest_file *file = bh_manifest_file_of(&restore.manifest, volume);
    if (!file)
        return bh_fail(error, -ENOENT, "the backup has no volume %s: see %s/" BH_MANIFEST_NAME,
                       volume, backup);
    /* A member's copy of the realm may be old or absent. Resuming checks the data in any case. */
    result = member ? 0 : check_pinned(&restore, data_directory, file);
    if (!result)
        result = build_family(&restore, file);
    if (!result)
        result = install(&restore, data_directory, file->family);
    g_autofree char *names = bh_manifest_names(&restore.manifest, file);
    if (!result && strcmp(names, volume) != 0)
        bh_log_warning("clones share one store, so all of these have gone back: %s", names);
    if (!result && member)
        bh_log_info("restored %s and its snapshots: move family-%016" PRIx64
                    " away on the other MDS and delete its "
                    "key in etcd, as docs/reference/backup.md says; " NEXT_STEP,
                    volume, file->family);
    else if (!result)
        bh_log_info("restored %s and its snapshots: " NEXT_STEP, volume);
    return result;
}
