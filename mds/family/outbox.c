#include "mds/family/outbox.h"

#include "common/op.h"

#include <errno.h>

struct letter {
    struct bh_peer *peer;
    Bh__Reply reply;
    struct bh_visit *visit;
    GList place;
};

void bh_outbox_init(struct bh_outbox *outbox)
{
    *outbox = (struct bh_outbox){.latest = g_hash_table_new(NULL, NULL)};
}

static void empty(struct bh_outbox *outbox, bool failed)
{
    for (GList *link = outbox->letters.head; link; link = link->next) {
        const struct letter *letter = link->data;
        bh_visit_end(letter->visit, failed);
        bh_peer_unref(letter->peer);
    }
    g_queue_init(&outbox->letters);
    g_hash_table_remove_all(outbox->latest);
    bh_arena_clear(&outbox->arena);
}

void bh_outbox_destroy(struct bh_outbox *outbox)
{
    empty(outbox, true);
    g_hash_table_unref(outbox->latest);
}

static struct letter *add_letter(struct bh_outbox *outbox, struct bh_peer *peer,
                                 const Bh__Reply *reply)
{
    struct letter *letter = bh_arena_allocate(&outbox->arena, sizeof *letter);
    *letter = (struct letter){.peer = bh_peer_ref(peer), .reply = *reply, .place.data = letter};
    g_queue_push_tail_link(&outbox->letters, &letter->place);
    g_hash_table_insert(outbox->latest, peer, letter);
    return letter;
}

void bh_outbox_reply(struct bh_outbox *outbox, struct bh_peer *peer, const Bh__Reply *reply)
{
    add_letter(outbox, peer, reply);
}

void bh_outbox_answer(struct bh_outbox *outbox, struct bh_peer *peer, const Bh__Reply *reply,
                      struct bh_visit *visit)
{
    add_letter(outbox, peer, reply)->visit = visit;
}

void bh_outbox_recall(struct bh_outbox *outbox, struct bh_peer *peer, const Bh__Lease *lease)
{
    struct letter *letter = g_hash_table_lookup(outbox->latest, peer);
    if (!letter || !letter->reply.recall ||
        letter->reply.recall->n_leases == BH_LEASES_PER_MESSAGE) {
        Bh__Recall recall = BH__RECALL__INIT;
        Bh__Reply reply = BH__REPLY__INIT;
        reply.recall = BH_ARENA_CLONE(&outbox->arena, recall);
        letter = add_letter(outbox, peer, &reply);
    }
    BH_ARENA_APPEND(&outbox->arena, letter->reply.recall, leases,
                    bh_arena_copy(&outbox->arena, lease, sizeof *lease));
}

struct bh_peer *bh_outbox_awaiting(const GList *link)
{
    const struct letter *letter = link->data;
    return letter->reply.id ? letter->peer : NULL;
}

void bh_outbox_hang_up(struct bh_outbox *outbox)
{
    for (GList *link = outbox->letters.head; link; link = link->next)
        bh_peer_close(((struct letter *)link->data)->peer);
    empty(outbox, true);
}

void bh_outbox_send(struct bh_outbox *outbox, const char *failure)
{
    for (GList *link = outbox->letters.head; link; link = link->next) {
        const struct letter *letter = link->data;
        Bh__Reply refusal = BH__REPLY__INIT;
        refusal.id = letter->reply.id;
        refusal.error = EIO;
        refusal.message = (char *)failure;
        if (!failure || refusal.id)
            bh_peer_send(letter->peer, failure ? &refusal : &letter->reply);
    }
    empty(outbox, failure);
}
