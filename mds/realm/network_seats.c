/* Which host has which address, and the orders that tell it so. */
#include "mds/realm/network_state.h"

#include "common/address.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/network.h"
#include "common/network_host.h"
#include "common/unknown_fields.h"

#include <string.h>

#define MDS_ABSENCE_MS (UINT64_C(7) * 86400 * 1000) /* after which its seat is free */

static struct bh_seat *seat_at(const struct bh_realm *realm, guint i)
{
    return realm->networks->seats->pdata[i];
}

static void free_seat(void *pointer)
{
    struct bh_seat *seat = pointer;
    bh__network_report__free_unpacked(seat->report, NULL);
    g_free(seat->record.mds);
    g_free(seat);
}

static struct bh_seat *insert_seat(struct bh_realm *realm, guint at, const Bh__NetworkSeat *record)
{
    struct bh_seat *seat = g_new0(struct bh_seat, 1);
    bh__network_seat__init(&seat->record);
    seat->record.seat = record->seat;
    seat->record.node = record->node;
    seat->record.mds = g_strdup(record->mds);
    seat->record.port = record->port;
    seat->heard_ms = bh_now_ms();
    g_ptr_array_insert(realm->networks->seats, (gint)at, seat);
    return seat;
}

int bh_seats_load(struct bh_realm *realm)
{
    realm->networks->seats = g_ptr_array_new_with_free_func(free_seat);
    g_autoptr(GBytes) value = NULL;
    int status = bh_store_get(realm->store, BH_STORE_FAMILY_DB,
                              (struct bh_slice){BH_NETWORK_LEDGER_KEY, 2}, &value);
    if (status < 0)
        return status == -ENOENT ? 0 : status;
    Bh__NetworkLedger *ledger =
        bh__network_ledger__unpack(NULL, g_bytes_get_size(value), g_bytes_get_data(value, NULL));
    if (!ledger)
        return -EBADMSG;
    if (ledger->version > BH_NETWORK_LEDGER_VERSION || bh_unknown_fields_found(&ledger->base))
        status = -EPROTONOSUPPORT;
    realm->networks->last_id = ledger->last_id;
    for (guint i = 0; status == 0 && i < ledger->n_seats; i++) {
        const Bh__NetworkSeat *record = ledger->seats[i];
        if (record->seat <= (i ? ledger->seats[i - 1]->seat : 0) ||
            record->seat > BH_NETWORK_MAX_SEATS || record->port > UINT16_MAX ||
            (record->node ? *record->mds != '\0' : !bh_address_valid(record->mds)))
            status = -EBADMSG;
        else
            insert_seat(realm, i, record);
    }
    bh__network_ledger__free_unpacked(ledger, NULL);
    return status;
}

void bh_seats_put(struct bh_realm *realm)
{
    Bh__NetworkLedger ledger = BH__NETWORK_LEDGER__INIT;
    g_autofree Bh__NetworkSeat **records = g_new(Bh__NetworkSeat *, realm->networks->seats->len);
    ledger.version = BH_NETWORK_LEDGER_VERSION;
    ledger.last_id = realm->networks->last_id;
    ledger.seats = records;
    for (guint i = 0; i < realm->networks->seats->len; i++)
        records[ledger.n_seats++] = &seat_at(realm, i)->record;
    g_autofree uint8_t *packed = g_malloc(bh__network_ledger__get_packed_size(&ledger));
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){BH_NETWORK_LEDGER_KEY, 2},
                 (struct bh_slice){packed, bh__network_ledger__pack(&ledger, packed)});
}

bool bh_seat_is_held(const struct bh_realm *realm, const struct bh_seat *seat)
{
    return seat->record.node ? bh_model_node(realm, seat->record.node) != NULL
                             : realm->now_ms < seat->heard_ms + MDS_ABSENCE_MS;
}

