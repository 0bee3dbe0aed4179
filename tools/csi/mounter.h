/*
 * The mounter: the parent of a node's clients, in a container of its own, so that they outlive the
 * driver. A new one takes the socket, and then each mount, from the one that it replaces.
 *
 * On RUN/csi/mounter.sock a connection carries one packet each way, as text:
 * "VERSION VERB TENANT/VOLUME", and "ERRNO MESSAGE".
 */
#pragma once

#include "common/error.h"

#define BH_CSI_MOUNTER_SOCKET "csi/mounter.sock"
#define BH_CSI_MOUNTER_VERSION "1"
#define BH_CSI_MOUNTER_PACKET_BYTES 1024

/* Sees that the volume is mounted as its record says, in place of a dead mount if need be. */
#define BH_CSI_MOUNTER_MOUNT "mount"
/* Has its client drain, unmount and exit. */
#define BH_CSI_MOUNTER_UNMOUNT "unmount"

/* -ECONNREFUSED if there is no mounter, and -EAGAIN if the work may be going on. */
int bh_csi_mounter_ask(const char *run_directory, const char *verb, const char *volume,
                       struct bh_error *error);

/*
 * Makes `ready_file`, which may be NULL, once no live mount depends on an earlier mounter. After
 * SIGTERM or SIGINT it returns when its clients have exited.
 */
int bh_csi_mounter_run(const char *run_directory, const char *ready_file, struct bh_error *error);
