/* What a tenant's network means for a connection and for a map. No I/O; any thread. */
#pragma once

#include "proto/network.pb-c.h"
#include "proto/storage.pb-c.h"

#include <stdbool.h>
#include <sys/socket.h>

/* Whether both ends lie in its subnet. NULL, the network of a tenant that has none, admits all. */
bool bh_network_admits(const Bh__Network *network, const struct sockaddr_storage *local,
                       const struct sockaddr_storage *remote);

/*
 * Puts each node's addresses on the network in place of its own; NULL changes nothing. The map was
 * unpacked with the default allocator. A node for which the network has no room gets none.
 */
void bh_network_translate_map(const Bh__Network *network, Bh__StorageMap *map);

/* IP:PORT of the host in that seat, for g_free; NULL if the network has no room for it. */
char *bh_network_address(const Bh__Network *network, uint32_t seat, uint16_t port);

/* That of HOST:PORT, or of the last in a list; 0 if there is none. */
uint16_t bh_network_port(const char *address);
