#include "mds/family/lease_state.h"

#include "common/error.h"

struct bh_leases *bh_leases_new(void)
{
    struct bh_leases *leases = g_new0(struct bh_leases, 1);
    leases->clients = g_hash_table_new(g_int64_hash, g_int64_equal);
    leases->inodes = g_hash_table_new(g_int64_hash, g_int64_equal);
    leases->unused = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    bh_activity_init(&leases->activity);
    return leases;
}

void bh_leases_free(struct bh_leases *leases)
{
    g_autoptr(GList) clients = g_hash_table_get_values(leases->clients);
    for (GList *link = clients; link; link = link->next)
        bh_leases_remove_client(leases, ((struct bh_lease_client *)link->data)->id);
    bh_assert(!g_hash_table_size(leases->inodes));
    g_hash_table_unref(leases->clients);
    g_hash_table_unref(leases->inodes);
    g_array_unref(leases->unused);
    bh_activity_destroy(&leases->activity);
    g_free(leases);
}

struct bh_lease_client *bh_lease_client(const struct bh_leases *leases, uint64_t id)
{
    struct bh_lease_client *client = g_hash_table_lookup(leases->clients, &id);
    bh_assert(client);
    return client;
}

static struct bh_lease_holder *find_holder(const struct bh_leases *leases, uint64_t client,
                                           uint64_t ino)
{
    return g_hash_table_lookup(bh_lease_client(leases, client)->holders, &ino);
}

struct bh_lease_inode *bh_lease_inode(struct bh_leases *leases, uint64_t ino)
{
    struct bh_lease_inode *inode = g_hash_table_lookup(leases->inodes, &ino);
    if (!inode) {
        inode = g_new0(struct bh_lease_inode, 1);
        inode->ino = ino;
        g_hash_table_insert(leases->inodes, &inode->ino, inode);
    }
    return inode;
}

struct bh_lease_holder *bh_lease_holder(struct bh_leases *leases, uint64_t client, uint64_t ino)
{
    struct bh_lease_holder *holder = find_holder(leases, client, ino);
    if (!holder) {
        holder = g_new0(struct bh_lease_holder, 1);
        holder->client = bh_lease_client(leases, client);
        holder->inode = bh_lease_inode(leases, ino);
        holder->inode->mode_counts[BH_NO_LEASE]++;
        bh_lease_enqueue(&holder->inode->holders, &holder->of_inode, holder);
        g_hash_table_insert(holder->client->holders, &holder->inode->ino, holder);
    }
    holder->generation = holder->client->generation;
    return holder;
}

void bh_lease_wake_front(struct bh_leases *leases, const struct bh_lease_inode *inode)
{
    for (GList *link = inode->claims.head; link; link = link->next) {
        struct bh_lease_claim *claim = link->data;
        bool reads = claim->need.kind == BH_DEMAND_READ;
        if (reads || !link->prev)
            bh_lease_enqueue(&leases->woken, &claim->request->wake, claim->request);
        if (!reads)
            break;
    }
}

void bh_lease_drop_if_unused(struct bh_leases *leases, struct bh_lease_inode *inode)
{
    if (inode->holders.length || inode->claims.length)
        return;
    g_array_append_val(leases->unused, inode->ino);
    g_hash_table_remove(leases->inodes, &inode->ino);
    g_free(inode);
}

void bh_lease_set_mode(struct bh_leases *leases, struct bh_lease_holder *holder, Bh__LeaseMode mode)
{
    struct bh_lease_inode *inode = holder->inode;
    inode->mode_counts[holder->mode]--;
    inode->mode_counts[mode]++;
    holder->mode = mode;
    if (holder->recalled.data && (mode == BH_NO_LEASE || mode == holder->keep)) {
        bh_lease_dequeue(&holder->client->recalled, &holder->recalled);
        bh_lease_dequeue(&leases->unsent, &holder->unsent);
        if (!--inode->recalls)
            bh_lease_wake_front(leases, inode);
    }
    if (mode != BH_NO_LEASE || holder->open)
        return;
    inode->mode_counts[mode]--;
    bh_lease_dequeue(&inode->holders, &holder->of_inode);
    g_hash_table_remove(holder->client->holders, &inode->ino);
    g_free(holder);
    bh_lease_drop_if_unused(leases, inode);
}

