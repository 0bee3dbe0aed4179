/*
 * The threads that take the kernel's requests. Each finishes the request that it took, and another
 * is woken only if a second request comes meanwhile.
 */
#pragma once

#include "client/fuse/mount.h"

struct bh_loop;

/*
 * Serves until the session ends or a signal asks it to. `cut_off` must then end whatever waits in
 * the kernel for an answer.
 */
void bh_loop_run(struct bh_mount *mount, void (*cut_off)(void *context), void *context);

/* Called just before this thread sends its request's reply. */
void bh_loop_replying(size_t reply_bytes);

/* While it is paused, requests wait in the kernel. Those that have been taken go on. */
void bh_loop_pause(struct bh_loop *loop, bool paused);

/* Whether this thread's request is one that a predecessor had begun. */
bool bh_loop_is_repeating(void);
