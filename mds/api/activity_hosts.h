/*
 * Where the clients of the live view run. Only their families know. It never changes, so this MDS
 * remembers it, and a view that is read each second asks a family only about a new client.
 */
#pragma once

#include "mds/api/route.h"

/*
 * Sets `host` and `mount_point` in each of `shown`, an array with an object for each of the reply's
 * rows. It asks for about a second at most, and leaves out what it has not learnt by then.
 */
void bh_api_add_hosts(struct bh_api_call *call, const Bh__ActivityReply *reply, json_t *shown);
