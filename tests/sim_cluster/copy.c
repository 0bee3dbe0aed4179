/* A checkpoint on its way, as its first and its last piece. Follows mds/cluster/copy.c. */
#include "tests/sim_cluster/mds.h"
#include "tests/sim_cluster/watch.h"

#define PIECE_TIMEOUT_MS 1500

struct transfer {
    struct holding *sender;
    uint32_t sender_life;
    uint64_t to;
    struct bh_replica_offer offer;
    const struct entry *log;
    uint32_t generation; /* of the replica that took the first piece; 0 until then */
    bool ended;
};

/* Events carry this. */
struct handle {
    struct transfer *transfer;
};

static void end(void *host, void *handle)
{
    struct transfer *transfer = ((struct handle *)handle)->transfer;
    if (transfer->ended || transfer->sender_life != ((struct host *)host)->life)
        return;
    transfer->ended = true;
    bh_replica_copied(transfer->sender->replica, transfer->to, host_now_ms(host));
    holding_step(transfer->sender);
}

static struct holding *taker(struct mds *mds, const struct transfer *transfer)
{
    struct holding *holding = &mds->holdings[transfer->sender->family];
    bool takes = mds->id == transfer->to && bh_replica_accepts(holding->replica, &transfer->offer);
    return takes ? holding : NULL;
}

static void take_first_piece(void *host, void *handle)
{
    struct transfer *transfer = ((struct handle *)handle)->transfer;
    struct holding *holding = transfer->generation ? NULL : taker(host, transfer);
    if (holding) {
        holding->transfer = transfer;
        transfer->generation = holding->generation;
    }
}

static void install(struct holding *holding, const struct transfer *transfer)
{
    sim_trace("%s f%u installs a copy at %" PRIu64, holding->mds->host.name, holding->family,
              transfer->log->position.index);
    sim_saw(transfer->ended ? SAW_LATE_COPY : SAW_COPIED);
    bh_replica_lost(holding->replica);
    holding->transfer = NULL;
    holding->store = (struct store){0};
    if (!mds_crashes_in_write(holding->mds, SAW_CRASH_IN_INSTALL) || sim_one_in(2)) {
        holding->store = (struct store){.log = transfer->log, .promised = transfer->offer.epoch};
        holding_open(holding);
    }
    watch_set(holding->family);
    holding_step(holding);
}

static void take_last_piece(void *host, void *handle)
{
    struct transfer *transfer = ((struct handle *)handle)->transfer;
    struct holding *holding = taker(host, transfer);
    /* The replica does not rely on a later copy ending this one. */
    if (holding && holding->generation == transfer->generation &&
        (holding->transfer == transfer || (sim.stormy && sim_one_in(2))))
        install(holding, transfer);
    net_send(host, &transfer->sender->mds->host, end, handle, sizeof(struct handle));
}

static void send_last_piece(void *host, void *handle)
{
    struct transfer *transfer = ((struct handle *)handle)->transfer;
    struct mds *other = mds_find(transfer->to);
    bool sent = other && transfer->generation;
    if (sent && sim.stormy && sim_one_in(8))
        host_after(&other->host, sim_between(0, 5000), take_last_piece, handle,
                   sizeof(struct handle));
    else if (sent)
        net_send(host, &other->host, take_last_piece, handle, sizeof(struct handle));
    host_after(host, sent ? PIECE_TIMEOUT_MS : 0, end, handle, sizeof(struct handle));
}

void copy_send(void *context, uint64_t to, const struct bh_replica_offer *offer)
{
    struct holding *holding = context;
    struct host *host = &holding->mds->host;
    sim_trace("%s f%u copies to %" PRIx64, host->name, holding->family, to);
    struct transfer transfer = {.sender = holding,
                                .sender_life = host->life,
                                .to = to,
                                .offer = *offer,
                                .log = holding->store.log};
    struct handle handle = {sim_keep(&transfer, sizeof transfer)};
    struct mds *other = mds_find(to);
    if (other && transfer.log)
        net_send(host, &other->host, take_first_piece, &handle, sizeof handle);
    host_after(host, 10 + sim_duration(1500), send_last_piece, &handle, sizeof handle);
}
