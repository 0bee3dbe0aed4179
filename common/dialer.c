#include "common/dialer.h"

#include "common/address.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/rdma/host.h"
#include "common/rdma/link.h"
#include "common/tcp.h"

#include <inttypes.h>
#include <stdatomic.h>

#define TCP_WAY BH_DIALER_MAX_WAYS
#define FIRST_RETRY_MS 500
#define MAX_DOUBLINGS 4
#define MAX_RELAPSES 9 /* doublings too, for a way that connects and then carries nothing */
#define MAX_DOUBTS 3
/* So that one pause of the node counts once, however many links see it. */
#define DOUBT_GAP_MS 1000
#define HANDSHAKE_WAIT_MS 20
#define RESOLVED_FOR_MS 10000

struct way {
    const char *address;
    const struct sockaddr_storage *source; /* or NULL */
    uint32_t failures;                     /* in a row; it is avoided unless 0 */
    uint64_t probe_at_ms;                  /* 0 if none is owed */
    char *cause;                           /* of a failure that is not yet in the log */
    bool reported;
    /* Since it last carried a body. A hello alone proves little, as its packets are small. */
    uint32_t relapses, doubts;
    uint64_t doubted_ms;
};

struct bh_dialer {
    struct bh_fabric *fabric;
    uint64_t node;
    char *address;
    char **rdma_addresses; /* NULL if the node offers none */
    bool may_use_tcp;
    atomic_uint era;    /* rises when a way fails or returns */
    atomic_bool uneasy; /* a probe is owed */

    GMutex lock;        /* for all below. Once laid, the ways' addresses never change. */
    uint64_t lay_at_ms; /* UINT64_MAX once they are laid, or never can be */
    struct way *ways;
    uint32_t way_count;
    uint32_t turn;
    bool probing;                     /* a thread is at work on the probe, without the lock */
    struct bh_link *probe;            /* NULL while that thread has it */
    struct sockaddr_storage resolved; /* `address`; AF_UNSPEC if it did not resolve */
    uint64_t resolve_at_ms;
};

struct bh_dialer *bh_dialer_new(struct bh_fabric *fabric, uint64_t node, const char *address,
                                const char *rdma_addresses)
{
    struct bh_dialer *dialer = g_new0(struct bh_dialer, 1);
    dialer->fabric = bh_fabric_ref(fabric);
    dialer->node = node;
    dialer->address = g_strdup(address);
    dialer->rdma_addresses = bh_address_split(rdma_addresses);
    dialer->may_use_tcp = bh_fabric_settings(fabric)->transport.index != BH_TRANSPORT_RDMA;
    /* So that clients with one link each do not all take the same way. */
    dialer->turn = (uint32_t)(bh_now_ns() >> 10) % BH_DIALER_MAX_WAYS;
    g_mutex_init(&dialer->lock);
    return dialer;
}

void bh_dialer_free(struct bh_dialer *dialer)
{
    bh_link_discard(dialer->probe);
    for (uint32_t i = 0; i < dialer->way_count; i++)
        g_free(dialer->ways[i].cause);
    g_free(dialer->ways);
    g_free(dialer->address);
    g_strfreev(dialer->rdma_addresses);
    bh_fabric_unref(dialer->fabric);
    g_mutex_clear(&dialer->lock);
    g_free(dialer);
}

