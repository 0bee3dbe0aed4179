/* A family's clients: their records, their id ranges, their connections and their end. */
#pragma once

#include "mds/family/state.h"

#define BH_FAMILY_MAX_CLIENTS 8192

bool bh_clients_valid_identity(const Bh__Join *join);

/* Reads the records. Each client is awaited until it reasserts. */
int bh_clients_load(struct bh_family *family);
/* Forgets all clients and sessions, and leaves the records. */
void bh_clients_unload(struct bh_family *family);

/* Records a new client. */
struct bh_tenant_client *bh_clients_add(struct bh_family *family, struct bh_member *member,
                                        const Bh__Join *identity);
/* It has come back under another identity. */
void bh_clients_rename(struct bh_family *family, struct bh_tenant_client *client,
                       const Bh__Join *identity);
/* Another daemon goes on with its leases and locks, but with none of its ids or sequences. */
void bh_clients_succeed(struct bh_family *family, struct bh_tenant_client *client,
                        const Bh__Join *identity);
/* Puts its progress into the change under way. */
void bh_clients_save(struct bh_family *family, const struct bh_tenant_client *client);

/* Drops its waiting requests, and keeps its leases and locks. */
void bh_clients_disconnect(struct bh_family *family, struct bh_tenant_client *client);
/* It has reasserted. The last one ends grace. */
void bh_clients_stop_awaiting(struct bh_family *family, struct bh_tenant_client *client);

/* Frees the client, with no change under way. A `reason` makes it an eviction. */
void bh_clients_end(struct bh_family *family, struct bh_tenant_client *client, const char *reason);
/* Whether it has been silent for longer than its lease. */
bool bh_clients_lapsed(const struct bh_family *family, const struct bh_tenant_client *client);
/* Evicts those whose time is up. Returns when to look again, or UINT64_MAX. */
uint64_t bh_clients_expire(struct bh_family *family);

bool bh_ranges_contain(const struct bh_id_ranges *ranges, uint64_t id);
/* These two join the change under way, which must not be rolled back. */
int bh_clients_reserve(struct bh_family *family, struct bh_tenant_client *client,
                       Bh__Reserve__Kind kind, struct bh_id_range *range);
void bh_clients_close_chunks(struct bh_family *family, struct bh_tenant_client *client,
                             uint64_t below);
bool bh_clients_chunk_is_open(const struct bh_family *family, uint64_t chunk);
