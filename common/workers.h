/*
 * Threads that run queued jobs. Unlike GLib's pools they share nothing with the rest of the
 * process, so the child of a fork can make its own, and they take none of the program's signals.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct bh_workers;

typedef void bh_job_fn(void *job, void *context);

/* Threads start as jobs need them, and stay. `name` is static, and at most 15 bytes. */
struct bh_workers *bh_workers_new(const char *name, uint32_t max_threads, bh_job_fn *run,
                                  void *context);
/*
 * Starts the first thread, or returns a negative errno. From then on, if the system has no thread
 * to give, those that exist do the work. Without this call, a push that gets no thread aborts.
 */
int bh_workers_start(struct bh_workers *workers);
/* Waits for all jobs, those that they push included. */
void bh_workers_free(struct bh_workers *workers);

/* Any thread. An idle thread takes it, the warmest first; else it waits its turn. `job` is not
 * NULL. */
void bh_workers_push(struct bh_workers *workers, void *job);
/* Likewise, but returns false if no thread can take the job at once. */
bool bh_workers_offer(struct bh_workers *workers, void *job);

/* A thread of its own, with the same care for signals. Returns a negative errno or 0. */
int bh_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);
