/* The config file that the CLI and the client daemon share. */
#pragma once

#include "common/fabric.h"
#include "common/size.h"

#include <stdbool.h>
#include <stdint.h>

#define BH_MEMORY_LIMIT_MIN_BYTES (128 * BH_MIB)
#define BH_MEMORY_LIMIT_MAX_BYTES (1024 * BH_GIB)
#define BH_CLIENT_RDMA_MEMORY_BYTES (256 * BH_MIB)

struct bh_settings {
    char *path;          /* of the file itself, absolute */
    char *mds;           /* HOST:PORT */
    char *credential;    /* path */
    char *key_directory; /* may be NULL */
    char *log_directory; /* for `bulkhead mount`; may be NULL */
    uint64_t memory_limit_bytes;
    uint64_t read_timeout_sec;
    bool allow_unencrypted;
    struct bh_fabric_settings fabric;
    struct bh_route *route; /* to `mds`; so one client or command uses these settings, not two */
};

/* A NULL path means $BULKHEAD_CONFIG, or else /etc/bulkhead/config. */
int bh_settings_load(const char *path, struct bh_settings *settings, struct bh_error *error);
void bh_settings_clear(struct bh_settings *settings);
