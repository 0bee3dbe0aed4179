/* The config file that the CLI and the client daemon share. */
#pragma once

#include "common/fabric.h"
#include "common/size.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Any file of a mount that serves /metrics gives the address as this attribute. */
#define BH_XATTR_METRICS "system.bulkhead.metrics"

#define BH_MEMORY_LIMIT_MIN_BYTES (128 * BH_MIB)
#define BH_MEMORY_LIMIT_MAX_BYTES (1024 * BH_GIB)
#define BH_CLIENT_RDMA_MEMORY_BYTES (256 * BH_MIB)

struct bh_settings {
    char *path;            /* of the file itself, absolute */
    char *mds;             /* HOST:PORT */
    char *credential;      /* path; NULL only if there is a token_file or $BULKHEAD_TOKEN */
    char *token_file;      /* may be NULL */
    char *authority;       /* path of the realm's certificate; may be NULL */
    char *key_directory;   /* may be NULL */
    char *passphrase_file; /* $BULKHEAD_PASSPHRASE_FILE, or else the config's; may be NULL */
    GPtrArray *kmip;       /* paths of files that each describe a key server; may be NULL */
    GPtrArray *pkcs11;     /* likewise for tokens */
    uint64_t key_timeout_sec;
    char *log_directory;  /* for `bulkhead mount`; may be NULL */
    char *metrics_listen; /* likewise; the client daemon judges it */
    uint64_t memory_limit_bytes;
    uint64_t read_timeout_sec;
    uint64_t max_file_extents;
    bool allow_unencrypted;
    bool allow_core_dumps;
    struct bh_fabric_settings fabric;
    struct bh_route *route; /* to `mds`; so one client or command uses these settings, not two */
};

/* A NULL path means $BULKHEAD_CONFIG, or else /etc/bulkhead/config. */
int bh_settings_load(const char *path, struct bh_settings *settings, struct bh_error *error);
void bh_settings_clear(struct bh_settings *settings);

/* For a mount, and whatever else a token cannot do. */
int bh_settings_need_credential(const struct bh_settings *settings, struct bh_error *error);
