/* A node's part in erasing volumes: what the realm has ordered, and what each target has found. */
#pragma once

#include "proto/erase.pb-c.h"

#include <glib.h>
#include <stdbool.h>

struct bh_purge;

/* Borrows `targets`, an array of struct bh_target. */
struct bh_purge *bh_purge_new(GPtrArray *targets);
void bh_purge_free(struct bh_purge *purge);

/* For the reporter's thread. */

/* Good until the next call. */
Bh__EraseReport *bh_purge_describe(struct bh_purge *purge);
/* The answer to that report; NULL for no orders. Bars the families at once. True if there is work.
 */
bool bh_purge_obey(struct bh_purge *purge, const Bh__EraseOrders *orders);

/* For the sweeper's thread. Both wait for the drives. */

/* Lists the families that the targets hold, for the next reports. */
void bh_purge_survey(struct bh_purge *purge);
/* Does a little of what is due. False if nothing was. */
bool bh_purge_step(struct bh_purge *purge);
