/* The MDS's life and its rounds. Follows mds/family/family.c and reclaim.c. */
#include "tests/sim/mds.h"

#include "tests/sim/model.h"

struct mds mds;

void mds_format(void)
{
    mds = (struct mds){.clients = g_ptr_array_new_with_free_func(g_free),
                       .connections = g_ptr_array_new()};
    for (uint32_t ino = 1; ino <= DIRECTORIES; ino++)
        mds.exists[ino] = true;
}

void mds_destroy(void)
{
    if (mds.leases)
        mds_halt();
    g_ptr_array_unref(mds.clients);
    g_ptr_array_unref(mds.connections);
}

bool mds_is_orphan(uint32_t ino)
{
    return mds.exists[ino] && !is_directory(ino) && !mds.inodes[ino].slots[LINKS_SLOT];
}

void mds_note_unused(uint32_t ino)
{
    if (mds_is_orphan(ino) && !bh_leases_in_use(mds.leases, ino))
        g_queue_push_tail(&mds.purgeable, GUINT_TO_POINTER(ino));
}

static void purge(void)
{
    while (!mds_in_grace() && mds.purgeable.length) {
        uint32_t ino = GPOINTER_TO_UINT(g_queue_pop_head(&mds.purgeable));
        if (!mds.exists[ino] || bh_leases_in_use(mds.leases, ino))
            continue;
        sim_trace("mds purges i%u", ino);
        sim_saw(SAW_PURGED);
        model_purged(ino);
        mds.exists[ino] = false;
    }
}

/* Takes one message, or the news of one closed connection, if any has come. */
static void serve_one(void)
{
    guint count = mds.connections->len;
    guint first = count ? sim_between(0, count - 1) : 0;
    for (guint i = 0; i < count; i++) {
        struct connection *connection = mds.connections->pdata[(first + i) % count];
        struct message request;
        int result = net_receive(&connection->up, &request);
        if (result == -EAGAIN)
            continue;
        if (result == 0) {
            mds_start_call(connection, &request);
        } else {
            if (connection->client)
                mds_disconnect(connection->client);
            g_ptr_array_remove(mds.connections, connection);
        }
        mds_advance();
        return;
    }
}

static void run(G_GNUC_UNUSED void *context)
{
    for (;;) {
        serve_one();
        uint64_t next_ms = mds_expire_clients();
        mds_advance();
        purge();
        for (guint i = 0; i < mds.connections->len; i++)
            next_ms =
                MIN(next_ms, net_next_ms(&((struct connection *)mds.connections->pdata[i])->up));
        fiber_wait(&mds, next_ms);
    }
}

void mds_boot(void)
{
    sim_trace("mds starts");
    mds.leases = bh_leases_new();
    mds.process = (struct process){0};
    mds.opened_ms = sim.now_ms;
    mds.awaited_count = mds.clients->len;
    for (guint i = 0; i < mds.clients->len; i++) {
        struct mds_client *client = mds.clients->pdata[i];
        mds_admit_client(client);
        client->awaited = true;
    }
    for (uint32_t ino = 1; ino < sim.next_ino; ino++)
        mds_note_unused(ino);
    fiber_start(&mds.process, run, NULL);
}

void mds_halt(void)
{
    fibers_kill(&mds.process);
    for (guint i = 0; i < mds.clients->len; i++)
        mds_disconnect(mds.clients->pdata[i]);
    for (guint i = 0; i < mds.connections->len; i++)
        net_break(mds.connections->pdata[i], sim_one_in(8));
    g_ptr_array_set_size(mds.connections, 0);
    g_queue_clear(&mds.purgeable);
    g_clear_pointer(&mds.leases, bh_leases_free);
}

struct connection *mds_connect(uint32_t host, const void *reader)
{
    if (!mds.leases)
        return NULL;
    struct connection *connection = net_connect(host, reader, &mds);
    g_ptr_array_add(mds.connections, connection);
    return connection;
}
