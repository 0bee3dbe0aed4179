#include "mds/family/flush.h"

#include "mds/family/calls.h"
#include "mds/family/kin.h"

static uint64_t number_of(struct bh_family *family, struct bh_served_call *call)
{
    if (!call->flush)
        call->flush = ++family->last_flush;
    return call->flush;
}

static bool is_known(const struct bh_tenant_client *client)
{
    return !client->awaited && !client->reasserting;
}

static bool has_flushed(struct bh_family *family, struct bh_tenant_client *client, uint64_t number)
{
    if (client->identity->read_only || client->flush_done >= number)
        return true;
    if (!is_known(client))
        return false;
    /* Nothing is buffered without a lease. */
    if (!bh_leases_count(client->member->leases, client->id)) {
        client->flush_done = number;
        return true;
    }
    if (client->session && client->flush_sent < number) {
        Bh__Reply order = BH__REPLY__INIT;
        order.flush = client->flush_sent = family->last_flush;
        bh_outbox_reply(&family->outbox, client->session->peer, &order);
    }
    return false;
}

static bool has_let_go(struct bh_family *family, struct bh_tenant_client *client, uint64_t number)
{
    struct bh_leases *leases = client->member->leases;
    if (!is_known(client)) {
        client->recalled_for = 0;
        return false;
    }
    if (client->recalled_for < number) {
        client->recalled_for = family->last_flush;
        bh_leases_recall_all(leases, client->id, family->now_ms);
        bh_kin_stir(family, client->member);
    }
    return bh_leases_oldest_recall_ms(leases, client->id) == UINT64_MAX;
}

static bool all_clients(struct bh_family *family, const struct bh_member *member, uint64_t number,
                        bool (*is_ready)(struct bh_family *, struct bh_tenant_client *, uint64_t))
{
    bool ready = true;
    for (GList *link = member->clients.head; link; link = link->next) {
        struct bh_tenant_client *client = link->data;
        if (!is_ready(family, client, number)) {
            client->wanted_ms = family->chores_ms;
            ready = false;
        }
    }
    return ready;
}

bool bh_flush_writers(struct bh_family *family, struct bh_served_call *call,
                      struct bh_member *member)
{
    return all_clients(family, member, number_of(family, call), has_flushed);
}

bool bh_flush_leases(struct bh_family *family, struct bh_served_call *call,
                     struct bh_member *member)
{
    return all_clients(family, member, number_of(family, call), has_let_go);
}

int bh_serve_flushed(struct bh_family *family G_GNUC_UNUSED, struct bh_served_call *call,
                     Bh__Reply *reply G_GNUC_UNUSED)
{
    struct bh_tenant_client *client = call->client;
    uint64_t number = call->request->flushed->flush;
    if (number <= client->flush_sent)
        client->flush_done = MAX(client->flush_done, number);
    return 0;
}
