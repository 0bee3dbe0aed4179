/* What the MDS reports, as the JSON that --json prints and that tables are drawn from. */
#pragma once

#include "proto/admin.pb-c.h"
#include "proto/cluster.pb-c.h"

#include <jansson.h>

/* Sets "realm", and appends to the arrays "nodes", "storagesets", "tenants" and "volumes". */
void bh_describe_reply(const Bh__AdminReply *reply, json_t *report);

/* Sets "mds", an array, and "short_families" and "etcd_fault". */
void bh_describe_mds(const Bh__ClusterReply *reply, json_t *report);

json_t *bh_describe_client(const char *volume, const Bh__ClientInfo *client);

/* Any bytes as a JSON string; what is not UTF-8 is replaced. */
json_t *bh_describe_text(const char *text);

/* An object's member; "" or 0 if it has none of that type. */
const char *bh_text_of(const json_t *object, const char *key);
uint64_t bh_number_of(const json_t *object, const char *key);
