#include "tests/sim/programs.h"

#include "tests/sim/kernel.h"
#include "tests/sim/model.h"

#define MAX_PROGRAMS 4
#define POLL_MS 100

struct program {
    struct host *host;
    struct handle handle;
    /* What its next call is about. */
    struct place place;
    uint32_t cell;
    /* When the call under way began. */
    uint64_t since_tick;
    uint64_t since_ms;
};

static struct plan {
    uint64_t end_ms;
    uint32_t think_ms[MAX_HOSTS];
    uint32_t stray_one_in; /* how often a program leaves its host's own directory */
    uint32_t weights[16];
    uint32_t total_weight;
} plan;

static void begin_call(struct program *program)
{
    program->since_tick = model_tick();
    program->since_ms = sim.now_ms;
}

static void expect(const struct program *program, const char *call, uint32_t ino, uint32_t slot,
                   uint32_t value)
{
    const struct host *host = program->host;
    sim_trace("h%u %s since %" PRIu64 " finds i%u[%u]=%d", host->index, call, program->since_ms,
              ino, slot, (int)value);
    if (program->since_ms > host->excused_until_ms &&
        !model_held(host->index, program->since_tick, ino, slot, value))
        sim_fail(WRONG_RESULT, "a %s on h%u found i%u[%u]=%d, but it is %u", call, host->index, ino,
                 slot, (int)value, model_current(ino, slot));
}

static void expect_of_file(const struct program *program, const char *call, uint32_t ino,
                           int result)
{
    if (result == -ESTALE)
        expect(program, call, ino, LINKS_SLOT, 0);
    else if (result && (result != -EIO || !program->host->daemon.evictions))
        sim_fail(WRONG_RESULT, "a %s of i%u failed: %s", call, ino, g_strerror(-result));
}

static void expect_of_name(const struct program *program, const char *call, struct place place,
                           struct change *change, int result)
{
    if (change && change->returned_tick == NEVER)
        model_returned(change, result == -ESTALE && change->kind == CREATE ? 0 : result);
    if (result == -ENOENT || result == -EEXIST)
        expect(program, call, place.directory, place.name, result == -ENOENT ? 0 : ANY_VALUE);
    else if (result != -ENOSPC)
        expect_of_file(program, call, change ? change->file : 0, result);
}

static struct place choose_place(const struct program *program)
{
    uint32_t directory = sim_one_in(plan.stray_one_in) ? sim_between(1, DIRECTORIES)
                                                       : 1 + program->host->index % DIRECTORIES;
    return (struct place){directory, sim_between(0, NAMES - 1)};
}

static uint32_t look_up(struct program *program)
{
    struct place place = program->place;
    uint32_t ino = kernel_lookup(program->host, place);
    expect(program, "lookup", place.directory, place.name, ino);
    begin_call(program);
    return ino;
}

static void stat_inode(struct program *program, uint32_t ino)
{
    uint32_t size;
    int result = kernel_stat(program->host, ino, &size);
    expect_of_file(program, "stat", ino, result);
    if (result == 0)
        expect(program, "stat", ino, SIZE_SLOT, size);
}

static void do_stat(struct program *program)
{
    uint32_t ino = look_up(program);
    if (ino)
        stat_inode(program, ino);
}

static void do_close(struct program *program)
{
    if (!program->handle.inode)
        return;
    sim_trace("h%u closes i%u", program->host->index, program->handle.inode->ino);
    kernel_close(&program->handle);
    begin_call(program);
}

static void do_open(struct program *program)
{
    do_close(program);
    uint32_t ino = look_up(program);
    if (ino)
        expect_of_file(program, "open", ino, kernel_open(program->host, ino, &program->handle));
    if (program->handle.inode)
        sim_trace("h%u has opened i%u", program->host->index, ino);
}

static void do_create(struct program *program)
{
    do_close(program);
    struct place place = program->place;
    struct change *change = NULL;
    int result = kernel_create(program->host, place, &program->handle, &change);
    expect_of_name(program, "create", place, change, result);
    if (program->handle.inode)
        sim_trace("h%u has created and opened i%u", program->host->index,
                  program->handle.inode->ino);
}

static void do_remove(struct program *program)
{
    struct place place = program->place;
    struct change *change = NULL;
    int result = kernel_remove(program->host, place, &change);
    expect_of_name(program, "remove", place, change, result);
}

static void do_rename(struct program *program)
{
    struct place from = program->place;
    struct place to = choose_place(program);
    if (from.directory == to.directory && from.name == to.name)
        return;
    struct change *change = NULL;
    int result = kernel_rename(program->host, from, to, &change);
    expect_of_name(program, "rename", from, change, result);
}

static void do_fstat(struct program *program)
{
    stat_inode(program, program->handle.inode->ino);
}

