/*
 * A systemd scope for each mount. In its caller's control group a client would die with that
 * session or service, and nothing would keep the network up while it drains at shutdown.
 */
#pragma once

#include "tools/cli/command.h"

/* For a mount that root leaves in the background, where systemd runs, if it has no scope yet. */
bool bh_mount_scope_is_wanted(const struct bh_call *call);

/* Runs this program anew in a scope, with the same process id. Returns only if it cannot. */
int bh_mount_scope_enter(char *const *argv, struct bh_error *error);
