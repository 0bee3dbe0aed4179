/* The metering office: it gives the book its time, its counts and its levels, and decides on syncs.
 */
#include "mds/realm/metering.h"

#include "common/clock.h"
#include "common/log.h"
#include "mds/realm/activity.h"
#include "mds/realm/flows.h"
#include "mds/realm/metering_keys.h"
#include "mds/realm/metering_rules.h"

#define SETTLE_SEC 300 /* after an hour's end, for its last counts to arrive */
#define SAMPLE_MS 5000 /* and a millisecond for each family */
#define SAMPLE_STEP_VOLUMES 512
#define GATHER_MS 50 /* stations report on the same beat, so one sync serves them all */
#define NODE_POST_MS 5000
#define MDS_POST_MS 950 /* an MDS may die with the realm, and then cannot send its counts again */
#define MAX_POST_MS 30000
#define MAX_NAMES 4096

struct bh_metering {
    struct bh_book *book;
    struct bh_metering_clock clock;
    uint64_t hold_ms; /* no hour is made final before this, so that stations can catch up */
    uint64_t posted_ms;
    uint64_t post_ms; /* the earliest to post what has been taken; UINT64_MAX if there is nothing */
    uint64_t sample_ms;
    GArray *unsampled; /* of uint64_t: the families that this round has yet to visit */
    uint32_t removals;
    bool broken; /* a sync has failed, so what the store shows may not last */
};

static void read_clock(struct bh_metering *metering)
{
    uint64_t now_ms = bh_now_ms();
    bool doubted = metering->clock.doubted_ms;
    if (bh_metering_clock_read(&metering->clock, g_get_real_time() / 1000, now_ms)) {
        metering->hold_ms = now_ms + BH_NODE_SILENCE_MS;
        metering->sample_ms = now_ms;
    }
    if (metering->clock.doubted_ms && !doubted)
        bh_log_warning("the clock is over a week ahead of metering, which will follow it in an "
                       "hour: if it is wrong, set it before then");
    bh_book_set_clock(metering->book, metering->clock.unix_ms / 1000);
}

static bool works(const struct bh_realm *realm)
{
    return !realm->metering->broken && !bh_store_failure(realm->store);
}

/* Syncs only if there is something to. What has been taken stays in memory. */
static void sync_changes(struct bh_realm *realm)
{
    if (bh_store_pending_bytes(realm->store) && bh_records_commit(realm, &(struct bh_error){0}) < 0)
        realm->metering->broken = true;
}

static void commit(struct bh_realm *realm)
{
    struct bh_metering *metering = realm->metering;
    bh_book_post(metering->book);
    metering->posted_ms = bh_now_ms();
    metering->post_ms = UINT64_MAX;
    if (bh_records_commit(realm, &(struct bh_error){0}) < 0)
        metering->broken = true;
}

/* Posting a line takes some tens of microseconds, and may not become the thread's job. */
static uint64_t post_due_ms(const struct bh_metering *metering)
{
    uint64_t rest_ms = MIN(2 * g_hash_table_size(metering->book->lines), MAX_POST_MS);
    return MAX(metering->post_ms, metering->posted_ms + rest_ms);
}

void bh_realm_metering_follow(struct bh_realm *realm, const ProtobufCMessage *record, bool removed)
{
    struct bh_metering *metering = realm->metering;
    if (metering && record->descriptor == &bh__tenant_record__descriptor) {
        read_clock(metering);
        (removed ? bh_book_end_tenant
                 : bh_book_add_tenant)(metering->book, ((const Bh__TenantRecord *)record)->name);
    } else if (metering && record->descriptor == &bh__volume_record__descriptor) {
        const Bh__VolumeRecord *volume = (const Bh__VolumeRecord *)record;
        struct bh_flow_id id = bh_flow_of_volume(volume);
        read_clock(metering);
        metering->removals += removed;
        if (removed)
            bh_book_end_volume(metering->book, id);
        else
            bh_book_add_volume(metering->book, id, volume->tenant, volume->name);
    }
}

bool bh_realm_metering_knows(struct bh_realm *realm, uint64_t family, uint64_t volume)
{
    g_autoptr(Bh__MeteringAccount) account =
        bh_book_account(realm->metering->book, (struct bh_flow_id){family, bh_flow_volume(volume)});
    return account != NULL;
}

struct sender {
    const struct bh_realm *realm;
    const struct bh_node *node;
};

/* The last counts of a volume may arrive after its StorageSet has gone. */
static bool may_speak_of(const void *context, uint64_t family)
{
    const struct sender *sender = context;
    const struct bh_storageset *set = bh_model_storageset_of(sender->realm, family);
    return !sender->node || !set || bh_model_is_member(set->record, sender->node->record->id);
}

