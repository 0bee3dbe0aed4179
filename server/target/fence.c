/* Each group's fence, and the listings that it allows. */
#include "server/target/internal.h"

#include "common/log.h"

#include <endian.h>

#define NOTE "fences"

struct entry {
    uint64_t key;
    struct bh_fences fences;
};

static uint64_t key_of(struct bh_group_key group)
{
    return (uint64_t)group.storageset << 32 | group.id;
}

static struct bh_fences *find_or_add(struct bh_target *target, struct bh_group_key group)
{
    uint64_t key = key_of(group);
    struct entry *entry = g_hash_table_lookup(target->fences, &key);
    if (!entry) {
        entry = g_new0(struct entry, 1);
        entry->key = key;
        g_hash_table_add(target->fences, entry);
    }
    return &entry->fences;
}

static void take_stored(struct bh_target *target, const struct bh_stored_fence *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct bh_fences *fences = find_or_add(
            target, (struct bh_group_key){le32toh(list[i].storageset), le32toh(list[i].group)});
        fences->stored = (struct bh_fence){le64toh(list[i].epoch), le64toh(list[i].dropped_epoch)};
        fences->live.epoch = MAX(fences->live.epoch, fences->stored.epoch);
        fences->live.dropped_epoch = MAX(fences->live.dropped_epoch, fences->stored.dropped_epoch);
    }
}

int bh_fences_load(struct bh_target *target)
{
    target->fences = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GBytes) note = NULL;
    int rc = bh_target_load_note(target, NOTE, &note);
    if (rc == 0) {
        take_stored(target, g_bytes_get_data(note, NULL),
                    g_bytes_get_size(note) / sizeof(struct bh_stored_fence));
    } else if (rc == -EUCLEAN) {
        bh_log_warning("%s/" NOTE " is damaged: the target takes writes once it has their map",
                       target->path);
        target->fences_lost = target->fences_unsaved = true;
    }
    return rc == -EPROTONOSUPPORT ? rc : 0;
}

struct bh_fences bh_fences_find(struct bh_target *target, struct bh_group_key group)
{
    uint64_t key = key_of(group);
    const struct entry *entry = g_hash_table_lookup(target->fences, &key);
    return entry ? entry->fences
                 : (struct bh_fences){.live.epoch = target->fences_lost ? UINT64_MAX : 0};
}

static void raise_fence(struct bh_target *target, struct bh_group_key group, struct bh_fence fence)
{
    struct bh_fence *live = &find_or_add(target, group)->live;
    target->fences_unsaved |=
        fence.epoch > live->epoch || fence.dropped_epoch > live->dropped_epoch;
    live->epoch = MAX(live->epoch, fence.epoch);
    live->dropped_epoch = MAX(live->dropped_epoch, fence.dropped_epoch);
}

void bh_fences_raise(struct bh_target *target, struct bh_group_key group, struct bh_fence fence)
{
    g_mutex_lock(&target->lock);
    raise_fence(target, group, fence);
    g_mutex_unlock(&target->lock);
}

void bh_target_fence(struct bh_target *target, struct bh_group_key group, uint64_t fence_epoch,
                     uint64_t map_epoch)
{
    g_mutex_lock(&target->lock);
    bool forgotten = bh_fences_find(target, group).live.epoch == UINT64_MAX;
    if (fence_epoch || forgotten)
        raise_fence(target, group, (struct bh_fence){fence_epoch, forgotten ? map_epoch : 0});
    g_mutex_unlock(&target->lock);
}

