/*
 * The input steers the requests of three clients to a real family, whose store must never find
 * itself damaged. Fields take values that mean something there, since random ones get nowhere.
 * Making a family is slow, so one serves many inputs; each input starts with new clients.
 */
#include "mds/audit/sender.h"
#include "mds/family/family.h"
#include "mds/family/format.h"
#include "mds/store/files.h"

#include <sodium.h>
#include <sys/stat.h>

#define KINDS (BH__REQUEST__BODY_COMPACT - BH__REQUEST__BODY_ATTACH + 2) /* the last is unknown */
#define PEERS 3
#define INPUTS_PER_FAMILY 200
#define MAX_REQUESTS 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct bh_peer {
    uint64_t client;
    uint64_t sequence;
    uint64_t ranges[2]; /* by Bh__Reserve__Kind */
    uint64_t serial;
};

static struct bh_peer peers[PEERS];
static struct bh_family_setting setting = {.lease_ms = 1000, .client_timeout_ms = 5000};
static struct bh_family *family;
static uint64_t now_ms;
static struct bh_slice input;

static uint8_t terms; /* the input's choice of policy and quota, by bits */

/* The first peer is an admin's, and the others have the credential of their index. */
const struct bh_peer_origin *bh_peer_origin(const struct bh_peer *peer)
{
    static const struct bh_peer_origin origins[PEERS] = {
        {.identity = {.role = BH_ROLE_ADMIN, .name = "admin"}},
        {.identity = {.role = BH_ROLE_MOUNT, .name = "1.1"}},
        {.identity = {.role = BH_ROLE_MOUNT, .name = "1.2"}}};
    return &origins[peer - peers];
}

void bh_audit_post(const Bh__AuditEvent *event)
{
    bh_assert(protobuf_c_message_check(&event->base));
}

struct bh_peer *bh_peer_ref(struct bh_peer *peer)
{
    return peer;
}

void bh_peer_unref(struct bh_peer *peer G_GNUC_UNUSED)
{
}

void bh_peer_close(struct bh_peer *peer G_GNUC_UNUSED)
{
}

void bh_peer_send(struct bh_peer *peer, const Bh__Reply *reply)
{
    bh_assert(reply->error != EIO && protobuf_c_message_check(&reply->base));
    if (reply->client)
        peer->client = reply->client;
    if (reply->range && !reply->usage)
        peer->ranges[reply->range->count == BH_RANGE_CHUNKS] = reply->range->first;
    if (reply->usage && !reply->range)
        peer->sequence++;
    if (reply->recall)
        peer->serial = reply->recall->leases[0]->serial;
}

void bh_peer_request_free(struct bh_peer *peer G_GNUC_UNUSED, Bh__Request *request)
{
    bh__request__free_unpacked(request, NULL);
}

static void mint(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED,
                 uint32_t volume G_GNUC_UNUSED, uint64_t client G_GNUC_UNUSED,
                 bool read_only G_GNUC_UNUSED, uint32_t network G_GNUC_UNUSED, uint8_t token[32],
                 uint8_t secret[32])
{
    memset(token, 0, 32);
    memset(secret, 0, 32);
}

static uint8_t *map(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED,
                    uint64_t epoch G_GNUC_UNUSED, size_t *length)
{
    *length = 0;
    return NULL;
}

static void space(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED, Bh__Usage *usage)
{
    bh_assert(usage->inodes > 0 && usage->used_bytes < INT64_MAX);
}

static bool placed(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED, const Bh__Chunk *chunk)
{
    return chunk->group < 2;
}

static void chunk_died(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED, const Bh__Chunk *chunk)
{
    bh_assert(chunk->id >= BH_RANGE_CHUNKS && chunk->units > 0);
}

static void sweep(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED)
{
}

static uint8_t *policy(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED, uint64_t known_serial,
                       size_t *length)
{
    Bh__Credential first = BH__CREDENTIAL__INIT;
    Bh__Credential second = BH__CREDENTIAL__INIT;
    first.id = 1;
    first.root_squash = terms & 1;
    second.id = 2;
    second.read_only = terms & 2;
    Bh__Policy current = BH__POLICY__INIT;
    current.serial = terms + 1U;
    current.credentials = (Bh__Credential *[]){&first, &second};
    current.n_credentials = terms & 4 ? 1 : 2;
    current.last_credential = terms & 8 ? 1 : 2;
    Bh__VolumePolicy own = BH__VOLUME_POLICY__INIT;
    own.id = first.volume = second.volume = 1;
    own.audit_opens = terms & 16;
    current.volumes = &(Bh__VolumePolicy *){&own};
    current.n_volumes = 1;
    if (known_serial == current.serial)
        return NULL;
    uint8_t *packed = g_malloc(bh__policy__get_packed_size(&current));
    *length = bh__policy__pack(&current, packed);
    return packed;
}

