/* Messages from other members, between a replica's other events. No sequence may crash it. */
#include "mds/cluster/formats.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define SELF 1

struct driver {
    const uint8_t *data;
    size_t size;
    struct bh_replica *replica;
    struct bh_assembly assembly;
    uint64_t now_ms;
    struct bh_replica_message sent; /* the last, without its entry */
    bool serving;
    bool stopping;
};

static uint8_t take(struct driver *driver)
{
    if (!driver->size)
        return 0;
    driver->size--;
    return *driver->data++;
}

/* Mostly near `usual`, so that it gets past the first checks. */
static uint64_t take_near(struct driver *driver, uint64_t usual)
{
    uint8_t byte = take(driver);
    return byte >= 250 ? UINT64_MAX - (byte - 250) : byte < 128 ? usual : usual + byte % 8 - 3;
}

static void send_message(void *driver, uint64_t to, const struct bh_replica_message *message)
{
    bh_assert(to != SELF || message->kind == BH_REPLICA_ACK || message->kind == BH_REPLICA_SUPPLY);
    ((struct driver *)driver)->sent = *message;
    ((struct driver *)driver)->sent.entry = NULL;
}

static bool is_alive(void *driver, uint64_t member)
{
    return (((struct driver *)driver)->now_ms >> 12) % 8 != member;
}

static int promise(void *driver, uint64_t epoch G_GNUC_UNUSED)
{
    return take(driver) == UINT8_MAX ? -EIO : 0;
}

static int append(void *driver, uint64_t epoch, GBytes *entry)
{
    bh_assert(entry && !((struct driver *)driver)->serving);
    return promise(driver, epoch);
}

static void swap(void *driver G_GNUC_UNUSED, const struct bh_roster *old,
                 const struct bh_roster *proposed)
{
    bh_assert(bh_roster_newer(proposed, old) && bh_members_have(&proposed->in_sync, SELF));
}

static void copy(void *driver G_GNUC_UNUSED, uint64_t to,
                 const struct bh_replica_offer *offer G_GNUC_UNUSED)
{
    bh_assert(to != SELF);
}

static void serve(void *driver, uint64_t epoch G_GNUC_UNUSED)
{
    bh_assert(!((struct driver *)driver)->serving);
    ((struct driver *)driver)->serving = true;
}

static void stop(void *driver)
{
    bh_assert(((struct driver *)driver)->serving && !((struct driver *)driver)->stopping);
    ((struct driver *)driver)->stopping = true;
}

static void receive(struct driver *driver, const Bh__Replicate *wire)
{
    struct bh_replica_message message;
    if (bh_replicate_take(wire, &driver->assembly, &message)) {
        bh_replica_receive(driver->replica, wire->from, &message, driver->now_ms);
        g_bytes_unref(message.entry);
    }
}

static void receive_made(struct driver *driver)
{
    struct bh_replica_state state = bh_replica_state(driver->replica);
    Bh__Roster roster;
    Bh__Replicate wire;
    bh_replicate_fill(&(struct bh_replica_message){.roster = state.roster}, &roster, &wire);
    uint8_t flags = take(driver);
    wire.kind = flags % 8;
    wire.has_copy = !(flags & 8);
    wire.gap = flags & 16;
    wire.has_entry = flags & 32;
    wire.from = take_near(driver, 2);
    wire.epoch = take_near(driver, state.roster.epoch);
    wire.serial = take_near(driver, driver->sent.serial);
    wire.stamp_ms = take_near(driver, driver->now_ms);
    wire.index = take_near(driver, state.last.index);
    wire.index_epoch = take_near(driver, state.last.epoch);
    wire.released_index = take_near(driver, state.last.index);
    wire.entry_epoch = wire.epoch;
    wire.entry_bytes = take_near(driver, 4);
    wire.part_offset = take_near(driver, 0);
    wire.part = (ProtobufCBinaryData){take_near(driver, 4) % 8, (uint8_t *)"abcdefgh"};
    uint64_t ids[2 * BH_MEMBERS_MAX];
    if (flags & 64) {
        roster.epoch = take_near(driver, roster.epoch);
        roster.change++;
        roster.primary = take_near(driver, SELF);
        roster.n_in_sync = take(driver) % G_N_ELEMENTS(ids);
        for (size_t i = 0; i < roster.n_in_sync; i++)
            ids[i] = take_near(driver, i + 1);
        roster.in_sync = ids;
    }
    receive(driver, &wire);
}

static void happen(struct driver *driver, uint8_t event)
{
    g_autoptr(GBytes) entry = g_bytes_new_static("entry", 5);
    if (event == 1) {
        driver->now_ms += take(driver) * 30U;
    } else if (event == 2) {
        bh_replica_swapped(driver->replica, driver->now_ms);
    } else if (event == 3) {
        bh_replica_copied(driver->replica, take_near(driver, 3), driver->now_ms);
    } else if (event == 4 && driver->serving) {
        bh_replica_written(driver->replica, entry);
        bh_replica_want(driver->replica, driver->now_ms);
    } else if (event == 5 && driver->stopping) {
        driver->serving = driver->stopping = false;
        bh_replica_stopped(driver->replica);
    } else {
        receive_made(driver);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct bh_replica_io io = {send_message, is_alive, promise, append,
                                            swap,         copy,     serve,   stop};
    struct driver driver = {.data = data, .size = size, .now_ms = 1000};
    driver.replica = bh_replica_new(SELF, &io, &driver, (struct bh_replica_tuning){3000, 300}, 0);
    struct bh_tail tail;
    bh_tail_init(&tail, (struct bh_position){5, 1});
    bh_replica_opened(driver.replica, 1, &tail);
    bh_replica_observe(driver.replica, &(struct bh_roster){2, 0, 1 + size % 2, {2, {SELF, 2}}});
    bh_replica_wish(driver.replica, &(struct bh_members){3, {SELF, 2, 3}}, size % 4);

    Bh__Replicate *wire = bh__replicate__unpack(NULL, size, data);
    if (wire)
        receive(&driver, wire);
    bh__replicate__free_unpacked(wire, NULL);
    while (driver.size) {
        bh_assert(bh_replica_step(driver.replica, driver.now_ms) > driver.now_ms);
        happen(&driver, take(&driver) % 8);
    }
    bh_assembly_clear(&driver.assembly);
    bh_replica_free(driver.replica);
    return 0;
}
