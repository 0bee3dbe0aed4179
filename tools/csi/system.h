/* Private files, sockets and signals, as the driver and the mounter both use them. */
#pragma once

#include "common/error.h"

#include <sys/un.h>

/* Replaces directory/name atomically, with mode 0600. */
int bh_csi_file_write(const char *directory, const char *name, const char *text,
                      struct bh_error *error);
/* Removes a directory that holds only files. It need not exist. */
int bh_csi_directory_remove(const char *path, struct bh_error *error);

int bh_csi_socket_address(const char *path, struct sockaddr_un *address, struct bh_error *error);
/* A descriptor that does not block. It takes the path from any earlier listener. */
int bh_csi_listen(const char *path, int type, struct bh_error *error);

/* Before any thread: a descriptor that is readable once SIGTERM or SIGINT has come. */
int bh_csi_watch_signals(void);
