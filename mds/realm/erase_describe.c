/* How far an erasure has come. */
#include "mds/realm/erase_state.h"

#include <inttypes.h>

#define WAITS_MAX 16

const char *bh_erasure_hindrance(const struct bh_realm *realm, const Bh__ErasurePlace *place)
{
    if (!place->target && place->removed)
        return "it was removed from the realm, so its disk cannot be checked";
    const struct bh_target *target = bh_model_target(realm, place->target);
    if (place->target && !target)
        return "it was removed from the realm, so its drive cannot be checked";
    if (target && target->record->lost)
        return "it is lost, and is purged if it returns";
    if (target && target->record->failed)
        return "it has failed, and is purged if it works again";
    if (target && !target->node->connection)
        return "its node is down, and purges it on returning";
    return place->obstacle[0] ? place->obstacle : "it has not reported yet";
}

static void count_places(Bh__Erasure *erasure, Bh__ErasurePlace *const *places, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        erasure->verified_places += places[i]->verified_sec != 0;
        erasure->unverified_places += places[i]->verified_sec == 0;
    }
}

Bh__Erasure *bh_erasure_summarize(const Bh__ErasureRecord *record, GPtrArray *arena)
{
    Bh__Erasure *erasure = bh_arena_message(arena, &bh__erasure__descriptor);
    erasure->id = bh_erasure_id(record->family, arena);
    erasure->tenant = bh_arena_keep(arena, g_strdup(record->tenant));
    erasure->volume = bh_arena_keep(arena, g_strdup(record->volume));
    erasure->requested_by = bh_arena_keep(arena, g_strdup(record->requested_by));
    erasure->state = record->completed_sec ? BH__ERASURE__STATE__COMPLETE
                     : record->started_sec ? BH__ERASURE__STATE__PENDING
                                           : BH__ERASURE__STATE__PLANNED;
    erasure->started_sec = record->started_sec;
    erasure->completed_sec = record->completed_sec;
    count_places(erasure, record->targets, record->n_targets);
    count_places(erasure, record->servers, record->n_servers);
    return erasure;
}

static void wait_for(Bh__Erasure *erasure, GPtrArray *arena, char *text)
{
    bh_arena_keep(arena, text);
    if (erasure->n_waiting_for < WAITS_MAX)
        erasure->waiting_for[erasure->n_waiting_for++] = text;
}

static void list_waits(const struct bh_realm *realm, const Bh__ErasureRecord *record,
                       GPtrArray *arena, Bh__Erasure *erasure)
{
    erasure->waiting_for = bh_arena_take(arena, WAITS_MAX, sizeof(char *));
    for (size_t i = 0; i < record->n_keys; i++) {
        const Bh__ErasureKey *key = record->keys[i];
        if (!bh_erasure_key_is_settled(key))
            wait_for(erasure, arena,
                     g_strdup_printf("key %s: %s", key->reference,
                                     key->detail[0] ? key->detail : "nobody has destroyed it"));
    }
    if (record->n_servers == 0)
        wait_for(erasure, arena, g_strdup("the MDS: none has reported yet"));
    for (size_t i = 0; i < record->n_servers; i++) {
        const Bh__ErasurePlace *place = record->servers[i];
        if (!place->verified_sec)
            wait_for(
                erasure, arena,
                g_strdup_printf("MDS %s: %s", place->name, bh_erasure_hindrance(realm, place)));
    }
    for (size_t i = 0; i < record->n_targets; i++) {
        const Bh__ErasurePlace *place = record->targets[i];
        if (!place->verified_sec)
            wait_for(erasure, arena,
                     g_strdup_printf("target %" PRIu64 " of node %s: %s", place->target,
                                     place->name, bh_erasure_hindrance(realm, place)));
    }
}

/* A reference is free once its volume is gone, and the key behind it may now be another's. */
static void mark_keys_in_use(const struct bh_realm *realm, Bh__ErasureRecord *record)
{
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < record->n_keys; i++)
        g_hash_table_insert(keys, record->keys[i]->reference, record->keys[i]);
    GHashTableIter ledgers;
    g_hash_table_iter_init(&ledgers, realm->ledgers);
    for (struct bh_ledger *ledger; g_hash_table_iter_next(&ledgers, NULL, (void **)&ledger);) {
        const Bh__FamilyRecord *other = ledger->record;
        for (size_t i = 0; other->family != record->family && i <= other->n_other_key_references;
             i++) {
            Bh__ErasureKey *key = g_hash_table_lookup(keys, i ? other->other_key_references[i - 1]
                                                              : other->key_reference);
            if (key)
                key->in_use = true;
        }
    }
}

Bh__Erasure *bh_erasure_describe(const struct bh_realm *realm, Bh__ErasureRecord *record,
                                 GPtrArray *arena)
{
    Bh__Erasure *erasure = bh_erasure_summarize(record, arena);
    mark_keys_in_use(realm, record);
    erasure->keys = record->keys;
    erasure->n_keys = record->n_keys;
    if (erasure->state == BH__ERASURE__STATE__PENDING)
        list_waits(realm, record, arena, erasure);
    return erasure;
}
