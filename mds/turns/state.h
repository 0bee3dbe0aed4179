/* A desk's insides, for the files of this directory only. */
#pragma once

#include "common/metadata_ops.h"
#include "common/qos/scheduler.h"
#include "mds/turns/desk.h"

#define BH_NS_PER_MS UINT64_C(1000000)

/* Counted references: its owner has one, and so has each visit. */
struct bh_line {
    struct bh_tab *tab; /* NULL once it is closed */
    const struct bh_line_hooks *hooks;
    void *owner;
    struct bh_traffic_account *account;
    uint64_t (*now_ns)(void);
    GList of_tab;
    GList of_rotation; /* its data is set while it is there */

    GQueue lanes[BH_LANES];
    uint64_t arrivals;
    enum bh_lane last_lane;
    int64_t credit; /* milliops: paid towards its next visit, or owed */

    uint64_t active_until_ns;
    uint64_t wanted_since_ns; /* 0 unless others wait for it while it has a prompt visit */
    uint64_t demand;          /* the hook's number for that wait */
    uint32_t window_ops;      /* these two as its client was told */
    uint32_t piece_ops;
};

/* One volume at a desk. */
struct bh_tab {
    struct bh_flow_id id;
    struct bh_desk *desk;
    struct bh_flow *flow;
    GQueue lines;
    GQueue rotation;       /* the lines that need paying */
    struct bh_line estate; /* has no visits, and owes what closed lines did */
    struct bh_instalment *waiting;
    GList stirred; /* its data is set while it is in the desk's list */
    uint64_t starved_ns;
    double round_load;

    /* As of the last review. */
    struct bh_flow_terms terms;
    uint32_t active_lines;

    uint64_t present_until_ns; /* others keep their Commits short for it */
    uint64_t busy_until_ns;    /* it sends long ones itself */
    uint64_t pardon_milliops;
    uint64_t pardoned_ns; /* when that was granted, or 0 */
};

struct bh_instalment {
    struct bh_ticket ticket; /* first */
    struct bh_tab *tab;
    struct bh_line *line;
    uint64_t milliops;
    bool starved;
};

struct bh_desk {
    struct bh_desk_setting setting;
    GHashTable *tabs;   /* by id */
    GQueue stirred;     /* tabs that may have an instalment to offer */
    GPtrArray *running; /* the round's instalments */
    uint32_t waiting;   /* instalments */
    uint64_t round_ns;  /* when it began */
    uint64_t review_ns; /* when the next is due */
    uint64_t blind_until_ns;

    /* As of the last review. */
    uint32_t present_tabs;
    double top_weight; /* of the busy ones */
    bool ranked;       /* some that are present have a weight or a guarantee */

    _Atomic bool shut;
    _Atomic bool has_post;
    _Atomic uint32_t line_count;

    GMutex lock;
    struct bh_scheduler *scheduler; /* lock, as is the rest */
    Bh__QosOrders *post;
    uint64_t limits_serial;
    bool eager;
    bool awaits_orders;
    bool hurried; /* as the reporting thread last knew */
    uint64_t heard_ns;
};

static inline uint64_t bh_desk_now_ns(const struct bh_desk *desk)
{
    return desk->setting.now_ns();
}

/* desk.c */

struct bh_tab *bh_tab_find(struct bh_desk *desk, struct bh_flow_id id);
/* Pays its lines for as long as the scheduler lets it. */
void bh_tab_advance(struct bh_tab *tab);
/* The same, but later in this round or in the next. */
void bh_tab_stir(struct bh_tab *tab);
/* Takes back the instalment that waits, if one does. */
void bh_tab_retract(struct bh_tab *tab);

/* line.c */

/* What it needs before its next visit can run, and the work that this stands for. */
uint64_t bh_line_need(const struct bh_line *line, double *load);
/* Runs the first visit of a lane, whether or not it is paid for. */
void bh_line_run_on_credit(struct bh_line *line, struct bh_visit *visit);
/* Runs what is paid for, and joins or leaves the rotation. */
void bh_line_drain(struct bh_line *line);

/* review.c */

/* With `informed`, the limits before the latest orders were the realm's own too. */
void bh_desk_review(struct bh_desk *desk, bool informed);
/* Whether the visit is let off, as it was buffered before its volume's rate fell. */
bool bh_tab_pardons(struct bh_tab *tab, const struct bh_visit *visit);
/* Follows the arrival of a visit that is not free. */
void bh_line_note_use(struct bh_line *line, const struct bh_visit *visit);
