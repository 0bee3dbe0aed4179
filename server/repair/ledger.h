/*
 * For each post, the shards that could not be put right, and when to try again. It is kept in
 * memory only: each start compares every post with its peers. No I/O and no clock; any thread.
 */
#pragma once

#include "server/repair/atlas.h"
#include "server/repair/window.h"

enum bh_flaw_kind {
    BH_FLAW_UNDECIDED, /* some shards, or the MDS, were out of reach */
    BH_FLAW_DOUBTFUL,  /* beyond repair, but it looks like a write that was never finished */
    BH_FLAW_CERTAIN,
};

struct bh_flaw {
    struct bh_chunk_key key;
    enum bh_flaw_kind kind;
};

struct bh_ledger;

struct bh_ledger *bh_ledger_new(void);
void bh_ledger_free(struct bh_ledger *ledger);

/* The post's group was made while this node ran, so it has every shard that was acknowledged. */
void bh_ledger_open_empty(struct bh_ledger *ledger, const struct bh_post *post, uint64_t now_ms);
/* Forgets all but these, each a struct bh_post. One that is new is soon due, whole. */
void bh_ledger_keep(struct bh_ledger *ledger, const GArray *posts, uint64_t now_ms);

/* `flaws`, in order, are now all that the post has in the window. */
void bh_ledger_settle(struct bh_ledger *ledger, const struct bh_post *post,
                      const struct bh_window *window, const GArray *flaws, uint64_t now_ms);
/* Too few peers listed their shards, so all of the post must be compared again. */
void bh_ledger_doubt(struct bh_ledger *ledger, const struct bh_post *post, uint64_t now_ms);

/* A run of chunks, both ends included, to compare again. */
struct bh_recheck {
    struct bh_post post;
    struct bh_chunk_key first;
    struct bh_chunk_key last;
};

/* False if none is due; it then lowers `*next_ms` to when one will be. */
bool bh_ledger_take_due(struct bh_ledger *ledger, uint64_t now_ms, struct bh_recheck *recheck,
                        uint64_t *next_ms);
/* The run that was taken last has been compared. Until then no target is settled. */
void bh_ledger_rechecked(struct bh_ledger *ledger);

/* The target's shards that are certainly beyond repair, or have stayed doubtful. */
uint64_t bh_ledger_damaged(struct bh_ledger *ledger, uint32_t target);
/* Whether one of its posts is owed a comparison, or has a flaw that is undecided. */
bool bh_ledger_is_unsettled(struct bh_ledger *ledger, uint32_t target);
