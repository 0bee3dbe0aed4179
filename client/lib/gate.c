#include "client/lib/gate.h"

#include "common/clock.h"
#include "common/error.h"

#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define PLACES 64
#define PATIENCE_MS 30000 /* longer than a name lookup, during which a thread stays inside */
#define ROUND_FIRST_MS 16
#define ROUND_MAX_MS 256 /* far less than a lease */
#define LOOK_AGAIN_US 50

/* Threads are spread over many, so that they share no cache line. */
struct bh_gate_place {
    _Alignas(64) atomic_uint inside;
    atomic_uint calls;
};

static struct bh_gate_place places[PLACES];
static atomic_uint next_place;
static atomic_bool forking;
static atomic_uint forks_waiting; /* also between their rounds */
static atomic_bool exiting;
static atomic_bool disconnecting;
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER; /* held while `forking` */
static bool fork_is_clean;                                    /* under fork_lock */
static uint32_t generation;
static bool torn;
static pthread_key_t farewell;

static pthread_mutex_t descriptors_lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *descriptors;

static __thread struct {
    struct bh_gate_place *place;
    bool member;
    bool inside;
    bool ending;
} self;

/* NOLINTNEXTLINE(clang-diagnostic-reserved-identifier): the linker's name */
int __real_pthread_mutex_lock(pthread_mutex_t *mutex);

static struct bh_gate_place *any_place(void)
{
    return &places[next_place++ % PLACES];
}

static void settle(struct bh_gate_place *place)
{
    self.place = place;
    pthread_setspecific(farewell, place);
}

bool bh_gate_is_member(void)
{
    return self.member;
}

bool bh_gate_step_out(void)
{
    if (!self.inside)
        return false;
    self.inside = false;
    self.place->inside--;
    return true;
}

bool bh_gate_try_step_in(void)
{
    self.place->inside++;
    self.inside = !forking;
    if (!self.inside)
        self.place->inside--;
    return self.inside;
}

void bh_gate_step_in(void)
{
    while (!bh_gate_try_step_in()) {
        __real_pthread_mutex_lock(&fork_lock);
        pthread_mutex_unlock(&fork_lock);
    }
}

/*
 * GLib and OpenSSL take global locks in their destructors of a thread's data. Destructors run in
 * rounds, so the thread stays inside from the first round to the second.
 */
static void end_thread(void *place)
{
    if (self.ending) {
        bh_gate_step_out();
        return;
    }
    self.ending = true;
    if (!self.inside)
        bh_gate_step_in();
    pthread_setspecific(farewell, place);
}

struct bh_gate_place *bh_gate_reserve(void)
{
    struct bh_gate_place *place = any_place();
    place->inside++;
    return place;
}

void bh_gate_cancel(struct bh_gate_place *place)
{
    place->inside--;
}

void bh_gate_adopt(struct bh_gate_place *place)
{
    settle(place);
    self.member = self.inside = true;
}

void bh_gate_track(int fd, bool open)
{
    __real_pthread_mutex_lock(&descriptors_lock);
    if (!descriptors)
        descriptors = g_hash_table_new(NULL, NULL);
    if (open)
        g_hash_table_add(descriptors, GINT_TO_POINTER(fd));
    else
        g_hash_table_remove(descriptors, GINT_TO_POINTER(fd));
    pthread_mutex_unlock(&descriptors_lock);
}

/*
 * A thread that is inside may reserve a place that has been looked at, and then step out. So this
 * looks again whenever a place was handed out meanwhile.
 */
static bool is_empty(void)
{
    unsigned handed_out = next_place;
    for (size_t i = 0; i < PLACES; i++)
        if (places[i].inside)
            return false;
    return handed_out == next_place;
}

static bool await(bool (*condition)(void), uint64_t timeout_ms)
{
    uint64_t until_ms = bh_now_ms() + timeout_ms;
    while (!condition()) {
        if (bh_now_ms() > until_ms)
            return false;
        usleep(LOOK_AGAIN_US);
    }
    return true;
}

static void shut_gate(void)
{
    __real_pthread_mutex_lock(&fork_lock);
    forking = true;
}

static void open_gate(void)
{
    forking = false;
    pthread_mutex_unlock(&fork_lock);
}

/*
 * With the gate shut, as it is afterwards. A shut gate stops heartbeats too, so while some thread
 * is slow to come out, the others run for half of the time.
 */
static bool await_empty(void)
{
    uint64_t until_ms = bh_now_ms() + PATIENCE_MS;
    for (unsigned round_ms = ROUND_FIRST_MS; !await(is_empty, round_ms);
         round_ms = MIN(2 * round_ms, ROUND_MAX_MS)) {
        if (bh_now_ms() > until_ms)
            return false;
        open_gate();
        usleep(round_ms * 1000);
        shut_gate();
    }
    return true;
}

static void before_fork(void)
{
    forks_waiting++;
    shut_gate();
    fork_is_clean = !self.member && !self.inside && await_empty();
    forks_waiting--;
    __real_pthread_mutex_lock(&descriptors_lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&descriptors_lock);
    open_gate();
}

static void close_descriptor(void *fd, G_GNUC_UNUSED void *value, G_GNUC_UNUSED void *context)
{
    close(GPOINTER_TO_INT(fd));
}

/* The parent's handles and memory are left as they are, and never looked into again. */
static void start_child(void)
{
    generation++;
    forks_waiting = 0;
    disconnecting = false;
    torn |= !fork_is_clean;
    self.member = self.inside = false;
    for (size_t i = 0; i < PLACES; i++)
        places[i].inside = places[i].calls = 0;
    if (descriptors) {
        g_hash_table_foreach(descriptors, close_descriptor, NULL);
        g_hash_table_remove_all(descriptors);
    }
    after_fork();
}

void bh_gate_init(void)
{
    bh_assert(pthread_key_create(&farewell, end_thread) == 0);
    bh_assert(pthread_atfork(before_fork, after_fork, start_child) == 0);
}

bool bh_gate_fork_waits(void)
{
    return forks_waiting;
}

uint32_t bh_gate_generation(void)
{
    return generation;
}

bool bh_gate_is_torn(void)
{
    return torn;
}

struct bh_gate_call bh_gate_begin_call(void)
{
    struct bh_gate_call call = {.nested = self.member, .stepped_in = !self.inside};
    if (call.nested)
        return call;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call.cancel_state);
    self.member = true;
    if (!self.place)
        settle(any_place());
    self.place->calls++;
    if (call.stepped_in)
        bh_gate_step_in();
    return call;
}

void bh_gate_end_call(struct bh_gate_call *call)
{
    if (call->nested)
        return;
    if (call->stepped_in)
        bh_gate_step_out();
    self.place->calls--;
    self.member = false;
    /* The program may free a queue's buffers once a call has told it that all is over. */
    while (disconnecting)
        usleep(1000);
    pthread_setcancelstate(call->cancel_state, NULL);
}

static bool is_only_caller(void)
{
    for (size_t i = 0; i < PLACES; i++)
        if (places[i].calls > (&places[i] == self.place))
            return false;
    return true;
}

bool bh_gate_begin_exit(void)
{
    disconnecting = true;
    exiting = true;
    bh_gate_step_out();
    bool alone = await(is_only_caller, PATIENCE_MS);
    bh_gate_step_in();
    return alone;
}

void bh_gate_end_exit(void)
{
    disconnecting = false;
}

bool bh_gate_is_exiting(void)
{
    return exiting;
}