static Bh__Quota quota(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED)
{
    Bh__Quota limits = BH__QUOTA__INIT;
    limits.bytes = terms & 32 ? 8192 : 0;
    limits.tenant_inodes = terms & 64 ? 8 : 0;
    limits.others_inodes = 2;
    return limits;
}

static void charge(void *realm G_GNUC_UNUSED, uint64_t id G_GNUC_UNUSED, uint64_t bytes,
                   uint64_t inodes)
{
    bh_assert(bytes < INT64_MAX && inodes < INT64_MAX);
}

static uint8_t next_byte(void)
{
    if (!input.length)
        return 0;
    input = (struct bh_slice){(const uint8_t *)input.data + 1, input.length - 1};
    return ((const uint8_t *)input.data)[-1];
}

static void put_varint(GByteArray *wire, uint64_t value)
{
    do {
        uint8_t byte = (value & 0x7f) | (value > 0x7f ? 0x80 : 0);
        g_byte_array_append(wire, &byte, 1);
        value >>= 7;
    } while (value);
}

static bool is_named(const ProtobufCFieldDescriptor *field, const char *names)
{
    g_autofree char *word = g_strdup_printf(" %s ", field->name);
    return strstr(names, word);
}

/* A zero byte gives the value that is most likely to be accepted. */
static uint64_t pick_number(const struct bh_peer *peer, const ProtobufCFieldDescriptor *field)
{
    static const uint64_t edges[] = {UINT64_MAX, INT64_MAX, UINT32_MAX, 4096, 256, 128, 64, 8};
    static const uint32_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, 0};
    uint8_t byte = next_byte();
    if (byte >= 0xf8)
        return edges[byte % 8];
    if (is_named(field, " parent new_parent victim "))
        return byte % 8 < 2 ? (byte % 8 == 0) == is_named(field, " parent ")
                            : peers[byte / 8 % PEERS].ranges[0] + byte % 8 - 2;
    if (is_named(field, " ino inos source "))
        return byte == 1 ? BH_ROOT_INO : (byte < 0x80 ? peer : peers)->ranges[0] + byte / 2 % 6;
    if (is_named(field, " id chunk chunks chunks_closed_below "))
        return byte == 1 ? 0 : peer->ranges[1] + byte / 2 % 4;
    if (is_named(field, " type victim_type mode ") && field->type != PROTOBUF_C_TYPE_ENUM)
        return types[byte % 4];
    if (is_named(field, " source_snapshot "))
        return byte < 0xc0 ? 0 : byte % 8;
    if (is_named(field, " sequence "))
        return peer->sequence + 1 + byte;
    if (is_named(field, " serial client "))
        return byte ? byte - 1U : is_named(field, " serial ") ? peer->serial : peer->client;
    if (field->descriptor == &bh__op__kind__descriptor)
        return (byte + 1) % 10;
    if (field->descriptor == &bh__member_request__verb__descriptor)
        return (byte + 1) % 8;
    if (field->type == PROTOBUF_C_TYPE_ENUM)
        return byte % 5;
    return byte + is_named(field, " units data_shards length ");
}

