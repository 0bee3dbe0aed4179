/*
 * Writes a page in Prometheus' text format, version 0.0.4. One thread at a time.
 *
 * Samples may come in any order: the page gathers those of one name under one heading. Names and
 * help are ours, and must be literals. A label's value may be any bytes: it is escaped, and what is
 * not UTF-8 becomes U+FFFD. A second sample of the same name and labels is dropped, as is whatever
 * would take the page beyond BH_METRICS_MAX_BYTES; the page then says how many.
 */
#pragma once

#include "common/metrics/histogram.h"

#include <glib.h>

#define BH_METRICS_MAX_BYTES (64U << 20)

/* Names and values by turns, as in BH_LABELS("tenant", tenant). A NULL value is left out. */
#define BH_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct bh_metrics;

struct bh_metrics *bh_metrics_new(void);
/* Frees the page and gives its text. */
GString *bh_metrics_finish(struct bh_metrics *page);

/* `labels` is from BH_LABELS, or NULL. A counter's name ends in _total; times are in seconds. */
void bh_metrics_counter(struct bh_metrics *page, const char *name, const char *help,
                        const char *const *labels, double value);
void bh_metrics_gauge(struct bh_metrics *page, const char *name, const char *help,
                      const char *const *labels, double value);
/* Its name ends in _seconds. The histogram may be shared. */
void bh_metrics_histogram(struct bh_metrics *page, const char *name, const char *help,
                          const char *const *labels, const struct bh_histogram *histogram);
