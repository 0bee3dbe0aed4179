/*
 * The thread that does the targets' slow work: it deletes dead chunks, asks the MDS about all the
 * others from time to time, purges erased families, and saves the indexes. It is apart so that
 * reports are never late.
 */
#pragma once

#include "proto/node.pb-c.h"
#include "server/settings.h"

struct bh_sweeper;

/* Borrows both. It asks and deletes nothing before its first orders. */
struct bh_sweeper *bh_sweeper_start(const struct bh_server_settings *settings, GPtrArray *targets);
void bh_sweeper_stop(struct bh_sweeper *sweeper);

/* Copies the id of the orders' realm, at most BH_REALM_MAX_BYTES, and gives its length. */
size_t bh_sweeper_realm(struct bh_sweeper *sweeper, uint8_t *realm);

/* Asks for a sweep soon. */
void bh_sweeper_want(struct bh_sweeper *sweeper);

/* Takes the dead chunks, the token and the erasures. The orders must be the targets' realm's. */
void bh_sweeper_obey(struct bh_sweeper *sweeper, const Bh__NodeOrders *orders);

struct bh_report;
/* Adds what it has purged. That stays good until the next call. */
void bh_sweeper_describe(struct bh_sweeper *sweeper, struct bh_report *report);
