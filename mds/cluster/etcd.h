/*
 * etcd, through its JSON gateway. Any thread may call, and each call waits. Failures are
 * -EHOSTUNREACH, after which a change may or may not have been made, and may be made yet.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <stdint.h>

struct bh_etcd_options {
    const char *endpoints; /* URLs, with commas between */
    /* PEM files for https; each may be NULL. */
    const char *authority_path;
    const char *certificate_path;
    const char *key_path;
};

struct bh_etcd;

int bh_etcd_new(const struct bh_etcd_options *options, struct bh_etcd **etcd,
                struct bh_error *error);
void bh_etcd_free(struct bh_etcd *etcd);

struct bh_etcd_pair {
    char *key;
    char *value;
    uint64_t revision; /* of its last change */
};

/* An array of struct bh_etcd_pair for the keys that start with `prefix`, which is ASCII. */
int bh_etcd_list(struct bh_etcd *etcd, const char *prefix, GArray **pairs, uint64_t *revision,
                 struct bh_error *error);
/* -EAGAIN unless the key was last changed at `revision`, which is 0 for an absent key. */
int bh_etcd_put_if(struct bh_etcd *etcd, const char *key, const char *value, uint64_t revision,
                   struct bh_error *error);
int bh_etcd_delete(struct bh_etcd *etcd, const char *key, struct bh_error *error);

/* The answer to a listing. -EPROTO if it is malformed. */
int bh_etcd_parse_list(const char *body, size_t length, GArray **pairs, uint64_t *revision);
