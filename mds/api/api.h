/* The REST API. It turns each call into control requests, to whichever MDS serves them. */
#pragma once

#include "common/credential.h"

struct bh_api_options {
    const char *address;    /* reaches this MDS */
    const char *advertised; /* HOST:PORT, where others do; may be NULL */
    const char *credential_path;
    const struct bh_authority *authority;
    const char *names; /* more host names for its certificate, with commas between; may be NULL */
};

struct bh_api;

/* What `options` points to must outlive it. */
int bh_api_start(const struct bh_api_options *options, struct bh_api **api, struct bh_error *error);
/* Ends the calls under way, and refuses later ones. Both take NULL. */
void bh_api_stop(struct bh_api *api);
/* Once nothing can call bh_api_adopt. */
void bh_api_free(struct bh_api *api);
/* Takes over a connection of which nothing has been read. Never waits. */
void bh_api_adopt(struct bh_api *api, int fd);

/* Whether `names` can take this list, which may be NULL. */
int bh_api_check_names(const char *list, struct bh_error *error);
