#include "common/lock_set.h"

#include <stdbool.h>

static bool same_holder(const Bh__Lock *a, const Bh__Lock *b)
{
    return a->client == b->client && a->owner == b->owner && !a->flock == !b->flock;
}

static bool overlap(const Bh__Lock *a, const Bh__Lock *b)
{
    return a->start <= b->last && b->start <= a->last;
}

static bool adjacent(const Bh__Lock *a, const Bh__Lock *b)
{
    return (a->last != UINT64_MAX && a->last + 1 == b->start) ||
           (b->last != UINT64_MAX && b->last + 1 == a->start);
}

const Bh__Lock *bh_lock_set_conflict(const struct bh_lock_set *set, const Bh__Lock *wanted)
{
    if (!set->locks || wanted->type == BH__LOCK__TYPE__UNLOCK)
        return NULL;
    for (guint i = 0; i < set->locks->len; i++) {
        const Bh__Lock *held = &g_array_index(set->locks, Bh__Lock, i);
        if (!held->flock == !wanted->flock && !same_holder(held, wanted) && overlap(held, wanted) &&
            (held->type == BH__LOCK__TYPE__SOLE || wanted->type == BH__LOCK__TYPE__SOLE))
            return held;
    }
    return NULL;
}

static void replace_locks(struct bh_lock_set *set, GArray *locks)
{
    bh_lock_set_clear(set);
    if (locks->len)
        set->locks = locks;
    else
        g_array_unref(locks);
}

static void keep_outside(GArray *kept, const Bh__Lock *held, const Bh__Lock *lock)
{
    if (held->start < lock->start) {
        Bh__Lock before = *held;
        before.last = lock->start - 1;
        g_array_append_val(kept, before);
    }
    if (held->last > lock->last) {
        Bh__Lock after = *held;
        after.start = lock->last + 1;
        g_array_append_val(kept, after);
    }
}

void bh_lock_set_apply(struct bh_lock_set *set, const Bh__Lock *lock)
{
    /* The copy must not share the unknown fields of a message that was unpacked. */
    Bh__Lock merged = *lock;
    merged.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&bh__lock__descriptor);

    guint count = set->locks ? set->locks->len : 0;
    GArray *kept = g_array_sized_new(FALSE, FALSE, sizeof(Bh__Lock), count + 2);
    for (guint i = 0; i < count; i++) {
        const Bh__Lock *held = &g_array_index(set->locks, Bh__Lock, i);
        bool own = same_holder(held, lock);
        if (own && held->type == lock->type && (overlap(held, lock) || adjacent(held, lock))) {
            merged.start = MIN(merged.start, held->start);
            merged.last = MAX(merged.last, held->last);
        } else if (own && overlap(held, lock)) {
            keep_outside(kept, held, lock);
        } else {
            g_array_append_vals(kept, held, 1);
        }
    }
    if (merged.type != BH__LOCK__TYPE__UNLOCK)
        g_array_append_val(kept, merged);
    replace_locks(set, kept);
}

void bh_lock_set_drop_client(struct bh_lock_set *set, uint64_t client)
{
    if (!set->locks)
        return;
    GArray *kept = g_array_new(FALSE, FALSE, sizeof(Bh__Lock));
    for (guint i = 0; i < set->locks->len; i++) {
        const Bh__Lock *held = &g_array_index(set->locks, Bh__Lock, i);
        if (held->client != client)
            g_array_append_vals(kept, held, 1);
    }
    replace_locks(set, kept);
}

void bh_lock_set_clear(struct bh_lock_set *set)
{
    g_clear_pointer(&set->locks, g_array_unref);
}
