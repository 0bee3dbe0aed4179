#include "mds/family/family.h"

#include "mds/family/admission.h"
#include "mds/family/calls.h"
#include "mds/family/clients.h"
#include "mds/family/compact.h"
#include "mds/family/kin.h"
#include "mds/family/measure.h"
#include "mds/family/pins.h"
#include "mds/family/quota.h"
#include "mds/family/reclaim.h"
#include "mds/family/rounds.h"
#include "mds/family/shares.h"
#include "mds/family/waiting.h"

#include <inttypes.h>

/* A round that has this much to sync or to send does so before it goes on. */
#define ROUND_MAX_BYTES (8U << 20)
#define TIDY_AFTER_MS 2000
#define TIDY_AGAIN_MS 200

char *bh_family_path(const char *directory, uint64_t family)
{
    return g_strdup_printf("%s/family-%016" PRIx64, directory, family);
}

static void put_record(struct bh_store *store, const struct bh_family_record *record)
{
    bh_record_put_words(store, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_FAMILY), record,
                        sizeof *record);
}

void bh_family_save(struct bh_family *family)
{
    put_record(family->store, &family->record);
}

void bh_family_commit(struct bh_family *family)
{
    bh_store_commit(family->store);
}

void bh_member_commit(struct bh_family *family, struct bh_member *member)
{
    bh_compact_note_change(family, member);
    bh_reclaim_settle(family, member);
    bh_volume_commit(&member->volume);
}

int bh_family_create(const struct bh_family_setting *setting, const Bh__VolumeInfo *volume,
                     struct bh_root root, struct bh_error *error)
{
    bh_assert(volume->volume != BH_STORE_FAMILY_DB);
    g_autofree char *path = bh_family_path(setting->directory, volume->family);
    struct bh_store *store;
    int result = bh_store_create(setting->pool, path, volume->volume, &store, error);
    if (result)
        return result;
    put_record(store, &(struct bh_family_record){.version = BH_FAMILY_FORMAT_VERSION,
                                                 .family = volume->family,
                                                 .volume = volume->volume,
                                                 .cipher = volume->cipher,
                                                 .next_client = 1,
                                                 .next_ino = BH_RANGE_INODES,
                                                 .next_chunk = BH_RANGE_CHUNKS,
                                                 .next_member = volume->volume + 1});
    bh_kin_format(store, volume);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct bh_volume first;
    bh_volume_init(&first, store, volume->volume, volume->cipher);
    bh_volume_format(&first, root, now);
    bh_volume_commit(&first);
    bh_volume_destroy(&first);
    if (bh_store_sync(store))
        result = bh_fail(error, -EIO, "%s", bh_store_failure(store));
    bh_store_close(store);
    return result;
}

static Bh__VolumeInfo *copy_info(const Bh__VolumeInfo *volume)
{
    Bh__VolumeInfo keyless = *volume;
    keyless.wrapped_key = (ProtobufCBinaryData){0};
    g_autofree uint8_t *packed = g_malloc(bh__volume_info__get_packed_size(&keyless));
    Bh__VolumeInfo *copy =
        bh__volume_info__unpack(NULL, bh__volume_info__pack(&keyless, packed), packed);
    bh_assert(copy);
    return copy;
}

/* They went on after the backup, so what they hold and what they would send is wrong. */
static void evict_restored_clients(struct bh_family *family)
{
    g_autoptr(GList) clients = g_hash_table_get_values(family->clients);
    for (GList *link = clients; link; link = link->next)
        bh_clients_end(family, link->data, "the volume was restored from a backup");
}

static void free_session(void *session)
{
    bh_line_close(((struct bh_session *)session)->line);
    g_free(session);
}

