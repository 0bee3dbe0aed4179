#include "client/core/opens.h"

#include "client/core/past.h"
#include "client/core/session.h"

#include <fcntl.h>

#define WAITING_MAX 16384
#define HURRY_AT (BH_OPENS_PER_MESSAGE / 2)

static guint hash_open(const void *key)
{
    const Bh__Opens__Open *open = key;
    return g_int64_hash(&open->ino) * 31 + open->uid;
}

static gboolean same_open(const void *left, const void *right)
{
    const Bh__Opens__Open *a = left;
    const Bh__Opens__Open *b = right;
    return a->ino == b->ino && a->snapshot == b->snapshot && a->uid == b->uid &&
           a->write == b->write;
}

void bh_opens_init(struct bh_client *client)
{
    client->opens.index = g_hash_table_new(hash_open, same_open);
    bh__opens__init(&client->opens.batch);
}

static void clear_batch(Bh__Opens *batch)
{
    for (size_t i = 0; i < batch->n_opens; i++)
        g_free(batch->opens[i]);
    g_free(batch->opens);
    bh__opens__init(batch);
}

void bh_opens_destroy(struct bh_client *client)
{
    clear_batch(&client->opens.batch);
    g_hash_table_unref(client->opens.index);
    g_queue_clear_full(&client->opens.waiting, g_free);
}

void bh_opens_note(struct bh_client *client, const struct bh_caller *caller, uint64_t ino,
                   int flags)
{
    struct bh_opens *opens = &client->opens;
    if (!opens->wanted)
        return;
    Bh__Opens__Open open = BH__OPENS__OPEN__INIT;
    struct bh_original original = bh_past_original(client, ino);
    open.ino = original.ino;
    open.snapshot = original.snapshot;
    open.uid = caller->squashed ? 0 : caller->uid;
    open.write = (flags & O_ACCMODE) != O_RDONLY;
    Bh__Opens__Open *known = g_hash_table_lookup(opens->index, &open);
    if (known) {
        known->count += known->count < UINT32_MAX;
    } else if (opens->waiting.length == WAITING_MAX) {
        opens->dropped++;
    } else {
        open.count = 1;
        open.time_ms = g_get_real_time() / 1000;
        g_queue_push_tail(&opens->waiting, g_memdup2(&open, sizeof open));
        g_hash_table_add(opens->index, opens->waiting.tail->data);
        if (opens->waiting.length == HURRY_AT)
            bh_session_want_health(client);
    }
}

Bh__Opens *bh_opens_batch(struct bh_client *client)
{
    struct bh_opens *opens = &client->opens;
    Bh__Opens *batch = &opens->batch;
    if (batch->n_opens || batch->dropped)
        return batch;
    if (!opens->waiting.length && !opens->dropped)
        return NULL;
    batch->n_opens = MIN(opens->waiting.length, BH_OPENS_PER_MESSAGE);
    batch->opens = g_new(Bh__Opens__Open *, batch->n_opens);
    for (size_t i = 0; i < batch->n_opens; i++) {
        batch->opens[i] = g_queue_pop_head(&opens->waiting);
        g_hash_table_remove(opens->index, batch->opens[i]);
    }
    batch->dropped = opens->dropped;
    opens->dropped = 0;
    return batch;
}

void bh_opens_delivered(struct bh_client *client)
{
    clear_batch(&client->opens.batch);
    if (client->opens.waiting.length >= HURRY_AT)
        bh_session_want_health(client);
}

Bh__Opens *bh_opens_last_batch(struct bh_client *client, struct bh_caller *caller)
{
    const struct bh_opens *opens = &client->opens;
    const struct bh_session *session = &client->session;
    int rc = 0;
    while (rc == 0 && session->channel && bh_opens_batch(client) &&
           (opens->waiting.length || opens->dropped))
        rc = bh_session_refresh(client, caller);
    return session->heartbeat_id && session->heartbeat_has_opens ? NULL : bh_opens_batch(client);
}
