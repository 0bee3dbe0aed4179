#include "client/core/staging.h"

#include "client/core/change.h"
#include "client/core/sealer.h"
#include "common/fleet.h"
#include "common/size.h"

#include <sodium.h>
#include <string.h>

#define STREAM_AFTER_BYTES (512 * BH_KIB)
#define QUEUED_BEYOND_SEALERS 2
#define THROTTLED_MIN_UNITS 64 /* of a chunk; shorter ones would leave too many extents */

static bool suits_outer_store(struct bh_client *client)
{
    const struct bh_outer_store *store = &client->options.outer_store;
    struct bh_fleet_map *map = bh_fleet_get_map(client->fleet);
    bool suits = store->store && map && map->parity_shards <= store->max_parity_shards &&
                 bh_cipher_is_xts(client->keys) &&
                 bh_fabric_settings(client->fabric)->transport.index != BH_TRANSPORT_RDMA;
    bh_fleet_map_unref(map);
    return suits;
}

int bh_stager_init(struct bh_client *client)
{
    struct bh_stager *stager = &client->stager;
    uint64_t limit_bytes = client->options.settings->memory_limit_bytes;
    size_t chunk_bytes = (size_t)BH_CHUNK_MAX_UNITS * BH_UNIT_BYTES;
    size_t stripe_bytes = bh_stripe_buffer_bytes(client->fleet);
    uint32_t sealers = (uint32_t)CLAMP(limit_bytes / 16 / stripe_bytes, 2, 32);
    int plaintext_rc =
        bh_pool_init(&stager->plaintext, chunk_bytes,
                     (uint32_t)MIN(limit_bytes / 4 / chunk_bytes, BH_OUTER_MAX_BUFFERS));
    int stripes_rc = bh_pool_init(&stager->stripes, stripe_bytes, sealers);
    stager->outer = suits_outer_store(client);
    stager->ciphers = g_new(struct bh_cipher *, sealers);
    for (uint32_t i = 0; i < sealers; i++)
        stager->ciphers[i] = bh_cipher_new(client->keys);
    stager->sealers = bh_workers_new("sealer", sealers, bh_sealer_run, client);
    return plaintext_rc ?: stripes_rc ?: bh_workers_start(stager->sealers);
}

void bh_stager_stop(struct bh_client *client)
{
    bh_workers_free(client->stager.sealers);
}

void bh_stager_destroy(struct bh_client *client)
{
    struct bh_stager *stager = &client->stager;
    for (uint32_t i = 0; i < stager->stripes.count; i++)
        bh_cipher_free(stager->ciphers[i]);
    g_free(stager->ciphers);
    bh_chunk_unref(stager->shared);
    bh_pool_destroy(&stager->stripes);
    bh_pool_destroy(&stager->plaintext);
}

uint32_t bh_staging_buffer(const struct bh_client *client, const struct bh_staging *staging)
{
    return bh_pool_index(&client->stager.plaintext, staging->plaintext);
}

/* Lets go of as much of a stored or lost chunk's staging as nothing needs. */
static void tidy(struct bh_client *client, struct bh_chunk *chunk)
{
    struct bh_stager *stager = &client->stager;
    struct bh_staging *staging = chunk->staging;
    if (chunk->state != BH_CHUNK_STORED && chunk->state != BH_CHUNK_LOST)
        return;
    if (staging->plaintext && !staging->readers) {
        const struct bh_outer_store *store = &client->options.outer_store;
        if (staging->outer)
            store->release(store->context, bh_staging_buffer(client, staging));
        bh_pool_give(&stager->plaintext, g_steal_pointer(&staging->plaintext));
        bh_wake_all(client);
    }
    if (staging->lowest_id && (!staging->unnamed || chunk->state == BH_CHUNK_LOST)) {
        g_queue_unlink(&stager->numbered, &staging->link);
        staging->lowest_id = 0;
    }
    if (!staging->plaintext && !staging->lowest_id) {
        g_free(g_steal_pointer(&chunk->staging));
        bh_chunk_unref(chunk);
    }
}

static void end_chunk(struct bh_client *client, struct bh_chunk *chunk, enum bh_chunk_state state)
{
    client->stager.unstored_bytes -= chunk->staging->used_bytes;
    chunk->state = state;
    tidy(client, chunk);
}

