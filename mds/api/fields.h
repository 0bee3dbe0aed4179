/* Requests' values, checked against tables of fields. Failures are -EINVAL, and name the field. */
#pragma once

#include "mds/api/route.h"

#define BH_API_MAX_DEPTH 16
#define BH_API_MAX_PAGE_ITEMS 1000

extern const struct bh_api_field bh_api_page_fields[];

/* Fills call->query, `limit` and `after`. `text` follows the '?', and is still escaped. */
int bh_api_parse_query(struct bh_api_call *call, const char *text);
/* Fills call->body. No bytes are as good as {}. */
int bh_api_parse_body(struct bh_api_call *call, const char *text, size_t length);

/* Unix time, from a value that is a valid DATE; else 0. */
int64_t bh_api_date_sec(const json_t *value);