void bh_lease_start_recall(struct bh_leases *leases, struct bh_lease_holder *holder,
                           Bh__LeaseMode keep, uint64_t now_ms)
{
    if (!holder->recalled.data) {
        bh_lease_enqueue(&holder->client->recalled, &holder->recalled, holder);
        holder->recalled_ms = now_ms;
        holder->inode->recalls++;
    } else if (holder->keep == BH_NO_LEASE || keep == BH_READ) {
        return;
    }
    holder->keep = keep;
    bh_lease_enqueue(&leases->unsent, &holder->unsent, holder);
}

bool bh_leases_next_action(struct bh_leases *leases, struct bh_lease_action *action)
{
    for (struct bh_lease_holder *holder; (holder = g_queue_peek_head(&leases->unsent));) {
        bh_lease_dequeue(&leases->unsent, &holder->unsent);
        *action = (struct bh_lease_action){.kind = BH_LEASE_RECALL,
                                           .client = holder->client->id,
                                           .ino = holder->inode->ino,
                                           .serial = holder->serial,
                                           .keep = holder->keep};
        if (!holder->client->suspended)
            return true;
    }
    struct bh_lease_request *request = g_queue_peek_head(&leases->woken);
    if (request) {
        bh_lease_dequeue(&leases->woken, &request->wake);
        *action = (struct bh_lease_action){.kind = BH_LEASE_WAKE, .request = request};
        return true;
    }
    guint count = leases->unused->len;
    if (count) {
        *action = (struct bh_lease_action){
            .kind = BH_LEASE_UNUSED, .ino = g_array_index(leases->unused, uint64_t, count - 1)};
        g_array_set_size(leases->unused, count - 1);
    }
    return count > 0;
}

void bh_leases_add_client(struct bh_leases *leases, uint64_t client)
{
    struct bh_lease_client *added = g_new0(struct bh_lease_client, 1);
    added->id = client;
    added->holders = g_hash_table_new(g_int64_hash, g_int64_equal);
    bh_assert(g_hash_table_insert(leases->clients, &added->id, added));
}

static void drop_older_holders(struct bh_leases *leases, struct bh_lease_client *client)
{
    g_autoptr(GList) holders = g_hash_table_get_values(client->holders);
    for (GList *link = holders; link; link = link->next) {
        struct bh_lease_holder *holder = link->data;
        if (holder->generation != client->generation) {
            holder->open = false;
            bh_lease_set_mode(leases, holder, BH_NO_LEASE);
        }
    }
}

void bh_leases_remove_client(struct bh_leases *leases, uint64_t client)
{
    struct bh_lease_client *removed = bh_lease_client(leases, client);
    removed->generation++;
    drop_older_holders(leases, removed);
    g_hash_table_remove(leases->clients, &client);
    g_hash_table_unref(removed->holders);
    g_free(removed);
}

void bh_leases_suspend(struct bh_leases *leases, uint64_t client, uint64_t serial)
{
    struct bh_lease_client *suspended = bh_lease_client(leases, client);
    suspended->suspended = true;
    suspended->generation++;
    suspended->last_serial = MAX(suspended->last_serial, serial);
}

bool bh_leases_reassert(struct bh_leases *leases, uint64_t client, const Bh__Lease *lease)
{
    if ((unsigned)lease->mode > BH_EXCLUSIVE ||
        !bh_leases_compatible(leases, client, lease->ino, lease->mode))
        return false;
    struct bh_lease_holder *holder = bh_lease_holder(leases, client, lease->ino);
    holder->serial = lease->serial;
    holder->open = lease->open;
    holder->client->last_serial = MAX(holder->client->last_serial, lease->serial);
    bh_lease_wake_front(leases, holder->inode);
    bh_lease_set_mode(leases, holder, lease->mode);
    return true;
}

