#include "mds/realm/network_state.h"

#include "common/address.h"
#include "common/unknown_fields.h"
#include "mds/network/agent.h"
#include "mds/realm/audit.h"
#include "mds/realm/name.h"

#include <sodium.h>
#include <string.h>

#define KEY_PREFIX "WN"
#define KEY_BOUND "WO"
#define PAGE_MAX 1000

static void free_network(void *pointer)
{
    struct bh_tenant_network *network = pointer;
    g_free(network->record.subnet);
    g_free(network->record.servers);
    g_strfreev(network->shown.mds);
    g_free(network);
}

static struct bh_tenant_network *new_network(const struct bh_realm *realm,
                                             const struct bh_network_plan *plan)
{
    struct bh_tenant_network *network = g_new0(struct bh_tenant_network, 1);
    network->plan = *plan;
    network->serial = realm->networks->serial;
    bh__network__init(&network->record);
    network->record.id = plan->id;
    network->record.vlan = plan->vlan;
    network->record.subnet =
        g_strdup_printf("%s/%u", bh_ip_format(plan->subnet.base).text, plan->subnet.bits);
    network->record.servers =
        g_strdup_printf("%s-%s", bh_ip_format(plan->first).text, bh_ip_format(plan->last).text);
    bh_seats_show(realm, network);
    return network;
}

static struct bh_tenant_network *find(const struct bh_realm *realm, const char *tenant)
{
    return g_tree_lookup(realm->networks->by_tenant, tenant);
}

const Bh__Network *bh_realm_network_of(const struct bh_realm *realm, const char *tenant)
{
    const struct bh_tenant_network *network = find(realm, tenant);
    return network ? &network->shown : NULL;
}

/* Takes over `network`; NULL removes the tenant's. */
static void publish(struct bh_realm *realm, const char *name, struct bh_tenant_network *network)
{
    struct bh_tenant *tenant = g_tree_lookup(realm->tenants, name);
    pthread_mutex_lock(&realm->lock);
    if (network)
        g_tree_insert(realm->networks->by_tenant, g_strdup(name), network);
    else
        g_tree_remove(realm->networks->by_tenant, name);
    bh_policy_touch(realm, &tenant->policy_serial);
    pthread_mutex_unlock(&realm->lock);
}

/* A refusal goes into this tenant's audit log, so it does not name the other. */
static int check_neighbours(const struct bh_realm *realm, const struct bh_network_plan *plan,
                            struct bh_error *error)
{
    for (GTreeNode *at = g_tree_node_first(realm->networks->by_tenant); at;
         at = g_tree_node_next(at)) {
        const struct bh_tenant_network *other = g_tree_node_value(at);
        if (plan->vlan && other->plan.vlan == plan->vlan)
            return bh_fail(
                error, -EBUSY,
                "another tenant has VLAN %u: choose one that `bulkhead network list` lacks",
                plan->vlan);
        if (bh_subnets_overlap(other->plan.subnet, plan->subnet))
            return bh_fail(error, -EBUSY,
                           "the subnet overlaps another tenant's: choose one that `bulkhead "
                           "network list` lacks");
    }
    return 0;
}

/* Host names are not resolved; the host itself will object. */
static bool covers(const struct bh_network_plan *plan, const char *addresses)
{
    g_auto(GStrv) list = bh_address_split(addresses);
    for (char **address = list; address && *address; address++) {
        *strrchr(*address, ':') = '\0';
        struct bh_ip ip;
        if (bh_ip_parse(g_strstrip(g_strdelimit(*address, "[]", ' ')), &ip) &&
            bh_subnet_has(plan->subnet, ip))
            return true;
    }
    return false;
}

static int check_hosts(const struct bh_realm *realm, const struct bh_network_plan *plan,
                       struct bh_error *error)
{
    const GPtrArray *seats = realm->networks->seats;
    uint32_t hosts = (uint32_t)g_tree_nnodes(realm->nodes);
    uint32_t highest = 0;
    const char *covered = NULL;
    for (guint i = 0; i < seats->len; i++) {
        const struct bh_seat *seat = seats->pdata[i];
        if (!bh_seat_is_held(realm, seat))
            continue;
        highest = seat->record.seat;
        hosts += !seat->record.node;
        covered = covers(plan, seat->record.mds) ? seat->record.mds : covered;
    }
    for (GTreeNode *at = g_tree_node_first(realm->nodes); at; at = g_tree_node_next(at)) {
        const Bh__NodeRecord *node = ((struct bh_node *)g_tree_node_value(at))->record;
        if (covers(plan, node->address) || covers(plan, node->rdma_addresses))
            covered = node->name;
    }
    if (covered)
        return bh_fail(error, -EBUSY,
                       "the subnet holds the realm's own address of %s: choose another", covered);
    uint32_t needed = MAX(MAX(hosts, highest), 1);
    struct bh_ip last;
    if (!bh_network_plan_seat(plan, needed, &last))
        return bh_fail(error, -EINVAL,
                       "the range for servers, %s-%s, is too small for the %u addresses of nodes "
                       "and MDS: give a longer range, or a larger subnet",
                       bh_ip_format(plan->first).text, bh_ip_format(plan->last).text, needed);
    return 0;
}