void bh_seats_show(const struct bh_realm *realm, struct bh_tenant_network *network)
{
    GPtrArray *addresses = g_ptr_array_new_null_terminated(1, NULL, true);
    for (guint i = 0; i < realm->networks->seats->len; i++) {
        const Bh__NetworkSeat *seat = &seat_at(realm, i)->record;
        char *address =
            seat->node ? NULL
                       : bh_network_address(&network->record, seat->seat, (uint16_t)seat->port);
        if (address)
            g_ptr_array_add(addresses, address);
    }
    g_strfreev(network->shown.mds);
    network->shown = network->record;
    network->shown.n_mds = addresses->len;
    network->shown.mds = (char **)g_ptr_array_free(addresses, false);
}

static void show_all(struct bh_realm *realm)
{
    pthread_mutex_lock(&realm->lock);
    for (GTreeNode *at = g_tree_node_first(realm->networks->by_tenant); at;
         at = g_tree_node_next(at)) {
        struct bh_tenant *tenant = g_tree_lookup(realm->tenants, g_tree_node_key(at));
        bh_seats_show(realm, g_tree_node_value(at));
        bh_policy_touch(realm, &tenant->policy_serial);
    }
    pthread_mutex_unlock(&realm->lock);
}

static struct bh_seat *find_seat(const struct bh_realm *realm, uint64_t node, const char *mds)
{
    for (guint i = 0; i < realm->networks->seats->len; i++) {
        struct bh_seat *seat = seat_at(realm, i);
        if (seat->record.node == node && strcmp(seat->record.mds, mds) == 0)
            return seat;
    }
    return NULL;
}

uint32_t bh_realm_network_seat(const struct bh_realm *realm, uint64_t node)
{
    const struct bh_seat *seat = realm->networks ? find_seat(realm, node, "") : NULL;
    return seat ? seat->record.seat : 0;
}

/*
 * Frees the seats of those that have gone, and gives the lowest to the newcomer. An MDS that has
 * changed its port keeps its seat, and so does one that runs alone, whatever its address.
 */
static int give_seat(struct bh_realm *realm, Bh__NetworkSeat wish, bool alone,
                     struct bh_seat **given, struct bh_error *error)
{
    GPtrArray *seats = realm->networks->seats;
    int status = bh_records_check(realm, error);
    if (status < 0)
        return status;
    bool mds_changed = !wish.node;
    wish.seat = 0;
    for (guint i = seats->len; i-- > 0;) {
        const Bh__NetworkSeat *old = &seat_at(realm, i)->record;
        bool succeeded = !wish.node && !old->node && (alone || strcmp(old->mds, wish.mds) == 0);
        if (succeeded)
            wish.seat = old->seat;
        if (succeeded || !bh_seat_is_held(realm, seat_at(realm, i))) {
            mds_changed = mds_changed || !old->node;
            g_ptr_array_remove_index(seats, i);
        }
    }
    guint at = 0;
    while (at < seats->len && seat_at(realm, at)->record.seat < (wish.seat ?: at + 2))
        at++;
    wish.seat = wish.seat ?: at + 1;
    if (wish.seat > BH_NETWORK_MAX_SEATS)
        return bh_fail(error, -ENOSPC, "the realm has %d nodes and MDS: delete some",
                       BH_NETWORK_MAX_SEATS);
    *given = insert_seat(realm, at, &wish);
    bh_seats_put(realm);
    status = bh_records_commit(realm, error);
    if (status < 0) {
        *given = NULL;
        g_ptr_array_remove_index(seats, at);
        return status;
    }
    realm->networks->serial++;
    if (mds_changed)
        show_all(realm);
    return 0;
}

