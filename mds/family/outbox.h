/* Replies and recalls that wait for the sync of their round, in the order decided. */
#pragma once

#include "mds/family/arena.h"
#include "mds/peer.h"
#include "mds/turns/desk.h"

struct bh_outbox {
    struct bh_arena arena; /* holds everything that the replies point to */
    GQueue letters;
    GHashTable *latest; /* each peer's last letter */
};

void bh_outbox_init(struct bh_outbox *outbox);
/* Drops what is unsent. */
void bh_outbox_destroy(struct bh_outbox *outbox);

/* Copies `reply`, but not what it points to. */
void bh_outbox_reply(struct bh_outbox *outbox, struct bh_peer *peer, const Bh__Reply *reply);
/* Likewise, and ends the visit, which may be NULL, when the letter leaves or is dropped. */
void bh_outbox_answer(struct bh_outbox *outbox, struct bh_peer *peer, const Bh__Reply *reply,
                      struct bh_visit *visit);
/* Joins the peer's last letter, if that is a recall with room. */
void bh_outbox_recall(struct bh_outbox *outbox, struct bh_peer *peer, const Bh__Lease *lease);

/* For a link of `letters`: the peer that waits for it as an answer, or NULL. */
struct bh_peer *bh_outbox_awaiting(const GList *link);
/* Sends nothing, and closes each peer that had a letter. */
void bh_outbox_hang_up(struct bh_outbox *outbox);
/* With a `failure`, each request gets EIO and that text instead, and nothing else goes out. */
void bh_outbox_send(struct bh_outbox *outbox, const char *failure);
