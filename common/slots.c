#include "common/slots.h"

#include "common/clock.h"
#include "common/error.h"

#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>

#define CACHE_LINE_BYTES 64

struct slot {
    atomic_bool held;
    char apart[CACHE_LINE_BYTES - sizeof(atomic_bool)];
};

struct bh_slots {
    uint32_t count;
    struct slot *slots;
    atomic_uint waiters;
    pthread_mutex_t lock; /* only for waiting */
    pthread_cond_t freed;
};

struct bh_slots *bh_slots_new(uint32_t count)
{
    struct bh_slots *slots = g_new0(struct bh_slots, 1);
    slots->count = count;
    slots->slots = g_new0(struct slot, count);
    pthread_mutex_init(&slots->lock, NULL);
    pthread_cond_init(&slots->freed, NULL);
    return slots;
}

void bh_slots_free(struct bh_slots *slots)
{
    for (uint32_t i = 0; i < slots->count; i++)
        bh_assert(!slots->slots[i].held);
    pthread_cond_destroy(&slots->freed);
    pthread_mutex_destroy(&slots->lock);
    g_free(slots->slots);
    g_free(slots);
}

static bool try_slot(struct slot *slot)
{
    return !slot->held && !atomic_exchange(&slot->held, true);
}

static bool try_all(struct bh_slots *slots, uint32_t *index)
{
    if (*index < slots->count && try_slot(&slots->slots[*index]))
        return true;
    for (uint32_t i = 0; i < slots->count; i++) {
        if (try_slot(&slots->slots[i])) {
            *index = i;
            return true;
        }
    }
    return false;
}

bool bh_slots_take(struct bh_slots *slots, uint32_t *index, uint32_t timeout_ms)
{
    if (try_all(slots, index))
        return true;
    struct timespec until = bh_monotonic_after_ms(timeout_ms);
    pthread_mutex_lock(&slots->lock);
    slots->waiters++;
    bool taken;
    for (int rc = 0; !(taken = try_all(slots, index)) && rc == 0;)
        rc = pthread_cond_clockwait(&slots->freed, &slots->lock, CLOCK_MONOTONIC, &until);
    slots->waiters--;
    pthread_mutex_unlock(&slots->lock);
    return taken;
}

void bh_slots_give(struct bh_slots *slots, uint32_t index)
{
    slots->slots[index].held = false;
    if (slots->waiters == 0)
        return;
    pthread_mutex_lock(&slots->lock);
    pthread_cond_signal(&slots->freed);
    pthread_mutex_unlock(&slots->lock);
}
