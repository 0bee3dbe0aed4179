/* One call of the module's, as a caller of the core. */
#pragma once

#include "client/kernel/kernel.h"
#include "proto/kernel.h"

struct bh_upcall {
    struct bh_caller caller;
    struct bh_kernel *kernel;
    struct bh_kernel_call said;
    struct bh_ticket *ticket; /* while it runs */
    uint64_t waiting_since_ms;
    struct bh_tally_call counted;
};

/* Carries it out and answers it. Needs only `kernel` and `said`. */
void bh_upcall_run(struct bh_upcall *call);

/* Once for each call. `result` is a negative errno, or the length of `data`. */
void bh_upcall_answer(const struct bh_upcall *call, int64_t result, const void *data);

/* Answers a PLAN, unless it fails. */
int bh_upcall_plan(struct bh_upcall *call);
