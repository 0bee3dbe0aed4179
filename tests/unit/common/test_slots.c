#include "common/slots.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <pthread.h>
#include <sched.h>

#define SLOTS 3
#define THREADS 8
#define TURNS 300

START_TEST(a_thread_gets_its_own_back_or_else_the_lowest)
{
    struct bh_slots *slots = bh_slots_new(SLOTS);
    const uint32_t wanted[SLOTS] = {2, 2, 99};
    const uint32_t given[SLOTS] = {2, 0, 1};
    uint32_t index = 0;
    for (int i = 0; i < SLOTS; i++) {
        index = wanted[i];
        ck_assert(bh_slots_take(slots, &index, 0));
        ck_assert_uint_eq(index, given[i]);
    }
    ck_assert(!bh_slots_take(slots, &index, 10));
    for (uint32_t i = 0; i < SLOTS; i++)
        bh_slots_give(slots, i);
    bh_slots_free(slots);
}

static int uses[SLOTS];

/* A missed wake-up outlasts the test, and a slot with two holders loses a count. */
static void *take_turns(void *slots)
{
    uint32_t index = 0;
    for (int turn = 0; turn < TURNS && bh_slots_take(slots, &index, 1000000); turn++) {
        int before = uses[index];
        sched_yield();
        uses[index] = before + 1;
        bh_slots_give(slots, index);
    }
    return NULL;
}

START_TEST(more_threads_than_slots_take_turns)
{
    struct bh_slots *slots = bh_slots_new(SLOTS);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, take_turns, slots), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(uses[0] + uses[1] + uses[2], (long)THREADS * TURNS);
    bh_slots_free(slots);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, a_thread_gets_its_own_back_or_else_the_lowest);
    tcase_add_test(tests, more_threads_than_slots_take_turns);
}
