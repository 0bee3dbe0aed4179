/* The janitor's calls to the realm and to families. They block. */
#pragma once

#include "mds/api/steps.h"
#include "mds/janitor/abandon.h"
#include "mds/janitor/janitor.h"

/* Connections, and the replies that they have brought. One thread's, but for the cancel. */
struct bh_errand {
    const struct bh_janitor_options *options;
    struct bh_route realm;
    struct bh_route volume;
    Bh__Actor actor;
    struct bh_error error;
    struct bh_steps steps;
};

void bh_errand_init(struct bh_errand *errand, const struct bh_janitor_options *options);
void bh_errand_cancel(struct bh_errand *errand);
/* Frees the replies and closes the connections. It can be used again. */
void bh_errand_rest(struct bh_errand *errand);
void bh_errand_clear(struct bh_errand *errand);
int bh_errand_ask(struct bh_errand *errand, Bh__AdminRequest *request, Bh__AdminReply **reply);

/* A volume that is tended, and what is remembered of it between visits. */
struct bh_ward {
    char *tenant;
    char *name;
    uint64_t family;
    uint64_t id;
    struct bh_vigil vigil;
    int64_t served_sec; /* when each rule last had its snapshot; 0 if that is not known */
};

/* Does what is due. After a failure too, `wait_ms` gets the time until more is. */
int bh_visit(struct bh_errand *errand, struct bh_ward *ward, uint64_t *wait_ms);
