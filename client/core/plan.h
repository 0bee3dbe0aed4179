/*
 * For an outer cache that fetches a file's bytes by itself: where they are, and for how long that
 * holds. Any thread may call, without the client's lock.
 */
#pragma once

#include "client/core/layout.h"

#define BH_PLAN_MAX_PARTS 128

struct bh_plan_part {
    bool needs_read; /* only bh_client_read gets these bytes; the stretch is then just a range */
    struct bh_stretch stretch;
};

struct bh_plan {
    /* Set by the caller. */
    uint64_t offset;
    uint64_t end;     /* beyond `offset` */
    bool for_storing; /* its pages are about to be made dirty */
    bool sequential;  /* what follows `end` will be asked for next */

    /* The client's, for reaching and decrypting the stretches. */
    struct bh_fleet *fleet;
    const struct bh_keys *keys;
    uint64_t size_bytes; /* of the file */
    uint32_t valid_ms;
    /* From `offset` on, with no gap. They may stop early, but not within the first page. */
    uint32_t count;
    struct bh_plan_part parts[BH_PLAN_MAX_PARTS];
};

/* The plan, and any page that is filled by it, is good until the file's next drop_pages. */
int bh_client_plan(struct bh_client *client, struct bh_caller *caller, struct bh_handle *handle,
                   struct bh_plan *plan);
