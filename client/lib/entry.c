#include "client/lib/entry.h"

#include "common/log.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

static __thread struct bh_error last_error;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER; /* for the next two */
static bulkhead_log_fn *log_function;
static void *log_context;
static atomic_bool log_muted;

const char *bulkhead_version(void)
{
    return BH_VERSION;
}

const char *bulkhead_last_error(void)
{
    return last_error.text;
}

struct bh_error *bh_entry_error(void)
{
    return &last_error;
}

void bh_entry_head_init(struct bh_entry_head *head, enum bh_entry_kind kind)
{
    *head = (struct bh_entry_head){kind, bh_gate_generation(), {.data = head}};
}

int bh_entry_admit(const struct bh_gate_call *call)
{
    if (call->nested)
        return bh_fail(&last_error, -EDEADLK,
                       "do not call the library from its log function or from a signal handler");
    if (bh_gate_is_exiting())
        return bh_fail(&last_error, -ENOTCONN,
                       "the program is exiting, and its volumes are disconnected");
    return 0;
}

int bh_entry_check(const struct bh_gate_call *call, const void *handle, enum bh_entry_kind kind)
{
    const struct bh_entry_head *head = handle;
    int rc = bh_entry_admit(call);
    if (rc < 0)
        return rc;
    if (!head || head->kind != kind)
        return bh_fail(&last_error, -EBADF, "the handle is NULL, or is of another kind");
    if (head->generation != bh_gate_generation())
        return bh_fail(&last_error, -ENOTCONN,
                       "the handle belongs to the parent process: call bulkhead_connect in this "
                       "one, and open it again");
    return 0;
}

int bh_entry_refuse(const char *cure)
{
    return bh_fail(&last_error, -EINVAL, "bad argument: %s", cure);
}

int bh_entry_unmet(uint64_t count)
{
    return count ? bh_fail(&last_error, -EIO,
                           "%" G_GUINT64_FORMAT " of the queued writes and syncs failed or were "
                           "abandoned: collect their completions first",
                           count)
                 : 0;
}

static const char *cause_of(int code)
{
    switch (code) {
    case EXDEV:
        return "it leads out of the volume, by '..' or by an absolute symbolic link";
    case EIO:
        return "data is out of reach or lost; see 'bulkhead status', and bulkhead_set_log";
    case EBADF:
        return "it was not opened for that";
    case ENODEV:
        return "it is not a regular file";
    case EINTR:
        return "the program is exiting";
    default:
        return strerrordesc_np(code) ?: "unknown error";
    }
}

int64_t bh_entry_result(int64_t result, const char *action, const char *path)
{
    if (result < 0 && path)
        bh_error_set(&last_error, "cannot %s '%.300s': %s", action, path, cause_of((int)-result));
    else if (result < 0)
        bh_error_set(&last_error, "cannot %s: %s", action, cause_of((int)-result));
    return result;
}

void bulkhead_set_log(bulkhead_log_fn *log, void *context)
{
    BH_ENTRY;
    if (call.nested)
        return;
    pthread_mutex_lock(&log_lock);
    log_function = log;
    log_context = context;
    pthread_mutex_unlock(&log_lock);
}

/* Outside the gate, since the function may want a lock that a forking thread has, as in Python. */
static bool take_line(const char *level, const char *text)
{
    if (!bh_gate_is_member())
        return false;
    bool was_inside = bh_gate_step_out();
    pthread_mutex_lock(&log_lock);
    if (log_function && !log_muted)
        log_function(log_context, level, text);
    pthread_mutex_unlock(&log_lock);
    if (was_inside)
        bh_gate_step_in();
    return true;
}

static void reset_in_child(void)
{
    log_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void bh_entry_init_log(void)
{
    bh_log_divert(take_line);
    bh_assert(pthread_atfork(NULL, NULL, reset_in_child) == 0);
}

void bh_entry_mute_log(void)
{
    log_muted = true;
}
