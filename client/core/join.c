#include "client/core/join.h"

#include "client/core/call.h"
#include "client/core/inherit.h"
#include "client/core/inode.h"
#include "client/core/notes.h"
#include "client/core/past.h"
#include "client/core/quota.h"
#include "client/core/session.h"
#include "common/route.h"

#include <sodium.h>
#include <string.h>
#include <unistd.h>

#define CALL_TIMEOUT_MS 15000
/* The primary may change between the Attach and the Join, or have yet to hear of a credential. */
#define ATTEMPTS 3
#define PATIENCE_MS 5000
#define RETRY_MS 50

static void free_reply(Bh__Reply *reply)
{
    bh__reply__free_unpacked(reply, NULL);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__Reply, free_reply)

/* All but the Attach belong on the connection that it bound. */
static int call_mds(struct bh_route *route, struct bh_call *call, Bh__Reply **reply,
                    struct bh_error *error)
{
    struct bh_route_terms terms = {.timeout_ms = CALL_TIMEOUT_MS,
                                   .vacancy_ms = CALL_TIMEOUT_MS,
                                   .pinned = call->request.body_case != BH__REQUEST__BODY_ATTACH};
    int rc = bh_route_call(route, &call->request, terms, reply, error);
    if (rc == 0 || (route->answered && rc != -EREMOTE))
        return rc;
    /* A credential that is missing for a moment must not pass for a volume that is gone. */
    return terms.pinned ? -EAGAIN : -EHOSTUNREACH;
}

static int call_for_volume(struct bh_route *route, struct bh_call *call, Bh__Reply **reply,
                           struct bh_error *error)
{
    int rc = call_mds(route, call, reply, error);
    if (rc == 0 && (!(*reply)->volume || (*reply)->volume->realm.len != 16))
        return bh_fail(error, -EPROTO, "the MDS sent a malformed reply: check its version and log");
    return rc;
}

/* Whoever is first gives the volume its key, and everybody uses that one. */
static int store_key(struct bh_route *route, const Bh__VolumeInfo *volume, struct bh_keyring *ring,
                     Bh__Reply **reply, struct bh_error *error)
{
    g_autoptr(GBytes) wrapped = NULL;
    int rc = bh_keys_wrap(volume, NULL, ring, volume->key_reference, &wrapped, error);
    if (rc < 0)
        return rc;
    Bh__StoreKey body = BH__STORE_KEY__INIT;
    body.wrapped_key.data = (uint8_t *)g_bytes_get_data(wrapped, &body.wrapped_key.len);
    struct bh_call call = BH_CALL(STORE_KEY, store_key, &body);
    return call_for_volume(route, &call, reply, error);
}

/*
 * What client->lineage holds: a digest of the realm and of the volume's last restore. A mount
 * cannot outlive a restore, which may have cut its open files short, or forgotten its key.
 */
static void identify(const Bh__VolumeInfo *volume, uint8_t *digest, size_t length)
{
    crypto_generichash(digest, length, (const uint8_t *)&volume->restore, sizeof volume->restore,
                       volume->realm.data, volume->realm.len);
}

