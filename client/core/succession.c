#include "client/core/succession.h"

#include "client/core/inherit.h"
#include "client/core/journal.h"
#include "client/core/losses.h"
#include "client/core/notes.h"
#include "client/core/opens.h"
#include "client/core/session.h"

#define OUTER_LIFE_MS (BH_OUTER_MAX_MS + BH_OUTER_SLACK_MS)
#define JOIN_MS 2000

int bh_client_inherit(struct bh_client *client, struct bh_caller *caller, const GArray *unheard,
                      struct bh_error *error)
{
    BH_LOCKED(client);
    struct bh_ledger *ledger = client->options.ledger;
    /* The leases that cover those names and attributes last until this client reasserts. */
    if (!(ledger->file->header.flags & BH_LEDGER_OUTER_EMPTY))
        bh_pause(client, NULL, OUTER_LIFE_MS);
    bh_ledger_set_flag(ledger, BH_LEDGER_OUTER_EMPTY, false);
    g_autoptr(GArray) parents = g_array_new(false, false, sizeof(uint64_t));
    bh_inherit_ledger(client, unheard, parents);
    if (!client->session.client_id)
        bh_session_abandon(client, -EIO);

    int rc = bh_session_start_threads(client);
    if (rc < 0)
        return bh_fail(error, rc, "cannot start a thread: raise 'ulimit -u' or pids.max");
    /* Even a mount that is ending should get the chance to free its locks. */
    for (uint64_t until_ms = bh_now_ms() + JOIN_MS;
         rc == 0 && !bh_live(client) && bh_now_ms() < until_ms;)
        rc = bh_wait(client, NULL);
    /* A volume that is gone is served as before: every call fails. */
    if (bh_wait_live(client, caller) == -EINTR)
        return bh_fail(error, -EINTR, "the client was stopped while it waited for the MDS");
    if (!bh_losses_trace(client, caller, parents))
        client->losses.untraced = true;
    bh_note_losses(client);
    return 0;
}

int bh_client_begin_retiring(struct bh_client *client, struct bh_caller *caller)
{
    BH_LOCKED(client);
    client->retiring = true;
    return bh_pause(client, caller, OUTER_LIFE_MS)
               ?: bh_journal_commit(client, caller, client->journal.last_number);
}

static bool is_at_rest(struct bh_client *client)
{
    return !client->journal.changes.length && !client->session.busy_slots &&
           !client->ledger->unanswered && !bh_opens_batch(client) && bh_live(client);
}

int bh_client_retire(struct bh_client *client, struct bh_caller *caller)
{
    bh_lock(client);
    int rc = 0;
    while (rc == 0 && !is_at_rest(client)) {
        if (client->journal.changes.length)
            rc = bh_journal_commit(client, caller, client->journal.last_number);
        else if (bh_opens_batch(client))
            rc = bh_session_refresh(client, caller);
        else
            rc = bh_pause(client, caller, 1);
    }
    if (rc < 0)
        bh_unlock(client);
    else
        bh_ledger_set_flag(client->ledger, BH_LEDGER_OUTER_EMPTY, true);
    return rc;
}

void bh_client_unretire(struct bh_client *client)
{
    bh_ledger_set_flag(client->ledger, BH_LEDGER_OUTER_EMPTY, false);
    bh_unlock(client);
}

void bh_client_stay(struct bh_client *client)
{
    BH_LOCKED(client);
    client->retiring = false;
}

uint64_t bh_handle_id(const struct bh_handle *handle)
{
    return handle->id;
}

void *bh_client_opened(const struct bh_client *client, uint64_t id)
{
    return client->ledger->objects[(uint32_t)id];
}

bool bh_client_is_open(struct bh_client *client, uint64_t id)
{
    BH_LOCKED(client);
    return bh_ledger_find(client->ledger, id);
}