static int load(struct bh_family *family)
{
    struct bh_family_record *record = &family->record;
    int result = bh_record_get_versioned(family->store, BH_STORE_FAMILY_DB, BH_TAG_FAMILY, record,
                                         sizeof *record);
    if (result)
        return result;
    if (record->family != family->info->family || record->volume != family->info->volume ||
        record->cipher != family->info->cipher)
        return bh_store_stop(family->store, "it belongs to another volume");
    if (!record->next_client || !record->next_ino || record->next_ino % BH_RANGE_INODES ||
        !record->next_chunk || record->next_chunk % BH_RANGE_CHUNKS)
        return bh_store_stop(family->store, "its counters are impossible");
    result = bh_kin_load(family);
    if (!result)
        result = bh_shares_load(family);
    if (!result)
        result = bh_compact_load(family);
    if (!result)
        result = bh_pins_load(family);
    family->info->restore = family->upkeep->record.restore;
    if (!result)
        result = bh_clients_load(family);
    if (!result)
        result = bh_kin_load_orphans(family);
    if (!result)
        bh_admission_refresh(family);
    if (!result && family->upkeep->record.held)
        evict_restored_clients(family);
    return result;
}

void bh_family_publish_stats(struct bh_family *family)
{
    bh_kin_publish(family);
    family->used_bytes = bh_shares_held_units(family) * BH_UNIT_BYTES;
    family->inode_count = bh_kin_inodes(family);
    family->client_count = g_hash_table_size(family->clients);
    bh_quota_charge(family);
}

static void destroy(struct bh_family *family)
{
    bh_rounds_drop(family);
    bh_calls_drop_chores(family, NULL);
    bh_measure_unload(family);
    bh_clients_unload(family);
    bh_compact_unload(family);
    bh_shares_unload(family);
    bh_kin_unload(family);
    bh_outbox_destroy(&family->outbox);
    g_hash_table_unref(family->sessions);
    g_hash_table_unref(family->clients);
    g_hash_table_unref(family->chunk_owners);
    g_ptr_array_unref(family->died);
    bh_pins_free(family->upkeep);
    g_mutex_clear(&family->stats_lock);
    if (!family->loan)
        bh_store_close(family->store);
    bh__volume_info__free_unpacked(family->info, NULL);
    bh__policy__free_unpacked(family->policy, NULL);
    g_free(family);
}

int bh_family_open(const struct bh_family_setting *setting, const Bh__VolumeInfo *volume,
                   struct bh_loan *loan, uint64_t now_ms, struct bh_family **family,
                   struct bh_error *error)
{
    g_autofree char *path = bh_family_path(setting->directory, volume->family);
    struct bh_store *store = loan ? bh_loan_store(loan, false) : NULL;
    int result = loan ? 0 : bh_store_open(setting->pool, path, &store, error);
    if (result)
        return result;
    struct bh_family *opened = g_new0(struct bh_family, 1);
    opened->setting = setting;
    opened->info = copy_info(volume);
    opened->store = store;
    opened->loan = loan;
    g_mutex_init(&opened->stats_lock);
    bh_kin_init(opened);
    bh_outbox_init(&opened->outbox);
    opened->sessions = g_hash_table_new_full(NULL, NULL, NULL, free_session);
    opened->clients = g_hash_table_new(g_int64_hash, g_int64_equal);
    opened->chunk_owners = g_hash_table_new(NULL, NULL);
    opened->upkeep = bh_pins_new();
    opened->died = g_ptr_array_new();
    opened->opened_ms = opened->now_ms = now_ms;
    opened->next_tidy_ms = now_ms + TIDY_AFTER_MS;

    result = load(opened);
    if (result == -EPROTONOSUPPORT)
        bh_error_set(error, "the family in %s has a newer format version; upgrade Bulkhead", path);
    else if (result)
        bh_error_set(error, "%s", bh_store_failure(store));
    if (result) {
        destroy(opened);
        return result;
    }
    bh_family_publish_stats(opened);
    *family = opened;
    return 0;
}

void bh_family_sync_and_send(struct bh_family *family)
{
    if (bh_store_pending_bytes(family->store))
        family->next_tidy_ms = family->now_ms + TIDY_AFTER_MS;
    bh_rounds_end(family);
}

void bh_family_close(struct bh_family *family)
{
    bh_family_sync_and_send(family);
    if (!family->loan)
        bh_store_empty_log(family->store);
    destroy(family);
}

void bh_family_attend(struct bh_family *family, uint64_t now_ms)
{
    family->now_ms = now_ms;
    /* All requests of a round arrived before it began, so one look is enough. */
    if (!family->policy_seen)
        bh_admission_refresh(family);
    family->policy_seen = true;
    family->touched = true;
}