static int open_keys(struct bh_client *client, struct bh_route *route, const Bh__VolumeInfo *volume,
                     struct bh_error *error)
{
    const struct bh_client_options *options = &client->options;
    g_auto(bh_keyring_t) ring = {.settings = options->settings, .key_file = options->key_path};
    g_autoptr(Bh__Reply) stored = NULL;
    int rc = 0;
    if (volume->cipher == BH__CIPHER__NO_CIPHER) {
        if (ring.key_file)
            return bh_fail(error, -EINVAL,
                           "the MDS says that %s/%s is not encrypted: if that is right, mount it "
                           "without --key-file",
                           options->tenant, options->volume);
        if (!options->settings->allow_unencrypted)
            return bh_fail(error, -EPERM,
                           "the MDS says that %s/%s is not encrypted: if that is right, add "
                           "'allow_unencrypted = yes' to %s",
                           options->tenant, options->volume, options->settings->path);
    } else {
        /* Any key would be taken, and the one that the volume names would then be wrong. */
        if (ring.key_file && !volume->wrapped_key.len)
            return bh_fail(error, -EINVAL,
                           "%s/%s is not yet bound to its key: mount it once without --key-file",
                           options->tenant, options->volume);
        if (!volume->wrapped_key.len)
            rc = store_key(route, volume, &ring, &stored, error);
    }
    if (rc == 0)
        rc = bh_keys_unlock(stored ? stored->volume : volume, &ring, &client->keys, error);
    if (rc < 0)
        return rc;
    identify(volume, client->lineage, sizeof client->lineage);
    client->family = volume->family;
    client->volume = volume->volume;
    client->snapshot = volume->snapshot_id;
    client->payload_bytes = bh_unit_payload(volume->cipher);
    client->fleet = bh_fleet_new(volume->family, client->fabric);
    return 0;
}

/* A mount of a snapshot is read-only, whatever its options. */
static int aim_route(struct bh_client_options *options, struct bh_route *route,
                     struct bh_error *error)
{
    g_auto(GStrv) names = g_strsplit(options->volume, "@", 2);
    const char *snapshot = names[0] ? names[1] : NULL;
    if (snapshot && !snapshot[0])
        return bh_fail(error, -EINVAL, "name a snapshot after the '@', or leave that out");
    bh_route_attach_snapshot(route, options->tenant, names[0] ?: "", snapshot);
    options->read_only |= snapshot != NULL;
    return 0;
}

/* What a mount is of. It holds for all of its daemons. */
struct identity {
    const uint8_t *lineage;
    uint64_t family;
    bool read_only;
    bool root_squash;
};

static int check_identity(const struct bh_client *client, const Bh__VolumeInfo *volume,
                          struct identity mounted, struct bh_error *error)
{
    uint8_t digest[sizeof client->lineage];
    identify(volume, digest, sizeof digest);
    if (volume->family != mounted.family || memcmp(digest, mounted.lineage, sizeof digest) != 0)
        return bh_fail(error, -ENOENT, "%s/%s is no longer the volume that was mounted: unmount it",
                       client->options.tenant, client->options.volume);
    if ((volume->read_only && !mounted.read_only) || volume->root_squash != mounted.root_squash)
        return bh_fail(error, -EACCES,
                       "%s now holds a credential with other options: put the old one back, or "
                       "mount again",
                       client->options.settings->credential);
    return 0;
}

static int take_volume(struct bh_client *client, struct bh_route *route,
                       const Bh__VolumeInfo *volume, struct bh_error *error)
{
    client->options.read_only |= volume->read_only;
    client->root_squash = volume->root_squash;
    client->retention_sec = volume->retention_sec;
    return open_keys(client, route, volume, error);
}

static int attach(struct bh_client *client, struct bh_route *route, struct bh_error *error)
{
    Bh__Attach body = BH__ATTACH__INIT;
    struct bh_call call = BH_CALL(ATTACH, attach, &body);
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = client->keys ? 0 : aim_route(&client->options, route, error);
    if (rc == 0)
        rc = call_for_volume(route, &call, &reply, error);
    if (rc != 0)
        return rc;
    if (!client->keys)
        return take_volume(client, route, reply->volume, error);
    struct identity mounted = {client->lineage, client->family, client->options.read_only,
                               client->root_squash};
    return check_identity(client, reply->volume, mounted, error);
}

