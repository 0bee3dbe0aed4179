#include "mds/qos/division.h"

#include <glib.h>
#include <stdbool.h>

#define HALVINGS 40
/* Of the capacity, for each unit of weight: guarantees that take all of it stop nobody dead. */
#define LEAST_SHARE 0.01

static double capped(const struct bh_claim *claim, double rate)
{
    return claim->max > 0 ? MIN(rate, claim->max) : rate;
}

static double entitlement(const struct bh_claim *claim, double level)
{
    return capped(claim, MAX(claim->weight * level, claim->min));
}

static double total_at(const struct bh_claim *claims, size_t count, double level, bool greedy)
{
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        double due = entitlement(&claims[i], level);
        total += greedy ? due : MIN(due, claims[i].demand);
    }
    return total;
}

/* The rate for each unit of weight at which the capacity is just used up. */
static double find_level(double capacity, const struct bh_claim *claims, size_t count, bool greedy)
{
    double weights = 0, high = 0;
    for (size_t i = 0; i < count; i++) {
        weights += claims[i].weight;
        high = MAX(high, capacity / claims[i].weight);
    }
    double low = capacity * LEAST_SHARE / weights;
    for (int step = 0; step < HALVINGS; step++) {
        double middle = (low + high) / 2;
        if (total_at(claims, count, middle, greedy) > capacity)
            high = middle;
        else
            low = middle;
    }
    return low;
}

void bh_divide(double capacity, struct bh_claim *claims, size_t count)
{
    double slack = capacity;
    for (size_t i = 0; i < count; i++)
        slack -= capped(&claims[i], claims[i].demand);
    double level = count ? find_level(capacity, claims, count, slack > 0) : 0;
    for (size_t i = 0; i < count; i++) {
        struct bh_claim *claim = &claims[i];
        double spare = slack > 0 ? capped(claim, claim->demand + slack) : 0;
        claim->rate = MAX(entitlement(claim, level), spare);
    }
}
