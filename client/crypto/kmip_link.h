/* A connection to a KMIP server, over TLS that authenticates both ends. It raises no SIGPIPE. */
#pragma once

#include "client/crypto/kmip_message.h"

typedef struct bh_kmip_link bh_kmip_link_t;

/*
 * Connects to the first address that answers, of the server that the file at `path` describes.
 * `timeout_ms` is for this and all calls together.
 */
int bh_kmip_link_open(const char *path, uint64_t timeout_ms, struct bh_kmip_link **result,
                      struct bh_error *error);
void bh_kmip_link_free(struct bh_kmip_link *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bh_kmip_link_t, bh_kmip_link_free)

const char *bh_kmip_link_name(const struct bh_kmip_link *link);

/* A refusal is a response too. */
int bh_kmip_link_call(struct bh_kmip_link *link, struct bh_kmip_request request,
                      struct bh_kmip_response *response, struct bh_error *error);
