/* Asking the realm for its activity: once, or again and again on a thread of its own. */
#pragma once

#include "tools/cli/admin.h"

enum bh_top_by {
    BH_TOP_BY_TENANT,
    BH_TOP_BY_VOLUME,
    BH_TOP_BY_CLIENT,
    BH_TOP_VIEWS
};

enum bh_top_sort {
    BH_TOP_SORT_BANDWIDTH,
    BH_TOP_SORT_READ,
    BH_TOP_SORT_WRITE,
    BH_TOP_SORT_IOPS,
    BH_TOP_SORT_METADATA,
    BH_TOP_SORT_LATENCY,
    BH_TOP_SORT_QUEUE,
    BH_TOP_SORT_THROTTLED,
    BH_TOP_SORT_NAME,
    BH_TOP_SORTS,
};

#define BH_TOP_MAX_ROWS 1000

/* As the API and the command line spell them. Each ends with NULL. */
extern const char *const bh_top_views[], *const bh_top_sorts[];

struct bh_top_query {
    enum bh_top_by by;
    enum bh_top_sort sort;
    unsigned limit;
    struct bh_volume_name only; /* its parts may be empty */
};

int bh_top_fetch(struct bh_admin *admin, const struct bh_top_query *query, json_t **reply,
                 struct bh_error *error);
/* Whether that failure is a refusal, which no failover will cure. */
bool bh_top_is_final(int status);

struct bh_top_answer {
    struct bh_top_query query;
    int status;
    json_t *reply; /* the taker's; NULL after a failure */
    struct bh_error error;
};

/* A call may last half a minute while the realm moves, and the keys must work meanwhile. */
struct bh_top_feed;

/* Takes over what `admin` holds. The thread takes no signal. NULL, with errno, on a failure. */
struct bh_top_feed *bh_top_feed_new(struct bh_admin *admin);
/* Does not wait out a call. The process should end soon after. */
void bh_top_feed_free(struct bh_top_feed *feed);
/* One at a time: take the answer before asking again. */
void bh_top_feed_ask(struct bh_top_feed *feed, const struct bh_top_query *query);
/* It is readable while there is an answer to take. */
int bh_top_feed_fd(const struct bh_top_feed *feed);
bool bh_top_feed_take(struct bh_top_feed *feed, struct bh_top_answer *answer);
