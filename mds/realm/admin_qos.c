/*
 * Who may give a volume which QoS settings, and whether its StorageSet can keep them.
 *
 * What a realm admin sets is also the volume's allowance. Its tenant may ask for that or for less,
 * which costs nobody else anything.
 */
#include "mds/realm/admin.h"

#include "mds/qos/rates.h"

#include <inttypes.h>
#include <string.h>

/* The rest is kept for what realm admins set. */
#define MAX_QOS_VOLUMES_BY_TENANTS (BH_REALM_MAX_QOS_VOLUMES / 2)

static bool gives(const Bh__AdminRequest *request, const char *prefix, const char *name,
                  uint64_t value)
{
    g_autofree char *field = g_strconcat(prefix, name, NULL);
    bool only_named = request->verb == BH__ADMIN_REQUEST__VERB__VOLUME_SET ||
                      request->verb == BH__ADMIN_REQUEST__VERB__TENANT_SET;
    return bh_admin_changes(request, field) || (value && !only_named);
}

static struct bh_rates with_request(struct bh_rates rates, const Bh__AdminRequest *request)
{
    const uint64_t max[] = {request->max_bandwidth, request->max_iops, request->max_metadata_ops};
    const uint64_t min[] = {request->min_bandwidth, request->min_iops, request->min_metadata_ops};
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        if (gives(request, "max_", bh_resource_names[resource], max[resource]))
            rates.max[resource] = max[resource];
        if (gives(request, "min_", bh_resource_names[resource], min[resource]))
            rates.min[resource] = min[resource];
    }
    if (gives(request, "", "weight", request->weight))
        rates.weight = MAX(request->weight, 1);
    return rates;
}

static uint64_t tighter(uint64_t cap, uint64_t other)
{
    return cap && other ? MIN(cap, other) : MAX(cap, other);
}

static int check_allowed(struct bh_admin_call *call, const struct bh_rates *rates,
                         const struct bh_rates *allowance)
{
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        const char *name = bh_resource_names[resource];
        if (tighter(rates->max[resource], allowance->max[resource]) != rates->max[resource])
            return bh_fail(call->error, -EACCES,
                           "this volume is allowed a max_%s of %s: give that or less, or ask a "
                           "realm admin for more",
                           name, bh_rate_spell(resource, allowance->max[resource]).text);
        if (rates->min[resource] > allowance->min[resource])
            return bh_fail(call->error, -EACCES,
                           "a guarantee is at other tenants' cost, and this volume is allowed a "
                           "min_%s of %s: ask a realm admin for more",
                           name, bh_rate_spell(resource, allowance->min[resource]).text);
    }
    if (rates->weight > allowance->weight)
        return bh_fail(call->error, -EACCES,
                       "a weight is at other tenants' cost, and this volume is allowed one of "
                       "%" PRIu64 ": ask a realm admin for more",
                       allowance->weight);
    return 0;
}

/* A tenant is told nothing of what others have. */
static int refuse_guarantee(struct bh_admin_call *call, const Bh__StorageSetRecord *set,
                            enum bh_resource resource, uint64_t room)
{
    const char *name = bh_resource_names[resource];
    uint64_t stated = bh_throughput_of(set->throughput, resource);
    if (call->request->by_tenant)
        return bh_fail(call->error, -EDQUOT,
                       "StorageSet %s cannot guarantee that much %s now: give less, or ask a realm "
                       "admin",
                       set->name, name);
    if (!stated)
        return bh_fail(call->error, -EDQUOT,
                       "StorageSet %s has no stated %s, so it can guarantee none: state what it "
                       "can serve with `bulkhead storageset set %s %s=N`",
                       set->name, name, set->name, name);
    return bh_fail(call->error, -EDQUOT,
                   "StorageSet %s can guarantee this volume only %s of its stated %s of %s: give "
                   "that or less, lower another volume's min_%s, or state more with `bulkhead "
                   "storageset set`",
                   set->name, bh_rate_spell(resource, room).text, name,
                   bh_rate_spell(resource, stated).text, name);
}

static int check_guarantees(struct bh_admin_call *call, const struct bh_storageset *set,
                            const Bh__VolumeRecord *old, const struct bh_rates *rates)
{
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        if (rates->min[resource] && old && old->state == BH__VOLUME_STATE__DELETED)
            return bh_fail(call->error, -EINVAL,
                           "volume %s/%s is deleted, so it is guaranteed nothing: leave min_%s out",
                           old->tenant, old->name, bh_resource_names[resource]);
        uint64_t room = bh_storageset_room(set, resource, old);
        if (rates->min[resource] > room)
            return refuse_guarantee(call, set->record, resource, room);
    }
    return 0;
}

static int check_count(struct bh_admin_call *call, const Bh__VolumeRecord *old,
                       const Bh__VolumeRecord *volume)
{
    uint32_t most = volume->allowance ? BH_REALM_MAX_QOS_VOLUMES : MAX_QOS_VOLUMES_BY_TENANTS;
    if (!bh_volume_has_qos(volume) || bh_volume_has_qos(old) || call->realm->qos_volumes < most)
        return 0;
    if (call->request->by_tenant)
        return bh_fail(call->error, -EDQUOT,
                       "the realm has no room for another volume with QoS settings: ask a realm "
                       "admin");
    return bh_fail(call->error, -EDQUOT,
                   "at most %d volumes of a realm have QoS settings: clear those of another, or "
                   "delete one",
                   BH_REALM_MAX_QOS_VOLUMES);
}

