#include "tools/cli/upkeep_locate.h"

#include "mds/upkeep/check.h"
#include "tools/cli/upkeep_probe.h"

#define BATCH_CHUNKS 256
#define SEARCHES 8 /* of all targets, for each slot and kind of chunk */

/* How a target does in a slot. */
struct holder {
    uint64_t target;
    uint64_t lacking; /* shards that it did not show */
    bool incomplete;  /* it is certainly without one that the volume needs */
};

/* One whose target in the map lacks something. */
struct slot {
    uint64_t key; /* see key_of */
    struct holder mapped;
    struct holder rival;
    uint32_t searches[2]; /* for chunks in use, and for those of older backups, which may be gone */
    GHashTable *hits;     /* by target */
};

struct pass {
    struct bh_prober prober;
    const struct bh_image *image;
    GHashTable *slots;
    bool of_rivals;
    bool retained; /* the chunks in hand are kept only for older backups */
};

static uint64_t key_of(uint64_t family, uint32_t group, uint32_t slot)
{
    return family >> 32 << 32 | (uint32_t)(group * BH_STRIPE_MAX_SHARDS + slot);
}

static struct slot *find_slot(GHashTable *slots, uint64_t key)
{
    return g_hash_table_lookup(slots, &key);
}

static void free_slot(void *pointer)
{
    struct slot *slot = pointer;
    g_hash_table_unref(slot->hits);
    g_free(slot);
}

static bool has_moved(const struct slot *slot)
{
    return slot->rival.target && slot->rival.lacking < slot->mapped.lacking;
}

static int search(struct pass *pass, struct slot *slot, struct bh_probe wanted)
{
    const Bh__StorageMap *map = pass->prober.map;
    size_t count = map->n_targets;
    g_autofree struct bh_probe *probes = g_new(struct bh_probe, count);
    for (size_t i = 0; i < count; i++) {
        probes[i] = wanted;
        probes[i].target = map->targets[i]->id;
    }
    int rc = bh_prober_run(&pass->prober, probes, count, false);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (probes[i].state != BH_SHARD_GOOD || probes[i].target == slot->mapped.target)
            continue;
        void *target = GSIZE_TO_POINTER(probes[i].target);
        size_t hits = GPOINTER_TO_SIZE(g_hash_table_lookup(slot->hits, target)) + 1;
        g_hash_table_insert(slot->hits, target, GSIZE_TO_POINTER(hits));
        if (hits >
            GPOINTER_TO_SIZE(g_hash_table_lookup(slot->hits, GSIZE_TO_POINTER(slot->rival.target))))
            slot->rival.target = probes[i].target;
    }
    return rc;
}

static int note_lack(struct pass *pass, const struct bh_probe *probe)
{
    const struct bh_geometry *geometry = probe->geometry;
    uint64_t key =
        key_of(pass->prober.volume->family, geometry->group, geometry->slots[probe->shard]);
    struct slot *slot = find_slot(pass->slots, key);
    if (!slot) {
        struct slot made = {
            .key = key, .mapped.target = probe->target, .hits = g_hash_table_new(NULL, NULL)};
        slot = g_memdup2(&made, sizeof made);
        g_hash_table_add(pass->slots, slot);
    }
    bool retained = pass->retained;
    struct holder *holder = pass->of_rivals ? &slot->rival : &slot->mapped;
    holder->lacking++;
    /* Repair sees to a target that is lost, or that stays out of reach. */
    holder->incomplete |=
        !retained && (pass->of_rivals || (probe->state == BH_SHARD_BAD &&
                                          !bh_prober_is_lost(&pass->prober, probe->target)));
    if (pass->of_rivals || slot->searches[retained] == SEARCHES)
        return 0;
    slot->searches[retained]++;
    return search(pass, slot, *probe);
}

static int probe_batch(struct pass *pass, const struct bh_geometry *batch, size_t count)
{
    g_autoptr(GArray) probes = g_array_new(FALSE, FALSE, sizeof(struct bh_probe));
    for (const struct bh_geometry *geometry = batch; geometry < batch + count; geometry++) {
        for (uint32_t shard = 0; shard < (uint32_t)geometry->data_shards + geometry->parity_shards;
             shard++) {
            uint32_t place = geometry->slots[shard];
            struct bh_probe probe = {.geometry = geometry,
                                     .shard = shard,
                                     .target =
                                         bh_prober_target(&pass->prober, geometry->group, place)};
            if (probe.target && pass->of_rivals) {
                const struct slot *slot = find_slot(
                    pass->slots, key_of(pass->prober.volume->family, geometry->group, place));
                probe.target = slot ? slot->rival.target : 0;
            }
            if (probe.target)
                g_array_append_val(probes, probe);
        }
    }
    int rc = bh_prober_run(&pass->prober, (struct bh_probe *)probes->data, probes->len, false);
    for (guint i = 0; rc == 0 && i < probes->len; i++) {
        if (g_array_index(probes, struct bh_probe, i).state != BH_SHARD_GOOD)
            rc = note_lack(pass, &g_array_index(probes, struct bh_probe, i));
    }
    return rc;
}