static void seal_if_ready(struct bh_client *client, struct bh_chunk *chunk)
{
    const struct bh_staging *staging = chunk->staging;
    if (chunk->state != BH_CHUNK_CLOSED || staging->writers)
        return;
    if (!staging->unnamed || staging->evictions != client->session.evictions) {
        end_chunk(client, chunk, BH_CHUNK_LOST);
        return;
    }
    chunk->state = BH_CHUNK_SEALING;
    client->stager.sealing++;
    bh_workers_push(client->stager.sealers, chunk);
}

static void close_chunk(struct bh_client *client, struct bh_chunk *chunk)
{
    if (!chunk || chunk->state != BH_CHUNK_OPEN)
        return;
    g_queue_unlink(&client->stager.open, &chunk->staging->link);
    chunk->state = BH_CHUNK_CLOSED;
    seal_if_ready(client, chunk);
}

static bool is_open(const struct bh_chunk *chunk)
{
    return chunk && chunk->state == BH_CHUNK_OPEN;
}

/* Puts a new open chunk in `*place`, unless the sealers are behind or no buffer is free. */
static bool open_chunk(struct bh_client *client, struct bh_chunk **place, bool outer)
{
    struct bh_stager *stager = &client->stager;
    if (stager->sealing >= stager->stripes.count + QUEUED_BEYOND_SEALERS ||
        !stager->plaintext.free_count)
        return false;
    struct bh_staging *staging = g_new0(struct bh_staging, 1);
    staging->chunk = bh_chunk_new(BH_CHUNK_OPEN, BH_CHUNK_MAX_PARTS);
    staging->chunk->staging = staging;
    staging->plaintext = bh_pool_take(&stager->plaintext);
    staging->outer = outer;
    staging->evictions = client->session.evictions;
    staging->link.data = staging;
    randombytes_buf(staging->salt, sizeof staging->salt);
    g_queue_push_tail_link(&stager->open, &staging->link);
    bh_chunk_unref(*place);
    *place = bh_chunk_ref(staging->chunk);
    return true;
}

static uint32_t unit_end(const struct bh_client *client, uint32_t position)
{
    return (position + client->payload_bytes - 1) / client->payload_bytes * client->payload_bytes;
}

static uint32_t capacity_bytes(const struct bh_client *client)
{
    return BH_CHUNK_MAX_UNITS * client->payload_bytes;
}

/* Claims from `position` on, within `end`. Bytes of new units that no run covers are zeroed. */
static void claim_at(struct bh_client *client, struct bh_chunk *chunk, uint32_t position,
                     uint32_t end, struct bh_extent *extent)
{
    struct bh_staging *staging = chunk->staging;
    extent->chunk = chunk;
    extent->position = position;
    extent->length = MIN(extent->length, end - position);
    memcpy(extent->salt, staging->salt, BH_SALT_BYTES);
    staging->writers++;

    uint32_t fresh = unit_end(client, staging->used_bytes);
    uint32_t stop = position + (uint32_t)extent->length;
    /* The outer store's buffers start as zeros. */
    if (position > fresh && !staging->outer)
        memset(staging->plaintext + fresh, 0, position - fresh);
    if (stop > fresh && !staging->outer)
        memset(staging->plaintext + stop, 0, unit_end(client, stop) - stop);
    client->stager.unstored_bytes += stop - MIN(staging->used_bytes, stop);
    staging->used_bytes = MAX(staging->used_bytes, stop);
    if (staging->used_bytes == capacity_bytes(client))
        close_chunk(client, chunk);
}

/* Goes on with the file's last run: freely if that is the chunk's last, else within its unit. */
static bool extend_run(struct bh_inode *inode, struct bh_chunk *wanted, struct bh_extent *extent)
{
    struct bh_client *client = inode->client;
    const struct bh_extent *last = inode->last_write ? &inode->last_write->extent : NULL;
    if (!last || last->chunk != wanted || bh_extent_end(last) != extent->offset)
        return false;
    uint32_t position = last->position + (uint32_t)last->length;
    uint32_t end = position == wanted->staging->used_bytes ? capacity_bytes(client)
                                                           : unit_end(client, position);
    if (position == end)
        return false;
    claim_at(client, wanted, position, end, extent);
    return true;
}