static void take_batches(struct bh_realm *realm, const struct sender *sender,
                         const Bh__TrafficReport *report, Bh__TrafficOrders *orders)
{
    struct bh_metering *metering = realm->metering;
    struct bh_book *book = metering->book;
    bh_book_take(book, report, may_speak_of, sender);
    if (report->last) {
        commit(realm);
    } else if (report->n_batches && g_hash_table_size(book->serials)) {
        uint64_t rest_ms = sender->node ? NODE_POST_MS : MDS_POST_MS;
        uint64_t due_ms = MAX(metering->posted_ms + rest_ms, bh_now_ms() + GATHER_MS);
        metering->post_ms = MIN(metering->post_ms, due_ms);
    }
    bh_book_acknowledge(book, report, orders);
}

static void show_live(struct bh_realm *realm, const struct sender *sender,
                      const Bh__TrafficReport *report)
{
    for (size_t i = 0; i < report->n_recent; i++) {
        const Bh__TrafficRecent *recent = report->recent[i];
        if (!may_speak_of(sender, recent->family))
            continue;
        uint64_t counts[BH_METERS] = {0};
        bh_meter_add(counts, recent->counts, recent->n_counts);
        const struct bh_activity_delta delta = {.read_bytes = counts[BH_METER_READ_BYTES],
                                                .write_bytes = counts[BH_METER_WRITE_BYTES],
                                                .read_milliops = counts[BH_METER_READ_MILLIOPS],
                                                .write_milliops = counts[BH_METER_WRITE_MILLIOPS],
                                                .metadata_ops =
                                                    counts[BH_METER_METADATA_MILLIOPS] / 1000,
                                                .requests = recent->requests,
                                                .latency_ns = recent->latency_ns,
                                                .throttled_ns = recent->throttled_ns};
        bh_realm_activity_note(realm, (struct bh_flow_id){recent->family, recent->volume},
                               recent->client, report->recent_ms, &delta);
    }
}

static void tell_names(const struct sender *sender, const Bh__TrafficReport *report,
                       GPtrArray *arena, Bh__TrafficOrders *orders)
{
    orders->n_names = MIN(report->n_questions, MAX_NAMES);
    orders->names = bh_arena_take(arena, orders->n_names, sizeof(void *));
    for (size_t i = 0; i < orders->n_names; i++) {
        Bh__TrafficName *name = bh_arena_message(arena, &bh__traffic_name__descriptor);
        name->family = report->questions[i]->family;
        name->volume = report->questions[i]->volume;
        const Bh__VolumeRecord *volume =
            bh_volume_of_flow(sender->realm, (struct bh_flow_id){name->family, name->volume});
        if (volume && may_speak_of(sender, name->family)) {
            name->tenant = volume->tenant;
            name->name = volume->name;
        }
        orders->names[i] = name;
    }
}

Bh__TrafficOrders *bh_realm_traffic_orders(struct bh_realm *realm, const struct bh_node *node,
                                           const Bh__TrafficReport *report, GPtrArray *arena)
{
    struct bh_metering *metering = realm->metering;
    read_clock(metering);
    Bh__TrafficOrders *orders = bh_arena_message(arena, &bh__traffic_orders__descriptor);
    orders->clock_ms = MAX(metering->clock.unix_ms, metering->book->clock_sec * 1000);
    orders->names_serial = (uint64_t)realm->header->starts << 32 | metering->removals;
    if (!report)
        return orders;
    struct sender sender = {realm, node};
    if (works(realm))
        take_batches(realm, &sender, report, orders);
    if (!works(realm))
        orders->station = 0;
    show_live(realm, &sender, report);
    tell_names(&sender, report, arena, orders);
    return orders;
}

/* A family that is stopped, or has not been heard of since a failover, keeps its levels. */
static void sample_family(struct bh_realm *realm, const struct bh_ledger *ledger)
{
    const GPtrArray *volumes = ledger->volumes;
    g_autofree struct bh_metering_share *shares = g_new(struct bh_metering_share, volumes->len);
    bool heard = false;
    for (guint i = 0; i < volumes->len; i++) {
        const Bh__VolumeRecord *volume = volumes->pdata[i];
        struct bh_volume_stats stats =
            bh_families_volume_stats(realm->families, ledger->family, volume->volume);
        heard |= stats.last_used_sec != 0;
        shares[i] = (struct bh_metering_share){.used_bytes = stats.used_bytes,
                                               .own_bytes = stats.own_bytes,
                                               .has_snapshots = stats.snapshots > 0};
    }
    struct bh_family_stats family = bh_families_stats(realm->families, ledger->family);
    /* One that has only emptied volumes, which a backup keeps, has none to be heard of. */
    bool emptied = true;
    for (guint i = 0; i < volumes->len; i++)
        emptied &= ((const Bh__VolumeRecord *)volumes->pdata[i])->emptied_sec != 0;
    if (family.failure.text[0] || (!heard && !emptied))
        return;
    bh_metering_divide(family.used_bytes, shares, volumes->len);
    for (guint i = 0; i < volumes->len; i++) {
        const Bh__VolumeRecord *volume = volumes->pdata[i];
        bh_book_set_level(realm->metering->book, bh_flow_of_volume(volume),
                          shares[i].billed_bytes / BH_UNIT_BYTES);
    }
}

