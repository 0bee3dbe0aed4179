#include "mds/family/activity.h"

#define MAX_RECORDS 65536
#define SEVERAL_READERS UINT64_MAX

struct record {
    uint64_t ino;
    GList age;
    uint64_t changer;
    uint64_t changed_ms;
    uint64_t other_changer; /* the last one before `changer` */
    uint64_t other_changed_ms;
    uint64_t reader; /* other than the changer, since that change; or 0 */
    uint32_t handovers;
    uint64_t handover_ms;
    uint64_t user;
    uint32_t uses; /* by that user in a row */
};

void bh_activity_init(struct bh_activity *activity)
{
    *activity = (struct bh_activity){
        .records = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free)};
}

void bh_activity_destroy(struct bh_activity *activity)
{
    g_hash_table_unref(activity->records);
}

static bool lately(uint64_t then_ms, uint64_t now_ms)
{
    return now_ms - then_ms < BH_ACTIVITY_QUIET_MS;
}

static struct record *find(const struct bh_activity *activity, uint64_t ino, uint64_t now_ms)
{
    struct record *record = g_hash_table_lookup(activity->records, &ino);
    return record && lately(record->changed_ms, now_ms) ? record : NULL;
}

static void forget_old(struct bh_activity *activity, uint64_t now_ms)
{
    for (struct record *oldest; (oldest = g_queue_peek_head(&activity->by_age));) {
        if (lately(oldest->changed_ms, now_ms) && activity->by_age.length < MAX_RECORDS)
            break;
        g_queue_unlink(&activity->by_age, &oldest->age);
        g_hash_table_remove(activity->records, &oldest->ino);
    }
}

static void count_use(struct record *record, uint64_t client, bool handover, uint64_t now_ms)
{
    record->uses = record->user == client ? MIN(record->uses + 1, BH_ACTIVITY_SOLO_USES) : 1;
    record->user = client;
    if (record->uses == BH_ACTIVITY_SOLO_USES || !lately(record->handover_ms, now_ms))
        record->handovers = 0;
    if (handover) {
        record->handovers = MIN(record->handovers + 1, BH_ACTIVITY_CONTENDED_HANDOVERS);
        record->handover_ms = now_ms;
    }
}

void bh_activity_change(struct bh_activity *activity, uint64_t client, uint64_t ino,
                        uint64_t now_ms)
{
    forget_old(activity, now_ms);
    struct record *record = find(activity, ino, now_ms);
    if (record) {
        g_queue_unlink(&activity->by_age, &record->age);
    } else {
        record = g_new(struct record, 1);
        *record = (struct record){.ino = ino, .age.data = record, .changer = client};
        g_hash_table_insert(activity->records, &record->ino, record);
    }
    g_queue_push_tail_link(&activity->by_age, &record->age);

    /* A client that reads and then changes has taken over once, not twice. */
    count_use(record, client, (record->reader ? record->reader : record->changer) != client,
              now_ms);
    if (record->changer != client) {
        record->other_changer = record->changer;
        record->other_changed_ms = record->changed_ms;
    }
    record->changer = client;
    record->changed_ms = now_ms;
    record->reader = 0;
}

void bh_activity_read(struct bh_activity *activity, uint64_t client, uint64_t ino, uint64_t now_ms)
{
    struct record *record = find(activity, ino, now_ms);
    if (!record)
        return;
    bool foreign = client != record->changer;
    count_use(record, client, foreign && !record->reader, now_ms);
    if (foreign)
        record->reader = !record->reader || record->reader == client ? client : SEVERAL_READERS;
}

bool bh_activity_contended(const struct bh_activity *activity, uint64_t ino, uint64_t now_ms)
{
    const struct record *record = find(activity, ino, now_ms);
    return record && record->handovers == BH_ACTIVITY_CONTENDED_HANDOVERS &&
           lately(record->handover_ms, now_ms);
}

bool bh_activity_other_writer(const struct bh_activity *activity, uint64_t client, uint64_t ino,
                              uint64_t now_ms)
{
    const struct record *record = find(activity, ino, now_ms);
    return record && (record->changer != client ||
                      (record->other_changer && lately(record->other_changed_ms, now_ms)));
}
