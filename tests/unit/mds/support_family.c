#include "tests/unit/mds/support_family.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/stat.h>

#define PATIENCE_US (60 * G_USEC_PER_SEC)

struct rig rig;
static struct bh_families_options options;
static GPtrArray *peers;
static GPtrArray *replies;
static GPtrArray *memory;
static struct bh_peer *admin;
static GMutex realm_lock;
static Bh__Policy *current_policy; /* realm_lock */
static Bh__Quota current_quota;    /* realm_lock */

#define KEEP(message) keep(g_memdup2((message), sizeof *(message)))

static void *keep(void *allocation)
{
    g_ptr_array_add(memory, allocation);
    return allocation;
}

void *rig_copy_message(const ProtobufCMessage *message)
{
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    return protobuf_c_message_unpack(message->descriptor, NULL,
                                     protobuf_c_message_pack(message, packed), packed);
}

static void free_message(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

static void mint(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                 uint32_t volume G_GNUC_UNUSED, uint64_t client, bool read_only, uint32_t network,
                 uint8_t token[32], uint8_t secret[32])
{
    g_usleep(atomic_exchange(&rig.stall_ms, 0) * 1000UL);
    memset(token, (int)client, 32);
    memset(secret, read_only, 32);
    secret[31] = (uint8_t)network;
}

static uint8_t *map(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, uint64_t known_epoch,
                    size_t *length)
{
    Bh__StorageMap *current = RIG_MESSAGE(StorageMap, storage_map, .epoch = 5);
    if (known_epoch == current->epoch)
        return NULL;
    uint8_t *packed = g_malloc(bh__storage_map__get_packed_size(current));
    *length = bh__storage_map__pack(current, packed);
    return packed;
}

static void space(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, Bh__Usage *usage)
{
    usage->capacity_bytes = usage->free_bytes = 1 << 30;
}

static bool placed(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, const Bh__Chunk *chunk)
{
    return chunk->group == 1;
}

static void chunk_died(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                       const Bh__Chunk *chunk)
{
    bh_assert(chunk->group == 1 && chunk->slots.len == 3);
    g_async_queue_push(rig.died, GSIZE_TO_POINTER(chunk->id));
}

static void sweep(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
    rig.sweeps++;
}

static uint8_t *policy(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                       uint64_t known_serial, size_t *length)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&realm_lock);
    if (known_serial == current_policy->serial)
        return NULL;
    uint8_t *packed = g_malloc(bh__policy__get_packed_size(current_policy));
    *length = bh__policy__pack(current_policy, packed);
    return packed;
}

static Bh__Quota quota(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&realm_lock);
    return current_quota;
}

static void charge(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, uint64_t bytes,
                   uint64_t inodes)
{
    rig.charged_bytes = bytes;
    rig.charged_inodes = inodes;
}

void rig_set_policy(Bh__Policy *policy)
{
    static uint64_t serial;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&realm_lock);
    policy->serial = ++serial;
    policy->tenant = "acme";
    Bh__VolumePolicy own = BH__VOLUME_POLICY__INIT;
    own.id = RIG_VOLUME;
    own.name = "data";
    Bh__VolumePolicy *first = &own;
    Bh__Policy whole = *policy;
    if (!whole.n_volumes) {
        whole.volumes = &first;
        whole.n_volumes = 1;
    }
    current_policy = rig_copy_message(&whole.base);
    g_ptr_array_add(replies, current_policy);
}

void rig_set_quota(const Bh__Quota *quota)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&realm_lock);
    current_quota = *quota;
}

Bh__AuditEvent *rig_audited(const char *action)
{
    for (;;) {
        Bh__AuditEvent *event = g_async_queue_timeout_pop(rig.audited, PATIENCE_US);
        REQUIRE(event);
        g_ptr_array_add(replies, event);
        if (g_str_equal(event->action, action))
            return event;
    }
}

static void free_peer(void *pointer)
{
    struct bh_peer *peer = pointer;
    ck_assert_int_eq(peer->references, 0);
    g_async_queue_unref(peer->arrived);
    g_queue_clear(&peer->skipped);
    g_free(peer);
}

static void start_families(bool create)
{
    static const struct bh_realm_link link = {NULL,  mint,   map,   space,  placed, chunk_died,
                                              sweep, policy, quota, charge, NULL};
    Bh__VolumeInfo *volume =
        RIG_MESSAGE(VolumeInfo, volume_info, .family = RIG_FAMILY, .volume = RIG_VOLUME,
                    .key_reference = "file:key", .retention_sec = create ? rig.retention_sec : 0);
    struct bh_error error = {0};
    ck_assert_int_eq(bh_families_start(&options, &link, &rig.families, &error), 0);
    struct bh_root root = {.uid = 10, .gid = 20, .mode = BH_ROOT_USUAL_MODE};
    int result = create ? bh_families_create(rig.families, volume, root, &error)
                        : bh_families_load(rig.families, volume, &error);
    ck_assert_msg(result == 0, "%s", error.text);
    admin = rig_attach();
}

