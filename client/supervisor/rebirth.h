/*
 * After its daemon, the supervisor too becomes the installed program, under the same pid. Its state
 * goes in a variable that later releases must understand.
 */
#pragma once

#include "client/supervisor/state.h"

/* Returns only if it failed, with nothing changed. */
void bh_rebirth_leave(const struct bh_supervisor *supervisor);
/* Returns false for a process that has just been started. */
bool bh_rebirth_arrive(struct bh_supervisor *supervisor);