int bh_target_store_fences(struct bh_target *target)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&target->storing);
    g_autoptr(GArray) list = g_array_new(false, false, sizeof(struct bh_stored_fence));
    g_mutex_lock(&target->lock);
    GHashTableIter cursor;
    g_hash_table_iter_init(&cursor, target->fences);
    for (gpointer item; target->fences_unsaved && g_hash_table_iter_next(&cursor, &item, NULL);) {
        const struct entry *entry = item;
        struct bh_stored_fence stored = {htole32(entry->key >> 32), htole32((uint32_t)entry->key),
                                         htole64(entry->fences.live.epoch),
                                         htole64(entry->fences.live.dropped_epoch)};
        g_array_append_val(list, stored);
    }
    target->fences_unsaved = false;
    g_mutex_unlock(&target->lock);
    if (list->len == 0)
        return 0;

    int rc =
        bh_target_store_note(target, NOTE, list->data, list->len * sizeof(struct bh_stored_fence));
    g_mutex_lock(&target->lock);
    if (rc == 0)
        take_stored(target, (const void *)list->data, list->len);
    else
        target->fences_unsaved = true;
    g_mutex_unlock(&target->lock);
    return rc;
}

bool bh_target_may_deny(struct bh_target *target, struct bh_group_key group, uint64_t map_epoch)
{
    g_mutex_lock(&target->lock);
    struct bh_fences fences = bh_fences_find(target, group);
    g_mutex_unlock(&target->lock);
    return bh_rules_may_deny_shard(&fences.live, map_epoch);
}

static enum bh_wire_status may_list(struct bh_target *target, const struct bh_list_query *query)
{
    struct bh_group_key group = bh_group_of(query->from.family, query->group);
    g_mutex_lock(&target->lock);
    struct bh_fences fences = bh_fences_find(target, group);
    uint64_t oldest_epoch = bh_claims_oldest_epoch(target, group);
    g_mutex_unlock(&target->lock);
    return bh_rules_may_list(&fences.live, &fences.stored, oldest_epoch, query->map_epoch,
                             query->fence_epoch);
}

struct filling {
    struct bh_wire_page *page;
    struct bh_wire_entry *entries;
    uint32_t capacity;
    uint32_t count;
};

static int take_member(void *context, const struct bh_index_key *key, const void *value,
                       size_t length)
{
    struct filling *filling = context;
    __le64 family = htole64(be64toh(key->major));
    __le64 chunk = htole64(be64toh(key->minor));
    if (filling->count == filling->capacity) {
        *filling->page =
            (struct bh_wire_page){.more = htole32(1), .next_family = family, .next_chunk = chunk};
        return 1;
    }
    struct bh_index_shard stored;
    if (length != offsetof(struct bh_index_shard, checksums))
        return -EUCLEAN;
    memcpy(&stored, value, length);
    struct bh_wire_entry *entry = &filling->entries[filling->count++];
    *entry = (struct bh_wire_entry){.family = family,
                                    .chunk = chunk,
                                    .map_epoch = stored.map_epoch,
                                    .chunk_units = stored.shape.chunk_units,
                                    .shard = key->shard,
                                    .data_shards = stored.shape.data_shards,
                                    .parity_shards = stored.shape.parity_shards,
                                    .damaged = stored.bad_units != 0};
    memcpy(entry->slots, stored.shape.slots, sizeof entry->slots);
    return 0;
}

enum bh_wire_status bh_target_list_group(struct bh_target *target,
                                         const struct bh_list_query *query, void *units,
                                         uint32_t unit_count)
{
    enum bh_wire_status status = target->index ? may_list(target, query) : BH_WIRE_IO_ERROR;
    if (status != BH_WIRE_OK)
        return status;
    size_t length_bytes = (size_t)unit_count * BH_UNIT_BYTES;
    memset(units, 0, length_bytes);
    struct filling filling = {.page = units,
                              .entries = (void *)((struct bh_wire_page *)units + 1),
                              .capacity = (length_bytes - sizeof(struct bh_wire_page)) /
                                          sizeof(struct bh_wire_entry)};
    struct bh_shard_key first = {query->from.family, query->from.chunk, 0};
    struct bh_shard_key last = {query->from.family | UINT32_MAX, UINT64_MAX, UINT8_MAX};
    int rc = bh_index_walk(target->index, bh_index_member_key(query->group, &first),
                           bh_index_member_key(query->group, &last), take_member, &filling);
    if (bh_target_index_result(target, rc) < 0)
        return BH_WIRE_IO_ERROR;
    filling.page->count = htole32(filling.count);
    return may_list(target, query);
}
