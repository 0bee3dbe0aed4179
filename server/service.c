#include "server/service.h"

#include "common/capability.h"
#include "common/clock.h"
#include "common/network_plan.h"
#include "common/release.h"
#include "server/request.h"

#include <endian.h>
#include <sodium.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MINTED_LIFE_SEC 3600

struct key {
    uint32_t storageset;
    uint32_t generation;
    uint32_t parity_shards;
    uint8_t bytes[BH_STORAGESET_KEY_BYTES];
};

struct bh_service {
    GPtrArray *targets;
    int doubt_fd;
    struct bh_turnstile *turnstile;
    struct bh_traffic *traffic;
    _Atomic uint64_t node;
    _Atomic uint64_t target_ids[BH_SERVICE_MAX_TARGETS];
    _Atomic uint64_t answered_ns[BH_SERVICE_MAX_TARGETS];
    _Atomic uint64_t keys_version;
    _Atomic uint64_t client_seen_ms;
    _Atomic uint64_t ordered_ms;
    struct bh_incidents incidents;
    atomic_uint connections[BH_SERVICE_TRANSPORTS];

    GMutex lock; /* guards the keys and networks */
    struct key *keys;
    size_t key_count;
    GArray *networks; /* of struct bh_network_plan */
};

struct bh_service *bh_service_new(GPtrArray *targets, uint64_t depth_bytes)
{
    bh_assert(targets->len <= BH_SERVICE_MAX_TARGETS);
    struct bh_service *service = g_new0(struct bh_service, 1);
    service->targets = targets;
    service->keys_version = 1;
    service->ordered_ms = bh_now_ms();
    service->networks = g_array_new(false, false, sizeof(struct bh_network_plan));
    service->doubt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bh_assert(service->doubt_fd >= 0);
    service->turnstile = bh_turnstile_new(depth_bytes * MAX(targets->len, 1), service->doubt_fd);
    service->traffic = bh_traffic_new();
    g_mutex_init(&service->lock);
    return service;
}

static void free_keys(struct key *keys, size_t count)
{
    if (keys)
        sodium_memzero(keys, count * sizeof *keys);
    g_free(keys);
}

void bh_service_free(struct bh_service *service)
{
    if (!service)
        return;
    free_keys(service->keys, service->key_count);
    g_array_unref(service->networks);
    bh_turnstile_free(service->turnstile);
    bh_traffic_free(service->traffic);
    g_mutex_clear(&service->lock);
    close(service->doubt_fd);
    g_free(service);
}

static void replace_keys(struct bh_service *service, const Bh__NodeOrders *orders)
{
    size_t count = orders->n_keys;
    struct key *keys = g_new(struct key, count);
    for (size_t i = 0; i < count; i++) {
        keys[i].storageset = orders->keys[i]->storageset;
        keys[i].generation = orders->keys[i]->generation;
        keys[i].parity_shards = orders->keys[i]->parity_shards;
        memcpy(keys[i].bytes, orders->keys[i]->key.data, sizeof keys[i].bytes);
    }

    g_mutex_lock(&service->lock);
    if (count != service->key_count ||
        (count > 0 && sodium_memcmp(keys, service->keys, count * sizeof *keys) != 0))
        service->keys_version++;
    free_keys(service->keys, service->key_count);
    service->keys = keys;
    service->key_count = count;
    g_mutex_unlock(&service->lock);
}

static void replace_networks(struct bh_service *service, const Bh__NetworkOrders *orders)
{
    GArray *networks = g_array_new(false, false, sizeof(struct bh_network_plan));
    for (size_t i = 0; i < MIN(orders->n_networks, BH_NETWORKS_MAX); i++) {
        struct bh_network_plan plan;
        if (bh_network_plan_read(orders->networks[i], &plan, NULL) == 0)
            g_array_append_val(networks, plan);
    }
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&service->lock);
    g_array_unref(service->networks);
    service->networks = networks;
    service->keys_version++;
}

int bh_service_obey(struct bh_service *service, const Bh__NodeOrders *orders)
{
    if (orders->n_targets != service->targets->len)
        return -EPROTO;
    for (size_t i = 0; i < orders->n_keys; i++)
        if (orders->keys[i]->key.len != BH_STORAGESET_KEY_BYTES)
            return -EPROTO;

    service->ordered_ms = bh_now_ms();
    service->node = orders->node;
    for (size_t i = 0; i < orders->n_targets; i++)
        service->target_ids[i] = orders->targets[i];
    replace_keys(service, orders);
    if (orders->networks)
        replace_networks(service, orders->networks);
    if (orders->qos)
        bh_turnstile_obey(service->turnstile, orders->qos);
    if (orders->traffic)
        bh_traffic_obey(service->traffic, orders->traffic);
    return 0;
}

struct bh_incidents *bh_service_incidents(struct bh_service *service)
{
    return &service->incidents;
}

uint64_t bh_service_unordered_ms(const struct bh_service *service)
{
    uint64_t ordered_ms = service->ordered_ms;
    return bh_now_ms() - ordered_ms;
}

struct bh_turnstile *bh_service_turnstile(const struct bh_service *service)
{
    return service->turnstile;
}

struct bh_traffic *bh_service_traffic(const struct bh_service *service)
{
    return service->traffic;
}

_Atomic uint64_t *bh_service_answered_ns(struct bh_service *service, const struct bh_target *target)
{
    guint index = 0;
    g_ptr_array_find(service->targets, target, &index);
    return &service->answered_ns[index];
}

