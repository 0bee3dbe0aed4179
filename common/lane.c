#include "common/lane.h"

#include "common/address.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/spin.h"

#include <endian.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define MAX_IDLE_LINKS 128
#define BUSY_NODE_PATIENCE 4 /* times hedge_ms, for a node that is answering other lanes */
#define HEDGE_PACES 8        /* a read is late after this many times what the median node takes */
#define HEDGE_RANGE 10       /* but never before this fraction of timing->hedge_ms */
#define PACE_SAMPLES 32
#define SHORTAGE_REPORT_GAP_MS 10000

/* The lane's way to one node. */
struct path {
    struct bh_fleet_node *node; /* the map holds the reference */
    struct bh_link *link;
    uint32_t detours;  /* links in a row that failed and left another way to try */
    bool listed;       /* in lane->busy */
    uint32_t pending;  /* transfers on the link */
    uint64_t alive_ms; /* lane->waited_ms at the last sign of life */
    uint64_t began_ms; /* the same, when the node could begin on its next reply */
    uint64_t held_ms;  /* the same, when QoS last explained the wait */
};

struct bh_lane {
    const struct bh_fleet_timing *timing;
    struct bh_throttle *throttle;
    uint32_t slot;
    uint64_t generation;
    struct bh_fleet_map *map;
    struct bh_fleet_capability capability;
    struct path *paths; /* one for each member of the map */
    size_t link_count;
    size_t next_to_close;
    GPtrArray *busy; /* the paths with pending transfers, and some that have just had them */
    GArray *polled;  /* a struct pollfd for each of those */
    GQueue done;

    uint64_t now_ms;
    uint64_t waited_ms; /* a clock that stands still while this process does not run */
    uint64_t cancel_asked_ms;
    bool reading; /* this call's transfers are reads */
    uint32_t hedge_ms;
    uint64_t hedge_set_ms;
    struct bh_spin spins[2]; /* for writes and for reads */
    bool spinning;
};

struct bh_lane *bh_lane_new(const struct bh_fleet_timing *timing, struct bh_throttle *throttle,
                            uint32_t slot)
{
    struct bh_lane *lane = g_new0(struct bh_lane, 1);
    lane->timing = timing;
    lane->throttle = throttle;
    lane->slot = slot;
    lane->busy = g_ptr_array_new();
    lane->polled = g_array_new(false, false, sizeof(struct pollfd));
    return lane;
}

static void close_link(struct bh_lane *lane, struct path *path, GQueue *unanswered)
{
    if (!path->link)
        return;
    path->link->transport->close(path->link, unanswered);
    path->link = NULL;

    path->pending = 0;
    lane->link_count--;
}

static void fail_transfers(struct bh_lane *lane, GQueue *transfers, int code)
{
    for (struct bh_transfer *transfer; (transfer = bh_transfer_pop(transfers));) {
        transfer->result = code;
        g_queue_push_tail_link(&lane->done, &transfer->entry);
    }
}

static void drop_link(struct bh_lane *lane, struct path *path, int code)
{
    GQueue unanswered = G_QUEUE_INIT;
    close_link(lane, path, &unanswered);
    fail_transfers(lane, &unanswered, code);
}

/* `map` may be NULL, which closes everything. */
static void change_map(struct bh_lane *lane, struct bh_fleet_map *map)
{
    struct path *paths = map ? g_new0(struct path, map->member_count) : NULL;
    for (size_t i = 0; map && i < map->member_count; i++)
        paths[i].node = map->members[i].node;

    for (size_t i = 0; lane->map && i < lane->map->member_count; i++) {
        const struct bh_fleet_member *member =
            map ? bh_fleet_map_member(map, lane->map->members[i].id) : NULL;
        if (member && member->node == lane->paths[i].node)
            paths[member - map->members] = lane->paths[i];
        else
            drop_link(lane, &lane->paths[i], -ECANCELED);
    }
    g_free(lane->paths);
    lane->paths = paths;
    bh_fleet_map_unref(lane->map);
    lane->map = map;
}

void bh_lane_free(struct bh_lane *lane)
{
    change_map(lane, NULL);
    g_ptr_array_unref(lane->busy);
    g_array_unref(lane->polled);
    sodium_memzero(&lane->capability, sizeof(lane->capability));
    g_free(lane);
}

