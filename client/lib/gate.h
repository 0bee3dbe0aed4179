/*
 * Makes fork safe. GLib, OpenSSL and libc have global locks, and one that is held at a fork stays
 * held in the child. So a thread runs the library's code only inside the gate, it steps out
 * wherever it sleeps (wraps.c), and a fork waits until nobody is inside.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Once, before any other. */
void bh_gate_init(void);

/* Whether this thread is the library's own, or is in a call of it. */
bool bh_gate_is_member(void);

/* Returns false, and does nothing, on a thread that is not inside. */
bool bh_gate_step_out(void);
/* Waits for a fork to end. Keeps errno. */
void bh_gate_step_in(void);
bool bh_gate_try_step_in(void);

/* A thread that is inside reserves a place for one that it starts, which then takes it. */
struct bh_gate_place *bh_gate_reserve(void);
void bh_gate_cancel(struct bh_gate_place *place);
void bh_gate_adopt(struct bh_gate_place *place);

/* Notes the descriptors that a child must close. */
void bh_gate_track(int fd, bool open);

bool bh_gate_fork_waits(void);
/* Differs between a process and its children. */
uint32_t bh_gate_generation(void);
/* Whether the fork that made this process could not wait for every thread. */
bool bh_gate_is_torn(void);

/* One call by the program. */
struct bh_gate_call {
    bool nested; /* in another call, or on the library's own thread; it must do nothing */
    bool stepped_in;
    int cancel_state;
};

struct bh_gate_call bh_gate_begin_call(void);
void bh_gate_end_call(struct bh_gate_call *call);

/* From now on calls should fail. Returns whether those under way, but this thread's, have ended. */
bool bh_gate_begin_exit(void);
/* Until this, no call returns. */
void bh_gate_end_exit(void);
bool bh_gate_is_exiting(void);