/* Lays the request over the volume's settings. `old` is its present record, if it has one. */
static int apply_request(struct bh_admin_call *call, const struct bh_storageset *set,
                         const Bh__VolumeRecord *old, Bh__VolumeRecord *volume)
{
    const Bh__AdminRequest *request = call->request;
    struct bh_rates rates = with_request(bh_rates_of(volume->qos), request);
    struct bh_rates allowance = bh_rates_of(volume->allowance);
    if (!request->by_tenant)
        allowance = with_request(allowance, request);
    /* A tenant may have given up the guarantee that is now capped away. */
    for (int resource = 0; resource < BH_RESOURCES; resource++)
        allowance.min[resource] =
            MIN(allowance.min[resource], allowance.max[resource] ?: UINT64_MAX);
    int status = bh_rates_check(&rates, call->error)
                     ?: (request->by_tenant ? check_allowed(call, &rates, &allowance) : 0)
                     ?: check_guarantees(call, set, old, &rates);
    if (status < 0)
        return status;
    volume->qos = bh_rates_record(&rates, call->arena);
    volume->allowance = bh_rates_record(&allowance, call->arena);
    return check_count(call, old, volume);
}

static Bh__Qos *tighter_caps(const Bh__Qos *first, const Bh__Qos *second, GPtrArray *arena)
{
    struct bh_rates caps = bh_rates_of(NULL);
    for (int resource = 0; resource < BH_RESOURCES; resource++)
        caps.max[resource] =
            tighter(bh_rates_of(first).max[resource], bh_rates_of(second).max[resource]);
    return bh_rates_record(&caps, arena);
}

int bh_admin_first_qos(struct bh_admin_call *call, const struct bh_storageset *set,
                       const Bh__VolumeRecord *origin, Bh__VolumeRecord *volume)
{
    const struct bh_tenant *tenant = g_tree_lookup(call->realm->tenants, call->request->tenant);
    const Bh__Qos *defaults = tenant ? tenant->record->default_qos : NULL;
    volume->qos = tighter_caps(origin ? origin->qos : NULL, defaults, call->arena);
    volume->allowance = tighter_caps(origin ? origin->allowance : NULL, defaults, call->arena);
    return apply_request(call, set, NULL, volume);
}

int bh_admin_change_qos(struct bh_admin_call *call, const Bh__VolumeRecord *old,
                        Bh__VolumeRecord *volume)
{
    return apply_request(call, bh_model_storageset_of(call->realm, old->family), old, volume);
}

bool bh_admin_has_qos(const Bh__AdminRequest *request, const Bh__VolumeRecord *volume)
{
    struct bh_rates rates = bh_rates_of(volume->qos);
    struct bh_rates asked = with_request(rates, request);
    return memcmp(&rates, &asked, sizeof rates) == 0;
}

void bh_admin_keep_only_caps(struct bh_admin_call *call, Bh__VolumeRecord *volume)
{
    volume->qos = tighter_caps(volume->qos, NULL, call->arena);
    volume->allowance = tighter_caps(volume->allowance, NULL, call->arena);
}

int bh_admin_read_default_qos(struct bh_admin_call *call, Bh__TenantRecord *tenant)
{
    const Bh__AdminRequest *request = call->request;
    const uint64_t max[] = {request->default_max_bandwidth, request->default_max_iops,
                            request->default_max_metadata_ops};
    struct bh_rates caps = bh_rates_of(tenant->default_qos);
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        if (!gives(request, "default_max_", bh_resource_names[resource], max[resource]))
            continue;
        if (max[resource] && bh_rate_check("default_max_", resource, max[resource], call->error))
            return -EINVAL;
        caps.max[resource] = max[resource];
    }
    tenant->default_qos = bh_rates_record(&caps, call->arena);
    return 0;
}

static const Bh__VolumeRecord *most_guaranteed(const struct bh_realm *realm,
                                               const struct bh_storageset *set,
                                               enum bh_resource resource)
{
    const Bh__VolumeRecord *found = NULL;
    uint64_t most = 0;
    for (GTreeNode *at = g_tree_node_first(realm->volumes); at; at = g_tree_node_next(at)) {
        const Bh__VolumeRecord *volume = g_tree_node_value(at);
        uint64_t min = bh_rates_of(volume->qos).min[resource];
        if (min > most && bh_model_storageset_of(realm, volume->family) == set) {
            found = volume;
            most = min;
        }
    }
    bh_assert(found);
    return found;
}

int bh_admin_check_throughput(struct bh_admin_call *call, const struct bh_storageset *set,
                              const Bh__Throughput *throughput)
{
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        if (bh_throughput_of(throughput, resource) >= set->guaranteed[resource])
            continue;
        const char *name = bh_resource_names[resource];
        const Bh__VolumeRecord *volume = most_guaranteed(call->realm, set, resource);
        return bh_fail(call->error, -EBUSY,
                       "the volumes of StorageSet %s are guaranteed %s of %s in all: state that or "
                       "more, or first lower the min_%s of volumes such as %s/%s",
                       set->record->name, bh_rate_spell(resource, set->guaranteed[resource]).text,
                       name, name, volume->tenant, volume->name);
    }
    return 0;
}
