/*
 * What a long command shows on standard error: a bar on a terminal, else a line now and then, and
 * each file that failed. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define BH_METER_MAX_FAILURES 1000 /* that are kept for JSON; all are printed */

struct bh_meter {
    /* The command adds to these. */
    _Atomic uint64_t files;
    _Atomic uint64_t bytes;       /* dealt with, in whatever way */
    _Atomic uint64_t moved_bytes; /* which give the rate */
    _Atomic uint64_t total_files;
    _Atomic uint64_t total_bytes;
    _Atomic bool has_totals;

    _Atomic uint64_t failed;
    uint64_t began_ms;
    bool terminal;
    bool threaded;
    pthread_t thread;
    GMutex lock; /* of the rest, and of standard error */
    GCond wake;
    bool ending;
    bool drawn;
    json_t *failures;
};

void bh_meter_start(struct bh_meter *meter);
/* Takes the bar away. Returns the failures, as objects with a path and an error. */
json_t *bh_meter_end(struct bh_meter *meter);
/* For starting over. The totals stay. */
void bh_meter_rewind(struct bh_meter *meter);

/* Prints "PATH: TEXT". */
void bh_meter_note(struct bh_meter *meter, const char *path, const char *text);
/* The same, and counts it. */
void bh_meter_fail(struct bh_meter *meter, const char *path, const char *text);

/* Any bytes as one printable line, for g_free: \xNN for what is not printable UTF-8, and \\. */
char *bh_meter_quote(const char *path);
/* Such as "1.5 GiB", for g_free. */
char *bh_meter_size(uint64_t bytes);
