/* Machines, their clocks and timers, and the network between them. */
#pragma once

#include "tests/sim_cluster/sim.h"

#define MAX_HOSTS (MAX_MDS + MAX_NODES + 2 * MAX_CLIENTS + 2)

/* The first member of whatever runs on it. */
struct host {
    char name[8];
    uint32_t index;
    bool up;
    uint32_t life; /* rises at each crash */
    uint64_t frozen_until_ms;
    uint64_t clock_base_ms;
    uint32_t clock_per_mille;
    uint64_t cut_until_ms[MAX_HOSTS]; /* from here to there */
};

/* Zero for a healthy network. */
struct weather {
    uint32_t loss_percent;
    uint32_t repeat_percent;
    uint32_t delay_percent;
    uint32_t delay_ms;
};

extern struct host *hosts[MAX_HOSTS];
extern uint32_t host_count;
extern struct weather weather;
/* Runs the faults and the checks, and never fails. */
extern struct host director;

typedef void handler(void *host, void *payload);

void hosts_start(void);
void hosts_run(void);
/* It starts up. */
void host_add(struct host *host, const char *kind, uint32_t number);
/* Its timers die, and it sends nothing more. */
void host_crash(struct host *host);
uint64_t host_now_ms(const struct host *host);
bool host_runs(const struct host *host);

/* Both copy the payload. Timers that are due together run in order. */
void host_after(struct host *host, uint64_t delay_ms, handler *run, const void *payload,
                size_t size);
void net_send(const struct host *from, struct host *to, handler *run, const void *payload,
              size_t size);
/* Whether neither way is cut. */
bool net_joins(const struct host *a, const struct host *b);
