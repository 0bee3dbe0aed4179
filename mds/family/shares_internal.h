/* Between shares.c, which keeps the figures, and shares_review.c, which asks the members. */
#pragma once

#include "mds/family/shares.h"

/* The two largest parts that members have of a chunk. */
struct bh_standing {
    uint64_t leader; /* the member that has the first */
    uint32_t first;
    uint32_t second;
};

/* Makes the chunk's record and all figures say so. The chunk may die. */
void bh_shares_assign(struct bh_family *family, uint64_t id, struct bh_geometry_record *record,
                      struct bh_standing standing);
/* Puts the figures that have changed into the change under way. */
void bh_shares_save(struct bh_family *family);

/* What a review has learnt of the chunk so far is void, and it gets another. */
void bh_review_queue(struct bh_family *family, uint64_t id);

struct bh_shares {
    GPtrArray *unsaved; /* members whose own_units have changed */
    bool held_unsaved;

    uint64_t queued_ms;    /* when a pass over the queue is next to start, or UINT64_MAX */
    bool passing;          /* one is under way */
    uint64_t passed_below; /* a chunk id */
    bool leavers_turn;

    /* The batch under review; there is none while it has no cases. */
    GArray *cases;        /* by chunk id */
    GArray *witnesses;    /* the members that are yet to be asked, the next one last */
    uint64_t next_member; /* the family's, when those were last listed */
    uint64_t leaver;      /* whose chunks they are; 0 for the queue's */
    uint64_t end;         /* the chunk id at which the next batch starts; 0 if this is the last */
};
