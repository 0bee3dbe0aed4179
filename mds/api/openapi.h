#pragma once

#include "mds/api/route.h"

/* The OpenAPI 3 document of all the routes, for g_free. */
char *bh_api_openapi(void);
