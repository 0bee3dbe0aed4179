/*
 * A passphrase that comes through a pipe can be read only once, and each daemon needs it. It is
 * kept in a pipe, so it is never in the supervisor's memory, nor swapped out.
 */
#pragma once

#include <glib.h>

/* The pipe, or -1 if $BULKHEAD_PASSPHRASE_FILE names none. */
int bh_passphrase_keep(void);
/* Another pipe with the same bytes, or -1. Points a daemon's environment at it. */
int bh_passphrase_copy(int kept_fd, GStrv *environment);
