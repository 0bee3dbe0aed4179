#include "mds/family/clients.h"

#include "common/log.h"
#include "mds/family/calls.h"
#include "mds/family/kin.h"
#include "mds/family/quota.h"
#include "mds/family/reclaim.h"
#include "mds/family/trail.h"

#include <inttypes.h>

#define INSTANCE_BYTES 16
#define HOST_MAX_BYTES 255
#define MOUNT_POINT_MAX_BYTES 4096
#define PATIENCE_LEASES 6 /* how long a client keeps others waiting before the log says so */

bool bh_clients_valid_identity(const Bh__Join *join)
{
    return join->instance.len == INSTANCE_BYTES && strlen(join->host) <= HOST_MAX_BYTES &&
           strlen(join->mount_point) <= MOUNT_POINT_MAX_BYTES && join->last_serial <= INT64_MAX;
}

static void *range_key(uint64_t chunk)
{
    return GSIZE_TO_POINTER(chunk / BH_RANGE_CHUNKS);
}

bool bh_ranges_contain(const struct bh_id_ranges *ranges, uint64_t id)
{
    for (size_t i = 0; i < ranges->count; i++) {
        if (id >= ranges->ranges[i].first && id < ranges->ranges[i].end)
            return true;
    }
    return false;
}

static void drop_first_range(struct bh_id_ranges *ranges)
{
    memmove(ranges->ranges, ranges->ranges + 1, --ranges->count * sizeof *ranges->ranges);
}

bool bh_clients_chunk_is_open(const struct bh_family *family, uint64_t chunk)
{
    const struct bh_tenant_client *owner =
        g_hash_table_lookup(family->chunk_owners, range_key(chunk));
    return owner && bh_ranges_contain(&owner->progress.chunks, chunk);
}

int bh_clients_reserve(struct bh_family *family, struct bh_tenant_client *client,
                       Bh__Reserve__Kind kind, struct bh_id_range *range)
{
    bool chunks = kind == BH__RESERVE__KIND__CHUNKS;
    struct bh_id_ranges *ranges = chunks ? &client->progress.chunks : &client->progress.inodes;
    uint64_t *next = chunks ? &family->record.next_chunk : &family->record.next_ino;
    if (*next > INT64_MAX || (chunks && ranges->count == BH_CLIENT_MAX_RANGES))
        return -ENOSPC;
    /* Nothing closes inode numbers, so the oldest range lapses. */
    if (ranges->count == BH_CLIENT_MAX_RANGES)
        drop_first_range(ranges);
    *range = (struct bh_id_range){*next, *next + (chunks ? BH_RANGE_CHUNKS : BH_RANGE_INODES)};
    *next = range->end;
    ranges->ranges[ranges->count++] = *range;
    if (chunks)
        g_hash_table_insert(family->chunk_owners, range_key(range->first), client);
    bh_family_save(family);
    bh_clients_save(family, client);
    return 0;
}

void bh_clients_close_chunks(struct bh_family *family, struct bh_tenant_client *client,
                             uint64_t below)
{
    struct bh_id_ranges *open = &client->progress.chunks;
    while (open->count && open->ranges[0].first < below) {
        struct bh_id_range closed = {open->ranges[0].first, MIN(open->ranges[0].end, below)};
        open->ranges[0].first = closed.end;
        if (closed.end == open->ranges[0].end) {
            g_hash_table_remove(family->chunk_owners, range_key(closed.first));
            drop_first_range(open);
        }
        bh_reclaim_closed(family, closed);
    }
}

void bh_clients_save(struct bh_family *family, const struct bh_tenant_client *client)
{
    bh_record_put_words(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_PROGRESS, client->id),
                        &client->progress, sizeof client->progress);
}

