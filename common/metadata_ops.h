/* What a client and the MDS must agree that a metadata op is. See docs/reference/resources.md. */
#pragma once

#define BH_MILLIOPS_PER_OP UINT64_C(1000)
/* Extents that are written, or that a copy reads or replaces. */
#define BH_EXTENTS_PER_OP UINT64_C(100)
#define BH_MILLIOPS_PER_EXTENT (BH_MILLIOPS_PER_OP / BH_EXTENTS_PER_OP)

/* A client's threads may each pass its Pace's window by one. */
#define BH_WINDOW_SLACK_OPS UINT64_C(64)
