#pragma once

#include "tools/cli/admin.h"

/*
 * Sends a VOLUME_CREATE for the calling user, and says where the key is. Unless the volume has no
 * cipher, a NULL `key_file` means a new one in the key directory.
 */
int bh_volume_create(struct bh_admin *admin, Bh__AdminRequest request, const char *key_file,
                     struct bh_error *error);

/* Prints the cause for each of these volumes that is stopped, and nothing if none is. */
void bh_volume_print_stopped(const json_t *volumes);
