#include "mds/family/rounds.h"

#include "common/clock.h"
#include "mds/family/calls.h"

#define STALL_MS 250
#define HELD_MAX_BYTES (64U << 20)
#define ROUND_OVERHEAD_BYTES (64U << 10)

struct round {
    struct bh_outbox outbox;
    GPtrArray *died;
    bool wants_sweep;
    struct bh_loan_ticket ticket;
    size_t bytes;
};

static void let_out(const struct bh_family *family, struct bh_outbox *outbox, GPtrArray *died,
                    bool wants_sweep)
{
    const struct bh_realm_link *link = family->setting->link;
    for (guint i = 0; i < died->len; i++)
        link->chunk_died(link->realm, family->info->family, died->pdata[i]);
    if (wants_sweep)
        link->sweep(link->realm, family->info->family);
    g_ptr_array_set_size(died, 0);
    bh_outbox_send(outbox, NULL);
}

static void free_round(void *pointer)
{
    struct round *round = pointer;
    bh_outbox_destroy(&round->outbox);
    g_ptr_array_unref(round->died);
    g_free(round);
}

static bool is_released(const struct bh_family *family, struct bh_loan_ticket ticket)
{
    return bh_loan_released(family->loan, ticket, family->setting->wake, family->setting->worker);
}

/* A client that waits for an answer sends no heartbeat, and is not to blame. */
static void excuse_waiters(void *round, void *context)
{
    const struct bh_family *family = context;
    for (GList *link = ((struct round *)round)->outbox.letters.head; link; link = link->next) {
        const struct bh_session *session =
            g_hash_table_lookup(family->sessions, bh_outbox_awaiting(link));
        if (session && session->client)
            session->client->heard_ms = family->now_ms;
    }
}

void bh_rounds_release(struct bh_family *family)
{
    if (family->loan)
        bh_loan_set_grace(family->loan, bh_family_in_grace(family));
    struct round *round = g_queue_peek_head(&family->held);
    if (round && bh_now_ms() > round->ticket.decided_ms + STALL_MS)
        g_queue_foreach(&family->held, excuse_waiters, family);
    while ((round = g_queue_peek_head(&family->held)) && is_released(family, round->ticket)) {
        family->held_bytes -= round->bytes;
        let_out(family, &round->outbox, round->died, round->wants_sweep);
        free_round(g_queue_pop_head(&family->held));
    }
}

void bh_rounds_drop(struct bh_family *family)
{
    g_queue_clear_full(&family->held, free_round);
}

static void fail(struct bh_family *family)
{
    family->failure = bh_store_failure(family->store);
    g_autoptr(GList) clients = g_hash_table_get_values(family->clients);
    for (GList *link = clients; link; link = link->next) {
        /* Its last change may be on the disk, so it must hear no answer, and ask again. */
        struct bh_tenant_client *client = link->data;
        if (client->session)
            bh_peer_close(client->session->peer);
        bh_calls_abort(family, client, 0);
    }
    bh_calls_fail_chores(family);
    g_ptr_array_set_size(family->died, 0);
    bh_outbox_send(&family->outbox, family->failure);
}

void bh_rounds_end(struct bh_family *family)
{
    bool wants_sweep = family->wants_sweep && !bh_family_in_grace(family);
    family->wants_sweep = false;
    /* Without etcd, only an entry of this epoch shows which log the answers rested on. */
    if (family->loan && !family->epoch_logged) {
        bh_family_save(family);
        bh_store_commit(family->store);
        family->epoch_logged = true;
    }
    if (bh_store_sync(family->store) < 0) {
        fail(family);
        return;
    }
    bh_family_publish_stats(family);
    struct bh_loan_ticket ticket =
        family->loan ? bh_loan_ticket(family->loan) : (struct bh_loan_ticket){0};
    bool silent = !family->outbox.letters.length && !family->died->len && !wants_sweep;
    if (silent || !family->loan || (!family->held.length && is_released(family, ticket))) {
        let_out(family, &family->outbox, family->died, wants_sweep);
        return;
    }
    /* Its peers ask again on new connections, and a sweep finds its dead chunks. */
    if (family->held_bytes > HELD_MAX_BYTES) {
        family->wants_sweep = wants_sweep || family->died->len;
        g_ptr_array_set_size(family->died, 0);
        bh_outbox_hang_up(&family->outbox);
        return;
    }
    struct round round = {family->outbox, family->died, wants_sweep, ticket,
                          family->outbox.arena.used_bytes + ROUND_OVERHEAD_BYTES};
    family->held_bytes += round.bytes;
    g_queue_push_tail(&family->held, g_memdup2(&round, sizeof round));
    bh_outbox_init(&family->outbox);
    family->died = g_ptr_array_new();
    bh_rounds_release(family);
}
