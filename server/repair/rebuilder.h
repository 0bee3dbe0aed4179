/* The thread that fills the slots that this node's targets are new to. */
#pragma once

#include "server/repair/site.h"

struct bh_rebuilder;

struct bh_rebuilder *bh_rebuilder_start(const struct bh_site *site);
/* The atlas must be closed. */
void bh_rebuilder_stop(struct bh_rebuilder *rebuilder);

/* A Bh__RebuildReport for each rebuild, for g_ptr_array_unref. Any thread. */
GPtrArray *bh_rebuilder_report(struct bh_rebuilder *rebuilder);
