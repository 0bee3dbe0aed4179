#include "common/workers.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

#define JOBS 4000
#define THREADS 4

static struct bh_workers *workers;
static atomic_int runs[JOBS];
static atomic_int running;
static atomic_bool too_many;

/* The jobs are a binary tree, and each pushes its children. */
static void branch(void *job, G_GNUC_UNUSED void *context)
{
    atomic_int *count = job;
    if (++running > THREADS)
        too_many = true;
    (*count)++;
    for (ptrdiff_t child = 2 * (count - runs) + 1, i = 0; i < 2 && child + i < JOBS; i++)
        bh_workers_push(workers, &runs[child + i]);
    running--;
}

START_TEST(freeing_waits_for_jobs_that_jobs_push)
{
    workers = bh_workers_new("test", THREADS, branch, NULL);
    if (_i)
        ck_assert_int_eq(bh_workers_start(workers), 0);
    bh_workers_push(workers, &runs[0]);
    bh_workers_free(workers);
    int once = 0;
    for (int i = 0; i < JOBS; i++)
        once += runs[i] == 1;
    ck_assert_int_eq(once, JOBS);
    ck_assert(!too_many);
}

static void meet(void *barrier, G_GNUC_UNUSED void *context)
{
    pthread_barrier_wait(barrier);
    running++;
}

START_TEST(a_job_that_waits_does_not_hold_up_the_next)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    workers = bh_workers_new("test", THREADS, meet, NULL);
    for (int round = 0; round < 50; round++) {
        for (int i = 0; i < THREADS; i++)
            bh_workers_push(workers, &barrier);
        pthread_barrier_wait(&barrier);
    }
    bh_workers_free(workers);
    ck_assert_int_eq(running, 50L * THREADS);
}

START_TEST(an_offer_is_taken_at_once_or_never)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    workers = bh_workers_new("test", THREADS, meet, NULL);
    for (int i = 0; i < THREADS; i++)
        ck_assert(bh_workers_offer(workers, &barrier));
    ck_assert(!bh_workers_offer(workers, &barrier));
    pthread_barrier_wait(&barrier);
    bh_workers_free(workers);
    ck_assert_int_eq(running, THREADS);
}

static void note_signals(void *blocked, G_GNUC_UNUSED void *context)
{
    pthread_sigmask(SIG_BLOCK, NULL, blocked);
}

START_TEST(signals_stay_with_the_program)
{
    sigset_t worker;
    sigset_t program;
    workers = bh_workers_new("test", 1, note_signals, NULL);
    bh_workers_push(workers, &worker);
    bh_workers_free(workers);
    note_signals(&program, NULL);
    ck_assert(sigismember(&worker, SIGINT) && sigismember(&worker, SIGPIPE));
    ck_assert(!sigismember(&worker, SIGSEGV) && !sigismember(&program, SIGINT));
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, freeing_waits_for_jobs_that_jobs_push, 0, 2);
    tcase_add_test(tests, a_job_that_waits_does_not_hold_up_the_next);
    tcase_add_test(tests, an_offer_is_taken_at_once_or_never);
    tcase_add_test(tests, signals_stay_with_the_program);
}