static bool start_run(struct bh_inode *inode, struct bh_chunk *chunk, struct bh_extent *extent)
{
    struct bh_client *client = inode->client;
    uint32_t position = unit_end(client, chunk->staging->used_bytes);
    if (position == capacity_bytes(client)) {
        close_chunk(client, chunk);
        return false;
    }
    /* A stream keeps its units in step with the file, so that an aligned read needs only one. */
    if (chunk == inode->stream)
        position += (uint32_t)(extent->offset % client->payload_bytes);
    claim_at(client, chunk, position, capacity_bytes(client), extent);
    return true;
}

/* Whether a run that has grown to `run_bytes` goes to a chunk of the file's own. */
static bool choose_stream(struct bh_inode *inode, const struct bh_source *source,
                          uint64_t run_bytes)
{
    struct bh_stager *stager = &inode->client->stager;
    bool is_long = run_bytes >= STREAM_AFTER_BYTES;
    if (is_open(inode->stream)) {
        if (!source->data || !inode->stream->staging->outer)
            return true;
        /* Nothing leads from this process into the outer store's buffers. */
        if (is_long)
            close_chunk(inode->client, inode->stream);
    }
    /* Streams leave half of the buffers to chunks on their way out. */
    return is_long && stager->open.length < stager->plaintext.count / 2;
}

/* Once the leases have run out, dirty pages must not wait: stale ones are dropped only after them.
 */
static uint64_t allowance_of(struct bh_client *client)
{
    uint64_t bytes = bh_fleet_allowance_bytes(client->fleet);
    return bytes == UINT64_MAX || bh_live(client) ? bytes : UINT64_MAX;
}

static void close_all(struct bh_client *client)
{
    while (client->stager.open.head)
        close_chunk(client, ((struct bh_staging *)client->stager.open.head->data)->chunk);
}

/* Short runs get a little more, so that they do not queue behind a stream. */
static bool admit(struct bh_client *client, uint64_t allowance_bytes, bool streams)
{
    struct bh_stager *stager = &client->stager;
    uint64_t spare_bytes = streams ? 0 : MIN(stager->unstored_bytes, allowance_bytes / 2);
    if (stager->unstored_bytes - spare_bytes < allowance_bytes)
        return true;
    if (!stager->sealing) /* all of it is in open chunks, where it would stay */
        close_all(client);
    return false;
}

/* Two or more fit in the allowance, so that the nodes have the next one in hand. */
static uint64_t chunk_limit_bytes(const struct bh_client *client, uint64_t allowance_bytes)
{
    uint32_t units = BH_CHUNK_MAX_UNITS;
    while (units > THROTTLED_MIN_UNITS && 2 * (uint64_t)units * BH_UNIT_BYTES > allowance_bytes)
        units /= 2;
    return (uint64_t)units * client->payload_bytes;
}

int bh_staging_claim(struct bh_inode *inode, struct bh_caller *caller,
                     const struct bh_source *source, struct bh_extent *extent)
{
    struct bh_client *client = inode->client;
    struct bh_stager *stager = &client->stager;
    uint64_t run_bytes = extent->offset == inode->run_end ? inode->run_bytes : 0;
    uint64_t wanted_bytes = extent->length;
    uint64_t limit_bytes;
    for (;;) {
        uint64_t allowance_bytes = allowance_of(client);
        limit_bytes = chunk_limit_bytes(client, allowance_bytes);
        extent->length = MIN(wanted_bytes, limit_bytes);
        bool streams = choose_stream(inode, source, run_bytes + wanted_bytes);
        struct bh_chunk **place = streams ? &inode->stream : &stager->shared;
        if (!admit(client, allowance_bytes, streams) ||
            (!is_open(*place) &&
             !open_chunk(client, place, streams && stager->outer && !source->data))) {
            int rc = bh_wait(client, caller);
            if (rc < 0)
                return rc;
        } else if (extend_run(inode, *place, extent) || start_run(inode, *place, extent)) {
            break;
        }
    }
    if (extent->chunk->staging->used_bytes >= limit_bytes)
        close_chunk(client, extent->chunk);
    inode->run_end = bh_extent_end(extent);
    inode->run_bytes = run_bytes + extent->length;
    return 0;
}