static void lay_ways(struct bh_dialer *dialer)
{
    dialer->lay_at_ms = UINT64_MAX;
    const GArray *interfaces =
        dialer->rdma_addresses ? bh_fabric_interfaces(dialer->fabric, &dialer->lay_at_ms) : NULL;
    dialer->uneasy = dialer->lay_at_ms != UINT64_MAX;
    if (!interfaces)
        return;
    dialer->era++;
    dialer->ways = g_new0(struct way, BH_DIALER_MAX_WAYS);
    uint32_t share = MAX(BH_DIALER_MAX_WAYS / g_strv_length(dialer->rdma_addresses), 1);
    for (char **each = dialer->rdma_addresses; *each && dialer->way_count < BH_DIALER_MAX_WAYS;
         each++) {
        struct sockaddr_storage peer = {0};
        socklen_t peer_bytes;
        bh_address_resolve(*each, &peer, &peer_bytes, NULL);
        uint32_t first = dialer->way_count;
        for (guint i = 0; i < interfaces->len && dialer->way_count < first + share; i++) {
            const struct bh_rdma_interface *own =
                &g_array_index(interfaces, struct bh_rdma_interface, i);
            if (bh_rdma_interface_reaches(own, &peer))
                dialer->ways[dialer->way_count++] =
                    (struct way){.address = *each, .source = &own->address};
        }
        if (dialer->way_count == first)
            dialer->ways[dialer->way_count++] = (struct way){.address = *each};
    }
}

static bool has_sound_way(const struct bh_dialer *dialer)
{
    for (uint32_t i = 0; i < dialer->way_count; i++)
        if (!dialer->ways[i].failures)
            return true;
    return false;
}

static uint32_t choose(struct bh_dialer *dialer, uint32_t *era)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dialer->lock);
    if (!dialer->lay_at_ms)
        lay_ways(dialer);
    *era = dialer->era;
    bool sound = has_sound_way(dialer);
    if (!sound && (dialer->may_use_tcp || !dialer->way_count))
        return TCP_WAY;
    do
        dialer->turn = (dialer->turn + 1) % dialer->way_count;
    while (sound && dialer->ways[dialer->turn].failures);
    return dialer->turn;
}

static void fail_way(struct bh_dialer *dialer, struct way *way, const char *cause)
{
    uint32_t doublings = MAX(MIN(way->failures, MAX_DOUBLINGS), way->relapses);
    way->probe_at_ms = bh_now_ms() + (FIRST_RETRY_MS << doublings);
    if (!way->failures) {
        dialer->era++;
        way->relapses = MIN(way->relapses + 1, MAX_RELAPSES);
    }
    way->failures = MIN(way->failures, MAX_DOUBLINGS) + 1;
    dialer->uneasy = true;
    if (!way->reported && !way->cause)
        way->cause = g_strdup(cause);
}

static void note_failure(struct bh_dialer *dialer, uint32_t index, const char *cause)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dialer->lock);
    if (index != TCP_WAY) {
        fail_way(dialer, &dialer->ways[index], cause);
        return;
    }
    /* The node itself is down, so it gets a fresh start, but for what the log has said. */
    for (struct way *way = dialer->ways; way < dialer->ways + dialer->way_count; way++) {
        dialer->era += way->failures > 0;
        way->failures = way->relapses = way->doubts = 0;
        g_clear_pointer(&way->cause, g_free);
    }
}

/* A way's failure is news only once another has worked. Until then the node may just be down. */
static void note_greeting(struct bh_dialer *dialer, struct bh_link *link)
{
    if (link->way != TCP_WAY || !dialer->rdma_addresses)
        bh_fabric_announce(dialer->fabric,
                           link->way == TCP_WAY ? BH_FABRIC_NODE_LACKS_RDMA : BH_FABRIC_USES_RDMA,
                           dialer->node);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dialer->lock);
    for (uint32_t i = 0; i < dialer->way_count; i++) {
        struct way *way = &dialer->ways[i];
        if (i == link->way) {
            dialer->era += way->failures > 0;
            link->era = dialer->era;
            way->failures = 0;
            way->probe_at_ms = 0;
        } else if (way->cause) {
            bh_log_warning("RDMA to storage node %" PRIu64 " at %s failed: %s; its shards move "
                           "over %s meanwhile; run 'bulkhead doctor'",
                           dialer->node, way->address, way->cause,
                           link->way == TCP_WAY ? "TCP" : "another RDMA link");
            way->reported = true;
        }
        g_clear_pointer(&way->cause, g_free);
    }
}