/* Takes `identity`. */
static struct bh_tenant_client *remember(struct bh_family *family, struct bh_member *member,
                                         uint64_t id, Bh__Join *identity)
{
    struct bh_tenant_client *client = g_new0(struct bh_tenant_client, 1);
    client->id = id;
    client->identity = identity;
    client->member = member;
    client->of_member.data = client;
    g_queue_push_tail_link(&member->clients, &client->of_member);
    member->branch->client_count++;
    client->flush_done = family->last_flush;
    client->heard_ms = family->now_ms;
    client->reasserted_locks = g_array_new(FALSE, FALSE, sizeof(Bh__Lock));
    g_hash_table_insert(family->clients, &client->id, client);
    bh_leases_add_client(client->member->leases, id);
    bh_leases_suspend(client->member->leases, id, 0);
    family->next_expiry_ms = family->now_ms;
    return client;
}

static void forget(struct bh_family *family, struct bh_tenant_client *client)
{
    bh_quota_hold(family, client, 0, 0);
    bh_leases_remove_client(client->member->leases, client->id);
    bh_locks_replace(client->member->locks, client->id, NULL, 0);
    bh_kin_stir(family, client->member);
    g_queue_unlink(&client->member->clients, &client->of_member);
    client->member->branch->client_count--;
    g_hash_table_remove(family->clients, &client->id);
    bh__join__free_unpacked(client->identity, NULL);
    g_array_unref(client->reasserted_locks);
    g_free(client);
}

/* Puts it into the change under way, and returns a copy. */
static Bh__Join *put_identity(struct bh_family *family, uint64_t id, const Bh__Join *identity)
{
    g_autofree uint8_t *packed = g_malloc(bh__join__get_packed_size(identity));
    size_t length = bh__join__pack(identity, packed);
    bh_store_put(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_CLIENT, id),
                 (struct bh_slice){packed, length});
    Bh__Join *copy = bh__join__unpack(NULL, length, packed);
    bh_assert(copy);
    return copy;
}

struct bh_tenant_client *bh_clients_add(struct bh_family *family, struct bh_member *member,
                                        const Bh__Join *identity)
{
    uint64_t id = family->record.next_client++;
    struct bh_tenant_client *client =
        remember(family, member, id, put_identity(family, id, identity));
    bh_kin_note_use(family, member->branch);
    client->progress.lease_ms = family->setting->lease_ms;
    bh_clients_save(family, client);
    bh_family_save(family);
    bh_family_commit(family);
    bh_trail_client(family, client, "mount", NULL);
    return client;
}

static void commit_identity(struct bh_family *family, struct bh_tenant_client *client,
                            const Bh__Join *identity, const char *reason)
{
    Bh__Join *copy = put_identity(family, client->id, identity);
    bh__join__free_unpacked(client->identity, NULL);
    client->identity = copy;
    bh_family_commit(family);
    bh_trail_client(family, client, "mount", reason);
}

void bh_clients_rename(struct bh_family *family, struct bh_tenant_client *client,
                       const Bh__Join *identity)
{
    commit_identity(family, client, identity, "it came back with another credential or address");
}

void bh_clients_succeed(struct bh_family *family, struct bh_tenant_client *client,
                        const Bh__Join *identity)
{
    bh_clients_close_chunks(family, client, UINT64_MAX);
    client->progress = (struct bh_progress_record){.lease_ms = client->progress.lease_ms};
    bh_clients_save(family, client);
    commit_identity(family, client, identity, "a new daemon took the mount over");
    family->wants_sweep = true;
}

static bool valid_ranges(const struct bh_id_ranges *ranges, uint64_t size, uint64_t next)
{
    if (ranges->count > BH_CLIENT_MAX_RANGES)
        return false;
    for (size_t i = 0; i < ranges->count; i++) {
        struct bh_id_range range = ranges->ranges[i];
        if (range.first >= range.end || range.end - range.first > size || range.end % size ||
            range.end > next || (i && range.first < ranges->ranges[i - 1].end))
            return false;
    }
    return true;
}

