/* Painting `top` with ncurses. */
#pragma once

#include "tools/cli/top/feed.h"

#define BH_TOP_TRAIL 512

struct bh_top_picture {
    struct bh_top_query wanted;
    struct bh_top_query shown; /* what the reply answers */
    json_t *reply;
    uint64_t stale_sec;    /* the reply's age, if the next is overdue; else 0 */
    struct bh_error fault; /* of the last call; empty if it succeeded */
    /* The totals so far, round and round. */
    uint64_t read_trail[BH_TOP_TRAIL];
    uint64_t write_trail[BH_TOP_TRAIL];
    size_t updates;
};

/* Once the screen is open. */
void bh_top_draw_init(void);
/* How many rows the window has room for; at least 1. */
unsigned bh_top_draw_room(void);
void bh_top_draw(const struct bh_top_picture *picture);
