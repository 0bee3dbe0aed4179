#include "mds/replica/loan.h"

#include "common/clock.h"

struct bh_loan {
    struct bh_store *store;
    const struct bh_lender *lender;
    void *context;
    bool waits;
    _Atomic uint64_t index;
    _Atomic bool in_grace;

    GMutex lock; /* guards the rest */
    GCond changed;
    struct bh_release release;
    uint64_t wanted_ms;
    bool ended;
    void (*wake)(void *);
    void *wake_context;
};

static void on_writing(void *context, struct bh_slice payload)
{
    struct bh_loan *loan = context;
    g_autoptr(GBytes) entry = g_bytes_new(payload.data, payload.length);
    loan->index++;
    loan->lender->written(loan->context, entry);
}

static bool on_synced(void *context)
{
    struct bh_loan *loan = context;
    return !loan->waits || bh_loan_wait(loan, bh_loan_ticket(loan));
}

static void on_failed(void *context)
{
    const struct bh_loan *loan = context;
    loan->lender->failed(loan->context);
}

struct bh_loan *bh_loan_new(struct bh_store *store, uint64_t epoch, const struct bh_lender *lender,
                            void *context)
{
    struct bh_loan *loan = g_new0(struct bh_loan, 1);
    loan->store = store;
    loan->lender = lender;
    loan->context = context;
    loan->index = bh_store_position(store).index;
    g_mutex_init(&loan->lock);
    g_cond_init(&loan->changed);
    bh_store_set_hook(store, (struct bh_store_hook){epoch, loan, on_writing, on_synced, on_failed});
    return loan;
}

void bh_loan_free(struct bh_loan *loan)
{
    bh_store_set_hook(loan->store, (struct bh_store_hook){0});
    g_cond_clear(&loan->changed);
    g_mutex_clear(&loan->lock);
    g_free(loan);
}

void bh_loan_publish(struct bh_loan *loan, struct bh_release release)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&loan->lock);
    if (loan->ended || memcmp(&release, &loan->release, sizeof release) == 0)
        return;
    loan->release = release;
    g_cond_broadcast(&loan->changed);
    if (loan->wake)
        loan->wake(loan->wake_context);
    loan->wake = NULL;
}

void bh_loan_end(struct bh_loan *loan)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&loan->lock);
    loan->ended = true;
    loan->release = (struct bh_release){0};
    g_cond_broadcast(&loan->changed);
}

struct bh_store *bh_loan_store(struct bh_loan *loan, bool waits)
{
    loan->waits = waits;
    return loan->store;
}

bool bh_loan_in_grace(const struct bh_loan *loan)
{
    return loan->in_grace;
}

void bh_loan_set_grace(struct bh_loan *loan, bool in_grace)
{
    if (loan->in_grace == in_grace)
        return;
    loan->in_grace = in_grace;
    loan->lender->want(loan->context, 0); /* which wakes the lender */
}

struct bh_loan_ticket bh_loan_ticket(const struct bh_loan *loan)
{
    return (struct bh_loan_ticket){loan->index, bh_now_ms()};
}

static bool check(struct bh_loan *loan, struct bh_loan_ticket ticket)
{
    if (ticket.decided_ms > loan->wanted_ms &&
        ticket.decided_ms + BH_READ_LEASE_MS / 2 >= loan->release.lease_until_ms) {
        loan->wanted_ms = ticket.decided_ms;
        loan->lender->want(loan->context, ticket.decided_ms);
    }
    return bh_release_covers(loan->release, ticket.index, ticket.decided_ms);
}

bool bh_loan_released(struct bh_loan *loan, struct bh_loan_ticket ticket, void (*wake)(void *),
                      void *context)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&loan->lock);
    bool released = check(loan, ticket);
    if (!released && wake) {
        loan->wake = wake;
        loan->wake_context = context;
    }
    return released;
}

bool bh_loan_wait(struct bh_loan *loan, struct bh_loan_ticket ticket)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&loan->lock);
    while (!loan->ended && !check(loan, ticket))
        g_cond_wait(&loan->changed, &loan->lock);
    return !loan->ended;
}

void bh_loan_wait_for_end(struct bh_loan *loan)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&loan->lock);
    while (!loan->ended)
        g_cond_wait(&loan->changed, &loan->lock);
}

void bh_loan_return(struct bh_loan *loan)
{
    loan->lender->returned(loan->context);
}
