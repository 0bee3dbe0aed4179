/*
 * Holds a mount's /dev/fuse and its ledger, and so keeps the mount alive while one daemon follows
 * another. It reads neither, and has one thread.
 */
#pragma once

#include "client/arguments.h"

/* Returns the exit status, which is the last daemon's. */
int bh_supervisor_run(const struct bh_arguments *arguments);
