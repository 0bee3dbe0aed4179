#include "client/core/vitals.h"

#include "client/core/state.h"

/* A frozen MDS keeps its connection, and the leases last longer than an operator wants to wait. */
#define SILENT_MS 2000

static bool mds_answers(const struct bh_client *client)
{
    const struct bh_session *session = &client->session;
    bool silent = session->heartbeat_id && bh_now_ms() > session->heartbeat_sent_ms + SILENT_MS;
    return session->channel && bh_live(client) && !silent;
}

void bh_client_vitals(struct bh_client *client, struct bh_vitals *vitals)
{
    bh_lock(client);
    *vitals = (struct bh_vitals){
        .mds_answers = mds_answers(client),
        .evictions = client->session.evictions,
        .dirty_bytes = client->journal.data_bytes,
        .cache_bytes = client->cache.bytes,
        .usage = client->usage,
    };
    bh_unlock(client);
    bh_fleet_count(client->fleet, &vitals->fleet);
}
