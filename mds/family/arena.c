#include "mds/family/arena.h"

#define BLOCK_BYTES (32U << 10)
#define ALIGNMENT_BYTES _Alignof(max_align_t)

void *bh_arena_allocate(struct bh_arena *arena, size_t bytes)
{
    bytes = (MAX(bytes, 1) + ALIGNMENT_BYTES - 1) & ~(ALIGNMENT_BYTES - 1);
    if (bytes > arena->left_bytes) {
        arena->left_bytes = MAX(bytes, BLOCK_BYTES);
        arena->next = g_malloc(arena->left_bytes);
        arena->blocks = g_slist_prepend(arena->blocks, arena->next);
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left_bytes -= bytes;
    arena->used_bytes += bytes;
    return memory;
}

void *bh_arena_copy(struct bh_arena *arena, const void *data, size_t bytes)
{
    return bytes ? memcpy(bh_arena_allocate(arena, bytes), data, bytes) : NULL;
}

char *bh_arena_text(struct bh_arena *arena, const char *text)
{
    return bh_arena_copy(arena, text, strlen(text) + 1);
}

void bh_arena_clear(struct bh_arena *arena)
{
    g_slist_free_full(arena->blocks, g_free);
    *arena = (struct bh_arena){0};
}

void *bh_arena_grow(struct bh_arena *arena, void *array, size_t count)
{
    /* The capacity is the count, rounded up to a power of two. */
    if (count & (count - 1))
        return array;
    void *grown = bh_arena_allocate(arena, MAX(2 * count, 1) * sizeof(void *));
    return count ? memcpy(grown, array, count * sizeof(void *)) : grown;
}
