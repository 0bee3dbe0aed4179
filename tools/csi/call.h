/* One CSI call, as its handler sees it. */
#pragma once

#include "common/error.h"
#include "tools/csi/csi.pb-c.h"

#include <glib.h>
#include <stdbool.h>

/* What the command line set. It never changes. */
struct bh_csi_driver {
    bool is_node; /* or else the controller */
    const char *node_id;
    const char *run_directory;
    const char *scratch_directory; /* this process's alone */
    const char *client_config;     /* may be NULL */
    const char *pkcs11_module;     /* may be NULL */
};

struct bh_csi_call {
    const struct bh_csi_driver *driver;
    const void *request;
    GBytes *reply; /* NULL for an empty one */
    GSList *claims;
    struct bh_error error;
};

/* A failure's errno chooses its gRPC code: see service.c. */
typedef int bh_csi_handler(struct bh_csi_call *call);

void bh_csi_reply(struct bh_csi_call *call, const ProtobufCMessage *reply);

/* Keeps other calls off `name` until this one ends; -EINPROGRESS if another has it. */
int bh_csi_claim(struct bh_csi_call *call, const char *name);
void bh_csi_release_claims(struct bh_csi_call *call);

/* -EINVAL unless the request's field is `present`. */
int bh_csi_require(struct bh_csi_call *call, const char *field, bool present);

struct bh_csi_pairs {
    Csi__Pair *const *items;
    size_t count;
};
#define BH_CSI_PAIRS(request, field)                                                               \
    ((struct bh_csi_pairs){.items = (request)->field, .count = (request)->n_##field})

/* Those that the sidecars add to a class's own parameters. */
bool bh_csi_is_foreign_parameter(const char *key);

bh_csi_handler bh_csi_create_volume, bh_csi_delete_volume, bh_csi_expand_volume,
    bh_csi_validate_capabilities;
bh_csi_handler bh_csi_create_snapshot, bh_csi_delete_snapshot, bh_csi_list_snapshots;
bh_csi_handler bh_csi_stage, bh_csi_unstage, bh_csi_publish, bh_csi_unpublish, bh_csi_statistics;
bh_csi_handler bh_csi_plugin_info, bh_csi_plugin_capabilities, bh_csi_probe,
    bh_csi_controller_capabilities, bh_csi_node_capabilities, bh_csi_node_info;
