/* What the realm that signs an erasure's certificate and the CLI that checks it must agree on. */
#pragma once

#include <glib.h>
#include <jansson.h>

#define BH_ERASURE_CERTIFICATE_VERSION 1

/* For g_free: the text that the signature covers. */
static inline char *bh_erasure_signed_text(const json_t *statement)
{
    g_autofree char *canonical = json_dumps(statement, JSON_COMPACT | JSON_SORT_KEYS);
    return g_strconcat("bulkhead erasure certificate\n", canonical, NULL);
}