static int compare_paces(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

/* By the median, so that load on all the nodes lengthens it, and a few slow ones do not. */
static void adapt_hedge(struct bh_lane *lane)
{
    if (lane->hedge_set_ms && lane->now_ms < lane->hedge_set_ms + BH_CANCEL_INTERVAL_MS / 4)
        return;
    uint32_t paces[PACE_SAMPLES];
    size_t count = 0;
    for (size_t i = 0; i < lane->map->member_count && count < PACE_SAMPLES; i++) {
        paces[count] = bh_fleet_node_pace_ms(lane->paths[i].node, lane->now_ms);
        count += paces[count] != UINT32_MAX;
    }
    qsort(paces, count, sizeof(*paces), compare_paces);
    uint64_t most_ms = lane->timing->hedge_ms;
    uint64_t wanted_ms = count > 2 ? (uint64_t)HEDGE_PACES * paces[count / 2] : most_ms;
    lane->hedge_ms = (uint32_t)CLAMP(wanted_ms, MAX(most_ms / HEDGE_RANGE, 1), most_ms);
    lane->hedge_set_ms = count > 2 ? lane->now_ms : 0;
}

uint32_t bh_lane_slot(const struct bh_lane *lane)
{
    return lane->slot;
}

uint64_t bh_lane_generation(const struct bh_lane *lane)
{
    return lane->generation;
}

void bh_lane_update(struct bh_lane *lane, uint64_t generation, struct bh_fleet_map *map,
                    const struct bh_fleet_capability *capability)
{
    if (map == lane->map)
        bh_fleet_map_unref(map);
    else
        change_map(lane, map);
    lane->capability = *capability;
    lane->generation = generation;
}

void bh_lane_begin(struct bh_lane *lane)
{
    lane->now_ms = lane->cancel_asked_ms = bh_now_ms();
    adapt_hedge(lane);
}

struct bh_fleet_map *bh_lane_map(const struct bh_lane *lane)
{
    return lane->map;
}

/*
 * A notice on any lane counts, since this link's own may be a moment away. But a link that then
 * gets none is in trouble of its own, whatever the others hear.
 */
static bool is_held(const struct bh_lane *lane, const struct path *path)
{
    return path->pending && bh_fleet_node_is_holding(path->node, lane->now_ms) &&
           lane->waited_ms - path->alive_ms < BH_WIRE_HELD_MS;
}

bool bh_lane_held(const struct bh_lane *lane, const struct bh_fleet_target *target)
{
    return is_held(lane, &lane->paths[target->member]);
}

static uint64_t unexplained_ms(const struct bh_lane *lane, const struct path *path)
{
    return lane->waited_ms - MAX(path->alive_ms, path->held_ms);
}

/* Hedging against a node that is merely loaded would only add to the load. */
static bool is_stalled(const struct bh_lane *lane, const struct path *path)
{
    uint64_t hedge_ms = lane->reading ? lane->hedge_ms : lane->timing->hedge_ms;
    uint64_t silent_ms = unexplained_ms(lane, path);
    return path->pending && silent_ms >= hedge_ms &&
           (silent_ms >= BUSY_NODE_PATIENCE * hedge_ms ||
            bh_fleet_node_unheard_ms(path->node, lane->now_ms) >= hedge_ms);
}

bool bh_lane_stalled(const struct bh_lane *lane, const struct bh_fleet_target *target)
{
    return is_stalled(lane, &lane->paths[target->member]);
}

bool bh_lane_lagging(const struct bh_lane *lane, const struct bh_fleet_target *target)
{
    uint32_t pace_ms = bh_fleet_node_pace_ms(lane->paths[target->member].node, lane->now_ms);
    return pace_ms != UINT32_MAX && pace_ms >= lane->hedge_ms;
}

uint64_t bh_lane_silent_ms(const struct bh_lane *lane, const struct bh_fleet_target *target)
{
    const struct path *path = &lane->paths[target->member];
    return path->pending
               ? MIN(unexplained_ms(lane, path), bh_fleet_node_unheard_ms(path->node, lane->now_ms))
               : 0;
}

static void doubt(const struct path *path)
{
    if (path->link)
        bh_dialer_doubt(bh_fleet_node_dialer(path->node), path->link);
}

void bh_lane_give_up(struct bh_lane *lane, const struct bh_fleet_target *target)
{
    struct path *path = &lane->paths[target->member];
    /* This was cheap to find, so the node is probed as soon as one that hung up. */
    bh_fleet_node_failed(path->node, -EAGAIN, "it does not answer", lane->now_ms);
    doubt(path);
    drop_link(lane, path, -ETIMEDOUT);
}

static void abandon(struct bh_lane *lane, struct path *path)
{
    if (is_stalled(lane, path)) {
        bh_fleet_node_stalled(path->node, lane->now_ms);
        doubt(path);
    }
    if (path->pending)
        drop_link(lane, path, -ECANCELED);
}

void bh_lane_abandon(struct bh_lane *lane, const struct bh_fleet_target *target)
{
    abandon(lane, &lane->paths[target->member]);
}

void bh_lane_end(struct bh_lane *lane)
{
    for (size_t i = 0; i < lane->busy->len; i++) {
        struct path *path = lane->busy->pdata[i];
        abandon(lane, path);
        path->listed = false;
    }
    g_ptr_array_set_size(lane->busy, 0);
    while (lane->link_count > MAX_IDLE_LINKS)
        drop_link(lane, &lane->paths[lane->next_to_close++ % lane->map->member_count], -ECANCELED);
    g_queue_init(&lane->done);
}

void bh_request_describe(struct bh_wire_request *request, enum bh_wire_op op,
                         const struct bh_wire_capability *token, uint64_t map_epoch,
                         const struct bh_geometry *geometry, uint32_t shard)
{
    *request = (struct bh_wire_request){
        .magic = htole32(BH_WIRE_MAGIC),
        .version = htole16(BH_WIRE_VERSION),
        .op = (uint8_t)op,
        .capability = *token,
        .chunk = htole64(geometry->chunk),
        .map_epoch = htole64(map_epoch),
        .group = htole32(geometry->group),
        .chunk_units = htole32(geometry->units),
        .shard = (uint8_t)shard,
        .data_shards = geometry->data_shards,
        .parity_shards = geometry->parity_shards,
    };
    memcpy(request->slots, geometry->slots,
           (size_t)geometry->data_shards + geometry->parity_shards);
}

void bh_lane_prepare(const struct bh_lane *lane, struct bh_transfer *transfer, enum bh_wire_op op,
                     const struct bh_geometry *geometry, uint32_t shard, uint32_t first_unit,
                     uint32_t unit_count, void *units)
{
    bh_assert(unit_count && unit_count <= BH_SHARD_MAX_UNITS);
    transfer->entry = (GList){.data = transfer};
    transfer->secret = lane->capability.secret;
    transfer->units = units;
    bh_request_describe(&transfer->request, op, &lane->capability.token, lane->map->epoch, geometry,
                        shard);
    transfer->request.first_unit = htole32(first_unit);
    transfer->request.unit_count = htole32(unit_count);
}

/* Descriptors are the process's, so all lanes share one report. */
static void report_shortage(int code, uint64_t now_ms)
{
    static _Atomic uint64_t next_report_ms;
    uint64_t due_ms = next_report_ms;
    if (now_ms >= due_ms &&
        atomic_compare_exchange_strong(&next_report_ms, &due_ms, now_ms + SHORTAGE_REPORT_GAP_MS))
        bh_log_warning("cannot connect to storage nodes: this %s has run out of file descriptors; "
                       "raise %s",
                       code == -EMFILE ? "process" : "host",
                       code == -EMFILE ? "'ulimit -n'" : "fs.file-max");
}

/* One of the lane's links that shares queues, or NULL. */
static struct bh_link *find_sibling(const struct bh_lane *lane)
{
    for (size_t i = 0; lane->link_count && i < lane->map->member_count; i++)
        if (lane->paths[i].link && lane->paths[i].link->transport->look)
            return lane->paths[i].link;
    return NULL;
}

static int open_link(struct bh_lane *lane, struct path *path, struct bh_error *error)
{
    struct bh_dialer *dialer = bh_fleet_node_dialer(path->node);
    if (!bh_dialer_tend(dialer, path->link, lane->now_ms) && !path->pending)
        drop_link(lane, path, -ECANCELED);
    if (path->link)
        return 0;
    int rc = bh_dialer_connect(dialer, find_sibling(lane), &path->link, error);
    if (bh_address_lacks_descriptors(rc))
        report_shortage(rc, lane->now_ms);
    lane->link_count += !rc;
    return rc;
}

bool bh_lane_secure_descriptor(struct bh_lane *lane, const struct bh_fleet_target *target)
{
    struct bh_error error;
    if (!bh_address_lacks_descriptors(open_link(lane, &lane->paths[target->member], &error)))
        return true;
    for (size_t i = 0; i < lane->map->member_count; i++)
        drop_link(lane, &lane->paths[i], -ECANCELED);
    return false;
}

/* Puts all of `transfers` on the path, connecting first if need be. */
static void enqueue(struct bh_lane *lane, struct path *path, GQueue *transfers)
{
    struct bh_error error;
    int rc = open_link(lane, path, &error);
    if (rc) {
        if (!bh_address_lacks_descriptors(rc))
            bh_fleet_node_failed(path->node, rc, error.text, lane->now_ms);
        fail_transfers(lane, transfers, rc);
        return;
    }
    if (!path->pending)
        path->alive_ms = path->began_ms = lane->waited_ms;
    if (!path->listed)
        g_ptr_array_add(lane->busy, path);
    path->listed = true;
    for (struct bh_transfer *transfer; (transfer = bh_transfer_pop(transfers)); path->pending++)
        path->link->transport->submit(path->link, transfer);
}

void bh_lane_submit(struct bh_lane *lane, const struct bh_fleet_target *target,
                    struct bh_transfer *transfer)
{
    bh_assert(!target->lost);
    GQueue transfers = G_QUEUE_INIT;
    lane->reading = transfer->request.op == BH_WIRE_READ;
    lane->spinning = le32toh(transfer->request.unit_count) <= BH_SPIN_MAX_BYTES / BH_UNIT_BYTES;
    transfer->request.target = htole64(target->id);
    g_queue_push_tail_link(&transfers, &transfer->entry);
    enqueue(lane, &lane->paths[target->member], &transfers);
}

static void progress(struct bh_lane *lane, struct path *path, short revents)
{
    struct bh_link *link = path->link;
    uint64_t moved_bytes = link->moved_bytes;
    uint64_t notices = link->notices;
    uint32_t done_before = lane->done.length;
    struct bh_error error;
    struct bh_dialer *dialer = bh_fleet_node_dialer(path->node);
    int rc = bh_dialer_progress(dialer, link, revents, &lane->done, &error);
    if (link->moved_bytes != moved_bytes)
        path->alive_ms = lane->waited_ms;
    if (link->notices != notices) {
        bh_fleet_node_held(path->node, lane->now_ms);
        bh_throttle_notice(lane->throttle, lane->now_ms);
    }
    if (lane->done.length > done_before) {
        path->pending -= lane->done.length - done_before;
        path->detours = 0;
        if (lane->reading && !bh_fleet_node_is_holding(path->node, lane->now_ms))
            bh_fleet_node_timed(path->node,
                                (lane->waited_ms - MAX(path->began_ms, path->held_ms)) /
                                    (lane->done.length - done_before),
                                lane->now_ms);
        path->began_ms = lane->waited_ms;
        bh_fleet_node_answered(path->node, lane->now_ms);
    }

    /* The node may have restarted while the link lay idle. Any request is safe to repeat. */
    if ((rc == -ECONNRESET && link->proven) ||
        (rc && bh_dialer_has_detour(dialer, link) && path->detours++ < BH_DIALER_MAX_WAYS)) {
        GQueue unanswered = G_QUEUE_INIT;
        close_link(lane, path, &unanswered);
        if (unanswered.length)
            enqueue(lane, path, &unanswered);
    } else if (rc) {
        path->detours = 0;
        if (bh_address_lacks_descriptors(rc))
            report_shortage(rc, lane->now_ms);
        else
            bh_fleet_node_failed(path->node, rc, error.text, lane->now_ms);
        drop_link(lane, path, rc);
    }
}

/* Sends what is queued, and leaves in `busy` and `polled` the paths that wait for something. */
static void flush(struct bh_lane *lane)
{
    g_array_set_size(lane->polled, 0);
    for (uint32_t i = 0; i < lane->busy->len;) {
        struct path *path = lane->busy->pdata[i];
        if (path->pending)
            progress(lane, path, 0);
        if (path->pending) {
            struct pollfd wanted = path->link->transport->poll_for(path->link);
            g_array_append_val(lane->polled, wanted);
            i++;
        } else {
            path->listed = false;
            g_ptr_array_remove_index_fast(lane->busy, i);
        }
    }
}

static void check_silence(struct bh_lane *lane, struct path *path)
{
    uint32_t silence_ms = lane->timing->silence_ms;
    if (is_held(lane, path))
        path->held_ms = lane->waited_ms;
    if (!path->pending || unexplained_ms(lane, path) < silence_ms)
        return;
    doubt(path);
    if (bh_fleet_node_unheard_ms(path->node, lane->now_ms) >= silence_ms / 2)
        bh_fleet_node_failed(path->node, -ETIMEDOUT, "it does not answer", lane->now_ms);
    drop_link(lane, path, -ETIMEDOUT);
}

static bool look(void *context, bool sleeping)
{
    const struct bh_lane *lane = context;
    for (uint32_t i = 0; i < lane->busy->len; i++) {
        struct bh_link *link = ((struct path *)lane->busy->pdata[i])->link;
        if (link->transport->look && link->transport->look(link, sleeping))
            return true;
    }
    return false;
}

static void poll_once(struct bh_lane *lane, uint32_t timeout_ms)
{
    struct pollfd *polled = (struct pollfd *)lane->polled->data;
    /* A failure leaves every revents zero, and so counts as silence. */
    bool seen = bh_spin_poll(lane->spinning ? &lane->spins[lane->reading] : NULL, polled,
                             lane->polled->len, (int)timeout_ms, look, lane);
    uint64_t now_ms = bh_now_ms();
    lane->waited_ms += MIN(now_ms - lane->now_ms, 2 * BH_CANCEL_INTERVAL_MS);
    lane->now_ms = now_ms;

    int served_fd = -1; /* siblings share one, and the first of them takes all that it has */
    for (uint32_t i = 0; i < lane->busy->len; i++) {
        struct path *path = lane->busy->pdata[i];
        bool shares = path->link->transport->look;
        if (polled[i].revents || (seen && shares))
            progress(lane, path, polled[i].fd == served_fd ? 0 : polled[i].revents);
        if (polled[i].revents && shares)
            served_fd = polled[i].fd;
        check_silence(lane, path);
    }
}

int bh_lane_wait(struct bh_lane *lane, const struct bh_cancel *cancel)
{
    if (cancel && lane->now_ms - lane->cancel_asked_ms >= BH_CANCEL_INTERVAL_MS) {
        lane->cancel_asked_ms = lane->now_ms;
        if (cancel->wanted(cancel->context))
            return -EINTR;
    }
    adapt_hedge(lane);
    uint32_t tick_ms = MIN(lane->hedge_ms, BH_CANCEL_INTERVAL_MS);
    uint64_t until_ms = lane->now_ms + tick_ms;
    do {
        flush(lane);
        if (lane->done.length)
            break;
        bh_assert(lane->busy->len);
        poll_once(lane, (uint32_t)(until_ms - lane->now_ms));
    } while (!lane->done.length && lane->now_ms < until_ms);
    return 0;
}

void bh_lane_send(struct bh_lane *lane)
{
    flush(lane);
}

void bh_lane_poll(struct bh_lane *lane, int wake_fd, uint32_t timeout_ms)
{
    adapt_hedge(lane);
    flush(lane);
    if (lane->done.length)
        return;
    g_array_append_vals(lane->polled, &(struct pollfd){.fd = wake_fd, .events = POLLIN}, 1);
    poll_once(lane, MIN(timeout_ms, MIN(lane->hedge_ms, BH_CANCEL_INTERVAL_MS)));
}

struct bh_transfer *bh_lane_next(struct bh_lane *lane)
{
    return bh_transfer_pop(&lane->done);
}