uint64_t bh_service_target_id(const struct bh_service *service, size_t index)
{
    return service->target_ids[index];
}

int bh_service_mint(struct bh_service *service, uint64_t family, enum bh_wire_class class,
                    struct bh_wire_capability *token, uint8_t secret[BH_WIRE_SECRET_BYTES])
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&service->lock);
    const struct key *newest = NULL;
    for (size_t i = 0; i < service->key_count; i++) {
        const struct key *key = &service->keys[i];
        if (key->storageset == family >> 32 && (!newest || key->generation > newest->generation))
            newest = key;
    }
    if (!newest)
        return -ENOKEY;
    bool writes = class == BH_WIRE_COMPACTION;
    *token = (struct bh_wire_capability){
        .family = htole64(family),
        .expires_sec = htole32((uint32_t)time(NULL) + MINTED_LIFE_SEC),
        .volume = htole32(class),
        .key_generation = htole16((uint16_t)newest->generation),
        .rights = htole16(BH_WIRE_MAY_READ | BH_WIRE_MAY_LIST | (writes ? BH_WIRE_MAY_WRITE : 0)),
    };
    bh_capability_secret(token, newest->bytes, secret);
    return 0;
}

uint64_t bh_service_quiet_ms(const struct bh_service *service)
{
    uint64_t seen_ms = service->client_seen_ms;
    return bh_now_ms() - seen_ms;
}

uint32_t bh_service_count(struct bh_service *service, enum bh_service_transport transport,
                          int change)
{
    return atomic_fetch_add(&service->connections[transport], change) + change;
}

void bh_service_doubt(struct bh_service *service)
{
    eventfd_write(service->doubt_fd, 1);
}

int bh_service_doubt_fd(const struct bh_service *service)
{
    return service->doubt_fd;
}

struct bh_wire_hello bh_service_greet(struct bh_service *service, struct bh_session *session)
{
    struct bh_wire_hello hello = {.magic = htole32(BH_WIRE_MAGIC),
                                  .oldest_version = htole16(bh_this_release.data.oldest),
                                  .newest_version = htole16(bh_this_release.data.newest),
                                  .node = htole64(service->node)};
    randombytes_buf(session->nonce, sizeof session->nonce);
    memcpy(hello.nonce, session->nonce, sizeof hello.nonce);
    return hello;
}

/* With the lock. A network that is unknown admits nobody. */
static bool is_on_network(const struct bh_service *service, const struct bh_session *session,
                          uint32_t network)
{
    for (guint i = 0; network && i < service->networks->len; i++) {
        const struct bh_network_plan *plan =
            &g_array_index(service->networks, struct bh_network_plan, i);
        if (plan->id == network)
            return bh_subnet_has(plan->subnet, bh_ip_of(&session->local)) &&
                   bh_subnet_has(plan->subnet, bh_ip_of(&session->remote));
    }
    return network == 0;
}

static bool learn_secret(struct bh_service *service, struct bh_session *session,
                         const struct bh_wire_capability *capability)
{
    if (session->keys_version == service->keys_version &&
        memcmp(&session->capability, capability, sizeof *capability) == 0)
        return true;

    bool found = false;
    g_mutex_lock(&service->lock);
    for (size_t i = 0; !found && i < service->key_count; i++) {
        const struct key *key = &service->keys[i];
        found = key->storageset == le64toh(capability->family) >> 32 &&
                key->generation == le16toh(capability->key_generation);
        if (found) {
            bh_capability_secret(capability, key->bytes, session->secret);
            session->capability = *capability;
            session->parity_shards = key->parity_shards;
            session->on_network = is_on_network(service, session, le32toh(capability->network));
            session->keys_version = service->keys_version;
        }
    }
    g_mutex_unlock(&service->lock);
    return found;
}

int bh_service_admit(struct bh_service *service, struct bh_session *session,
                     const struct bh_wire_request *request, struct bh_target **target)
{
    if (!bh_request_valid(request, ++session->sequence))
        return -EPROTO;
    const struct bh_wire_capability *capability = &request->capability;
    if (!learn_secret(service, session, capability)) {
        bh_service_doubt(service);
        return BH_WIRE_DENIED;
    }
    if (!bh_request_verify(request, session->nonce, session->secret))
        return -EACCES;
    if (le32toh(capability->expires_sec) <= (uint64_t)time(NULL) || !session->on_network)
        return BH_WIRE_DENIED;
    session->authenticated = true;
    if (!bh_request_is_known(request))
        return BH_WIRE_UNSUPPORTED;

    static const uint32_t needed[] = {[BH_WIRE_READ] = BH_WIRE_MAY_READ,
                                      [BH_WIRE_WRITE] = BH_WIRE_MAY_WRITE,
                                      [BH_WIRE_LIST] = BH_WIRE_MAY_LIST};
    if (!(le16toh(capability->rights) & needed[request->op]))
        return BH_WIRE_DENIED;
    if (!(le16toh(capability->rights) & BH_WIRE_MAY_LIST))
        atomic_store_explicit(&service->client_seen_ms, bh_now_ms(), memory_order_relaxed);
    for (size_t i = 0; i < service->targets->len; i++) {
        if (request->target != 0 && service->target_ids[i] == le64toh(request->target)) {
            *target = service->targets->pdata[i];
            return BH_WIRE_OK;
        }
    }
    return BH_WIRE_NO_TARGET;
}
