/* Addresses as people write them: NAME:PORT, IPV4:PORT or [IPV6]:PORT. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <sys/socket.h>

#define BH_ADDRESS_MAX_BYTES 262 /* as text, without the terminator */

#define BH_ADDRESS_LIST_MAX 64
#define BH_NODE_MAX_RDMA_ADDRESSES 8

/* Checks the spelling only, and never waits. */
bool bh_address_valid(const char *host_port);

/* Splits at commas, for g_strfreev. NULL unless there are 1 to BH_ADDRESS_LIST_MAX, all valid. */
char **bh_address_split(const char *list);
/* Whether it is empty, or a list of at most BH_NODE_MAX_RDMA_ADDRESSES. */
bool bh_address_rdma_list_valid(const char *list);
/* Checks the key `mds` of the config file at `path`. */
int bh_address_check_mds(const char *path, const char *list, struct bh_error *error);

/* Whether a failure to resolve or connect says nothing about the other side. */
static inline bool bh_address_lacks_descriptors(int code)
{
    return code == -EMFILE || code == -ENFILE;
}

/*
 * Gives the first address that the resolver prefers, and may wait for DNS. -EINVAL for a bad
 * spelling, -EHOSTUNREACH for a name that does not resolve, -EMFILE or -ENFILE if the resolver
 * could not open what it needs.
 */
int bh_address_resolve(const char *host_port, struct sockaddr_storage *address, socklen_t *length,
                       struct bh_error *error);

/* In numbers, for g_free. A port of 0 is left out. */
char *bh_address_format(const struct sockaddr_storage *address);

/* As socket(2), for TCP and close-on-exec. It keeps the host's congestion control, unless BBR. */
int bh_address_socket(int family, int flags);

/* Returns a listening TCP socket: blocking, close-on-exec, with SO_REUSEADDR. */
int bh_address_listen(const char *host_port, struct bh_error *error);