void rig_start(uint32_t lease_ms, uint32_t client_timeout_ms)
{
    options = (struct bh_families_options){scratch_path("mds"), 2, lease_ms, client_timeout_ms,
                                           rig.station};
    peers = g_ptr_array_new_with_free_func(free_peer);
    replies = g_ptr_array_new_with_free_func(free_message);
    memory = g_ptr_array_new_with_free_func(g_free);
    rig.died = g_async_queue_new();
    rig.sweeps = 0;
    rig.audited = g_async_queue_new_full(free_message);
    rig_set_policy(RIG_MESSAGE(Policy, policy));
    rig_set_quota(RIG_MESSAGE(Quota, quota));
    start_families(true);
}

void rig_crash(uint32_t lease_ms)
{
    char *copy = keep(g_strconcat(options.directory, "+", NULL));
    scratch_copy(options.directory, copy);
    bh_families_stop(rig.families);
    options.directory = copy;
    options.lease_ms = lease_ms;
    start_families(false);
}

void rig_stop(void)
{
    bh_families_stop(rig.families);
    g_clear_pointer(&peers, g_ptr_array_unref);
    g_clear_pointer(&replies, g_ptr_array_unref);
    g_clear_pointer(&memory, g_ptr_array_unref);
    g_async_queue_unref(rig.died);
    g_async_queue_unref(rig.audited);
}

uint64_t rig_send(struct bh_peer *peer, Bh__Request__BodyCase kind, void *body)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.id = ++peer->last_request;
    request.body_case = kind;
    request.attach = body; /* any member of the union will do */
    bh_families_submit(rig.families, RIG_FAMILY, peer, rig_copy_message(&request.base));
    return request.id;
}

static GList *find_skipped(const struct bh_peer *peer, uint64_t id)
{
    GList *link = peer->skipped.head;
    while (link && ((Bh__Reply *)link->data)->id != id)
        link = link->next;
    return link;
}

Bh__Reply *rig_reply(struct bh_peer *peer, uint64_t id)
{
    GList *link;
    while (!(link = find_skipped(peer, id))) {
        Bh__Reply *reply = g_async_queue_timeout_pop(peer->arrived, PATIENCE_US);
        REQUIRE(reply);
        g_ptr_array_add(replies, reply);
        g_queue_push_tail(&peer->skipped, reply);
    }
    Bh__Reply *reply = link->data;
    g_queue_delete_link(&peer->skipped, link);
    return reply;
}

bool rig_has_reply(struct bh_peer *peer, uint64_t id)
{
    RIG_CALL(peer, LIST_CLIENTS, ListClients, list_clients);
    return find_skipped(peer, id);
}

struct bh_peer *rig_connect(uint64_t credential, const char *address)
{
    struct bh_peer *peer = g_new0(struct bh_peer, 1);
    peer->arrived = g_async_queue_new_full(free_message);
    g_ptr_array_add(peers, peer);
    struct bh_identity *identity = &peer->origin.identity;
    identity->role = credential ? BH_ROLE_MOUNT : BH_ROLE_ADMIN;
    g_snprintf(identity->name, sizeof identity->name, "%" PRIu64 ".%" PRIu64, (uint64_t)RIG_FAMILY,
               credential);
    struct sockaddr_in end = {.sin_family = AF_INET};
    ck_assert_int_eq(inet_pton(AF_INET, address, &end.sin_addr), 1);
    memcpy(&peer->origin.remote, &end, sizeof end);
    ((uint8_t *)&end.sin_addr)[3] = 1;
    memcpy(&peer->origin.local, &end, sizeof end);
    return peer;
}

struct bh_peer *rig_attach(void)
{
    return rig_attach_to(RIG_VOLUME, "");
}

struct bh_peer *rig_attach_to(uint64_t volume, const char *snapshot)
{
    struct bh_peer *peer = rig_connect(0, "127.0.0.1");
    ck_assert_uint_eq(
        RIG_CALL(peer, ATTACH, Attach, attach, .volume_id = volume, .snapshot = (char *)snapshot)
            ->error,
        0);
    return peer;
}

void rig_disconnect(struct bh_peer *peer)
{
    bh_families_peer_closed(rig.families, RIG_FAMILY, peer);
}

Bh__Reply *rig_try_join(struct bh_peer *peer, uint64_t client, uint8_t instance)
{
    uint8_t bytes[16] = {instance};
    Bh__Reply *reply = RIG_CALL(peer, JOIN, Join, join, .client = client, .host = "host",
                                .instance = {sizeof bytes, bytes}, .read_only = instance == 'r');
    peer->client = reply->client;
    peer->instance = instance;
    return reply;
}

struct bh_peer *rig_join(uint8_t instance)
{
    struct bh_peer *peer = rig_attach();
    ck_assert_uint_eq(rig_try_join(peer, 0, instance)->error, 0);
    return peer;
}