/* Returns 1 if the tenant has it. */
static int check(const struct bh_realm *realm, const char *tenant, const Bh__Network *wanted,
                 struct bh_network_plan *plan, struct bh_error *error)
{
    int status = bh_network_plan_read(wanted, plan, error);
    if (status < 0)
        return status;
    const struct bh_tenant_network *own = find(realm, tenant);
    if (own && own->plan.vlan == plan->vlan && own->plan.subnet.bits == plan->subnet.bits &&
        bh_subnet_has(own->plan.subnet, plan->subnet.base) &&
        (!*wanted->servers || (own->plan.first.number == plan->first.number &&
                               own->plan.last.number == plan->last.number)))
        return 1;
    if (own)
        return bh_fail(error, -EEXIST,
                       "tenant %s has another network, %s: see `bulkhead network show %s`, or "
                       "delete it first",
                       tenant, own->record.subnet, tenant);
    if (g_tree_nnodes(realm->networks->by_tenant) >= BH_NETWORKS_MAX ||
        realm->networks->last_id == UINT32_MAX)
        return bh_fail(error, -ENOSPC, "the realm has %d networks, its limit: delete one",
                       BH_NETWORKS_MAX);
    status = check_neighbours(realm, plan, error);
    return status < 0 ? status : check_hosts(realm, plan, error);
}

int bh_realm_network_check(const struct bh_realm *realm, const char *tenant,
                           const Bh__Network *wanted, struct bh_error *error)
{
    struct bh_network_plan plan;
    int status = check(realm, tenant, wanted, &plan, error);
    return MIN(status, 0);
}

int bh_realm_network_ensure(struct bh_realm *realm, const char *tenant, const Bh__Network *wanted,
                            struct bh_error *error)
{
    struct bh_network_plan plan;
    int status = check(realm, tenant, wanted, &plan, error) ?: bh_records_check(realm, error);
    if (status != 0)
        return MIN(status, 0);
    plan.id = ++realm->networks->last_id;
    realm->networks->serial++;
    struct bh_tenant_network *network = new_network(realm, &plan);
    g_autofree char *key = g_strconcat(KEY_PREFIX, tenant, NULL);
    g_autofree uint8_t *packed = g_malloc(bh__network__get_packed_size(&network->record));
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key, strlen(key)},
                 (struct bh_slice){packed, bh__network__pack(&network->record, packed)});
    bh_seats_put(realm);
    status = bh_records_commit(realm, error);
    if (status < 0) {
        free_network(network);
        return status;
    }
    publish(realm, tenant, network);
    /* A client that comes before the address would wait a second for its next ARP request. */
    bh_network_agents_wake();
    return 0;
}

static void delete_record(struct bh_realm *realm, const char *tenant)
{
    g_autofree char *key = g_strconcat(KEY_PREFIX, tenant, NULL);
    bh_store_delete(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key, strlen(key)});
    realm->networks->serial++;
}

/* The tenant has no volume, so it does no harm if the commit then fails. */
void bh_realm_network_forget(struct bh_realm *realm, const char *tenant)
{
    if (!find(realm, tenant))
        return;
    delete_record(realm, tenant);
    publish(realm, tenant, NULL);
}

static int delete_network(struct bh_realm *realm, const char *tenant, struct bh_error *error)
{
    int status = bh_records_check(realm, error);
    if (status < 0)
        return status;
    delete_record(realm, tenant);
    bh_realm_audit_changing(realm);
    status = bh_records_commit(realm, error);
    if (status == 0)
        publish(realm, tenant, NULL);
    return status;
}

static void list(struct bh_office_call *call, Bh__NetworkReply *reply)
{
    const Bh__NetworkRequest *request = call->request->network;
    const char *confined = call->request->actor->tenant;
    size_t limit = request->limit ? MIN(request->limit, PAGE_MAX) : PAGE_MAX;
    reply->networks = bh_arena_take(call->arena, limit, sizeof(void *));
    for (GTreeNode *at = g_tree_upper_bound(call->realm->networks->by_tenant, request->after); at;
         at = g_tree_node_next(at)) {
        if (*confined && strcmp(confined, g_tree_node_key(at)) != 0)
            continue;
        if (reply->n_networks == limit) {
            reply->next = reply->networks[limit - 1]->tenant;
            return;
        }
        reply->networks[reply->n_networks++] = bh_network_describe(
            call->realm, g_tree_node_key(at), g_tree_node_value(at), false, call->arena);
    }
}

