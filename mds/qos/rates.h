/* A volume's QoS settings and a StorageSet's throughput, by resource, and which are well formed. */
#pragma once

#include "common/error.h"
#include "common/qos/flow.h"
#include "proto/qos.pb-c.h"

/* As in Qos, but the default weight is 1. */
struct bh_rates {
    uint64_t max[BH_RESOURCES];
    uint64_t min[BH_RESOURCES];
    uint64_t weight;
};

/* For messages. It lives to the end of the expression that makes it. */
struct bh_rate_text {
    char text[24];
};

/* As the API spells them: a cap has max_ in front, and a guarantee min_. */
extern const char *const bh_resource_names[BH_RESOURCES];

/* Exactly, and as the CLI takes it. */
struct bh_rate_text bh_rate_spell(enum bh_resource resource, uint64_t rate);
/* -EINVAL if a cap or a throughput is too small to work. `prefix` is of the setting's name. */
int bh_rate_check(const char *prefix, enum bh_resource resource, uint64_t rate,
                  struct bh_error *error);

/* Each takes NULL for none. */
struct bh_rates bh_rates_of(const Bh__Qos *qos);
uint64_t bh_throughput_of(const Bh__Throughput *throughput, enum bh_resource resource);

int bh_rates_check(const struct bh_rates *rates, struct bh_error *error);
bool bh_qos_valid(const Bh__Qos *qos);
Bh__Qos bh_rates_message(const struct bh_rates *rates);
/* As records hold them: in the arena, or NULL if all are the default. */
Bh__Qos *bh_rates_record(const struct bh_rates *rates, GPtrArray *arena);