struct bh_peer *rig_resume(const struct bh_peer *old)
{
    struct bh_peer *peer = rig_attach();
    ck_assert_uint_eq(rig_try_join(peer, old->client, old->instance)->error, 0);
    peer->sequence = old->sequence;
    return peer;
}

ProtobufCBinaryData rig_name(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), keep(g_strdup(text))};
}

Bh__Op *rig_create_op(uint64_t parent, const char *name, uint64_t ino, uint32_t type)
{
    Bh__Attr *attr = KEEP(RIG_MESSAGE(Attr, attr, .mode = type | 0644));
    return KEEP(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__CREATE, .parent = parent,
                            .name = rig_name(name), .ino = ino, .attr = attr));
}

Bh__Op *rig_remove_op(const char *name, uint64_t ino)
{
    return KEEP(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__REMOVE, .parent = BH_ROOT_INO,
                            .name = rig_name(name), .ino = ino, .type = S_IFREG));
}

Bh__Op *rig_write_op(uint64_t ino, uint64_t offset, uint64_t chunk)
{
    Bh__Extent *extent = KEEP(RIG_MESSAGE(Extent, extent, .offset = offset, .length = 10,
                                          .chunk = chunk, .salt = rig_name("0123456789abcdef")));
    return KEEP(RIG_MESSAGE(Op, op, .kind = BH__OP__KIND__WRITE, .ino = ino, .extent = extent));
}

Bh__Chunk *rig_chunk(uint64_t id)
{
    return KEEP(RIG_MESSAGE(Chunk, chunk, .id = id, .group = 1, .units = 1, .data_shards = 1,
                            .slots = rig_name("\1\2\3")));
}

uint64_t rig_reserve(struct bh_peer *peer, Bh__Reserve__Kind kind)
{
    Bh__Reply *reply = RIG_CALL(peer, RESERVE, Reserve, reserve, .kind = kind);
    ck_assert_uint_eq(reply->error, 0);
    ck_assert_uint_eq(reply->range->count, kind == BH__RESERVE__KIND__CHUNKS ? 1 << 20 : 65536);
    return reply->range->first;
}

uint64_t rig_send_mutate(struct bh_peer *peer, uint64_t sequence, Bh__Op *op)
{
    return RIG_SEND(peer, MUTATE, Mutate, mutate, .sequence = sequence, .op = op);
}

uint32_t rig_commit(struct bh_peer *peer, Bh__Op **ops, size_t count, uint64_t closed_below)
{
    g_autoptr(GPtrArray) chunks = g_ptr_array_new();
    for (size_t i = 0; i < count; i++) {
        if (ops[i]->extent)
            g_ptr_array_add(chunks, rig_chunk(ops[i]->extent->chunk));
    }
    return RIG_CALL(peer, COMMIT, Commit, commit, .sequence = ++peer->sequence, .n_ops = count,
                    .ops = ops, .n_chunks = chunks->len, .chunks = (Bh__Chunk **)chunks->pdata,
                    .chunks_closed_below = closed_below)
        ->error;
}

Bh__InodeState *rig_make_file(struct bh_peer *peer, const char *name)
{
    uint64_t ino = rig_reserve(peer, BH__RESERVE__KIND__INODES);
    Bh__Reply *reply =
        rig_reply(peer, rig_send_mutate(peer, ino, rig_create_op(BH_ROOT_INO, name, ino, S_IFREG)));
    ck_assert_uint_eq(reply->error, 0);
    ck_assert_uint_eq(reply->view->n_inodes, 2);
    Bh__InodeState *file = reply->view->inodes[1];
    ck_assert(file->attr->ino == ino && file->mode == BH__LEASE_MODE__EXCLUSIVE);
    return file;
}

void rig_release(struct bh_peer *peer, uint64_t ino, uint64_t serial, bool open)
{
    Bh__Lease *lease = RIG_MESSAGE(Lease, lease, .ino = ino, .serial = serial, .open = open);
    RIG_SEND(peer, RELEASE, Release, release, .n_leases = 1, .leases = &lease);
}

uint32_t rig_reassert(struct bh_peer *peer, Bh__Lease *lease, Bh__Lock *lock)
{
    return RIG_CALL(peer, REASSERT, Reassert, reassert, .n_leases = !!lease, .leases = &lease,
                    .n_locks = !!lock, .locks = &lock, .last = true)
        ->error;
}

int rig_is_dead(uint64_t chunk)
{
    Bh__ChunkList *list =
        RIG_MESSAGE(ChunkList, chunk_list, .family = RIG_FAMILY, .n_chunks = 1, .chunks = &chunk);
    Bh__Reply *reply = RIG_CALL(admin, ASK_DEAD, AskDead, ask_dead, .list = list);
    return reply->error ? -(int)reply->error : (int)reply->dead_chunks->n_chunks;
}

uint64_t rig_next_death(void)
{
    return GPOINTER_TO_SIZE(g_async_queue_timeout_pop(rig.died, PATIENCE_US));
}
