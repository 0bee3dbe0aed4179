#include "server/target/recent.h"

#include <glib.h>
#include <stdatomic.h>

#define PLACES 1024

struct place {
    atomic_bool busy; /* guards the rest */
    bool filled;
    uint64_t stamp;
    struct bh_shard_key key;
    struct bh_index_shard entry;
};

struct bh_recent {
    struct place places[PLACES];
};

struct bh_recent *bh_recent_new(void)
{
    return g_new0(struct bh_recent, 1);
}

void bh_recent_free(struct bh_recent *recent)
{
    g_free(recent);
}

/* NULL if another thread has it. A target holds one shard of a chunk, and chunk ids run in order.
 */
static struct place *take(struct bh_recent *recent, const struct bh_shard_key *key)
{
    struct place *place =
        &recent->places[(key->chunk + (key->chunk >> 20) * 389 + key->family * 97) % PLACES];
    return atomic_exchange(&place->busy, true) ? NULL : place;
}

bool bh_recent_find(struct bh_recent *recent, const struct bh_shard_key *key, uint64_t stamp,
                    struct bh_index_shard *entry)
{
    struct place *place = take(recent, key);
    if (!place)
        return false;
    bool found = place->filled && place->stamp == stamp && place->key.family == key->family &&
                 place->key.chunk == key->chunk && place->key.shard == key->shard;
    if (found)
        *entry = place->entry;
    place->busy = false;
    return found;
}

void bh_recent_add(struct bh_recent *recent, const struct bh_shard_key *key, uint64_t stamp,
                   const struct bh_index_shard *entry)
{
    struct place *place = take(recent, key);
    if (!place)
        return;
    place->filled = true;
    place->stamp = stamp;
    place->key = *key;
    place->entry = *entry;
    place->busy = false;
}
