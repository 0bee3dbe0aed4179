/*
 * Where the kernel believes each directory to be. Any thread may call.
 *
 * It allows a directory one place. When a lookup finds one that another host has moved to a new
 * parent, the kernel has to move its own entry, and answers ESTALE if a rename is under way on this
 * mount, the caller's own included. So the old entry is removed before the reply.
 */
#pragma once

#include "client/fuse/mount.h"

int bh_places_new(struct bh_mount *mount, struct bh_places **made);
void bh_places_free(struct bh_places *places);

/* Whether the kernel has it under another parent. */
bool bh_places_elsewhere(struct bh_places *places, uint64_t ino, uint64_t parent);

/* Before each reply that gives the kernel a reference to the directory. True if it had to wait. */
bool bh_places_tell(struct bh_places *places, uint64_t ino, uint64_t parent, const char *name,
                    pid_t thread);
/* Before a lookup: waits for any removal that the calling thread's last one left unfinished. */
void bh_places_await(struct bh_places *places, pid_t thread);
/* After a rename on this mount. Both ignore what is not a known directory. */
void bh_places_move(struct bh_places *places, uint64_t ino, uint64_t parent, const char *name);
void bh_places_forget(struct bh_places *places, uint64_t ino, uint64_t count);
