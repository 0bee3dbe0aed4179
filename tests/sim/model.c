#include "tests/sim/model.h"

struct version {
    uint32_t value;
    uint64_t from_tick;
    const struct change *change; /* NULL if an eviction brought the value back */
};

struct opening {
    uint64_t client;
    uint32_t ino; /* 0 once closed */
};

static struct model {
    uint64_t tick;
    GPtrArray *changes;
    GArray *openings;
    GArray *histories[MAX_INODES][SLOTS]; /* of versions; before the first, a slot holds 0 */
    GQueue logs[MAX_CLIENTS];             /* buffered changes, oldest first */
    bool evicted[MAX_CLIENTS];
} model;

void model_start(void)
{
    model = (struct model){.changes = g_ptr_array_new_with_free_func(g_free),
                           .openings = g_array_new(false, false, sizeof(struct opening)),
                           .evicted[0] = true /* a host that is between clients */};
}

void model_stop(void)
{
    for (size_t ino = 0; ino < MAX_INODES; ino++) {
        for (size_t slot = 0; slot < SLOTS; slot++)
            g_clear_pointer(&model.histories[ino][slot], g_array_unref);
    }
    for (size_t client = 0; client < MAX_CLIENTS; client++)
        g_queue_clear(&model.logs[client]);
    g_ptr_array_unref(model.changes);
    g_array_unref(model.openings);
}

uint64_t model_tick(void)
{
    return ++model.tick;
}

static size_t version_count(uint32_t ino, uint32_t slot)
{
    return model.histories[ino][slot] ? model.histories[ino][slot]->len : 0;
}

static const struct version *version_at(uint32_t ino, uint32_t slot, size_t index)
{
    return &g_array_index(model.histories[ino][slot], struct version, index);
}

uint32_t model_current(uint32_t ino, uint32_t slot)
{
    size_t count = version_count(ino, slot);
    return count ? version_at(ino, slot, count - 1)->value : 0;
}

static void add_version(const struct edit *edit, uint32_t value, const struct change *change)
{
    GArray **history = &model.histories[edit->ino][edit->slot];
    if (!*history)
        *history = g_array_new(false, false, sizeof(struct version));
    struct version version = {value, model_tick(), change};
    g_array_append_val(*history, version);
}

struct change *model_new_change(enum change_kind kind, uint32_t host, uint32_t file)
{
    struct change *change = g_new(struct change, 1);
    g_ptr_array_add(model.changes, change);
    *change = (struct change){
        .id = model.changes->len, .kind = kind, .host = host, .file = file, .returned_tick = NEVER};
    return change;
}

static void take_effect(struct change *change, uint64_t client)
{
    change->client = client;
    for (size_t i = 0; i < change->edit_count; i++) {
        const struct edit *edit = &change->edits[i];
        uint32_t current = model_current(edit->ino, edit->slot);
        if (edit->before != ANY_VALUE && edit->before != current && !model.evicted[client])
            sim_fail(WRONG_RESULT, "change %u took i%u[%u] for %u, but it was %u", change->id,
                     edit->ino, edit->slot, edit->before, current);
        add_version(edit, edit->after, change);
    }
}

static uint32_t surviving_value(const struct edit *edit)
{
    for (size_t i = version_count(edit->ino, edit->slot); i-- > 0;) {
        const struct version *version = version_at(edit->ino, edit->slot, i);
        if (version->change && version->change->fate != VANISHED)
            return version->value;
    }
    return 0;
}

static void vanish(struct change *change)
{
    change_trace(change, "vanishes");
    sim_saw(SAW_CHANGE_VANISHED);
    change->fate = VANISHED;
    for (size_t i = 0; i < change->edit_count; i++)
        add_version(&change->edits[i], surviving_value(&change->edits[i]), NULL);
}

void model_buffered(struct change *change, uint64_t client)
{
    change_trace(change, "is buffered");
    change->fate = BUFFERED;
    take_effect(change, client);
    if (model.evicted[client])
        vanish(change);
    else
        g_queue_push_tail(&model.logs[client], change);
}

void model_applied(struct change *change, uint64_t client)
{
    change_trace(change, "is applied");
    if (change->fate == APPLIED)
        sim_fail(APPLIED_WRONGLY, "change %u was applied twice", change->id);
    else if (change->fate == VANISHED || model.evicted[client])
        sim_fail(APPLIED_WRONGLY, "change %u of an evicted client was applied", change->id);
    else if (change->fate == PLANNED && change->returned_tick != NEVER)
        sim_fail(APPLIED_WRONGLY, "change %u was applied after its call failed", change->id);
    else if (change->fate == PLANNED)
        take_effect(change, client);
    else if (g_queue_pop_head(&model.logs[client]) != change) /* so only a suffix can vanish */
        sim_fail(APPLIED_WRONGLY, "change %u was applied ahead of its turn", change->id);
    change->fate = APPLIED;
}

void model_returned(struct change *change, int result)
{
    sim.results_checked++;
    change->returned_tick = model_tick();
    if (result != -EIO && (result == 0) != (change->fate != PLANNED))
        sim_fail(WRONG_RESULT, "change %u %s, but its call gave %d", change->id,
                 result ? "took effect" : "had no effect", result);
}

void model_evicted(uint64_t client)
{
    model.evicted[client] = true;
    for (struct change *change; (change = g_queue_pop_tail(&model.logs[client]));)
        vanish(change);
}

/*
 * Allowance: a host may go on seeing the old value until its own changing call has returned, even
 * if another host has seen the new one by then. Other hosts get no such time.
 */
static uint64_t binding_tick(const struct version *version, uint32_t host)
{
    bool own = version->change && version->change->host == host && sim.flaw != STRICT_OWN_CALLS;
    return own ? MAX(version->change->returned_tick, version->from_tick) : version->from_tick;
}

bool model_held(uint32_t host, uint64_t since_tick, uint32_t ino, uint32_t slot, uint32_t value)
{
    sim.results_checked++;
    for (size_t i = version_count(ino, slot); i-- > 0;) {
        const struct version *version = version_at(ino, slot, i);
        if (value == ANY_VALUE ? version->value != 0 : version->value == value)
            return true;
        if (binding_tick(version, host) < since_tick)
            return false;
    }
    return value == 0;
}

uint32_t model_opened(uint64_t client, uint32_t ino)
{
    struct opening opening = {client, ino};
    g_array_append_val(model.openings, opening);
    return model.openings->len;
}

void model_closed(uint32_t handle)
{
    g_array_index(model.openings, struct opening, handle - 1).ino = 0;
}

void model_synced(uint32_t handle)
{
    sim.results_checked++;
    for (guint i = 0; i < model.changes->len; i++) {
        const struct change *change = model.changes->pdata[i];
        if (change->handle == handle && change->fate != APPLIED)
            sim_fail(SYNC_LIED, "an fsync succeeded, but change %u is not applied", change->id);
    }
}

void model_purged(uint32_t ino)
{
    if (model_current(ino, LINKS_SLOT))
        sim_fail(APPLIED_WRONGLY, "i%u was purged while it had a name", ino);
    for (guint i = 0; i < model.openings->len; i++) {
        const struct opening *opening = &g_array_index(model.openings, struct opening, i);
        if (opening->ino == ino && !model.evicted[opening->client])
            sim_fail(PURGED_WHILE_OPEN, "i%u was purged while client %" PRIu64 " had it open", ino,
                     opening->client);
    }
}
