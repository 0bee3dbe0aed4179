#include "mds/family/pins.h"

#include "common/log.h"
#include "mds/family/reclaim.h"

#include <endian.h>
#include <inttypes.h>

#define RELEASE_STEP_CHUNKS 256
#define LAPSE_CHECK_SEC 60 /* the time of day may jump */

struct bh_upkeep *bh_pins_new(void)
{
    struct bh_upkeep *upkeep = g_new0(struct bh_upkeep, 1);
    upkeep->pins = g_array_new(FALSE, FALSE, sizeof(struct bh_pin));
    return upkeep;
}

void bh_pins_free(struct bh_upkeep *upkeep)
{
    bh_readers_clear(&upkeep->readers);
    g_array_unref(upkeep->pins);
    g_free(upkeep);
}

static struct bh_pin *pin_at(const struct bh_upkeep *upkeep, guint index)
{
    return &g_array_index(upkeep->pins, struct bh_pin, index);
}

static int load_pin(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct bh_family *family = context;
    struct bh_upkeep *upkeep = family->upkeep;
    struct bh_pin pin;
    if (bh_key_last_number(family->store, key, 1, &pin.backup) ||
        bh_record_get_words(family->store, BH_STORE_FAMILY_DB, key, &pin.record,
                            sizeof pin.record) ||
        pin.record.tick > upkeep->record.clock || upkeep->pins->len == BH_FAMILY_MAX_PINS)
        return bh_store_stop(family->store, "a backup's pin is impossible");
    g_array_append_val(upkeep->pins, pin);
    return 0;
}

int bh_pins_load(struct bh_family *family)
{
    struct bh_upkeep_record *record = &family->upkeep->record;
    if (bh_record_get_words(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_UPKEEP), record,
                            sizeof *record) == -EIO)
        return -EIO;
    return bh_store_scan(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_PIN),
                         BH_BARE_KEY(BH_TAG_PIN + 1), load_pin, family);
}

static void save(struct bh_family *family)
{
    bh_record_put_words(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_UPKEEP),
                        &family->upkeep->record, sizeof family->upkeep->record);
}

static void save_pin(struct bh_family *family, const struct bh_pin *pin)
{
    bh_record_put_words(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_PIN, pin->backup),
                        &pin->record, sizeof pin->record);
}

static struct bh_pin *find(const struct bh_upkeep *upkeep, uint64_t backup)
{
    for (guint i = 0; i < upkeep->pins->len; i++) {
        if (pin_at(upkeep, i)->backup == backup)
            return pin_at(upkeep, i);
    }
    return NULL;
}

int bh_pins_add(struct bh_family *family, uint64_t backup, uint32_t life_sec)
{
    struct bh_upkeep *upkeep = family->upkeep;
    const struct bh_pin *old = find(upkeep, backup);
    if (old && !old->record.expires_sec)
        return -EEXIST;
    bh_pins_remove(family, backup);
    if (upkeep->pins->len == BH_FAMILY_MAX_PINS)
        return -ENOSPC;
    struct bh_pin pin = {backup, {++upkeep->record.clock, (uint64_t)time(NULL) + life_sec}};
    g_array_append_val(upkeep->pins, pin);
    save_pin(family, &pin);
    save(family);
    bh_family_commit(family);
    return 0;
}

int bh_pins_keep(struct bh_family *family, uint64_t backup, uint64_t tick)
{
    struct bh_pin *pin = find(family->upkeep, backup);
    if (!pin || pin->record.tick != tick)
        return -ENOENT;
    pin->record.expires_sec = 0;
    save_pin(family, pin);
    bh_family_commit(family);
    return 0;
}

void bh_pins_remove(struct bh_family *family, uint64_t backup)
{
    struct bh_upkeep *upkeep = family->upkeep;
    const struct bh_pin *pin = find(upkeep, backup);
    if (!pin)
        return;
    g_array_remove_index(upkeep->pins, (guint)(pin - pin_at(upkeep, 0)));
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_PIN, backup));
    upkeep->record.releasing = true;
    upkeep->released_below = 0;
    save(family);
    bh_family_commit(family);
}

void bh_pins_end_hold(struct bh_family *family)
{
    family->upkeep->record.held = false;
    family->wants_sweep = true;
    save(family);
    bh_family_commit(family);
}

int bh_pins_is_retained(struct bh_family *family, uint64_t stored_id)
{
    if (!family->upkeep->record.retained_units)
        return 0;
    int result =
        bh_store_get(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_RETAINED, stored_id), NULL);
    if (result)
        return result == -ENOENT ? 0 : result;
    return 1;
}