static void put_bytes(GByteArray *wire, const ProtobufCFieldDescriptor *field)
{
    uint8_t byte = next_byte();
    size_t length = byte >= 0xf0 ? (byte - 0xf0) * 40U : is_named(field, " name new_name ");
    if (byte < 0xf0 && is_named(field, " salt instance slots "))
        length = is_named(field, " slots ") ? 3 : 16;
    for (size_t i = 0; i < length; i++)
        g_byte_array_append(wire, &(uint8_t){byte % 4 + i}, 1);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the messages nest */
static void put_field(GByteArray *wire, const struct bh_peer *peer,
                      const ProtobufCFieldDescriptor *field)
{
    if (field->type < PROTOBUF_C_TYPE_STRING) {
        put_varint(wire, field->id << 3);
        put_varint(wire, pick_number(peer, field));
        return;
    }
    g_autoptr(GByteArray) inner = g_byte_array_new();
    const ProtobufCMessageDescriptor *message = field->descriptor;
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        put_bytes(inner, field);
    for (size_t i = 0; field->type == PROTOBUF_C_TYPE_MESSAGE && i < message->n_fields; i++) {
        const ProtobufCFieldDescriptor *member = &message->fields[i];
        int count = 1;
        if (member->label == PROTOBUF_C_LABEL_REPEATED)
            count = (next_byte() + 1) % 4;
        else if (member->type == PROTOBUF_C_TYPE_MESSAGE)
            count = next_byte() != 0xff;
        while (count--)
            put_field(inner, peer, member);
    }
    put_varint(wire, field->id << 3 | 2);
    put_varint(wire, inner->len);
    g_byte_array_append(wire, inner->data, inner->len);
}

static void send_request(struct bh_peer *peer, unsigned kind, uint64_t snapshot)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(&bh__request__descriptor, kind);
    g_autoptr(GByteArray) wire = g_byte_array_new();
    if (field && kind <= BH__REQUEST__BODY_COMPACT) /* later kinds are the realm's */
        put_field(wire, peer, field);
    Bh__Request *request = bh__request__unpack(NULL, wire->len, wire->data);
    bh_assert(request);
    request->id = 1 + now_ms++ % 8;
    request->snapshot = snapshot;
    bh_family_serve(family, peer, request, now_ms);
}

static void send_fixed(struct bh_peer *peer, unsigned kind, const uint8_t *bytes, size_t length)
{
    struct bh_slice saved = input;
    input = (struct bh_slice){bytes, length};
    send_request(peer, kind, 0);
    input = saved;
}

static void open_family(bool create)
{
    Bh__VolumeInfo volume = BH__VOLUME_INFO__INIT;
    volume.family = volume.volume = 1;
    static unsigned made;
    made += create;
    volume.retention_sec = made % 2 == 0; /* every other one is write-once */
    if (family)
        bh_family_close(family);
    struct bh_root root = {.mode = BH_ROOT_USUAL_MODE};
    bh_assert(!create || bh_family_create(&setting, &volume, root, NULL) == 0);
    bh_assert(bh_family_open(&setting, &volume, NULL, now_ms, &family, NULL) == 0);
}

static void clean_up(void)
{
    bh_family_close(family);
    bh_store_pool_free(setting.pool);
    bh_files_remove_tree(setting.directory);
}

static void start_input(void)
{
    static const struct bh_realm_link link = {NULL,  mint,   map,   space,  placed, chunk_died,
                                              sweep, policy, quota, charge, NULL};
    static unsigned inputs;
    if (!family) {
        setting.link = &link;
        setting.pool = bh_store_pool_new(4);
        setting.directory = g_dir_make_tmp("bulkhead-fuzz-XXXXXX", NULL);
        bh_assert(setting.directory && sodium_init() >= 0);
    }
    if (inputs % (INPUTS_PER_FAMILY / 4) == 0)
        open_family(inputs % INPUTS_PER_FAMILY == 0);
    /* After RocksDB has made its statics, so that this runs before they go. */
    if (!inputs++)
        bh_assert(atexit(clean_up) == 0);
    terms = 0;
    for (uint8_t i = 0; i < PEERS; i++) {
        bh_family_peer_closed(family, &peers[i], now_ms);
        peers[i] = (struct bh_peer){0};
        send_fixed(&peers[i], BH__REQUEST__BODY_ATTACH, NULL, 0);
        send_fixed(&peers[i], BH__REQUEST__BODY_JOIN, (uint8_t[]){0, i}, 2);
        send_fixed(&peers[i], BH__REQUEST__BODY_RESERVE, NULL, 0);
        send_fixed(&peers[i], BH__REQUEST__BODY_RESERVE, (uint8_t[]){1}, 1);
    }
    bh_family_end_round(family, now_ms);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    start_input();
    input = (struct bh_slice){data, size};
    for (int i = 0; i < MAX_REQUESTS && input.length; i++) {
        uint8_t control = next_byte();
        struct bh_peer *peer = &peers[control % 4 % PEERS];
        uint8_t kind = next_byte() % (KINDS + 3);
        if (kind == KINDS + 2)
            terms = next_byte();
        else if (kind == KINDS + 1)
            bh_family_peer_closed(family, peer, now_ms);
        else
            send_request(
                peer, kind == KINDS ? BH__REQUEST__BODY_ASK_DEAD : BH__REQUEST__BODY_ATTACH + kind,
                (control & 0x78) == 0x78 ? next_byte() % 8 : 0);
        now_ms += control >= 0xf0 ? setting.lease_ms : 0;
        if (control & 4)
            bh_family_end_round(family, now_ms);
    }
    bh_family_end_round(family, now_ms);
    return 0;
}
