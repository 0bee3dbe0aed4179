/* Memory that is freed all at once: what the replies of one round point to. Zero is empty. */
#pragma once

#include <glib.h>

struct bh_arena {
    GSList *blocks;
    char *next;
    size_t left_bytes;
    size_t used_bytes;
};

void *bh_arena_allocate(struct bh_arena *arena, size_t bytes);
void *bh_arena_copy(struct bh_arena *arena, const void *data, size_t bytes);
char *bh_arena_text(struct bh_arena *arena, const char *text);
void bh_arena_clear(struct bh_arena *arena);

/* An array of `count` pointers that only this has grown, with room for one more. */
void *bh_arena_grow(struct bh_arena *arena, void *array, size_t count);

#define BH_ARENA_CLONE(arena, value)                                                               \
    ((typeof(value) *)bh_arena_copy((arena), &(value), sizeof(value)))

/* Adds to a message's repeated field. */
#define BH_ARENA_APPEND(arena, message, field, item)                                               \
    ((message)->field = bh_arena_grow((arena), (message)->field, (message)->n_##field),            \
     (message)->field[(message)->n_##field++] = (item))