int bh_staging_fill(struct bh_client *client, const struct bh_source *source,
                    const struct bh_extent *extent)
{
    const struct bh_outer_store *store = &client->options.outer_store;
    const struct bh_staging *staging = extent->chunk->staging;
    uint8_t *room = staging->plaintext + extent->position;
    if (source->data) {
        memcpy(room, source->data + source->skip_bytes, extent->length);
        return 0;
    }
    if (staging->outer) {
        int rc = store->move(store->context, source->call, (uint32_t)source->skip_bytes,
                             bh_staging_buffer(client, staging), extent->position,
                             (uint32_t)extent->length);
        if (rc == BH_OUTER_HELD)
            bh_fleet_note_held(client->fleet);
        return MIN(rc, 0);
    }
    int rc = store->take(store->context, source->call, (uint32_t)source->skip_bytes, room,
                         (uint32_t)extent->length);
    if (rc < 0) /* or what an earlier chunk left there would be stored again */
        memset(room, 0, extent->length);
    return rc;
}

void bh_staging_written(struct bh_client *client, struct bh_chunk *chunk)
{
    chunk->staging->writers--;
    seal_if_ready(client, chunk);
}

const uint8_t *bh_staging_borrow(struct bh_chunk *chunk)
{
    if (!chunk->staging || !chunk->staging->plaintext)
        return NULL;
    chunk->staging->readers++;
    return chunk->staging->plaintext;
}

int bh_staging_read(struct bh_client *client, const struct bh_chunk *chunk, const uint8_t *from,
                    void *to, size_t length)
{
    const struct bh_outer_store *store = &client->options.outer_store;
    const struct bh_staging *staging = chunk->staging;
    if (staging->outer)
        return store->fetch(store->context, bh_staging_buffer(client, staging),
                            (uint32_t)(from - staging->plaintext), to, (uint32_t)length);
    memcpy(to, from, length);
    return 0;
}

void bh_staging_give_back(struct bh_client *client, struct bh_chunk *chunk)
{
    chunk->staging->readers--;
    tidy(client, chunk);
}

void bh_staging_logged(struct bh_chunk *chunk, uint64_t number)
{
    chunk->last_change = number;
    if (chunk->staging->unnamed++ == 0)
        chunk->staging->first_change = number;
}

void bh_staging_named(struct bh_client *client, struct bh_chunk *chunk)
{
    chunk->staging->unnamed--;
    tidy(client, chunk);
}

uint64_t bh_staging_lowest_open_id(const struct bh_client *client)
{
    const GList *first = client->stager.numbered.head;
    return first ? ((const struct bh_staging *)first->data)->lowest_id
                 : client->session.chunk_ids.next;
}

void bh_staging_close_through(struct bh_client *client, uint64_t number)
{
    for (GList *link = client->stager.open.head, *next; link; link = next) {
        next = link->next;
        const struct bh_staging *staging = link->data;
        if (staging->unnamed && staging->first_change <= number)
            close_chunk(client, staging->chunk);
    }
}

void bh_staging_end_stream(struct bh_inode *inode)
{
    close_chunk(inode->client, inode->stream);
    bh_chunk_unref(g_steal_pointer(&inode->stream));
}

void bh_staging_void_all(struct bh_client *client)
{
    struct bh_stager *stager = &client->stager;
    close_all(client);
    while (stager->numbered.head) {
        struct bh_staging *staging = g_queue_pop_head_link(&stager->numbered)->data;
        staging->lowest_id = 0;
        tidy(client, staging->chunk);
    }
}

uint64_t bh_staging_next_id(struct bh_client *client, struct bh_staging *staging)
{
    uint64_t id = client->session.chunk_ids.next++;
    if (!staging->lowest_id) {
        staging->lowest_id = id;
        g_queue_push_tail_link(&client->stager.numbered, &staging->link);
    }
    return id;
}

void bh_staging_sealed(struct bh_client *client, struct bh_chunk *chunk, enum bh_chunk_state state)
{
    client->stager.sealing--;
    end_chunk(client, chunk, state);
    bh_wake_all(client);
}