void bh_leases_resume(struct bh_leases *leases, uint64_t client)
{
    struct bh_lease_client *resumed = bh_lease_client(leases, client);
    drop_older_holders(leases, resumed);
    resumed->suspended = false;
    for (GList *link = resumed->recalled.head; link; link = link->next) {
        struct bh_lease_holder *holder = link->data;
        bh_lease_enqueue(&leases->unsent, &holder->unsent, holder);
    }
}

void bh_leases_created(struct bh_leases *leases, uint64_t client, uint64_t ino)
{
    bh_assert(bh_leases_compatible(leases, client, ino, BH_EXCLUSIVE));
    struct bh_lease_holder *holder = bh_lease_holder(leases, client, ino);
    holder->serial = 0;
    bh_lease_set_mode(leases, holder, BH_EXCLUSIVE);
}

void bh_leases_recall_all(struct bh_leases *leases, uint64_t client, uint64_t now_ms)
{
    GHashTableIter holders;
    g_hash_table_iter_init(&holders, bh_lease_client(leases, client)->holders);
    for (struct bh_lease_holder *holder;
         g_hash_table_iter_next(&holders, NULL, (void **)&holder);) {
        if (holder->mode != BH_NO_LEASE)
            bh_lease_start_recall(leases, holder, BH_NO_LEASE, now_ms);
    }
}

void bh_leases_release(struct bh_leases *leases, uint64_t client, const Bh__Lease *kept)
{
    struct bh_lease_holder *holder = find_holder(leases, client, kept->ino);
    if (!holder || holder->serial != kept->serial)
        return;
    bool lowers = kept->mode == BH_NO_LEASE ||
                  (holder->mode == BH_EXCLUSIVE && (unsigned)kept->mode < BH_EXCLUSIVE);
    holder->open = kept->open;
    bh_lease_set_mode(leases, holder, lowers ? kept->mode : holder->mode);
}

Bh__LeaseMode bh_leases_mode(const struct bh_leases *leases, uint64_t client, uint64_t ino)
{
    const struct bh_lease_holder *holder = find_holder(leases, client, ino);
    return holder ? holder->mode : BH_NO_LEASE;
}

bool bh_leases_compatible(const struct bh_leases *leases, uint64_t client, uint64_t ino,
                          Bh__LeaseMode mode)
{
    const struct bh_lease_inode *inode = g_hash_table_lookup(leases->inodes, &ino);
    if (!inode || mode == BH_NO_LEASE)
        return true;
    Bh__LeaseMode own = bh_leases_mode(leases, client, ino);
    for (Bh__LeaseMode held = BH_READ; held <= BH_EXCLUSIVE; held++) {
        if (inode->mode_counts[held] > (own == held) && (held != mode || mode == BH_EXCLUSIVE))
            return false;
    }
    return true;
}

bool bh_leases_in_use(const struct bh_leases *leases, uint64_t ino)
{
    return g_hash_table_contains(leases->inodes, &ino);
}

size_t bh_leases_count(const struct bh_leases *leases, uint64_t client)
{
    return g_hash_table_size(bh_lease_client(leases, client)->holders);
}

bool bh_leases_hinders(const struct bh_leases *leases, uint64_t client)
{
    for (GList *link = bh_lease_client(leases, client)->recalled.head; link; link = link->next) {
        const struct bh_lease_holder *holder = link->data;
        for (GList *place = holder->inode->claims.head; place; place = place->next) {
            if (((struct bh_lease_claim *)place->data)->request->client != client)
                return true;
        }
    }
    return false;
}

uint64_t bh_leases_oldest_recall_ms(const struct bh_leases *leases, uint64_t client)
{
    const struct bh_lease_holder *oldest =
        g_queue_peek_head(&bh_lease_client(leases, client)->recalled);
    return oldest ? oldest->recalled_ms : UINT64_MAX;
}
