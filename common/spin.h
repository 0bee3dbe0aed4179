/*
 * Polling for a moment before sleeping. Waking a sleeping core costs more than most requests do,
 * but polling pays only where waits have lately been short, so an idle thread never does it.
 *
 *     bh_spin_begin(&spin);
 *     while (!(ready = look()) && bh_spin_again(&spin))
 *         continue;
 *     if (!ready)
 *         sleep_until_ready();
 *     bh_spin_end(&spin);
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

/* Beside the work of moving more than this, a wake-up is cheap, and the core is better spent. */
#define BH_SPIN_MAX_BYTES (40 << 10)

/* The history of one kind of wait, for one thread at a time. All zeros is a valid start. */
struct bh_spin {
    uint64_t longer_ns; /* than usual, that it polls for */
    uint64_t began_ns;
    uint64_t rest_until_ns;
    uint32_t merit;
    uint32_t rests; /* in a row */
};

/* Returns whether to poll at all. */
bool bh_spin_begin(struct bh_spin *spin);
/* Lets any other thread on this core run. Returns false when it is time to sleep. */
bool bh_spin_again(struct bh_spin *spin);
void bh_spin_end(struct bh_spin *spin);

/*
 * Whether queues in memory have news. After a false with `sleeping`, later news makes a descriptor
 * readable.
 */
typedef bool bh_look_fn(void *context, bool sleeping);

/* All of that around poll(2) and `look`, whose last answer it returns. `spin` may be NULL. */
bool bh_spin_poll(struct bh_spin *spin, struct pollfd *fds, nfds_t count, int timeout_ms,
                  bh_look_fn *look, void *context);
