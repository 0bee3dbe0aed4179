/* The files that a trace leaves if all of its changes land. Not while the recorder runs. */
#pragma once

#include "tests/power/trace.h"

/* Equal for traces that leave the same files by the same changes. For g_free. */
char *image_digest(const GArray *trace);
/* Replaces `directory` with the files. With `bind`, tells the recorder which node each is. */
void image_write(const GArray *trace, const char *directory, bool bind);
/* Whether the two hold the same, RocksDB's log of messages apart. Prints any difference. */
bool image_same(const char *first, const char *second);
void image_remove(const char *directory);
