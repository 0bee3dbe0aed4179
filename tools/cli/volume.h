#pragma once

#include "tools/cli/admin.h"

/* Puts into `body` whatever the options set: quotas, QoS, switches, policies, retention, root. */
int bh_volume_read_settings(const struct bh_call *call, json_t *body, struct bh_error *error);
/* A new object like the API's volume, with its settings spelt as the options take them. */
json_t *bh_volume_for_people(json_t *volume);

/*
 * Makes a volume, and says where its key is. `body` has its StorageSet and settings; unless they
 * name an owner, the caller is that. `call`, which may be NULL, can name the key; else one is made.
 */
int bh_volume_create(struct bh_admin *admin, const struct bh_call *call,
                     const struct bh_volume_name *name, Bh__Cipher cipher, json_t *body,
                     struct bh_error *error);

/* Prints the cause for each of these volumes that is stopped, and nothing if none is. */
void bh_volume_print_stopped(const json_t *volumes);