static int serve_tenant(struct bh_office_call *call, Bh__NetworkReply *reply)
{
    struct bh_realm *realm = call->realm;
    const Bh__NetworkRequest *request = call->request->network;
    const char *tenant = request->tenant;
    int status = bh_name_check("tenant", tenant, call->error);
    if (status < 0)
        return status;
    if (!g_tree_lookup(realm->tenants, tenant))
        return bh_fail(call->error, -ENOENT, "there is no tenant %s: see `bulkhead tenant list`",
                       tenant);
    if (request->verb == BH__NETWORK_REQUEST__VERB__CREATE) {
        const Bh__Network *wanted = request->network ?: &(Bh__Network)BH__NETWORK__INIT;
        reply->created = !find(realm, tenant);
        if (reply->created && bh_realm_network_check(realm, tenant, wanted, NULL) == 0)
            bh_realm_audit_changing(realm);
        status = bh_realm_network_ensure(realm, tenant, wanted, call->error);
    } else if (!find(realm, tenant)) {
        status = bh_fail(call->error, -ENOENT,
                         "tenant %s has no network: see `bulkhead network list`", tenant);
    }
    if (status < 0)
        return status;
    if (request->verb == BH__NETWORK_REQUEST__VERB__DELETE)
        return delete_network(realm, tenant, call->error);
    reply->networks = bh_arena_take(call->arena, 1, sizeof(void *));
    reply->networks[reply->n_networks++] = bh_network_describe(
        realm, tenant, find(realm, tenant), !*call->request->actor->tenant, call->arena);
    return 0;
}

static int serve(struct bh_office_call *call)
{
    Bh__NetworkReply *reply = bh_arena_message(call->arena, &bh__network_reply__descriptor);
    int status = 0;
    switch (call->request->network->verb) {
    case BH__NETWORK_REQUEST__VERB__CREATE:
    case BH__NETWORK_REQUEST__VERB__DELETE:
    case BH__NETWORK_REQUEST__VERB__SHOW:
        status = serve_tenant(call, reply);
        break;
    case BH__NETWORK_REQUEST__VERB__LIST:
        list(call, reply);
        break;
    case BH__NETWORK_REQUEST__VERB__POLL:
        status = bh_seats_serve_poll(call, reply);
        break;
    default:
        status =
            bh_fail(call->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    }
    call->reply->network = status < 0 ? NULL : reply;
    return status;
}

static int load_network(void *context, struct bh_slice key, struct bh_slice value)
{
    struct bh_realm *realm = context;
    g_autofree char *tenant =
        g_strndup((const char *)key.data + strlen(KEY_PREFIX), key.length - strlen(KEY_PREFIX));
    Bh__Network *record = bh__network__unpack(NULL, value.length, value.data);
    struct bh_network_plan plan;
    bool valid = record && bh_network_plan_read(record, &plan, NULL) == 0 && plan.id != 0 &&
                 plan.id <= realm->networks->last_id && g_tree_lookup(realm->tenants, tenant);
    int status = valid ? 0 : -EBADMSG;
    if (record && bh_unknown_fields_found(&record->base))
        status = -EPROTONOSUPPORT;
    if (status == 0)
        publish(realm, tenant, new_network(realm, &plan));
    bh__network__free_unpacked(record, NULL);
    return status;
}

static int compare_names(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

static int open_office(struct bh_realm *realm, struct bh_error *error)
{
    realm->networks = g_new0(struct bh_networks, 1);
    realm->networks->by_tenant = g_tree_new_full(compare_names, NULL, g_free, free_network);
    /* A count of starts would repeat after a restore. */
    realm->networks->serial = (uint64_t)randombytes_random() << 32 | 1;
    int status = bh_seats_load(realm);
    if (status == 0)
        status = bh_store_scan(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){KEY_PREFIX, 2},
                               (struct bh_slice){KEY_BOUND, 2}, load_network, realm);
    if (status == -EPROTONOSUPPORT)
        return bh_fail(
            error, status,
            "the records of tenants' networks have a newer format: upgrade bulkhead-mds");
    if (status < 0)
        return bh_fail(error, status,
                       "the records of tenants' networks are damaged: " BH_STORE_CURE);
    return 0;
}

static void close_office(struct bh_realm *realm)
{
    g_tree_unref(realm->networks->by_tenant);
    g_ptr_array_unref(realm->networks->seats);
    g_clear_pointer(&realm->networks, g_free);
}

const struct bh_office bh_network_office = {
    'W', BH__REQUEST__BODY_NETWORK, open_office, close_office, serve, NULL};