static void note_body(struct bh_dialer *dialer, struct way *way)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dialer->lock);
    if (way->reported)
        bh_log_info("shards move over RDMA again to storage node %" PRIu64 " at %s", dialer->node,
                    way->address);
    way->reported = false;
    way->relapses = way->doubts = 0;
}

static int dial(struct bh_dialer *dialer, uint32_t index, struct bh_link *sibling,
                struct bh_link **link, struct bh_error *error)
{
    struct bh_dial dial = {.address = dialer->address, .node = dialer->node};
    const struct bh_transport *transport = &bh_tcp_transport;
    if (index != TCP_WAY) {
        transport = &bh_rdma_transport;
        dial.address = dialer->ways[index].address;
        dial.source = dialer->ways[index].source;
        dial.sibling = sibling;
        dial.stock = bh_fabric_stock(dialer->fabric);
        dial.traffic_class = (uint8_t)bh_fabric_settings(dialer->fabric)->traffic_class;
    } else if (!dialer->may_use_tcp) {
        return bh_fail(error, -EHOSTUNREACH,
                       "it offers no RDMA, so set rdma_listen there or 'transport = auto' here");
    }
    int rc = transport->connect(&dial, link, error);
    if (rc == 0)
        (*link)->way = index;
    else if (!bh_address_lacks_descriptors(rc))
        note_failure(dialer, index, error->text);
    return rc;
}

static bool has_other(struct bh_dialer *dialer, uint32_t failed)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dialer->lock);
    return failed != TCP_WAY && (dialer->may_use_tcp || has_sound_way(dialer));
}

int bh_dialer_connect(struct bh_dialer *dialer, struct bh_link *sibling, struct bh_link **link,
                      struct bh_error *error)
{
    for (uint32_t detours = 0;; detours++) {
        uint32_t era;
        uint32_t index = choose(dialer, &era);
        int rc = dial(dialer, index, sibling, link, error);
        if (rc == 0)
            (*link)->era = era;
        if (rc == 0 || bh_address_lacks_descriptors(rc) || detours == BH_DIALER_MAX_WAYS ||
            !has_other(dialer, index))
            return rc;
    }
}

int bh_dialer_tcp_address(struct bh_dialer *dialer, struct sockaddr_storage *address)
{
    if (!dialer->may_use_tcp)
        return -EHOSTUNREACH;
    g_mutex_lock(&dialer->lock);
    *address = dialer->resolved;
    bool due = bh_now_ms() >= dialer->resolve_at_ms;
    if (due && address->ss_family != AF_UNSPEC) /* the others go on with the old one meanwhile */
        dialer->resolve_at_ms = bh_now_ms() + RESOLVED_FOR_MS;
    g_mutex_unlock(&dialer->lock);

    if (due) {
        socklen_t length;
        int rc = bh_address_resolve(dialer->address, address, &length, NULL);
        if (bh_address_lacks_descriptors(rc))
            return rc;
        if (rc < 0)
            address->ss_family = AF_UNSPEC;
        g_mutex_lock(&dialer->lock);
        dialer->resolved = *address;
        dialer->resolve_at_ms = bh_now_ms() + (rc < 0 ? FIRST_RETRY_MS : RESOLVED_FOR_MS);
        g_mutex_unlock(&dialer->lock);
    }
    return address->ss_family == AF_UNSPEC ? -EHOSTUNREACH : 0;
}

/* A proven link that breaks says little about its way: a probe finds out. */
int bh_dialer_progress(struct bh_dialer *dialer, struct bh_link *link, short revents, GQueue *done,
                       struct bh_error *error)
{
    bool was_greeted = link->greeted;
    guint done_before = done->length;
    int rc = link->transport->progress(link, revents, done, error);
    link->proven |= done->length > done_before;
    if (link->greeted && !was_greeted && rc == 0)
        note_greeting(dialer, link);
    if (link->way != TCP_WAY && !link->carried && done->length > done_before &&
        ((const struct bh_transfer *)done->tail->data)->result == BH_WIRE_OK) {
        link->carried = true;
        note_body(dialer, &dialer->ways[link->way]);
    }
    if (link->proven && rc == -ECONNRESET)
        bh_dialer_doubt(dialer, link);
    else if (rc < 0 && !bh_address_lacks_descriptors(rc))
        note_failure(dialer, link->way, error->text);
    return rc;
}

