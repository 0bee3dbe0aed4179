/* `top` on a terminal: its keys, signals and timing. */
#pragma once

#include "tools/cli/top/feed.h"

/* Whether standard input and output are a terminal that can be drawn on. */
bool bh_top_screen_is_possible(void);

/* Runs until a key or a signal ends it, or the realm refuses. It may take over `admin`'s parts. */
int bh_top_screen_run(struct bh_admin *admin, const struct bh_top_query *query,
                      uint64_t interval_ms, struct bh_error *error);
