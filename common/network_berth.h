/* A daemon's place on one tenant's network: a device, an address and a socket. One thread. */
#pragma once

#include "common/network_gate.h"
#include "common/network_link.h"

/* A second way in at each address, whose failure leaves TCP working. */
struct bh_berth_door {
    void *context;
    int (*open)(void *context, struct bh_ip address, struct bh_error *error);
    void (*close)(void *context, struct bh_ip address);
};

/* What a daemon's berths share. */
struct bh_berth_site {
    const char *parent;
    uint16_t port;
    uint32_t metric; /* on its addresses, which tells them from all others after a restart */
    struct bh_gate *gate;
    struct bh_berth_door door; /* or zeros */
    struct bh_netlink_survey survey;
};

struct bh_berth {
    struct bh_network_plan plan;
    uint32_t seat;
    int device; /* 0 while it does not listen */
    int fd;
    bool door_open;
    char *trouble; /* or NULL */
};

/* For the daemon that has this address of its own. */
uint32_t bh_berth_metric(const char *own_address);

/* Looks at the host again, and gives the gate its pins. `berths` holds struct bh_berth. */
int bh_berths_survey(struct bh_berth_site *site, const GPtrArray *berths);
/* After a survey: deletes the daemon's addresses that no berth has. */
void bh_berths_remove_addresses(struct bh_berth_site *site, const GPtrArray *berths);
/* After a survey: deletes Bulkhead's devices that no berth needs, and that have no address left. */
void bh_berths_remove_devices(struct bh_berth_site *site, const GPtrArray *berths);

/* After a survey: makes whatever it lacks. */
int bh_berth_build(struct bh_berth_site *site, struct bh_berth *berth, struct bh_error *error);
/* Stops listening. */
void bh_berth_shut(struct bh_berth_site *site, struct bh_berth *berth);
