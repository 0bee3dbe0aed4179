/* CSI's methods: from a request's bytes to its answer. */
#pragma once

#include "tools/csi/call.h"
#include "tools/csi/grpc.h"

struct bh_csi_method {
    const char *service;
    const char *name;
    bh_csi_handler *handler;
    const ProtobufCMessageDescriptor *request; /* NULL if it reads none, and so never waits */
};

/* Ends with a NULL service. */
extern const struct bh_csi_method bh_csi_methods[];

/* NULL unless this driver serves that gRPC path. */
const struct bh_csi_method *bh_csi_method_find(const struct bh_csi_driver *driver,
                                               const char *path);

struct bh_csi_answer {
    enum bh_grpc_code code;
    struct bh_error error;
    GBytes *reply; /* the caller's; may be NULL */
};

/* Any number of threads may call this at once. */
void bh_csi_serve(const struct bh_csi_driver *driver, const struct bh_csi_method *method,
                  GBytes *message, struct bh_csi_answer *answer);
