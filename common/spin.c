#include "common/spin.h"

#include "common/clock.h"

#include <glib.h>
#include <sched.h>

#define WINDOW_NS 150000
/* A wait that ended in a wake-up would have been shorter without. */
#define SHORT_NS (2 * WINDOW_NS)
#define CROWDED_NS 500000
#define MERIT_MAX 4
/*
 * A thread that yields to a busy program waits out its time slice, where one that slept would have
 * been woken ahead of it. So after a long yield there is no polling for a while.
 */
#define REST_NS 2000000
#define REST_MAX_DOUBLINGS 7

bool bh_spin_begin(struct bh_spin *spin)
{
    spin->began_ns = bh_now_ns();
    return spin->merit > MERIT_MAX / 2 && spin->began_ns >= spin->rest_until_ns;
}

bool bh_spin_again(struct bh_spin *spin)
{
    uint64_t before_ns = bh_now_ns();
    if (before_ns - spin->began_ns > WINDOW_NS + spin->longer_ns)
        return false;
    sched_yield();
    uint64_t after_ns = bh_now_ns();
    if (after_ns - before_ns > CROWDED_NS) {
        /* Crowded again soon after a rest, or for the first time in a while? */
        uint64_t rest_ns = (uint64_t)REST_NS << spin->rests;
        bool again = before_ns < spin->rest_until_ns + 4 * REST_NS;
        spin->rests = again ? MIN(spin->rests + 1, REST_MAX_DOUBLINGS) : 0;
        spin->rest_until_ns = after_ns + rest_ns;
    }
    return true;
}

void bh_spin_end(struct bh_spin *spin)
{
    if (bh_now_ns() - spin->began_ns <= SHORT_NS + spin->longer_ns)
        spin->merit += spin->merit < MERIT_MAX;
    else
        spin->merit -= spin->merit > 0;
}

bool bh_spin_poll(struct bh_spin *spin, struct pollfd *fds, nfds_t count, int timeout_ms,
                  bh_look_fn *look, void *context)
{
    bool timed = spin && timeout_ms != 0;
    bool seen = false;
    int ready = 0;
    if (timed && bh_spin_begin(spin))
        while (!(seen = look(context, false)) && !(ready = poll(fds, count, 0)) &&
               bh_spin_again(spin))
            continue;
    if (!ready) {
        seen = seen || look(context, timeout_ms != 0);
        poll(fds, count, seen ? 0 : timeout_ms);
    }
    if (timed)
        bh_spin_end(spin);
    return seen;
}
