/* One connection: a client of the core, and the handles that the program has open on it. */
#pragma once

#include "client/core/access.h"
#include "client/core/client.h"
#include "client/lib/entry.h"

#include <stdatomic.h>

struct bulkhead_volume {
    struct bh_entry_head head;

    /* Fixed once connected. */
    struct bh_settings settings;
    struct bh_client_options options;
    char **names; /* the tenant's and the volume's */
    char *key_path;
    char *label; /* in place of a mount point */
    struct bh_user user;
    uint32_t umask;
    struct bh_client *client;

    GMutex lock; /* for the lists */
    GQueue queues;
    GQueue files;
    GQueue dirs;
};

/* `list` is one of the volume's. */
void bh_volume_add(struct bulkhead_volume *volume, GQueue *list, struct bh_entry_head *head,
                   enum bh_entry_kind kind);
void bh_volume_remove(struct bulkhead_volume *volume, GQueue *list, struct bh_entry_head *head);

/* The program, as the core sees it. It gives up when the program exits, or once `*stop` is set. */
struct bh_actor {
    struct bh_caller caller;
    struct bulkhead_volume *volume;
    struct bh_client *client;
    const atomic_bool *stop; /* may be NULL */
};

struct bh_actor bh_actor_of(struct bulkhead_volume *volume);

/* -EACCES unless the user has all of `wanted`: R_OK, W_OK and X_OK. */
int bh_actor_may(struct bh_actor *actor, const struct stat *attr, unsigned wanted);

void bh_attr_export(const struct stat *attr, struct bulkhead_attr *exported);

/*
 * Each takes the handle off its list. The first returns how many writes and syncs were abandoned,
 * or had failed without the program's knowing.
 */
uint32_t bh_queue_free(struct bulkhead_queue *queue);
void bh_dir_free(struct bulkhead_dir *dir);
