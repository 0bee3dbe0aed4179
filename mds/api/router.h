/* Which route a request is for, and whether its actor may use it. No I/O. */
#pragma once

#include "mds/api/route.h"

/* Up to NULL. */
extern const struct bh_api_route *const bh_api_tables[];

/*
 * Sets the call's route, path, tenant and volume. `path` is still escaped, and has no query. For a
 * path that has only other methods, it lists them in `allowed`.
 */
int bh_api_find_route(struct bh_api_call *call, const char *method, const char *path,
                      GString *allowed);

/* `standing` is BH_API_JOINER, BH_API_CERTIFIED or 0. A refusal never depends on what exists. */
int bh_api_authorise(struct bh_api_call *call, unsigned standing);
/* `parameter` is "{tenant}" or "{volume}". */
bool bh_api_admits_confined(const struct bh_api_route *route, const char *parameter);
/* Of one bit of a route's roles. */
const char *bh_api_role_name(unsigned role);
