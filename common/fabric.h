/* How one program reaches storage nodes: its settings, and this host's RDMA. Any thread. */
#pragma once

#include "common/config.h"
#include "common/size.h"

#include <glib.h>

enum bh_transport_choice {
    BH_TRANSPORT_AUTO,
    BH_TRANSPORT_RDMA,
    BH_TRANSPORT_TCP,
};

/* In that order, and ended by NULL. */
extern const char *const bh_transport_names[];

struct bh_fabric_settings {
    struct bh_config_choice transport;
    uint64_t traffic_class;
    uint64_t memory_bytes; /* registered for requests in flight */
};

#define BH_FABRIC_DEFAULTS(memory_bytes)                                                           \
    {                                                                                              \
        {bh_transport_names, BH_TRANSPORT_AUTO}, 0, (memory_bytes)                                 \
    }

/* Entries for a table of struct bh_config_key. */
#define BH_FABRIC_KEYS(settings)                                                                   \
    {"transport", BH_CONFIG_CHOICE, false, &(settings)->transport, 0, 0},                          \
        {"rdma_traffic_class", BH_CONFIG_NUMBER, false, &(settings)->traffic_class, 0, UINT8_MAX}, \
    {                                                                                              \
        "rdma_memory", BH_CONFIG_SIZE, false, &(settings)->memory_bytes, 2 * BH_MIB, 64 * BH_GIB   \
    }

/* The locked memory that a program with these settings needs, beside a server's own buffers. */
uint64_t bh_fabric_locked_bytes(const struct bh_fabric_settings *settings);

struct bh_fabric;

/*
 * Fails if the settings demand RDMA and this host cannot. If `announces`, the log gets a line when
 * each transport is first used; a fall back to TCP is logged in any case.
 */
int bh_fabric_new(const struct bh_fabric_settings *settings, bool announces,
                  struct bh_fabric **fabric, struct bh_error *error);
/* Both take NULL, which stands for plain TCP wherever a fabric is asked for. */
struct bh_fabric *bh_fabric_ref(struct bh_fabric *fabric);
void bh_fabric_unref(struct bh_fabric *fabric);

const struct bh_fabric_settings *bh_fabric_settings(const struct bh_fabric *fabric);
struct bh_rdma_stock *bh_fabric_stock(const struct bh_fabric *fabric);

/*
 * For a node that offers RDMA: this host's interfaces, each a struct bh_rdma_interface, or NULL if
 * it is to use TCP. The devices are first opened here, so a realm without RDMA never loads a
 * driver. If an address may yet appear, `retry_at_ms` is set to when to ask again.
 */
const GArray *bh_fabric_interfaces(struct bh_fabric *fabric, uint64_t *retry_at_ms);

enum bh_fabric_news {
    BH_FABRIC_USES_RDMA,
    BH_FABRIC_NODE_LACKS_RDMA,
};

void bh_fabric_announce(struct bh_fabric *fabric, enum bh_fabric_news news, uint64_t node);
