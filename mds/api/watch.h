/*
 * Ends connections that are too slow. libmicrohttpd's own timeout is for silence only, which one
 * byte now and then defeats. Any thread may call.
 */
#pragma once

#include "mds/api/caller.h"

struct bh_api_watch;

struct bh_api_watched {
    int fd;
    struct bh_api_caller caller;
    /* Under the watch's lock. */
    GList link;
    uint64_t deadline_ms;
    char party[BH_NAME_MAX_BYTES + 2]; /* empty if it counts towards no share */
};

struct bh_api_watch *bh_api_watch_new(void);
/* Cancels the calls of every connection, and of later ones. */
void bh_api_watch_cancel(struct bh_api_watch *watch);
/* Once all are removed. */
void bh_api_watch_free(struct bh_api_watch *watch);

void bh_api_watch_add(struct bh_api_watch *watch, struct bh_api_watched *watched);
/* Before its socket is closed. */
void bh_api_watch_remove(struct bh_api_watch *watch, struct bh_api_watched *watched);
/* Counts it as one of a party, whose oldest is ended if that makes more than `share`. */
void bh_api_watch_count(struct bh_api_watch *watch, struct bh_api_watched *watched,
                        const char *party, unsigned share);
/* It has that long from now; 0 is for ever. */
void bh_api_watch_allow(struct bh_api_watch *watch, struct bh_api_watched *watched,
                        uint64_t time_ms);
