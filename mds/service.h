/* A whole MDS: the realm, the families and the listener, started and stopped in order. */
#pragma once

#include "mds/cluster/etcd.h"

#include <stdint.h>

struct bh_service_options {
    const char *data_directory;
    const char *credential_path;
    const char *authority_path;
    uint32_t threads;
    uint32_t lease_ms;
    uint32_t client_timeout_ms;
    const char *api_names;
    const char *network_parent; /* or NULL */
    const char *metrics_listen; /* or NULL */
    /* With no endpoints it runs alone. */
    struct bh_etcd_options etcd;
    const char *advertise;
    uint32_t failover_ms;
};

/* Makes a new realm in an empty data directory, for the first of several MDS. */
int bh_service_init(const struct bh_service_options *options, struct bh_error *error);

/* Puts back the whole realm into an empty data directory, or with `volume` just that one. */
int bh_service_restore(const struct bh_service_options *options, const char *backup,
                       const char *volume, struct bh_error *error);

struct bh_service;

/* Takes over `listen_fd`, after a failure too. What `options` points to must outlive it. */
int bh_service_start(int listen_fd, const struct bh_service_options *options,
                     struct bh_service **service, struct bh_error *error);
void bh_service_stop(struct bh_service *service);
