/*
 * Carries out the volumes' policies, and finishes clones and deletions that were cut short. It
 * works only where the realm is served, and asks the realm and the families as the REST gateway
 * does. All that it must not forget is recorded there. Any thread may call these.
 */
#pragma once

#include "proto/control.pb-c.h"

#include <stdbool.h>

struct bh_janitor_options {
    const char *address; /* reaches this MDS */
    const char *credential_path;
    uint32_t lease_ms;
    uint32_t patience_ms; /* after this, a job in steps counts as cut short */
};

struct bh_janitor;

/* What `options` points to must outlive it. It does nothing until it is started. */
struct bh_janitor *bh_janitor_new(const struct bh_janitor_options *options);
int bh_janitor_start(struct bh_janitor *janitor);
/* Ends the calls under way. Both take NULL. */
void bh_janitor_stop(struct bh_janitor *janitor);
void bh_janitor_free(struct bh_janitor *janitor);

/* These never wait. */
void bh_janitor_set_on_duty(struct bh_janitor *janitor, bool on_duty);
/* Whether the request may give it work. If so, nudge it once the realm has been handed that. */
bool bh_janitor_cares(const Bh__Request *request);
void bh_janitor_nudge(struct bh_janitor *janitor);
