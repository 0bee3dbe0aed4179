/* A whole storage node. */
#pragma once

#include "server/settings.h"

struct bh_server;

/*
 * Opens the targets, waits for the MDS and starts to serve. Fails with -EINTR if `cancel_fd`
 * becomes readable during the wait. Borrows the settings.
 */
int bh_server_start(const struct bh_server_settings *settings, int cancel_fd,
                    struct bh_server **server, struct bh_error *error);
void bh_server_stop(struct bh_server *server);
