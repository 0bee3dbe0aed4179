/* This host's devices and addresses, through netlink. Each call waits for the kernel. */
#pragma once

#include "common/network_plan.h"

#include <glib.h>
#include <net/if.h>

struct bh_device {
    int index;
    char name[IF_NAMESIZE];
    bool up;
    int parent; /* these two are 0 unless it is an 802.1Q device */
    uint32_t vlan;
    bool ours; /* it has the name that bh_netlink_add_vlan gives */
};

struct bh_device_address {
    int device;
    struct bh_subnet own; /* its base is the address itself */
    uint32_t metric;
};

struct bh_netlink_survey {
    GArray *devices;   /* of struct bh_device */
    GArray *addresses; /* of struct bh_device_address, but for link-local ones */
};

/* Replaces what it holds, which may be zeros. -EINTR if things changed meanwhile. */
int bh_netlink_survey(struct bh_netlink_survey *survey);
void bh_netlink_survey_clear(struct bh_netlink_survey *survey);

/* The device starts down. */
int bh_netlink_add_vlan(int parent, uint32_t vlan, struct bh_device *device);
/* First tells the kernel to trust nothing that the device's other hosts announce. */
int bh_netlink_raise(const struct bh_device *device);
int bh_netlink_delete(int device);

int bh_netlink_add_address(const struct bh_device_address *address);
int bh_netlink_delete_address(const struct bh_device_address *address);

/* A descriptor that is readable once a device or an address has changed, or a negative errno. */
int bh_netlink_watch(void);
void bh_netlink_drain(int watch_fd);