static int load_client(void *context, struct bh_slice key, struct bh_slice value)
{
    struct bh_family *family = context;
    uint64_t id;
    if (bh_key_last_number(family->store, key, 1, &id))
        return -EIO;
    Bh__Join *identity = bh__join__unpack(NULL, value.length, value.data);
    struct bh_member *member =
        identity ? bh_kin_of_volume(family, identity->volume, identity->snapshot) : NULL;
    if (!member) {
        bh__join__free_unpacked(identity, NULL);
        return bh_store_stop(family->store, "a client's record is malformed");
    }
    struct bh_tenant_client *client = remember(family, member, id, identity);
    client->awaited = true;
    family->awaited_clients++;
    for (enum bh_quota_kind resource = 0; resource < BH_QUOTA_KINDS; resource++)
        bh_allowance_trust(&client->allowances[resource], resource);

    struct bh_progress_record *progress = &client->progress;
    if (!id || id >= family->record.next_client || !bh_clients_valid_identity(identity) ||
        bh_record_get_words(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_PROGRESS, id),
                            progress, sizeof *progress) ||
        progress->lease_ms > UINT32_MAX ||
        !valid_ranges(&progress->inodes, BH_RANGE_INODES, family->record.next_ino) ||
        !valid_ranges(&progress->chunks, BH_RANGE_CHUNKS, family->record.next_chunk))
        return bh_store_stop(family->store, "a client's record is malformed");
    for (size_t i = 0; i < progress->chunks.count; i++)
        g_hash_table_insert(family->chunk_owners, range_key(progress->chunks.ranges[i].first),
                            client);
    return 0;
}

int bh_clients_load(struct bh_family *family)
{
    return bh_store_scan(family->store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_CLIENT),
                         BH_BARE_KEY(BH_TAG_CLIENT + 1), load_client, family);
}

void bh_clients_unload(struct bh_family *family)
{
    g_autoptr(GList) clients = g_hash_table_get_values(family->clients);
    for (GList *link = clients; link; link = link->next)
        bh_calls_abort(family, link->data, 0);
    for (GList *link = clients; link; link = link->next)
        forget(family, link->data);
    g_autoptr(GList) peers = g_hash_table_get_keys(family->sessions);
    g_hash_table_remove_all(family->sessions);
    for (GList *link = peers; link; link = link->next) {
        bh_peer_close(link->data);
        bh_peer_unref(link->data);
    }
}

void bh_clients_disconnect(struct bh_family *family, struct bh_tenant_client *client)
{
    bh_calls_abort(family, client, 0);
    bh_leases_suspend(client->member->leases, client->id, 0);
    g_array_set_size(client->reasserted_locks, 0);
    client->flush_sent = 0;
    bh_kin_stir(family, client->member);
    if (client->session)
        client->session->client = NULL;
    client->session = NULL;
}

void bh_clients_stop_awaiting(struct bh_family *family, struct bh_tenant_client *client)
{
    family->recheck_deferred = true;
    if (!client->awaited)
        return;
    client->awaited = false;
    /* Grace refused the nodes' questions and dropped the hints. */
    if (!--family->awaited_clients)
        family->wants_sweep = true;
}

static void announce_eviction(struct bh_family *family, const struct bh_tenant_client *client,
                              const char *reason)
{
    bh_log_warning("family %" PRIx64 ": evicted client %" PRIu64 " of %s: %s", family->info->family,
                   client->id, client->identity->host, reason);
    if (!client->session)
        return;
    struct bh_error text;
    bh_error_set(&text, "the MDS evicted this client: %s; uncommitted changes are lost", reason);
    Bh__Reply notice = BH__REPLY__INIT;
    notice.error = ESHUTDOWN;
    notice.message = bh_arena_text(&family->outbox.arena, text.text);
    bh_outbox_reply(&family->outbox, client->session->peer, &notice);
}