static void read_cell(struct program *program, bool mapped)
{
    uint32_t ino = program->handle.inode->ino;
    uint32_t cell = program->cell;
    uint32_t value = 0;
    bool excused = false;
    int result = mapped ? kernel_read_mapped(&program->handle, cell, &value, &excused)
                        : kernel_read(&program->handle, cell, &value);
    expect_of_file(program, "read", ino, result);
    if (result || excused)
        return;
    expect(program, mapped ? "mapped read" : "read", ino, cell, value);
    if (!model_current(ino, LINKS_SLOT))
        sim_saw(SAW_READ_AFTER_REMOVAL);
}

static void do_read(struct program *program)
{
    read_cell(program, false);
}

static void do_read_mapped(struct program *program)
{
    read_cell(program, true);
}

static void change_file(struct program *program, enum change_kind kind)
{
    struct change *change = NULL;
    int result = kernel_write(&program->handle, kind, &change);
    if (change)
        model_returned(change, result);
    expect_of_file(program, "write", program->handle.inode->ino, result);
}

static void do_write(struct program *program)
{
    change_file(program, WRITE);
}

static void do_append(struct program *program)
{
    change_file(program, APPEND);
}

static void do_sync(struct program *program)
{
    int result = kernel_sync(&program->handle);
    sim_saw(result ? SAW_SYNC_FAILED : SAW_SYNCED);
    expect_of_file(program, "sync", program->handle.inode->ino, result);
    if (result == 0)
        model_synced(program->handle.id);
}

static const struct action {
    void (*run)(struct program *program);
    uint32_t weight;
    bool needs_handle;
    bool polls;
} actions[] = {
    {do_stat, 3, .polls = true},
    {do_open, 2, .needs_handle = false},
    {do_close, 1, .needs_handle = false},
    {do_create, 2, .needs_handle = false},
    {do_remove, 1, .needs_handle = false},
    {do_rename, 1, .needs_handle = false},
    {do_fstat, 2, .needs_handle = true, .polls = true},
    {do_read, 3, .needs_handle = true, .polls = true},
    {do_read_mapped, 5, .needs_handle = true, .polls = true},
    {do_write, 5, .needs_handle = true},
    {do_append, 2, .needs_handle = true},
    {do_sync, 1, .needs_handle = true},
};

void programs_plan(uint64_t end_ms)
{
    G_STATIC_ASSERT(G_N_ELEMENTS(actions) <= G_N_ELEMENTS(plan.weights));
    plan = (struct plan){.end_ms = end_ms};
    /* A busy host among idle ones gets exclusive leases; busy ones together contend. */
    for (size_t i = 0; i < MAX_HOSTS; i++)
        plan.think_ms[i] = 20U << sim_between(0, 6);
    plan.stray_one_in = 1U << sim_between(0, 4);
    /* Some runs are almost free of a kind of call, and others full of it. */
    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++) {
        plan.weights[i] = actions[i].weight << 2 * sim_between(0, 2);
        plan.total_weight += plan.weights[i];
    }
}

static const struct action *choose_action(void)
{
    size_t i = 0;
    for (uint32_t left = sim_between(0, plan.total_weight - 1); left >= plan.weights[i]; i++)
        left -= plan.weights[i];
    return &actions[i];
}

/*
 * A program that jumps about soon needs the MDS, and then sleeps through any fault. One that polls
 * lives on its caches, and so meets whatever is stale in them.
 */
static void keep_polling(struct program *program, const struct action *action)
{
    uint64_t until_ms = sim.now_ms + sim_between(0, 3 * sim.lease_ms);
    while (sim.now_ms < MIN(until_ms, plan.end_ms)) {
        fiber_sleep(sim_between(0, POLL_MS));
        begin_call(program);
        action->run(program);
    }
}

static void act(struct program *program)
{
    const struct action *action = choose_action();
    program->place = choose_place(program);
    program->cell = sim_between(0, sim.host_count - 1);
    begin_call(program);
    if (action->needs_handle && !program->handle.inode) {
        (sim_one_in(4) ? do_create : do_open)(program);
        return;
    }
    action->run(program);
    if (action->polls && sim_one_in(12))
        keep_polling(program, action);
}

static void run(void *context)
{
    struct program program = {.host = context};
    fiber_set_in_kernel(true);
    while (sim.now_ms < plan.end_ms) {
        act(&program);
        fiber_sleep(sim_one_in(2) ? 0 : sim_between(0, plan.think_ms[program.host->index]));
    }
    do_close(&program);
    program.host->program_count--;
}

void programs_start(struct host *host)
{
    host->program_count = sim_between(2, MAX_PROGRAMS);
    for (uint32_t i = 0; i < host->program_count; i++)
        fiber_start(&host->process, run, host);
}