void bh_family_run(struct bh_family *family, struct bh_peer *peer, Bh__Request *request,
                   struct bh_visit *visit)
{
    bh_calls_start(family, peer, request, visit);
    bh_calls_advance(family);
    if (bh_store_pending_bytes(family->store) + family->outbox.arena.used_bytes > ROUND_MAX_BYTES)
        bh_family_sync_and_send(family);
}

void bh_family_serve(struct bh_family *family, struct bh_peer *peer, Bh__Request *request,
                     uint64_t now_ms)
{
    bh_family_attend(family, now_ms);
    bh_waiting_admit(family, peer, request);
}

void bh_family_peer_closed(struct bh_family *family, struct bh_peer *peer, uint64_t now_ms)
{
    struct bh_session *session = g_hash_table_lookup(family->sessions, peer);
    if (!session)
        return;
    family->now_ms = now_ms;
    family->touched = true;
    if (session->client)
        bh_clients_disconnect(family, session->client);
    bh_calls_drop_chores(family, peer);
    bh_readers_drop(&family->upkeep->readers, peer);
    g_hash_table_remove(family->sessions, peer);
    bh_peer_unref(peer);
    bh_calls_advance(family);
}

/* One step of each. Returns when the next is due. */
static uint64_t do_background_work(struct bh_family *family)
{
    uint64_t (*const steps[])(struct bh_family *) = {bh_calls_run_chores, bh_reclaim_purge,
                                                     bh_shares_step,      bh_pins_step,
                                                     bh_compact_step,     bh_measure_expire};
    uint64_t next_ms = UINT64_MAX;
    for (size_t i = 0; i < G_N_ELEMENTS(steps) && !bh_store_failure(family->store); i++) {
        uint64_t due_ms = steps[i](family);
        next_ms = MIN(next_ms, due_ms);
    }
    return next_ms;
}

uint64_t bh_family_end_round(struct bh_family *family, uint64_t now_ms)
{
    family->now_ms = now_ms;
    bh_rounds_release(family);
    if (!family->touched && now_ms < family->next_round_ms)
        return family->next_round_ms;
    if (!family->policy_seen)
        bh_admission_refresh(family);
    family->touched = family->policy_seen = false;
    uint64_t upkeep_ms = bh_readers_expire(&family->upkeep->readers, now_ms);
    if (!bh_store_failure(family->store)) {
        if (now_ms >= family->next_expiry_ms || family->waiting_calls) {
            family->next_expiry_ms = bh_clients_expire(family);
            bh_calls_advance(family);
        }
        uint64_t work_ms = do_background_work(family);
        upkeep_ms = MIN(upkeep_ms, work_ms);
    }
    bh_family_sync_and_send(family);
    if (now_ms >= family->next_tidy_ms)
        family->next_tidy_ms = bh_store_tidy(family->store) ? now_ms + TIDY_AGAIN_MS : UINT64_MAX;

    family->next_round_ms = MIN(family->next_expiry_ms, family->next_tidy_ms);
    family->next_round_ms = MIN(family->next_round_ms, upkeep_ms);
    if (bh_store_failure(family->store)) {
        bh_family_sync_and_send(family);
        family->next_round_ms = UINT64_MAX;
    }
    return family->next_round_ms;
}

size_t bh_family_client_count(const struct bh_family *family)
{
    return bh_store_failure(family->store) ? 0 : g_hash_table_size(family->clients);
}

struct bh_family_stats bh_family_stats(const struct bh_family *family)
{
    struct bh_family_stats stats = {.used_bytes = family->used_bytes,
                                    .inodes = family->inode_count};
    const char *failure = family->failure;
    if (failure)
        bh_error_set(&stats.failure, "%s", failure);
    else
        stats.clients = family->client_count;
    stats.compacting = family->compacting && !failure;
    stats.compacted_bytes = family->compacted_bytes;
    return stats;
}

struct bh_volume_stats bh_family_volume_stats(struct bh_family *family, uint64_t volume)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&family->stats_lock);
    const struct bh_branch *branch = bh_kin_branch(family, volume);
    return branch ? branch->stats : (struct bh_volume_stats){0};
}
