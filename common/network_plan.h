/* A network's addresses as numbers. No I/O; any thread. */
#pragma once

#include "common/error.h"
#include "proto/network.pb-c.h"

#include <netinet/in.h>
#include <stdbool.h>

#define BH_NETWORKS_MAX 4096
#define BH_NETWORK_MAX_VLAN 4094

struct bh_ip {
    sa_family_t family;
    unsigned __int128 number;
};

struct bh_subnet {
    struct bh_ip base;
    unsigned bits;
};

struct bh_network_plan {
    uint32_t id;
    uint32_t vlan;
    struct bh_subnet subnet;
    struct bh_ip first, last; /* of the servers' */
};

struct bh_ip_text {
    char text[INET6_ADDRSTRLEN];
};

/* `bytes` are in network order: 4 of them, or 16. */
struct bh_ip bh_ip_from_bytes(sa_family_t family, const void *bytes);
/* Returns how many. */
size_t bh_ip_to_bytes(struct bh_ip ip, void *bytes);
/* An IPv4 address that an IPv6 socket has mapped becomes IPv4. Other families give AF_UNSPEC. */
struct bh_ip bh_ip_of(const struct sockaddr_storage *address);
struct sockaddr_storage bh_ip_with_port(struct bh_ip ip, uint16_t port);
bool bh_ip_parse(const char *text, struct bh_ip *ip);
struct bh_ip_text bh_ip_format(struct bh_ip ip);

/* ADDRESS/BITS. Checks the spelling only. */
bool bh_subnet_parse(const char *text, struct bh_subnet *subnet);
bool bh_subnet_has(struct bh_subnet subnet, struct bh_ip ip);
bool bh_subnets_overlap(struct bh_subnet a, struct bh_subnet b);

/* Checks all that a network can get wrong by itself. -EINVAL. */
int bh_network_plan_read(const Bh__Network *network, struct bh_network_plan *plan,
                         struct bh_error *error);
/* False if the servers' range has no such seat. */
bool bh_network_plan_seat(const struct bh_network_plan *plan, uint32_t seat, struct bh_ip *ip);
