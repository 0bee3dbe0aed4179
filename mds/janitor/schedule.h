/*
 * Which snapshots a schedule takes and drops. No I/O and no clock.
 *
 * A rule cuts Unix time into periods, and wants one snapshot in each. Its snapshots are the
 * scheduled ones whose names begin with its period. The rest of a name says when it was taken.
 */
#pragma once

#include "proto/control.pb-c.h"

#include <stdbool.h>

/* For g_free. */
char *bh_schedule_name(const Bh__SnapshotRule *rule, int64_t now_sec);
int64_t bh_schedule_period(const Bh__SnapshotRule *rule, int64_t now_sec);
/* When the next period begins. */
int64_t bh_schedule_next_sec(const Bh__SnapshotRule *rule, int64_t now_sec);

/* Whether the present period lacks its snapshot. Earlier ones are never made up for. */
bool bh_schedule_is_due(const Bh__SnapshotRule *rule, const Bh__MemberReply *listing,
                        int64_t now_sec);

/* How many of its snapshots are beyond its count: the oldest, whatever their names say. */
size_t bh_schedule_surplus(const Bh__SnapshotRule *rule, const Bh__MemberReply *listing);
/* Puts up to `most` of those that are not mounted into `drops`, and returns their number. */
size_t bh_schedule_drops(const Bh__SnapshotRule *rule, const Bh__MemberReply *listing,
                         const Bh__MemberInfo **drops, size_t most);
