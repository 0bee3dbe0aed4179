/*
 * The mounter's children: a `bulkhead mount` for each volume. Any thread may call, but only one at
 * a time about one volume. A wait that runs out gives -EAGAIN, and a repeat goes on waiting.
 */
#pragma once

#include "tools/csi/record.h"

/* Returns once a child of this process serves the volume, by taking it over or mounting it. */
int bh_csi_client_ensure(const struct bh_csi_record *record, struct bh_error *error);
/* Returns once the volume's child, if there is one, has drained and exited. */
int bh_csi_client_stop(const char *volume, struct bh_error *error);
/* The same for all, however long it takes. None starts afterwards. */
void bh_csi_client_stop_all(void);
