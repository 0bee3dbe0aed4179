/* The numbers by which the module names open files. None is given twice. Any thread may call. */
#pragma once

#include "client/core/client.h"

#include <pthread.h>

struct bh_ticket {
    uint64_t number;
    uint64_t ino;
    struct bh_handle *handle;
    uint32_t references; /* under the table's lock */
    /* The latest plan. Only hints, so calls may mix theirs up. */
    _Atomic uint64_t plan_offset;
    _Atomic uint64_t plan_end;
};

struct bh_tickets {
    pthread_mutex_t lock; /* for the rest */
    GHashTable *by_number;
    GHashTable *by_handle;
    uint64_t last_number;
};

void bh_tickets_init(struct bh_tickets *tickets);
/* Leaves the handles to bh_client_stop. */
void bh_tickets_clear(struct bh_tickets *tickets);

/* The handle's number, given now if it has none. */
uint64_t bh_tickets_issue(struct bh_tickets *tickets, struct bh_handle *handle, uint64_t ino);
/* Closes the handle, once no call is using it. */
void bh_tickets_close(struct bh_tickets *tickets, struct bh_client *client,
                      struct bh_handle *handle);

/* Keeps its handle open until it is put. NULL if there is no such ticket. */
struct bh_ticket *bh_tickets_get(struct bh_tickets *tickets, uint64_t number);
void bh_tickets_put(struct bh_tickets *tickets, struct bh_client *client, struct bh_ticket *ticket);