static int attach_as_successor(struct bh_client *client, struct bh_route *route,
                               struct bh_error *error)
{
    const struct bh_ledger_header *header = &client->options.ledger->file->header;
    struct identity mounted = {header->lineage, header->family, header->flags & BH_LEDGER_READ_ONLY,
                               header->flags & BH_LEDGER_ROOT_SQUASH};
    Bh__Attach body = BH__ATTACH__INIT;
    body.want_map = true;
    struct bh_call call = BH_CALL(ATTACH, attach, &body);
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = aim_route(&client->options, route, error);
    if (rc == 0)
        rc = call_for_volume(route, &call, &reply, error);
    if (rc == 0)
        rc = check_identity(client, reply->volume, mounted, error);
    if (rc == 0 &&
        (reply->volume->volume != header->volume || reply->volume->snapshot_id != header->snapshot))
        rc = bh_fail(error, -ENOENT, "%s/%s has been made anew since it was mounted: unmount it",
                     client->options.tenant, client->options.volume);
    if (rc != 0)
        return rc == -ENOENT || rc == -EKEYREVOKED ? -EIDRM : rc;

    client->options.read_only = mounted.read_only;
    rc = take_volume(client, route, reply->volume, error);
    if (rc == 0 && (!reply->health || !reply->health->map ||
                    bh_fleet_set_map(client->fleet, reply->health->map) < 0))
        rc = bh_fail(error, -EPROTO, "the MDS sent a malformed reply: check its version and log");
    return rc;
}

int bh_join_prepare(struct bh_client *client, struct bh_error *error)
{
    struct bh_route *route = client->options.settings->route;
    int rc = attach_as_successor(client, route, error);
    bh_route_close(route);
    return rc;
}

/* No call is under way yet, so nothing changes while the lock is let go. */
static int describe_heirlooms(struct bh_client *client, struct bh_route *route,
                              struct bh_error *error)
{
    const GArray *heirlooms = client->heirlooms;
    for (size_t done = 0; done < heirlooms->len;) {
        Bh__Reassert page = BH__REASSERT__INIT;
        page.describe = true;
        page.n_leases = MIN(heirlooms->len - done, BH_LEASES_PER_MESSAGE);
        g_autofree Bh__Lease **leases = page.leases = g_new(Bh__Lease *, page.n_leases);
        for (size_t i = 0; i < page.n_leases; i++)
            leases[i] = &g_array_index(heirlooms, Bh__Lease, done + i);
        struct bh_call call = BH_CALL(REASSERT, reassert, &page);
        g_autoptr(Bh__Reply) reply = NULL;
        bh_unlock(client);
        int rc = call_mds(route, &call, &reply, error);
        bh_lock(client);
        if (rc != 0)
            return rc;
        if (!reply->view || !reply->view->end || reply->view->end > page.n_leases ||
            bh_inherit_view(client, reply->view) < 0)
            return bh_fail(error, -EPROTO, "the MDS cannot describe open files: upgrade it");
        done += reply->view->end;
    }
    bh_inherit_finish(client);
    return 0;
}

static void send_page(struct bh_client *client, GPtrArray *leases, GPtrArray *locks, bool last)
{
    Bh__Reassert page = BH__REASSERT__INIT;
    page.n_leases = leases->len;
    page.leases = (Bh__Lease **)leases->pdata;
    page.n_locks = locks->len;
    page.locks = (Bh__Lock **)locks->pdata;
    page.last = last;
    struct bh_call call = BH_CALL(REASSERT, reassert, &page);
    call.request.id = ++client->session.last_request;
    bh_send(client, &call.request);
    g_ptr_array_set_size(leases, 0);
    g_ptr_array_set_size(locks, 0);
}

