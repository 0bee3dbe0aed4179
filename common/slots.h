/*
 * Numbered places, each held by one thread at a time, for lanes and buffers. Taking a free one
 * needs no lock, and a thread comes back to the one that it had, which is still warm and its own.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct bh_slots;

struct bh_slots *bh_slots_new(uint32_t count);
/* None may be held. */
void bh_slots_free(struct bh_slots *slots);

/*
 * `index` is the one to try first, best kept in thread-local storage; after that the lowest free
 * one is taken. Returns false if none came free within the time.
 */
bool bh_slots_take(struct bh_slots *slots, uint32_t *index, uint32_t timeout_ms);
void bh_slots_give(struct bh_slots *slots, uint32_t index);