static bool is_pinned(const struct bh_upkeep *upkeep, const struct bh_retained_record *life)
{
    for (guint i = 0; i < upkeep->pins->len; i++) {
        uint64_t tick = pin_at(upkeep, i)->record.tick;
        if (le64toh(life->geometry.born) < tick && tick <= le64toh(life->died))
            return true;
    }
    return false;
}

bool bh_pins_retain(struct bh_family *family, uint64_t stored_id,
                    const struct bh_geometry_record *geometry)
{
    struct bh_upkeep *upkeep = family->upkeep;
    uint64_t units = le32toh(geometry->units);
    struct bh_retained_record life = {htole64(upkeep->record.clock), htole64(units), *geometry};
    if (!is_pinned(upkeep, &life))
        return false;
    bh_store_put(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_RETAINED, stored_id),
                 (struct bh_slice){&life, sizeof life});
    upkeep->record.retained_units += units;
    save(family);
    return true;
}

struct release {
    struct bh_store *store;
    uint64_t chunks[RELEASE_STEP_CHUNKS];
    size_t count;
};

static int collect(void *context, struct bh_slice key, struct bh_slice value G_GNUC_UNUSED)
{
    struct release *release = context;
    if (bh_key_last_number(release->store, key, 1, &release->chunks[release->count]))
        return -EIO;
    return ++release->count == RELEASE_STEP_CHUNKS;
}

static void release_if_free(struct bh_family *family, uint64_t stored_id)
{
    struct bh_upkeep *upkeep = family->upkeep;
    struct bh_slice key = BH_KEY(BH_TAG_RETAINED, stored_id);
    struct bh_retained_record life;
    if (bh_record_get(family->store, BH_STORE_FAMILY_DB, key, &life, sizeof life) ||
        is_pinned(upkeep, &life))
        return;
    uint64_t units = le64toh(life.units);
    if (!units || units > upkeep->record.retained_units ||
        le32toh(life.geometry.shards) > BH_STRIPE_MAX_SHARDS) {
        bh_store_stop(family->store, "what is retained for a backup is impossible");
        return;
    }
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, key);
    upkeep->record.retained_units -= units;
    if (bh_reclaim_is_dead(family, stored_id) == 1)
        bh_reclaim_hint(family, stored_id, &life.geometry);
}

static void release_some(struct bh_family *family)
{
    struct bh_upkeep *upkeep = family->upkeep;
    struct release release = {.store = family->store};
    int more = bh_store_scan(family->store, BH_STORE_FAMILY_DB,
                             BH_KEY(BH_TAG_RETAINED, upkeep->released_below),
                             BH_BARE_KEY(BH_TAG_RETAINED + 1), collect, &release);
    if (more < 0)
        return;
    uint64_t units = upkeep->record.retained_units;
    for (size_t i = 0; i < release.count; i++) {
        release_if_free(family, release.chunks[i]);
        upkeep->released_below = release.chunks[i] + 1;
    }
    upkeep->record.releasing = more > 0;
    if (!more || units != upkeep->record.retained_units)
        save(family);
    bh_family_commit(family);
}

static uint64_t lapse(struct bh_family *family)
{
    uint64_t next_ms = UINT64_MAX;
    for (guint i = family->upkeep->pins->len; i--;) {
        struct bh_pin pin = *pin_at(family->upkeep, i);
        if (!pin.record.expires_sec)
            continue;
        uint64_t now_sec = (uint64_t)time(NULL);
        if (pin.record.expires_sec > now_sec) {
            uint64_t wait_sec = MIN(pin.record.expires_sec - now_sec, LAPSE_CHECK_SEC);
            next_ms = MIN(next_ms, family->now_ms + wait_sec * 1000);
            continue;
        }
        bh_log_warning("family %" PRIx64 ": backup %016" PRIx64
                       " was never finished, and no longer pins anything",
                       family->info->family, pin.backup);
        bh_pins_remove(family, pin.backup);
    }
    return next_ms;
}

uint64_t bh_pins_step(struct bh_family *family)
{
    const struct bh_upkeep_record *record = &family->upkeep->record;
    if (record->held)
        return UINT64_MAX;
    uint64_t next_ms = lapse(family);
    if (record->releasing)
        release_some(family);
    return record->releasing ? family->now_ms : next_ms;
}
