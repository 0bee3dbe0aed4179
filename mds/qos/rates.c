#include "mds/qos/rates.h"

#include "common/size.h"

#include <inttypes.h>
#include <string.h>

const char *const bh_resource_names[BH_RESOURCES] = {"bandwidth", "iops", "metadata_ops"};

/* Under these, a single request would wait for longer than its client does. */
static const uint64_t least_rates[BH_RESOURCES] = {BH_MIB, 10, 10};

struct bh_rate_text bh_rate_spell(enum bh_resource resource, uint64_t rate)
{
    static const char *const units[] = {"", "K", "M", "G", "T", "P"};
    size_t unit = 0;
    while (resource == BH_RESOURCE_BYTES && rate && rate % 1024 == 0 &&
           unit + 1 < G_N_ELEMENTS(units)) {
        rate /= 1024;
        unit++;
    }
    struct bh_rate_text spelt;
    g_snprintf(spelt.text, sizeof spelt.text, "%" PRIu64 "%s", rate, units[unit]);
    return spelt;
}

int bh_rate_check(const char *prefix, enum bh_resource resource, uint64_t rate,
                  struct bh_error *error)
{
    if (rate >= least_rates[resource])
        return 0;
    return bh_fail(error, -EINVAL,
                   "%s%s of %s a second is too small to work: give %s or more, or none", prefix,
                   bh_resource_names[resource], bh_rate_spell(resource, rate).text,
                   bh_rate_spell(resource, least_rates[resource]).text);
}

struct bh_rates bh_rates_of(const Bh__Qos *qos)
{
    if (!qos)
        return (struct bh_rates){.weight = 1};
    return (struct bh_rates){.max = {qos->max_bandwidth, qos->max_iops, qos->max_metadata_ops},
                             .min = {qos->min_bandwidth, qos->min_iops, qos->min_metadata_ops},
                             .weight = MAX(qos->weight, 1)};
}

uint64_t bh_throughput_of(const Bh__Throughput *throughput, enum bh_resource resource)
{
    if (!throughput)
        return 0;
    const uint64_t rates[] = {throughput->bandwidth, throughput->iops, throughput->metadata_ops};
    return rates[resource];
}

int bh_rates_check(const struct bh_rates *rates, struct bh_error *error)
{
    if (rates->weight < 1 || rates->weight > BH_QOS_MAX_WEIGHT)
        return bh_fail(error, -EINVAL, "the weight cannot be %" PRIu64 ": give one from 1 to %d",
                       rates->weight, BH_QOS_MAX_WEIGHT);
    for (int resource = 0; resource < BH_RESOURCES; resource++) {
        uint64_t max = rates->max[resource];
        int status = max ? bh_rate_check("max_", resource, max, error) : 0;
        if (status < 0)
            return status;
        if (max && rates->min[resource] > max)
            return bh_fail(error, -EINVAL,
                           "min_%s of %s would be above max_%s of %s: lower the guarantee, or "
                           "raise the cap",
                           bh_resource_names[resource],
                           bh_rate_spell(resource, rates->min[resource]).text,
                           bh_resource_names[resource], bh_rate_spell(resource, max).text);
    }
    return 0;
}

bool bh_qos_valid(const Bh__Qos *qos)
{
    struct bh_rates rates = bh_rates_of(qos);
    return bh_rates_check(&rates, NULL) == 0;
}

Bh__Qos bh_rates_message(const struct bh_rates *rates)
{
    Bh__Qos qos = BH__QOS__INIT;
    qos.max_bandwidth = rates->max[BH_RESOURCE_BYTES];
    qos.min_bandwidth = rates->min[BH_RESOURCE_BYTES];
    qos.max_iops = rates->max[BH_RESOURCE_OPS];
    qos.min_iops = rates->min[BH_RESOURCE_OPS];
    qos.max_metadata_ops = rates->max[BH_RESOURCE_METADATA];
    qos.min_metadata_ops = rates->min[BH_RESOURCE_METADATA];
    qos.weight = (uint32_t)rates->weight;
    return qos;
}

Bh__Qos *bh_rates_record(const struct bh_rates *rates, GPtrArray *arena)
{
    struct bh_rates none = bh_rates_of(NULL);
    if (memcmp(rates, &none, sizeof none) == 0)
        return NULL;
    Bh__Qos *qos = g_new(Bh__Qos, 1);
    *qos = bh_rates_message(rates);
    g_ptr_array_add(arena, qos);
    return qos;
}
