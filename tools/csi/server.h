/* The driver's socket. One thread has all connections, and each call that may wait has another. */
#pragma once

#include "tools/csi/call.h"

/* Serves until SIGTERM or SIGINT, and then until the calls in hand are answered. */
int bh_csi_server_run(const struct bh_csi_driver *driver, const char *socket_path,
                      struct bh_error *error);
