/* Sending a checkpoint to a member that the log's tail cannot help, and installing one. */
#include "mds/cluster/shard.h"

#include "mds/cluster/pieces.h"
#include "mds/store/files.h"

#include <sodium.h>
#include <stdio.h>

#define PIECE_TIMEOUT_MS 20000

struct transfer {
    struct bh_errand errand;
    struct bh_cluster *cluster;
    char *source; /* the store's directory */
    char *directory;
    Bh__CopyPiece piece;
    struct bh_channel *channel;
    struct bh_error error;
};

static int send_piece(void *context, const Bh__CopyPiece *piece, struct bh_error *error)
{
    struct transfer *transfer = context;
    if (transfer->cluster->stopping)
        return bh_fail(error, -EINTR, "this MDS is stopping");
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_COPY_PIECE;
    request.copy_piece = (Bh__CopyPiece *)piece;
    Bh__Reply *reply;
    int result = bh_channel_call(transfer->channel, &request, PIECE_TIMEOUT_MS, &reply, error);
    if (!result)
        bh__reply__free_unpacked(reply, NULL);
    return result;
}

static void run_copied(struct bh_holding *holding, struct bh_task *task)
{
    if (holding)
        bh_replica_copied(holding->replica, task->number, bh_now_ms());
}

static void end_copy(struct bh_cluster *cluster, uint64_t family, uint64_t to)
{
    cluster->copies--;
    bh_shard_post(bh_shard_of(cluster, family),
                  (struct bh_task){.run = run_copied, .family = family, .number = to});
}

static void finish(struct transfer *transfer, int result)
{
    const Bh__CopyPiece *piece = &transfer->piece;
    if (result)
        bh_log_warning("cannot copy family %" PRIx64 " to MDS %016" PRIx64 ": %s", piece->family,
                       piece->to, transfer->error.text);
    bh_files_remove_tree(transfer->directory);
    end_copy(transfer->cluster, piece->family, piece->to);
    g_free(transfer->source);
    g_free(transfer->directory);
    g_free(transfer);
}

static void run_transfer(struct bh_errand *errand)
{
    struct transfer *transfer = (struct transfer *)errand;
    int result =
        bh_store_complete_checkpoint(transfer->source, transfer->directory, &transfer->error)
            ?: bh_members_connect(transfer->cluster, transfer->piece.to, &transfer->channel,
                                  &transfer->error);
    if (!result) {
        result = bh_pieces_cut(transfer->directory, &transfer->piece, send_piece, transfer,
                               &transfer->error);
        bh_channel_free(transfer->channel);
    }
    finish(transfer, result);
}

void bh_copy_send(struct bh_holding *holding, uint64_t to, const struct bh_replica_offer *offer)
{
    /* The replica asks again in a second. A new family is tiny, and an admin waits for it. */
    bool is_new = bh_replica_state(holding->replica).last.index <= 1;
    if (holding->shard->cluster->copies++ >= BH_COPIES_AT_ONCE && !is_new) {
        end_copy(holding->shard->cluster, holding->family, to);
        return;
    }
    struct transfer *transfer = g_new0(struct transfer, 1);
    transfer->errand.run = run_transfer;
    transfer->cluster = holding->shard->cluster;
    Bh__CopyPiece *piece = &transfer->piece;
    bh__copy_piece__init(piece);
    piece->family = holding->family;
    piece->to = to;
    randombytes_buf(&piece->transfer, sizeof piece->transfer);
    piece->epoch = offer->epoch;
    piece->has_copy = offer->has_copy;
    piece->index = offer->position.index;
    piece->index_epoch = offer->position.epoch;
    transfer->source = g_strdup(bh_store_directory(holding->store));
    transfer->directory =
        g_strdup_printf("%s/outgoing/family-%016" PRIx64 ".%016" PRIx64,
                        transfer->cluster->options.data_directory, piece->family, piece->transfer);
    int result = bh_store_checkpoint(holding->store, transfer->directory, &transfer->error);
    if (result)
        finish(transfer, result);
    else
        g_thread_pool_push(transfer->cluster->copiers, transfer, NULL);
}

static int install(struct bh_holding *holding, const char *directory, uint64_t epoch)
{
    int result = bh_number_write(directory, "epoch", epoch, NULL);
    if (result)
        return result;
    result = bh_holding_discard(holding);
    if (!result)
        result = rename(directory, holding->path) ? -errno : bh_files_sync_parent(holding->path);
    struct bh_error error;
    if (!result)
        result = bh_holding_open(holding, &error);
    if (!result && !holding->store)
        result = -EIO;
    if (!result)
        bh_log_info("family %" PRIx64 " has a new copy here", holding->family);
    return result;
}

static int take_piece(struct bh_holding *holding, const Bh__CopyPiece *piece,
                      struct bh_error *error)
{
    struct bh_replica_offer offer = {
        piece->epoch, piece->has_copy, {piece->index, piece->index_epoch}};
    if (!holding || holding->deleted || holding->shard->cluster->stopping ||
        bh_purges_bar(holding->shard->cluster->purges, holding->family) ||
        !bh_replica_accepts(holding->replica, &offer))
        return bh_fail(error, -ESTALE, "it no longer needs that copy");
    g_autofree char *directory = g_strconcat(holding->path, ".incoming", NULL);
    int result = 0;
    if (piece->sequence == 0) {
        holding->transfer = piece->transfer;
        holding->next_piece = 0;
        result = bh_files_remove_tree(directory);
    }
    if (piece->transfer != holding->transfer || piece->sequence != holding->next_piece++)
        return bh_fail(error, -ESTALE, "another copy has begun");
    if (!result)
        result = piece->name[0] ? bh_pieces_store(directory, piece)
                                : install(holding, directory, piece->epoch);
    if (!result)
        return 0;
    holding->transfer = 0;
    bh_files_remove_tree(directory);
    return bh_fail(error, result, "it cannot store %s: %s; check its disk", directory,
                   g_strerror(-result));
}

void bh_copy_receive(struct bh_holding *holding, struct bh_task *task)
{
    struct bh_error error;
    int result = take_piece(holding, task->request->copy_piece, &error);
    bh_cluster_answer(task->peer, task->request, result, NULL, &error);
}
