/* From lost units to files, their byte ranges and their paths. */
#include "client/crypto/cipher.h"
#include "common/order.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/upkeep_survey.h"
#include "tools/cli/volume_key.h"

#define LISTED_RANGES 1000000

struct range {
    uint64_t ino;
    uint64_t offset;
    uint64_t end;
};

static void add_range(GArray *ranges, struct range range)
{
    struct range *last = ranges->len ? &g_array_index(ranges, struct range, ranges->len - 1) : NULL;
    if (last && last->ino == range.ino && last->end == range.offset)
        last->end = range.end;
    else
        g_array_append_val(ranges, range);
}

static void add_lost_ranges(const struct bh_check *check, uint64_t ino,
                            const struct bh_extent *extent, struct bh_damage *damage,
                            GArray *ranges)
{
    uint64_t end = extent->offset + extent->length;
    uint64_t offset = extent->offset;
    for (uint32_t unit = extent->unit; offset < end; unit++) {
        uint64_t next =
            MIN(end, offset + check->unit_payload - (unit == extent->unit ? extent->skip : 0));
        if (damage->lost_units[unit / 64] >> unit % 64 & 1) {
            add_range(ranges, (struct range){ino, offset, next});
            damage->felt = true;
        }
        offset = next;
    }
}

/* A file without a name may still be open, but not in a snapshot. */
static bool can_be_read(const struct bh_check *check, uint64_t ino)
{
    struct bh_inode_record inode;
    return bh_check_inode(check, ino, &inode) &&
           (inode.nlink || check->member->record.kind != BH_MEMBER_SNAPSHOT);
}

/* By the extents themselves, since back-references may be what is wrong. Returns the files. */
static uint64_t find_ranges(const struct bh_check *check, GArray *damages, GArray *ranges)
{
    uint64_t files = 0;
    uint64_t last_ino = 0;
    struct bh_image_pair pair;
    for (BH_CHECK_EACH(check, BH_BARE_KEY(BH_TAG_EXTENT), pair)) {
        uint64_t ino = bh_image_number(&pair, 0);
        struct bh_extent extent;
        if (!bh_check_extent(check, ino, bh_image_number(&pair, 1), &extent))
            continue;
        struct bh_damage *damage =
            bsearch(&extent.chunk, damages->data, damages->len, sizeof *damage, bh_compare_u64);
        if (!damage || !can_be_read(check, ino))
            continue;
        add_lost_ranges(check, ino, &extent, damage, ranges);
        if (ino != last_ino && ranges->len &&
            g_array_index(ranges, struct range, ranges->len - 1).ino == ino) {
            files++;
            last_ino = ino;
        }
        g_array_set_size(ranges, MIN(ranges->len, LISTED_RANGES));
    }
    return files;
}

/* Leaves `keys` NULL if the key is not at hand, and says so only with --key-file. */
static int open_keys(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                     const struct bh_check *check, struct bh_keys **keys)
{
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    int rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(LIST), &reply);
    if (rc != 0)
        return rc;
    Bh__VolumeInfo info = BH__VOLUME_INFO__INIT;
    info.realm = reply->realm;
    info.family = check->family.family;
    info.volume = check->family.volume;
    info.cipher = (Bh__Cipher)check->family.cipher;
    struct bh_image_pair pair;
    if (bh_image_find(check->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_WRAPPED_KEY), &pair))
        info.wrapped_key = (ProtobufCBinaryData){pair.value.length, (uint8_t *)pair.value.data};
    info.key_reference = reply->key_reference;
    g_auto(bh_keyring_t) ring = bh_key_ring_of(keeper->call, &keeper->realm.settings);
    struct bh_error cause;
    rc = bh_keys_unlock(&info, &ring, keys, &cause);
    if (rc != 0 && (keeper->call->option[BH_OPTION_KEY_FILE] ||
                    keeper->call->option[BH_OPTION_PASSPHRASE_FILE]))
        bh_report_warning("%s: files are listed by inode number: %s", volume->name, cause.text);
    return 0;
}

/* JSON null if it has none that can be read. */
static json_t *path_of(const struct bh_check *check, struct bh_cipher *cipher, uint64_t ino)
{
    g_autoptr(GString) path = g_string_new(NULL);
    for (guint depth = 0; ino != BH_ROOT_INO; depth++) {
        struct bh_slice sealed;
        g_autofree char *name = NULL;
        size_t length;
        if (!cipher || depth > check->inodes->len || !bh_check_name(check, ino, &ino, &sealed) ||
            bh_cipher_unseal(cipher, BH_SEAL_NAME, ino,
                             (ProtobufCBinaryData){sealed.length, (uint8_t *)sealed.data}, &name,
                             &length) < 0)
            return json_null();
        g_string_prepend_c(g_string_prepend(path, name), '/');
    }
    return bh_describe_text(path->str);
}

struct description {
    struct bh_upkeeper *keeper;
    const struct bh_listed_volume *volume;
    GArray *damages;
    struct bh_keys *keys;
    struct bh_cipher *cipher;
    int rc;
    json_t *files;
    uint64_t file_count;
    size_t listed_ranges;
};

static void describe_member(void *context, const struct bh_check *check)
{
    struct description *all = context;
    g_autoptr(GArray) ranges = g_array_new(FALSE, FALSE, sizeof(struct range));
    uint64_t count = find_ranges(check, all->damages, ranges);
    if (count && !all->file_count) {
        all->rc = open_keys(all->keeper, all->volume, check, &all->keys);
        all->cipher = all->keys ? bh_cipher_new(all->keys) : NULL;
    }
    all->file_count += count;
    g_autoptr(json_t) title = bh_survey_title(all->keeper, all->volume, check);
    json_t *listed = NULL;
    for (guint i = 0; i < ranges->len && all->listed_ranges < LISTED_RANGES; i++) {
        const struct range *range = &g_array_index(ranges, struct range, i);
        if (i == 0 || range[-1].ino != range->ino) {
            listed = json_array();
            json_array_append_new(all->files, json_pack("{sO sI so so}", "volume", title, "inode",
                                                        (json_int_t)range->ino, "path",
                                                        path_of(check, all->cipher, range->ino),
                                                        "ranges", listed));
        }
        json_array_append_new(listed,
                              json_pack("{sI sI}", "offset", (json_int_t)range->offset, "length",
                                        (json_int_t)(range->end - range->offset)));
        all->listed_ranges++;
    }
}

int bh_damage_describe(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                       struct bh_check *check, GArray *damages, json_t *report)
{
    struct description all = {
        .keeper = keeper, .volume = volume, .damages = damages, .files = json_array()};
    g_array_sort(damages, bh_compare_u64);
    if (damages->len)
        bh_check_revisit(check, describe_member, &all);
    json_object_set_new(report, "damaged_file_count", json_integer((json_int_t)all.file_count));
    json_object_set_new(report, "damaged_files", all.files);
    g_clear_pointer(&all.cipher, bh_cipher_free);
    g_clear_pointer(&all.keys, bh_keys_free);
    return all.rc;
}
