/*
 * The threads that take the kernel's requests. Each finishes the request that it took, and another
 * is woken only if a second request comes meanwhile.
 */
#pragma once

#include "client/fuse/mount.h"

/*
 * Serves until the session ends or a signal asks it to. `cut_off` must then end whatever waits in
 * the kernel for an answer.
 */
void bh_loop_run(struct fuse_session *session, void (*cut_off)(void *context), void *context);

/* Called just before this thread sends its request's reply. */
void bh_loop_replying(size_t reply_bytes);
