/* A program's thread as a caller of the core, whichever way the kernel has passed its call on. */
#pragma once

#include "client/core/client.h"

/* Sets the ids, as the credential maps them. */
void bh_caller_identify(struct bh_caller *caller, const struct bh_client *client, uint32_t uid,
                        uint32_t gid);

/* For a thread that has a signal pending: whether that ends the wait which began at `since_ms`. */
bool bh_caller_is_told_to_stop(pid_t thread, uint64_t since_ms);

/* Whether that is among its supplementary groups, as the credential maps them. */
bool bh_caller_has_group(const struct bh_client *client, pid_t thread, uint32_t gid);
