/*
 * A real family on the test's own thread and clock, so that a test can act between any two rounds.
 * It shares the peers of support_family.h, and its test program includes stand_in_peer.h.
 */
#pragma once

#include "mds/family/kin.h"
#include "tests/unit/mds/support_family.h"

#define STEPPED_ROUND_MS 40

extern struct stepped {
    struct bh_family *family;
    uint64_t now_ms;
    GArray *died;              /* the ids that were hinted */
    struct bh_realm_link link; /* a test may replace parts */
} stepped;

/* A fixture, after the scratch directory's. */
void stepped_start(void);
void stepped_stop(void);
/* Goes on from what a crash now would leave. */
void stepped_crash(void);

void stepped_round(void);
/* Until no review and no release is left. Returns how many rounds that took. */
int stepped_settle(void);

struct bh_member *stepped_head(void);
struct bh_member *stepped_snapshot(struct bh_member *head);
/* Its head's only client, with chunk ids. It is added if there is none. */
struct bh_tenant_client *stepped_writer(struct bh_member *head);
void stepped_end_clients(struct bh_member *member);
/* Ends its clients, and deletes it. */
void stepped_dismiss(struct bh_member *member);

/* As an admin that has attached to the first volume. */
void stepped_send(Bh__Request__BodyCase kind, void *body);
/* The next reply, good until the one after it; NULL if none has been let out. */
Bh__Reply *stepped_reply(void);
/* Runs rounds until there is one. */
Bh__Reply *stepped_await(void);
