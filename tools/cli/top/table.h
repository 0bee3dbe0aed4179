/* A reply of /v1/activity as lines of text that are safe to print. */
#pragma once

#include "tools/cli/top/feed.h"

struct bh_top_table {
    GPtrArray *lines; /* the headings, then one for each row */
    /* In the first line, the bytes of the headings that the rows are sorted by. */
    size_t sorted_from, sorted_until;
};

/* No line is wider than `width`: lesser columns are left out, and text is cut. 0 is no limit. */
struct bh_top_table bh_top_table(const json_t *reply, const struct bh_top_query *query,
                                 size_t width);

bool bh_top_is_throttled(const json_t *row);
bool bh_top_is_idle(const json_t *row);

/* For g_free: a line about the total, and one about background work, which may be empty. */
char *bh_top_total(const json_t *reply);
char *bh_top_background(const json_t *reply);