static void reassert(struct bh_client *client)
{
    g_autoptr(GPtrArray) leases = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) locks = g_ptr_array_new();
    for (GList *link = client->cache.inode_order.head; link; link = link->next) {
        struct bh_inode *inode = link->data;
        if (bh_is_alias(inode->ino))
            continue;
        if (inode->lease.mode != BH__LEASE_MODE__NO_LEASE || inode->lease.held_open) {
            Bh__Lease *lease = g_new(Bh__Lease, 1);
            bh__lease__init(lease);
            lease->ino = inode->ino;
            lease->mode = inode->lease.mode;
            lease->serial = inode->lease.serial;
            lease->open = inode->lease.held_open;
            g_ptr_array_add(leases, lease);
        }
        if (leases->len == BH_LEASES_PER_MESSAGE)
            send_page(client, leases, locks, false);
        for (size_t i = 0; inode->locks.locks && i < inode->locks.locks->len; i++) {
            g_ptr_array_add(locks, &g_array_index(inode->locks.locks, Bh__Lock, i));
            if (locks->len == BH_LEASES_PER_MESSAGE)
                send_page(client, leases, locks, false);
        }
    }
    send_page(client, leases, locks, true);
}

/* After an eviction, only a new lease keeps an open file from being purged. */
static void hold_open_files(struct bh_client *client)
{
    for (GList *link = client->cache.inode_order.head; link; link = link->next) {
        const struct bh_inode *inode = link->data;
        if (!inode->opens || bh_is_alias(inode->ino))
            continue;
        Bh__Acquire body = BH__ACQUIRE__INIT;
        body.ino = inode->ino;
        body.mode = BH__LEASE_MODE__READ;
        struct bh_call call = BH_CALL(ACQUIRE, acquire, &body);
        call.request.id = ++client->session.last_request;
        bh_send(client, &call.request);
    }
}

static int join_once(struct bh_client *client, struct bh_error *error)
{
    const struct bh_client_options *options = &client->options;
    struct bh_session *session = &client->session;
    Bh__Join join = BH__JOIN__INIT;
    join.client = session->client_id;
    join.instance = (ProtobufCBinaryData){BH_INSTANCE_BYTES, (uint8_t *)options->instance};
    join.host = (char *)g_get_host_name();
    join.mount_point = (char *)options->mount_point;
    join.pid = (uint32_t)getpid();
    join.read_only = options->read_only;
    join.last_serial = session->last_serial;
    join.held_bytes = bh_quota_held(client, BH_BYTES);
    join.held_inodes = bh_quota_held(client, BH_INODES);
    join.process = session->process;
    join.generation = session->generation;
    join.attempt = ++session->last_request;
    struct bh_call call = BH_CALL(JOIN, join, &join);

    bh_unlock(client);
    struct bh_route *route = options->settings->route;
    g_autoptr(Bh__Reply) reply = NULL;
    int rc = attach(client, route, error);
    uint64_t sent_ms = bh_now_ms();
    if (rc == 0)
        rc = call_mds(route, &call, &reply, error);
    bh_lock(client);

    if (rc == 0 && join.client != session->client_id)
        rc = bh_fail(error, -EAGAIN, "gave up the session while resuming it; joining again");
    if (rc == 0 && client->heirlooms)
        rc = describe_heirlooms(client, route, error);
    if (rc == 0 && (!reply->client || bh_session_take_health(client, reply->health, sent_ms) < 0 ||
                    !reply->health->map))
        rc = bh_fail(error, -EPROTO, "the MDS sent a malformed reply: check its version and log");
    if (rc != 0) {
        bh_route_close(route);
        return rc;
    }
    session->channel = bh_route_take(route);
    session->client_id = reply->client;
    bh_note_session(client);
    g_array_set_size(session->releases, 0);
    if (join.client)
        reassert(client);
    else
        hold_open_files(client);
    return 0;
}

int bh_join(struct bh_client *client, struct bh_error *error)
{
    int rc = -EAGAIN;
    uint64_t until_ms = bh_now_ms() + PATIENCE_MS;
    for (int i = 0; rc == -EAGAIN && (i < ATTEMPTS || bh_now_ms() < until_ms); i++) {
        if (i >= ATTEMPTS && bh_pause(client, NULL, RETRY_MS) < 0)
            break;
        rc = join_once(client, error);
    }
    return rc;
}
