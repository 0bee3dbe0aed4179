/* What this host has for RDMA. Each failure is one line with its cure. Any thread. */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

/* Every device must offer this much. */
#define BH_RDMA_MIN_QUEUE_DEPTH 96
#define BH_RDMA_MAX_READS 16 /* at once on a queue pair, if both devices allow */

/* A channel that never blocks. -ENODEV if the host has no device. */
int bh_rdma_channel_open(struct rdma_event_channel **channel, struct bh_error *error);

/* The limits of the device to which `id` is bound. -ENOTSUP if Bulkhead cannot use it. */
int bh_rdma_query(const struct rdma_cm_id *id, struct ibv_device_attr *limits,
                  struct bh_error *error);

/* Whether this process may pin that much memory. */
int bh_rdma_check_pinning(uint64_t length_bytes, struct bh_error *error);
/* Call it straight after a verb has failed with `code`, a positive errno. */
int bh_rdma_failure(int code, const char *deed, struct bh_error *error);

/* 0 leaves the host's default. Before the route is resolved, or the id listens. */
int bh_rdma_set_traffic_class(struct rdma_cm_id *id, uint8_t traffic_class, struct bh_error *error);

/* Binds `id` to one of this host's addresses. -EADDRNOTAVAIL if that is on no RDMA device. */
int bh_rdma_bind(struct rdma_cm_id *id, const struct sockaddr_storage *address,
                 struct bh_error *error);

/* An IP address of this host that lies on an RDMA device. Its port is 0. */
struct bh_rdma_interface {
    struct sockaddr_storage address;
    struct sockaddr_storage netmask;
    char name[IF_NAMESIZE];
    char device[IBV_SYSFS_NAME_MAX];
    bool active;
    uint32_t mtu_bytes;
    bool ethernet;
};

/* At least one, or a failure. Those that are active come first, then IPv4 before IPv6. */
int bh_rdma_interfaces(GArray **interfaces, struct bh_error *error);
bool bh_rdma_interface_reaches(const struct bh_rdma_interface *interface,
                               const struct sockaddr_storage *address);