static int probe_chunks(struct pass *pass, enum bh_tag tag)
{
    struct bh_geometry batch[BATCH_CHUNKS];
    size_t count = 0;
    pass->retained = tag == BH_TAG_RETAINED;
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(pass->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(tag), pair)) {
        struct bh_check_shards shards;
        if (bh_check_shards(&pair, &shards))
            batch[count++] = shards.geometry;
        int rc = count == BATCH_CHUNKS ? probe_batch(pass, batch, count) : 0;
        if (rc != 0)
            return rc;
        count %= BATCH_CHUNKS;
    }
    return probe_batch(pass, batch, count);
}

static int probe_volumes(struct bh_upkeeper *keeper, GHashTable *slots, bool of_rivals)
{
    int rc = 0;
    for (guint i = 0; rc == 0 && i < keeper->volumes->len; i++) {
        const struct bh_listed_volume *volume = bh_upkeep_volume(keeper, i);
        if (volume->stopped)
            continue;
        g_autoptr(bh_image_t) image = NULL;
        rc = bh_upkeep_fetch_image(keeper, volume, &image);
        struct pass pass = {.image = image, .slots = slots, .of_rivals = of_rivals};
        if (rc == 0)
            rc = bh_prober_open(&pass.prober, keeper, volume);
        if (rc == 0)
            rc = probe_chunks(&pass, BH_TAG_GEOMETRY) ?: probe_chunks(&pass, BH_TAG_RETAINED);
        bh_prober_clear(&pass.prober);
    }
    return rc;
}

static gboolean has_rival(void *slot, void *same G_GNUC_UNUSED, void *unused G_GNUC_UNUSED)
{
    return ((const struct slot *)slot)->rival.target != 0;
}

/* Samples name a rival, and a full count decides: a rebuild may have been under way. */
int bh_locate_slots(struct bh_upkeeper *keeper, GHashTable **slots)
{
    *slots = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_slot, NULL);
    int rc = probe_volumes(keeper, *slots, false);
    if (rc == 0 && g_hash_table_find(*slots, has_rival, NULL))
        rc = probe_volumes(keeper, *slots, true);
    return rc;
}

uint64_t bh_locate_target(void *slots, uint64_t family, uint32_t group, uint32_t slot)
{
    const struct slot *found = find_slot(slots, key_of(family, group, slot));
    return found && has_moved(found) ? found->rival.target : 0;
}

static int by_key(const void *a, const void *b)
{
    uint64_t left = ((const struct slot *)a)->key;
    uint64_t right = ((const struct slot *)b)->key;
    return (left > right) - (left < right);
}

static void add_move(GPtrArray *moves, const struct slot *slot)
{
    const struct holder *holder = has_moved(slot) ? &slot->rival : &slot->mapped;
    if (!has_moved(slot) && !holder->incomplete)
        return;
    Bh__SlotMove move = BH__SLOT_MOVE__INIT;
    move.group = (uint32_t)slot->key / BH_STRIPE_MAX_SHARDS;
    move.slot = (uint32_t)slot->key % BH_STRIPE_MAX_SHARDS;
    move.target = holder->target;
    move.whole = !holder->incomplete;
    g_ptr_array_add(moves, g_memdup2(&move, sizeof move));
}

int bh_locate_apply(struct bh_upkeeper *keeper, GHashTable *slots, uint64_t *moved)
{
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_values(slots), by_key);
    g_autoptr(GPtrArray) moves = g_ptr_array_new_with_free_func(g_free);
    int rc = 0;
    for (GList *link = sorted; rc == 0 && link; link = link->next) {
        const struct slot *slot = link->data;
        uint64_t next_key = link->next ? ((const struct slot *)link->next->data)->key : 0;
        add_move(moves, slot);
        *moved += has_moved(slot);
        /* A request has one StorageSet, and whole groups. */
        bool set_ends = next_key >> 32 != slot->key >> 32;
        bool group_ends =
            set_ends || next_key / BH_STRIPE_MAX_SHARDS != slot->key / BH_STRIPE_MAX_SHARDS;
        if (!moves->len ||
            !(set_ends || (group_ends && moves->len + BH_STRIPE_MAX_SHARDS > BH_UPKEEP_MAX_MOVES)))
            continue;
        rc =
            bh_upkeep_call(keeper, NULL,
                           BH_UPKEEP(RELOCATE, .storageset = (uint32_t)(slot->key >> 32),
                                     .n_moves = moves->len, .moves = (Bh__SlotMove **)moves->pdata),
                           NULL);
        g_ptr_array_set_size(moves, 0);
    }
    return rc;
}
