/* A whole MDS: the realm, the families and the listener, started and stopped in order. */
#pragma once

#include "common/error.h"

#include <stdint.h>

struct bh_service_options {
    const char *data_directory;
    const char *credential_path;
    const char *authority_path;
    uint32_t threads;
    uint32_t lease_ms;
    uint32_t client_timeout_ms;
};

struct bh_service;

/* Takes over `listen_fd`, after a failure too. */
int bh_service_start(int listen_fd, const struct bh_service_options *options,
                     struct bh_service **service, struct bh_error *error);
void bh_service_stop(struct bh_service *service);
