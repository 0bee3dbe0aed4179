#include "tests/sim_cluster/host.h"

#include <stdio.h>

#define DRIFT_PER_MILLE 40
#define ANY_LIFE UINT32_MAX
#define MAX_PENDING 65536

struct job {
    struct host *host;
    uint32_t life;
    handler *run;
    uint64_t payload[];
};

struct pending {
    uint64_t due_ms;
    uint64_t order;
    struct job *job;
};

struct host *hosts[MAX_HOSTS];
uint32_t host_count;
struct weather weather;
struct host director;

/* A binary heap. GLib's ordered containers would take most of a run's time. */
static struct pending heap[MAX_PENDING];
static size_t heap_length;
static uint64_t next_order;

static bool earlier(const struct pending *a, const struct pending *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->order < b->order;
}

static void push(struct pending item)
{
    bh_assert(heap_length < MAX_PENDING);
    size_t at = heap_length++;
    for (; at && earlier(&item, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

static struct pending pop(void)
{
    struct pending first = heap[0];
    struct pending last = heap[--heap_length];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < heap_length; at = child) {
        child += child + 1 < heap_length && earlier(&heap[child + 1], &heap[child]);
        if (earlier(&last, &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void schedule(const struct job *head, uint64_t delay_ms, const void *payload, size_t size)
{
    struct job *job = g_malloc(sizeof *job + size);
    *job = *head;
    if (size)
        memcpy(job->payload, payload, size);
    push((struct pending){sim.now_ms + delay_ms, next_order++, job});
}

void hosts_start(void)
{
    host_count = 0;
    weather = (struct weather){0};
    host_add(&director, "admin", 0);
}

void hosts_run(void)
{
    while (!sim.ended) {
        bh_assert(heap_length);
        struct pending next = pop();
        struct job *job = next.job;
        sim.now_ms = next.due_ms;
        bool wanted = job->host->up && (job->life == ANY_LIFE || job->life == job->host->life);
        if (wanted && job->host->frozen_until_ms > sim.now_ms) {
            next.due_ms = job->host->frozen_until_ms;
            push(next);
            continue;
        }
        if (wanted)
            job->run(job->host, job->payload);
        g_free(job);
    }
    while (heap_length)
        g_free(heap[--heap_length].job);
}

void host_add(struct host *host, const char *kind, uint32_t number)
{
    bh_assert(host_count < MAX_HOSTS);
    *host = (struct host){.index = host_count, .up = true};
    host->clock_base_ms = sim_between(1000, 1000000);
    host->clock_per_mille = sim_between(1000 - DRIFT_PER_MILLE, 1000 + DRIFT_PER_MILLE);
    snprintf(host->name, sizeof host->name, "%s%u", kind, number);
    hosts[host_count++] = host;
}

void host_crash(struct host *host)
{
    sim_trace("%s crashes", host->name);
    host->up = false;
    host->life++;
    host->frozen_until_ms = 0;
}

uint64_t host_now_ms(const struct host *host)
{
    return host->clock_base_ms + sim.now_ms * host->clock_per_mille / 1000;
}

bool host_runs(const struct host *host)
{
    return host->up && host->frozen_until_ms <= sim.now_ms;
}

void host_after(struct host *host, uint64_t delay_ms, handler *run, const void *payload,
                size_t size)
{
    if (host->up)
        schedule(&(struct job){host, host->life, run}, delay_ms, payload, size);
}

static bool strikes(uint32_t percent)
{
    return percent && sim_between(1, 100) <= percent;
}

void net_send(const struct host *from, struct host *to, handler *run, const void *payload,
              size_t size)
{
    if (!from->up || from->cut_until_ms[to->index] > sim.now_ms)
        return;
    if (strikes(weather.loss_percent)) {
        sim_saw(SAW_MESSAGE_LOST);
        return;
    }
    bool repeated = strikes(weather.repeat_percent);
    sim.seen[SAW_MESSAGE_REPEATED] += repeated;
    for (int copy = 0; copy <= repeated; copy++) {
        uint32_t delay_ms = sim_between(1, 4);
        if (copy || strikes(weather.delay_percent))
            delay_ms += sim_duration(weather.delay_ms);
        schedule(&(struct job){to, ANY_LIFE, run}, delay_ms, payload, size);
    }
}

bool net_joins(const struct host *a, const struct host *b)
{
    return a->cut_until_ms[b->index] <= sim.now_ms && b->cut_until_ms[a->index] <= sim.now_ms;
}