/* A copy within bounds, whose text is fit to be shown. */
static void keep_report(struct bh_seat *seat, const Bh__NetworkReport *report)
{
    bh__network_report__free_unpacked(seat->report, NULL);
    Bh__NetworkReport *copy = seat->report = g_new(Bh__NetworkReport, 1);
    bh__network_report__init(copy);
    copy->applied_serial = report->applied_serial;
    copy->n_troubles = MIN(report->n_troubles, BH_NETWORK_MAX_TROUBLES);
    copy->troubles = g_new(Bh__NetworkTrouble *, copy->n_troubles);
    for (size_t i = 0; i < copy->n_troubles; i++) {
        Bh__NetworkTrouble *trouble = copy->troubles[i] = g_new(Bh__NetworkTrouble, 1);
        struct bh_error line;
        bh_error_set(&line, "%s", report->troubles[i]->text);
        bh__network_trouble__init(trouble);
        trouble->network = report->troubles[i]->network;
        trouble->serving = report->troubles[i]->serving;
        trouble->text = g_utf8_make_valid(line.text, -1);
    }
}

/* NULL if the host is up to date. */
static Bh__NetworkOrders *take_report(struct bh_realm *realm, struct bh_seat *seat,
                                      const Bh__NetworkReport *report, GPtrArray *arena)
{
    const struct bh_networks *networks = realm->networks;
    keep_report(seat, report);
    seat->heard_ms = realm->now_ms;
    if (report->known_serial == networks->serial)
        return NULL;
    Bh__NetworkOrders *orders = bh_arena_message(arena, &bh__network_orders__descriptor);
    orders->serial = networks->serial;
    orders->seat = seat->record.seat;
    orders->networks = bh_arena_take(arena, g_tree_nnodes(networks->by_tenant), sizeof(void *));
    for (GTreeNode *at = g_tree_node_first(networks->by_tenant); at; at = g_tree_node_next(at))
        orders->networks[orders->n_networks++] =
            &((struct bh_tenant_network *)g_tree_node_value(at))->record;
    orders->mds = bh_arena_take(arena, networks->seats->len, sizeof(void *));
    for (guint i = 0; !seat->record.node && i < networks->seats->len; i++)
        if (!seat_at(realm, i)->record.node)
            orders->mds[orders->n_mds++] = &seat_at(realm, i)->record;
    return orders;
}

void bh_realm_network_orders(struct bh_realm *realm, const struct bh_node *node,
                             const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders)
{
    if (!report->networks)
        return;
    Bh__NetworkSeat wish = BH__NETWORK_SEAT__INIT;
    wish.node = node->record->id;
    struct bh_seat *seat = find_seat(realm, wish.node, "");
    if (!seat && give_seat(realm, wish, false, &seat, NULL) == 0) {
        g_autoptr(GPtrArray) sets = bh_model_storagesets_with(realm, wish.node);
        for (guint i = 0; i < sets->len; i++)
            bh_storageset_refresh(realm, sets->pdata[i]);
    }
    if (seat)
        orders->networks = take_report(realm, seat, report->networks, arena);
}

static bool has_stale_mds(const struct bh_realm *realm, const struct bh_seat *own, bool alone)
{
    for (guint i = 0; i < realm->networks->seats->len; i++) {
        const struct bh_seat *seat = seat_at(realm, i);
        if (seat != own && !seat->record.node && (alone || !bh_seat_is_held(realm, seat)))
            return true;
    }
    return false;
}

int bh_seats_serve_poll(struct bh_office_call *call, Bh__NetworkReply *reply)
{
    const Bh__NetworkRequest *request = call->request->network;
    const Bh__NetworkSeat *wish = request->mds;
    if (!request->report || !wish || wish->node || wish->port > UINT16_MAX ||
        !bh_address_valid(wish->mds))
        return bh_fail(call->error, -EINVAL, "the poll is malformed: run one version on all MDS");
    struct bh_seat *seat = find_seat(call->realm, 0, wish->mds);
    int status = 0;
    if (!seat || seat->record.port != wish->port ||
        has_stale_mds(call->realm, seat, request->alone))
        status = give_seat(call->realm, *wish, request->alone, &seat, call->error);
    if (status == 0)
        reply->orders = take_report(call->realm, seat, request->report, call->arena);
    return status;
}
