#include "mds/audit/ration.h"

#include <inttypes.h>
#include <string.h>

#define ENTRY_BYTES 320 /* hashes, signatures and keys in two chains */
#define STRANGER_SLICES 64
#define PRUNE_FROM_SOURCES 1024
#define FIRST_REPORT_MS 1000
#define REPORT_PERIOD_MS 60000

static const struct kind {
    const char *name;
    int64_t burst_bytes;
    int64_t bytes_per_sec;
} actions = {"actions", 8 << 20, 4096}, opens = {"opens", 8 << 20, 32768},
  refusals = {"refusals", 512 << 10, 512}, strangers = {"strangers", 128 << 10, 32};

struct bh_audit_source {
    const struct kind *kind;
    int64_t balance_bytes;
    uint64_t filled_ms;
    size_t queued_bytes;
    uint64_t dropped;
    Bh__AuditEvent *sample; /* the first of those */
    uint64_t due_ms;        /* of their report */
    uint64_t quiet_until_ms;
};

struct bh_audit_rations {
    GHashTable *sources;
    guint prune_at;
    GSequence *owing; /* the sources that have dropped something, by due_ms */
};

static void free_source(void *pointer)
{
    struct bh_audit_source *source = pointer;
    bh_audit_event_free(source->sample);
    g_free(source);
}

struct bh_audit_rations *bh_audit_rations_new(void)
{
    struct bh_audit_rations *rations = g_new(struct bh_audit_rations, 1);
    rations->sources = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_source);
    rations->prune_at = PRUNE_FROM_SOURCES;
    rations->owing = g_sequence_new(NULL);
    return rations;
}

void bh_audit_rations_free(struct bh_audit_rations *rations)
{
    g_sequence_free(rations->owing);
    g_hash_table_unref(rations->sources);
    g_free(rations);
}

static const struct kind *kind_of(const Bh__AuditEvent *event)
{
    if (!event->refusal[0])
        return g_str_has_prefix(event->action, "open") ? &opens : &actions;
    return event->actor->role == BH__ROLE__NO_ROLE && !bh_audit_actor_family(event->actor)
               ? &strangers
               : &refusals;
}

/* Never by a name that the culprit can choose, so the realm's size bounds their number. */
static char *key_of(const struct kind *kind, const Bh__AuditEvent *event)
{
    const Bh__Actor *actor = event->actor;
    uint64_t family = bh_audit_actor_family(actor);
    if (kind == &strangers)
        return g_strdup_printf("%u", g_str_hash(actor->address) % STRANGER_SLICES);
    if (actor->tenant[0])
        return g_strdup_printf("%s of %s's %s", kind->name, actor->tenant,
                               actor->volume[0] ? "mounts" : "people");
    if (family && (kind == &refusals || !event->tenant[0]))
        return g_strdup_printf("%s in %" PRIu64, kind->name, family);
    if (kind != &refusals && event->tenant[0])
        return g_strdup_printf("%s on %s", kind->name, event->tenant);
    return g_strdup_printf("%s by %s in %" PRIu64, kind->name, actor->name,
                           kind == &refusals ? 0 : event->family);
}

static void fill(struct bh_audit_source *source, uint64_t now_ms)
{
    int64_t elapsed_sec =
        now_ms > source->filled_ms ? (int64_t)(now_ms - source->filled_ms) / 1000 : 0;
    source->filled_ms += (uint64_t)elapsed_sec * 1000;
    source->balance_bytes = MIN(source->balance_bytes + elapsed_sec * source->kind->bytes_per_sec,
                                source->kind->burst_bytes);
}

static gboolean is_as_new(void *key G_GNUC_UNUSED, void *value, void *now_ms)
{
    struct bh_audit_source *source = value;
    fill(source, *(uint64_t *)now_ms);
    return source->balance_bytes == source->kind->burst_bytes && !source->queued_bytes &&
           !source->dropped;
}

struct bh_audit_source *bh_audit_source_of(struct bh_audit_rations *rations,
                                           const Bh__AuditEvent *event, uint64_t now_ms)
{
    if (g_hash_table_size(rations->sources) >= rations->prune_at) {
        g_hash_table_foreach_remove(rations->sources, is_as_new, &now_ms);
        rations->prune_at = MAX(PRUNE_FROM_SOURCES, 2 * g_hash_table_size(rations->sources));
    }
    const struct kind *kind = kind_of(event);
    g_autofree char *key = key_of(kind, event);
    struct bh_audit_source *source = g_hash_table_lookup(rations->sources, key);
    if (!source) {
        source = g_new(struct bh_audit_source, 1);
        *source = (struct bh_audit_source){
            .kind = kind, .balance_bytes = kind->burst_bytes, .filled_ms = now_ms};
        g_hash_table_insert(rations->sources, g_steal_pointer(&key), source);
    }
    fill(source, now_ms);
    return source;
}

size_t bh_audit_cost_bytes(const Bh__AuditEvent *event)
{
    return ENTRY_BYTES + bh__audit_event__get_packed_size(event);
}

bool bh_audit_source_has_room(const struct bh_audit_source *source)
{
    return source->balance_bytes > 0;
}

void bh_audit_source_charge(struct bh_audit_source *source, size_t cost_bytes)
{
    source->balance_bytes -= (int64_t)cost_bytes;
}

size_t *bh_audit_source_queued_bytes(struct bh_audit_source *source)
{
    return &source->queued_bytes;
}

static int by_due_time(const void *a, const void *b, void *context G_GNUC_UNUSED)
{
    const struct bh_audit_source *left = a, *right = b;
    return (left->due_ms > right->due_ms) - (left->due_ms < right->due_ms);
}

void bh_audit_rations_drop(struct bh_audit_rations *rations, struct bh_audit_source *source,
                           const Bh__AuditEvent *event, uint64_t now_ms)
{
    if (source->dropped++)
        return;
    Bh__AuditEvent *sample = bh_audit_event_new(event->actor, "audit.dropped");
    sample->time_ms = event->time_ms;
    /* One report covers all that a stranger or an admin was refused, whichever tenants it named. */
    if (source->kind != &strangers && source->kind != &refusals) {
        bh_audit_event_set(&sample->tenant, event->tenant, BH_AUDIT_NAME_BYTES);
        sample->family = event->family;
    }
    bh_audit_event_detail(sample, "kind=%s", source->kind->name);
    bh_audit_event_detail(sample, "first_action=%s", event->action);
    source->sample = sample;
    source->due_ms = MAX(now_ms + FIRST_REPORT_MS, source->quiet_until_ms);
    g_sequence_insert_sorted(rations->owing, source, by_due_time, NULL);
}

static struct bh_audit_source *first_owing(const struct bh_audit_rations *rations)
{
    return g_sequence_is_empty(rations->owing)
               ? NULL
               : g_sequence_get(g_sequence_get_begin_iter(rations->owing));
}

uint64_t bh_audit_rations_due_ms(const struct bh_audit_rations *rations)
{
    const struct bh_audit_source *source = first_owing(rations);
    return source ? source->due_ms : UINT64_MAX;
}

Bh__AuditEvent *bh_audit_rations_report(struct bh_audit_rations *rations, uint64_t now_ms)
{
    struct bh_audit_source *source = first_owing(rations);
    if (!source || source->due_ms > now_ms)
        return NULL;
    g_sequence_remove(g_sequence_get_begin_iter(rations->owing));
    bh_audit_event_detail(source->sample, "count=%" PRIu64, source->dropped);
    source->dropped = 0;
    source->quiet_until_ms = source->due_ms + REPORT_PERIOD_MS;
    return g_steal_pointer(&source->sample);
}
