/*
 * Where one worker's requests wait for their volume's tokens and its turn. Each connection has a
 * line. A volume pays its lines in rotation, an instalment at a time, and a request runs once it is
 * paid for. So a large Commit neither overdraws the volume nor holds up its other clients.
 *
 * No I/O. The worker's thread calls everything, and runs the hooks, unless it says otherwise.
 */
#pragma once

#include "proto/mount.pb-c.h"
#include "proto/qos.pb-c.h"

#include <glib.h>
#include <stdbool.h>

/* What a volume's lines may owe together for requests that others waited for. */
#define BH_DESK_MAX_LOAN_OPS 32768
#define BH_DESK_LOAN_AFTER_MS 2000

struct bh_desk;
struct bh_line;
struct bh_traffic;

/* Each keeps its order. */
enum bh_lane {
    BH_LANE_PROMPT,  /* nothing passes these */
    BH_LANE_PATIENT, /* prompt ones may */
    BH_LANES,
};

struct bh_price {
    enum bh_lane lane;
    uint64_t milliops; /* with 0 it waits only to keep the order */
    uint32_t load;     /* the work, in about that of one op in a Commit */
    bool is_commit;
};

/* A request, from its arrival to its reply. */
struct bh_visit {
    void *request;
    uint64_t id;
    struct bh_price price;

    /* The desk's. */
    struct bh_line *line;
    GList link;
    uint64_t number;
    uint64_t arrived_ns;
    uint64_t throttled_ns;
    bool counted;
};

/* None may close a line. */
struct bh_line_hooks {
    /* Each takes the visit, for bh_visit_end. */
    void (*run)(void *owner, struct bh_visit *visit);
    void (*drop)(void *owner, struct bh_visit *visit);
    /* False if the client cannot be told just now. */
    bool (*advise)(void *owner, const Bh__Pace *pace);
    /* 0 unless another client or a snapshot waits for this one; else a number for that wait. */
    uint64_t (*demand)(void *owner);
};

struct bh_desk_setting {
    struct bh_traffic *traffic;
    uint64_t (*now_ns)(void);
    /* Asks for a report to the realm soon. */
    void (*ring)(void *context);
    void *context;
};

struct bh_desk *bh_desk_new(const struct bh_desk_setting *setting);
/* Every line must be closed, and every visit ended. */
void bh_desk_free(struct bh_desk *desk);

/* Before a round's requests arrive: takes up new orders. */
void bh_desk_begin_round(struct bh_desk *desk);
/* After them: runs those whose turn has come. Returns the family that has had most, or 0. */
uint64_t bh_desk_serve(struct bh_desk *desk);
/* After the syncs. Returns the time until the next round is needed, or UINT64_MAX. */
uint64_t bh_desk_end_round(struct bh_desk *desk);

/* These four are for one other thread. */

/* For bh__qos_report__free_unpacked. */
Bh__QosReport *bh_desk_report(struct bh_desk *desk);
/* Copies them. True if the worker should start a round. */
bool bh_desk_post_orders(struct bh_desk *desk, const Bh__QosOrders *orders);
/* How often it needs orders, or UINT64_MAX. */
uint64_t bh_desk_report_period_ms(struct bh_desk *desk);
/* From now on only free requests run. */
void bh_desk_shut(struct bh_desk *desk);

struct bh_line *bh_line_open(struct bh_desk *desk, uint64_t family, uint64_t volume,
                             uint64_t client, const struct bh_line_hooks *hooks, void *owner);
/* Drops what waits. What it owes stays with the volume. Takes NULL. */
void bh_line_close(struct bh_line *line);

/* The request may run before this returns. */
void bh_line_submit(struct bh_line *line, void *request, uint64_t id, struct bh_price price);
size_t bh_line_length(const struct bh_line *line, enum bh_lane lane);
/* Takes a patient visit out again, for bh_visit_end. NULL if none with that id waits, or if it
 * is free. */
struct bh_visit *bh_line_withdraw(struct bh_line *line, uint64_t id);
/* Tells the client its pace: in any case if it has `resumed`, since it keeps its last one. */
void bh_line_advise(struct bh_line *line, bool resumed);

/* For work that a running visit turns out to need. Its line pays before its next one runs. */
void bh_visit_surcharge(struct bh_visit *visit, uint64_t milliops);
bool bh_visit_is_paid(const struct bh_visit *visit);
/* Counts it and frees it. Its line may be closed. Takes NULL. */
void bh_visit_end(struct bh_visit *visit, bool failed);