static void sample_some(struct bh_realm *realm, uint64_t now_ms)
{
    struct bh_metering *metering = realm->metering;
    GArray *unsampled = metering->unsampled;
    if (!unsampled->len) {
        GHashTableIter ledgers;
        g_hash_table_iter_init(&ledgers, realm->ledgers);
        for (void *family; g_hash_table_iter_next(&ledgers, &family, NULL);)
            g_array_append_vals(unsampled, family, 1);
    }
    for (guint volumes = 0; unsampled->len && volumes < SAMPLE_STEP_VOLUMES;) {
        const struct bh_ledger *ledger =
            bh_model_ledger(realm, g_array_index(unsampled, uint64_t, unsampled->len - 1));
        g_array_set_size(unsampled, unsampled->len - 1);
        if (ledger)
            sample_family(realm, ledger);
        volumes += ledger ? ledger->volumes->len : 1;
    }
    sync_changes(realm);
    if (!unsampled->len)
        metering->sample_ms = now_ms + SAMPLE_MS + g_hash_table_size(realm->ledgers);
}

static uint64_t advance(struct bh_realm *realm, uint64_t now_ms)
{
    struct bh_metering *metering = realm->metering;
    struct bh_book *book = metering->book;
    if (!works(realm))
        return UINT64_MAX;
    read_clock(metering);
    uint32_t open_hour = (uint32_t)((book->clock_sec - SETTLE_SEC) / BH_HOUR_SEC);
    bool closes = open_hour > book->open_hour && now_ms >= metering->hold_ms;
    bool new_day = closes && open_hour / 24 > book->open_hour / 24;
    if (closes)
        bh_book_close_hours(book, open_hour);
    if (new_day || book->expiry)
        bh_book_expire(book);
    if (closes || now_ms >= post_due_ms(metering))
        commit(realm);
    else
        sync_changes(realm);
    if (now_ms >= metering->sample_ms)
        sample_some(realm, now_ms);
    return book->expiry ? now_ms : MIN(post_due_ms(metering), metering->sample_ms);
}

static int serve(struct bh_office_call *call)
{
    struct bh_realm *realm = call->realm;
    const Bh__Actor *actor = call->request->actor;
    Bh__MeteringRequest request = *call->request->metering;
    if (actor->tenant[0] &&
        (request.tenant_id || (request.tenant[0] && !g_str_equal(request.tenant, actor->tenant))))
        return bh_fail(call->error, -EACCES,
                       "you may read only the usage of %s: name no other tenant, and no id",
                       actor->tenant);
    if (actor->tenant[0])
        request.tenant = actor->tenant;
    if (realm->metering->broken)
        return bh_records_check(realm, call->error)
                   ?: bh_fail(call->error, -EREMOTE, "the realm is moving: try again");
    read_clock(realm->metering);
    Bh__MeteringReply *reply = bh_arena_message(call->arena, &bh__metering_reply__descriptor);
    int status = bh_book_list(realm->metering->book, &request, call->arena, reply, call->error);
    status = bh_records_check(realm, call->error) ?: status;
    call->reply->metering = status < 0 ? NULL : reply;
    return status;
}

static gboolean enrol_tenant(void *name, void *tenant G_GNUC_UNUSED, void *book)
{
    bh_book_add_tenant(book, name);
    return false;
}

static gboolean enrol_volume(void *name G_GNUC_UNUSED, void *volume, void *realm)
{
    bh_realm_metering_follow(realm, volume, false);
    return false;
}

static int open_office(struct bh_realm *realm, struct bh_error *error)
{
    struct bh_metering *metering = realm->metering = g_new0(struct bh_metering, 1);
    metering->unsampled = g_array_new(false, false, sizeof(uint64_t));
    metering->post_ms = UINT64_MAX;
    metering->hold_ms = bh_now_ms() + BH_NODE_SILENCE_MS;
    int status = bh_book_open(realm->store, time(NULL), &metering->book, error);
    metering->clock = (struct bh_metering_clock){.unix_ms = metering->book->clock_sec * 1000,
                                                 .read_ms = bh_now_ms()};
    if (status <= 0)
        return status;
    g_tree_foreach(realm->tenants, enrol_tenant, metering->book);
    g_tree_foreach(realm->volumes, enrol_volume, realm);
    return bh_records_commit(realm, error);
}

static void close_office(struct bh_realm *realm)
{
    struct bh_metering *metering = realm->metering;
    /* A store that was lent is another MDS's by now, and the stations will tell that one. */
    if (!realm->loan && metering->post_ms != UINT64_MAX && works(realm))
        commit(realm);
    bh_book_free(metering->book);
    g_array_unref(metering->unsampled);
    g_clear_pointer(&realm->metering, g_free);
}

const struct bh_office bh_metering_office = {.letter = BH_BOOK_LETTER,
                                             .kind = BH__REQUEST__BODY_METERING,
                                             .open = open_office,
                                             .close = close_office,
                                             .serve = serve,
                                             .advance = advance};
