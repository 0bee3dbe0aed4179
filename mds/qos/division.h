/* Divides one resource of a StorageSet among the flows that compete for it. */
#pragma once

#include <stddef.h>

struct bh_claim {
    double min;
    double max; /* 0 for none */
    double weight;
    double demand; /* what it would use, as far as is known */
    double rate;   /* the result: what it may use, which is never 0 */
};

/*
 * Each rate is in proportion to the weight, but between `min` and `max`. What one flow does not
 * demand goes to the others; it keeps its rate all the same, so that it can grow without asking.
 */
void bh_divide(double capacity, struct bh_claim *claims, size_t count);
