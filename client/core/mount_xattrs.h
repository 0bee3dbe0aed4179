/* The answers to common/mount_xattrs.h. Called without the lock. */
#pragma once

#include "client/core/client.h"

bool bh_mount_xattrs_has(const char *name);
/* As bh_client_getxattr. Never waits for another host. */
ssize_t bh_mount_xattrs_get(struct bh_client *client, uint64_t ino, const char *name, char **value);

/* Whether the handle only reads, and its file has been warmed. */
bool bh_handle_is_warm(const struct bh_handle *handle);
