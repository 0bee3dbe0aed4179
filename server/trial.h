/* Asking the MDS which targets it would take, before any directory is formatted. */
#pragma once

#include "server/settings.h"

/*
 * Gives `refusals`, for g_strfreev: a line for each of `targets` and then each of `blank_paths`,
 * empty if it is welcome. Waits for as long as the MDS is out of reach. Fails with the MDS's
 * refusal of the node, or with -EINTR once `cancel_fd` is readable.
 */
int bh_trial_run(const struct bh_server_settings *settings, const GPtrArray *targets,
                 const GPtrArray *blank_paths, int cancel_fd, char ***refusals,
                 struct bh_error *error);
