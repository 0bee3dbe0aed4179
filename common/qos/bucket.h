/*
 * A token bucket that may go into debt: a request of any size passes while the balance is not
 * negative, and those after it wait for the debt to be paid. Zeroed, it has no limit.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct bh_bucket {
    double rate;      /* tokens a second; 0 for no limit */
    double burst_sec; /* how many seconds of them it holds */
    double balance;
    double drawn; /* tokens that the rate has added; its owner may reset it */
    uint64_t filled_ns;
};

static inline void bh_bucket_fill(struct bh_bucket *bucket, uint64_t now_ns)
{
    if (bucket->rate <= 0 || now_ns <= bucket->filled_ns)
        return;
    double room = bucket->rate * bucket->burst_sec - bucket->balance;
    double due = bucket->rate * (double)(now_ns - bucket->filled_ns) / 1e9;
    double added = MIN(due, MAX(room, 0));
    bucket->balance += added;
    bucket->drawn += added;
    bucket->filled_ns = now_ns;
}

/* A debt stays, unless the limit goes. */
static inline void bh_bucket_set_rate(struct bh_bucket *bucket, double rate, uint64_t now_ns)
{
    bh_bucket_fill(bucket, now_ns);
    if (rate <= 0 || bucket->rate <= 0)
        bucket->balance = rate * bucket->burst_sec;
    else if (rate < bucket->rate / 2)
        bucket->balance = MIN(bucket->balance, rate * bucket->burst_sec);
    bucket->rate = rate;
    bucket->filled_ns = now_ns;
}

/* How long until a request may pass, as of the last fill; at most a minute. */
static inline uint64_t bh_bucket_wait_ns(const struct bh_bucket *bucket)
{
    if (bucket->balance >= 0)
        return 0;
    return (uint64_t)(MIN(-bucket->balance / bucket->rate, 60) * 1e9) + 1;
}

/* Takes tokens, or with a negative amount gives them. */
static inline void bh_bucket_take(struct bh_bucket *bucket, double amount)
{
    if (bucket->rate > 0)
        bucket->balance -= amount;
}
