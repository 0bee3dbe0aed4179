/*
 * One HTTPS exchange with whichever MDS answers. Connections are raced, but a request is sent to a
 * second MDS only when the first has hung up, or has stopped taking connections.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct bh_https;

struct bh_https_exchange {
    const char *method;
    const char *path;
    const char *body;           /* may be NULL */
    const char *const *headers; /* ends with NULL */
    const char *credential;     /* the path of one to show, or NULL */
    uint64_t deadline_ms;
    uint64_t patient_until_ms; /* go on until then while no MDS can be reached */
    bool single_copy;          /* never send it again while a silent MDS may have it */

    /* An attempt may have been applied. While it is set, only the deadline ends the trying. */
    bool reply_lost;
    long status;
    GBytes *content; /* the caller's, after a success */
};

/* `list` has passed bh_address_check_mds. It trusts only `authority`, a PEM certificate. */
struct bh_https *bh_https_new(const char *list, const char *authority);
void bh_https_free(struct bh_https *https);

/* Any status is a success. -EHOSTUNREACH if no MDS answers, -EACCES if none is of this realm. */
int bh_https_exchange(struct bh_https *https, struct bh_https_exchange *exchange,
                      struct bh_error *error);

/* The address of the MDS that answered last. */
const char *bh_https_latest(const struct bh_https *https);
/* The next exchange starts with another than that one. */
void bh_https_pass_on(struct bh_https *https);
