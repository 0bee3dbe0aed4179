/* Notes each change that any thread makes below one directory. */
#pragma once

#include "tests/power/trace.h"

/* Says which node of the trace an existing file or directory is. */
void recorder_bind(const char *path, uint32_t node);
/* Appends to `trace` until it is stopped, which forgets the bindings. */
void recorder_start(GArray *trace);
void recorder_stop(void);

void recorder_promise(enum event_kind kind, uint32_t shard);
guint recorder_position(void);