/* The kernel does all of TCP's handshake, but RDMA's takes up to four calls, which may be rare. */
int bh_dialer_probe(struct bh_dialer *dialer, struct bh_link *link, bool fresh,
                    struct bh_error *error)
{
    uint64_t until_ms = fresh && link->way != TCP_WAY ? bh_now_ms() + HANDSHAKE_WAIT_MS : 0;
    for (;;) {
        int rc = bh_dialer_progress(dialer, link, POLLIN, &(GQueue)G_QUEUE_INIT, error);
        uint64_t now_ms = bh_now_ms();
        if (rc < 0 || link->greeted || now_ms >= until_ms)
            return rc;
        struct pollfd wanted = link->transport->poll_for(link);
        poll(&wanted, 1, (int)(until_ms - now_ms));
    }
}

bool bh_dialer_has_detour(struct bh_dialer *dialer, const struct bh_link *link)
{
    return has_other(dialer, link->way);
}

void bh_dialer_doubt(struct bh_dialer *dialer, const struct bh_link *link)
{
    if (link->way == TCP_WAY)
        return;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&dialer->lock);
    struct way *way = &dialer->ways[link->way];
    uint64_t now_ms = bh_now_ms();
    if (!way->probe_at_ms)
        way->probe_at_ms = now_ms;
    dialer->uneasy = true;
    if (!link->greeted || link->carried || way->failures || now_ms < way->doubted_ms + DOUBT_GAP_MS)
        return;
    way->doubted_ms = now_ms;
    if (++way->doubts >= MAX_DOUBTS)
        fail_way(dialer, way,
                 "it connects but carries nothing, as when a switch's MTU is too small");
}

/* The way whose probe has been due for longest, or TCP_WAY. */
static uint32_t find_due(struct bh_dialer *dialer, uint64_t now_ms)
{
    uint32_t due = TCP_WAY;
    uint64_t first_ms = UINT64_MAX;
    for (uint32_t i = 0; i < dialer->way_count; i++) {
        if (dialer->ways[i].probe_at_ms && dialer->ways[i].probe_at_ms < first_ms) {
            first_ms = dialer->ways[i].probe_at_ms;
            due = i;
        }
    }
    dialer->uneasy = due != TCP_WAY || dialer->lay_at_ms != UINT64_MAX;
    return first_ms <= now_ms ? due : TCP_WAY;
}

static void advance_probe(struct bh_dialer *dialer, uint64_t now_ms)
{
    g_mutex_lock(&dialer->lock);
    if (now_ms >= dialer->lay_at_ms)
        lay_ways(dialer);
    uint32_t index = dialer->probe     ? dialer->probe->way
                     : dialer->probing ? TCP_WAY
                                       : find_due(dialer, now_ms);
    struct bh_link *probe = g_steal_pointer(&dialer->probe);
    dialer->probing |= index != TCP_WAY;
    g_mutex_unlock(&dialer->lock);
    if (index == TCP_WAY)
        return;

    struct bh_error error;
    bool fresh = !probe;
    int rc = fresh ? dial(dialer, index, NULL, &probe, &error) : 0;
    if (rc == 0)
        rc = bh_dialer_probe(dialer, probe, fresh, &error);
    if (rc < 0 || probe->greeted)
        bh_link_discard(g_steal_pointer(&probe));

    g_mutex_lock(&dialer->lock);
    dialer->probing = false;
    dialer->probe = probe;
    g_mutex_unlock(&dialer->lock);
}

bool bh_dialer_tend(struct bh_dialer *dialer, const struct bh_link *link, uint64_t now_ms)
{
    if (dialer->uneasy)
        advance_probe(dialer, now_ms);
    return !link || link->era == dialer->era;
}
