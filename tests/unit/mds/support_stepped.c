#include "tests/unit/mds/support_stepped.h"

#include "mds/family/clients.h"
#include "mds/family/pins.h"
#include "mds/family/shares.h"

#include <inttypes.h>

#define MAX_ROUNDS 100000

struct stepped stepped;
static struct bh_family_setting setting;
static struct bh_peer admin;
static Bh__Reply *last_reply;

static bool placed(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED, const Bh__Chunk *chunk)
{
    return chunk->group == 1;
}

static void chunk_died(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                       const Bh__Chunk *chunk)
{
    REQUIRE(chunk->group == 1 && !chunk->stored_as);
    g_array_append_val(stepped.died, chunk->id);
}

static void ignore_hint(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
}

static uint8_t *no_news(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                        uint64_t known G_GNUC_UNUSED, size_t *length)
{
    *length = 0;
    return NULL;
}

static Bh__Quota no_quota(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED)
{
    return (Bh__Quota)BH__QUOTA__INIT;
}

static void ignore_charge(void *realm G_GNUC_UNUSED, uint64_t family G_GNUC_UNUSED,
                          uint64_t bytes G_GNUC_UNUSED, uint64_t inodes G_GNUC_UNUSED)
{
}

static void free_message(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

static void open_family(bool create)
{
    Bh__VolumeInfo *volume =
        RIG_MESSAGE(VolumeInfo, volume_info, .family = RIG_FAMILY, .volume = RIG_VOLUME);
    struct bh_error error = {0};
    struct bh_root root = {.mode = BH_ROOT_USUAL_MODE};
    int result = create ? bh_family_create(&setting, volume, root, &error) : 0;
    if (!result)
        result = bh_family_open(&setting, volume, NULL, stepped.now_ms, &stepped.family, &error);
    ck_assert_msg(result == 0, "%s", error.text);
    admin.closed = false;
    stepped_send(BH__REQUEST__BODY_ATTACH, RIG_MESSAGE(Attach, attach, .volume_id = RIG_VOLUME));
    ck_assert_uint_eq(stepped_await()->error, 0);
}

void stepped_start(void)
{
    static const struct bh_realm_link link = {.map = no_news,
                                              .placed = placed,
                                              .chunk_died = chunk_died,
                                              .sweep = ignore_hint,
                                              .policy = no_news,
                                              .quota = no_quota,
                                              .charge = ignore_charge,
                                              .untidy = ignore_hint};
    setting = (struct bh_family_setting){.pool = bh_store_pool_new(64),
                                         .link = &stepped.link,
                                         .directory = scratch_path("mds"),
                                         .lease_ms = INT32_MAX,
                                         .client_timeout_ms = INT32_MAX};
    REQUIRE(g_mkdir_with_parents(setting.directory, 0700) == 0);
    stepped = (struct stepped){
        .now_ms = 1, .link = link, .died = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    admin = (struct bh_peer){.origin.identity.role = BH_ROLE_ADMIN,
                             .arrived = g_async_queue_new_full(free_message)};
    rig.audited = g_async_queue_new_full(free_message);
    open_family(true);
}

void stepped_stop(void)
{
    bh_family_close(stepped.family);
    bh_store_pool_free(setting.pool);
    g_clear_pointer(&last_reply, free_message);
    g_array_unref(stepped.died);
    g_async_queue_unref(admin.arrived);
    g_async_queue_unref(rig.audited);
}

void stepped_crash(void)
{
    g_autofree char *name = g_strdup_printf("mds-%" PRIu64, stepped.now_ms);
    const char *copy = scratch_path(name);
    scratch_copy(setting.directory, copy);
    guint hints = stepped.died->len;
    bh_family_close(stepped.family);
    g_array_set_size(stepped.died, hints);
    setting.directory = copy;
    open_family(false);
}

void stepped_round(void)
{
    stepped.now_ms += STEPPED_ROUND_MS;
    stepped.family->touched = true;
    bh_family_end_round(stepped.family, stepped.now_ms);
}

int stepped_settle(void)
{
    int rounds = 0;
    do {
        REQUIRE(++rounds < MAX_ROUNDS && !bh_store_failure(stepped.family->store));
        stepped_round();
    } while (bh_shares_settling(stepped.family) || stepped.family->upkeep->record.releasing);
    return rounds;
}

struct bh_member *stepped_head(void)
{
    return bh_kin_of_volume(stepped.family, RIG_VOLUME, 0);
}

struct bh_member *stepped_snapshot(struct bh_member *head)
{
    g_autofree char *name = g_strdup_printf("s%" PRIu64, stepped.family->record.next_member);
    struct bh_member *snapshot = bh_kin_take_snapshot(stepped.family, head, name, false);
    REQUIRE(snapshot);
    return snapshot;
}

struct bh_tenant_client *stepped_writer(struct bh_member *head)
{
    if (head->clients.length)
        return g_queue_peek_head(&head->clients);
    uint8_t instance[16] = {0};
    struct bh_tenant_client *client = bh_clients_add(
        stepped.family, head,
        RIG_MESSAGE(Join, join, .instance = {sizeof instance, instance}, .host = "host",
                    .mount_point = "", .address = "", .volume = head->branch->id));
    REQUIRE(!bh_clients_reserve(stepped.family, client, BH__RESERVE__KIND__CHUNKS,
                                &(struct bh_id_range){0}));
    bh_family_commit(stepped.family);
    return client;
}

void stepped_end_clients(struct bh_member *member)
{
    while (member->clients.length)
        bh_clients_end(stepped.family, g_queue_peek_head(&member->clients), NULL);
}

void stepped_dismiss(struct bh_member *member)
{
    stepped_end_clients(member);
    bh_kin_dismiss(stepped.family, member);
    bh_family_commit(stepped.family);
}

void stepped_send(Bh__Request__BodyCase kind, void *body)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.id = ++admin.last_request;
    request.body_case = kind;
    request.attach = body; /* any member of the union will do */
    bh_family_serve(stepped.family, bh_peer_ref(&admin), rig_copy_message(&request.base),
                    stepped.now_ms);
}

Bh__Reply *stepped_reply(void)
{
    Bh__Reply *reply = g_async_queue_try_pop(admin.arrived);
    if (reply) {
        g_clear_pointer(&last_reply, free_message);
        last_reply = reply;
    }
    return reply;
}

Bh__Reply *stepped_await(void)
{
    Bh__Reply *reply;
    for (int rounds = 0; !(reply = stepped_reply()); rounds++) {
        REQUIRE(rounds < MAX_ROUNDS);
        stepped_round();
    }
    return reply;
}
