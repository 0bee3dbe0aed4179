/*
 * The book of hourly usage, in the realm's store. It has no clock, and never syncs: its changes
 * join the one under way. Damage stops the store, and these calls then do nothing.
 */
#pragma once

#include "common/traffic/meter.h"
#include "mds/store/store.h"
#include "proto/traffic.pb-c.h"

#define BH_BOOK_VERSION 1
#define BH_BOOK_RETENTION_HOURS (400 * 24)
#define BH_BOOK_PAGE_RECORDS 1000

/* Others only read it. */
struct bh_book {
    struct bh_store *store;
    uint32_t open_hour; /* earlier ones are final */
    int64_t clock_sec;  /* it never goes back */
    int64_t saved_clock_sec;
    /* What has been taken and is not yet posted. */
    GHashTable *lines;   /* a set of struct bh_meter_line */
    GHashTable *serials; /* a set of struct bh_book_serial */
    GBytes *expiry;      /* the key at which it goes on; NULL between rounds */
};

/* metering_book.c */

/* Returns 1 if the store had no book, and one is begun at `now_sec`. Free it after a failure too.
 */
int bh_book_open(struct bh_store *store, int64_t now_sec, struct bh_book **opened,
                 struct bh_error *error);
void bh_book_free(struct bh_book *book);
/* An earlier time is ignored. */
void bh_book_set_clock(struct bh_book *book, int64_t now_sec);

/* Adding what is there already does nothing. A volume's tenant has been added. */
void bh_book_add_tenant(struct bh_book *book, const char *tenant);
void bh_book_end_tenant(struct bh_book *book, const char *tenant);
void bh_book_add_volume(struct bh_book *book, struct bh_flow_id id, const char *tenant,
                        const char *name);
void bh_book_end_volume(struct bh_book *book, struct bh_flow_id id);
/* The units that it is billed for from now on. */
void bh_book_set_level(struct bh_book *book, struct bh_flow_id id, uint64_t level);

typedef bool bh_book_admits(const void *context, uint64_t family);

/* Takes into memory the batches that are next in turn, less the lines that it does not admit. */
void bh_book_take(struct bh_book *book, const Bh__TrafficReport *report, bh_book_admits *admits,
                  const void *context);
/* Adds all that was taken to the hours. Sync the store before any other call. */
void bh_book_post(struct bh_book *book);
/* Sets `station`, `taken` and `durable`. */
void bh_book_acknowledge(struct bh_book *book, const Bh__TrafficReport *report,
                         Bh__TrafficOrders *orders);
/* Posts, and makes final the hours before this one, which has begun. */
void bh_book_close_hours(struct bh_book *book, uint32_t open_hour);

/* metering_expiry.c */

/* Removes some of what is too old. While `expiry` is set, there is more to look at. */
void bh_book_expire(struct bh_book *book);

/* metering_list.c */

/* One page, in `arena`, which frees with g_free. */
int bh_book_list(struct bh_book *book, const Bh__MeteringRequest *request, GPtrArray *arena,
                 Bh__MeteringReply *reply, struct bh_error *error);