void bh_clients_end(struct bh_family *family, struct bh_tenant_client *client, const char *reason)
{
    bh_clients_close_chunks(family, client, UINT64_MAX);
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_CLIENT, client->id));
    bh_store_delete(family->store, BH_STORE_FAMILY_DB, BH_KEY(BH_TAG_PROGRESS, client->id));
    bh_kin_note_use(family, client->member->branch);
    bh_family_commit(family);

    bh_trail_client(family, client, reason ? "evict" : "unmount", reason);
    if (reason) {
        announce_eviction(family, client, reason);
        family->wants_sweep = true;
    }
    bh_calls_abort(family, client, ESHUTDOWN);
    if (client->session)
        client->session->evicted = true;
    bh_clients_disconnect(family, client);
    bh_clients_stop_awaiting(family, client);
    forget(family, client);
}

static uint64_t lease_time_ms(const struct bh_family *family, const struct bh_tenant_client *client)
{
    return MAX(family->setting->lease_ms, client->progress.lease_ms);
}

bool bh_clients_lapsed(const struct bh_family *family, const struct bh_tenant_client *client)
{
    return family->now_ms > client->heard_ms + lease_time_ms(family, client);
}

static bool hinders_chore(const struct bh_family *family, const struct bh_tenant_client *client)
{
    return family->chores.length && client->wanted_ms == family->chores_ms;
}

/* Why the client must go, or NULL and a lowered `next_ms`. */
static const char *verdict(const struct bh_family *family, const struct bh_tenant_client *client,
                           uint64_t *next_ms)
{
    uint64_t lease_ms = lease_time_ms(family, client);
    uint64_t now_ms = family->now_ms;
    uint64_t lease_end_ms = client->heard_ms + lease_ms;
    if (now_ms > lease_end_ms && client->awaited)
        return "it did not come back after the MDS restarted";
    if (now_ms > lease_end_ms &&
        (bh_leases_hinders(client->member->leases, client->id) ||
         bh_locks_hinders(client->member->locks, client->id) || hinders_chore(family, client)))
        return "it fell silent while others waited for it";
    uint64_t timeout_ms = client->heard_ms + MAX(family->setting->client_timeout_ms, lease_ms);
    if (now_ms > timeout_ms)
        return "it fell silent";
    /* Often enough for warn_if_slow too. */
    *next_ms = MIN(*next_ms, (now_ms > lease_end_ms ? timeout_ms : lease_end_ms) + 1);
    *next_ms = MIN(*next_ms, now_ms + lease_ms / 2 + 1);
    return NULL;
}

/*
 * A client that is heard from is not evicted, however slow: it may be waiting out a storage outage
 * with the only copy of files that were closed long ago.
 */
static void warn_if_slow(const struct bh_family *family, struct bh_tenant_client *client)
{
    uint64_t asked_ms = client->awaited
                            ? family->opened_ms
                            : bh_leases_oldest_recall_ms(client->member->leases, client->id);
    if (asked_ms == UINT64_MAX ||
        family->now_ms - asked_ms <= PATIENCE_LEASES * lease_time_ms(family, client)) {
        client->reported_slow = false;
        return;
    }
    if (client->reported_slow ||
        !(client->awaited || bh_leases_hinders(client->member->leases, client->id)))
        return;
    client->reported_slow = true;
    bh_log_warning("family %" PRIx64 ": client %" PRIu64
                   " of %s has kept others waiting for %" PRIu64
                   " s: see `bulkhead status` and that client's log; `bulkhead client evict` ends "
                   "the wait, and loses its uncommitted changes",
                   family->info->family, client->id, client->identity->host,
                   (family->now_ms - asked_ms) / 1000);
}

uint64_t bh_clients_expire(struct bh_family *family)
{
    uint64_t next_ms = UINT64_MAX;
    g_autoptr(GList) clients = g_hash_table_get_values(family->clients);
    for (GList *link = clients; link; link = link->next) {
        const char *reason = verdict(family, link->data, &next_ms);
        if (reason) {
            bh_clients_end(family, link->data, reason);
            /* What it held may go to another that is silent too. */
            next_ms = family->now_ms;
        } else {
            warn_if_slow(family, link->data);
        }
    }
    return next_ms;
}
