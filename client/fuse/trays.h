/*
 * A tray is a thread's buffer. They lie in the ledger's file, and the kernel copies each request
 * straight into one, so a successor finds whatever was taken and not answered. Any thread may call.
 */
#pragma once

#include "client/core/ledger.h"

#include <glib.h>

struct bh_trays;

struct bh_tray {
    uint32_t index;
    struct bh_witness *witness;
    void *request;
};

int bh_trays_new(struct bh_ledger *ledger, struct bh_trays **made, struct bh_error *error);
void bh_trays_free(struct bh_trays *trays);

/*
 * Once the predecessor is gone: finds its orphans, the requests that the kernel still waits for.
 * Returns the ids of what they had opened. With `distrust`, none of them is to run again.
 */
GArray *bh_trays_survey(struct bh_trays *trays, int device_fd, bool distrust);
bool bh_trays_have_orphans(const struct bh_trays *trays);

/* For at most BH_MOUNT_MAX_THREADS threads at once. Returns true if it holds an orphan. */
bool bh_trays_take(struct bh_trays *trays, struct bh_tray *tray);
void bh_trays_give_back(struct bh_trays *trays, const struct bh_tray *tray);
