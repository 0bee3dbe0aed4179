/* What the commands for volumes and for snapshots share. */
#pragma once

#include "tools/cli/admin.h"

/* The API's path for the volume or snapshot, with `rest` after it; for g_free. */
char *bh_member_path(const struct bh_volume_name *name, const char *rest);

/*
 * Asks again for a moment while the reply, or any of its `snapshots`, is `settling`. `deadline_ms`
 * starts as 0; calls that share it share that moment.
 */
int bh_member_fetch_settled(struct bh_admin *admin, const char *path, uint64_t *deadline_ms,
                            json_t **reply, struct bh_error *error);
/* Says so if the object, or any in the array, is `settling`. */
void bh_member_warn_if_settling(const json_t *shown);

enum bh_member_clients {
    BH_CLIENTS_OF_MEMBER, /* of the volume itself, or the snapshot that is named */
    BH_CLIENTS_WRITING,
    BH_CLIENTS_ALL, /* those of any snapshot too */
};

/*
 * umount returns before the client has committed and left, so this gives such clients a moment.
 * Whatever remains wrong is for the MDS to refuse, and to record.
 */
void bh_member_await_unmount(struct bh_admin *admin, const struct bh_volume_name *name,
                             enum bh_member_clients which);
