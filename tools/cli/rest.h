/*
 * The CLI's calls to the REST API, at whichever MDS in the config's `mds` answers. `admin` comes
 * from bh_admin_open. A path starts with "/v1/", and may have a query.
 */
#pragma once

#include "tools/cli/admin.h"

/* For g_free. The only conversion is %s, and each value is percent-encoded. */
char *bh_rest_path(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Adds KEY=VALUE to the query of such a path, unless `value` is NULL or empty. */
void bh_rest_path_add(char **path, const char *key, const char *value);

/*
 * Repeats the request over a failover, for a while; a change carries one Idempotency-Key
 * throughout. `body` may be NULL, and so may `reply`, which gets an object for json_decref.
 * A refusal gives the API's errno and message, and no MDS in reach -EHOSTUNREACH.
 * The reply's `warning` is printed, and taken out.
 */
int bh_rest_call(struct bh_admin *admin, const char *method, const char *path, const json_t *body,
                 json_t **reply, struct bh_error *error);

/* All pages as one object: their arrays are joined, and other members are the first page's. */
int bh_rest_pages(struct bh_admin *admin, const char *path, json_t **report,
                  struct bh_error *error);
/* Just the items of a list whose pages have one array. */
int bh_rest_list(struct bh_admin *admin, const char *path, json_t **items, struct bh_error *error);

/* A GET whose answer need not be JSON. It may have up to 64 MiB. */
int bh_rest_fetch(struct bh_admin *admin, const char *path, GBytes **content,
                  struct bh_error *error);

/* For a command that makes only one request. */
int bh_rest_call_once(const struct bh_call *call, const char *method, const char *path,
                      const json_t *body, json_t **reply, struct bh_error *error);
int bh_rest_list_once(const struct bh_call *call, const char *path, json_t **items,
                      struct bh_error *error);

/* Later calls show this bearer token, or with NULL nothing, whatever the config says. */
void bh_rest_show_token(struct bh_admin *admin, const char *token);

/* After a call: the address of the MDS that answered, and -EPROTO for a reply that is no use. */
const char *bh_rest_latest(const struct bh_admin *admin);
int bh_rest_malformed(const struct bh_admin *admin, struct bh_error *error);
