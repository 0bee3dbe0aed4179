/*
 * Read-ahead. A span is ciphertext from within one aligned MiB of a chunk. Chunks never change, so
 * spans need no lease. Any thread may call, without the client's lock.
 */
#pragma once

#include "client/core/layout.h"
#include "client/core/streams.h"

struct bh_spans;
struct bh_span;

/* Must be undone even if it fails. */
int bh_spans_init(struct bh_client *client);
/* Once the client is stopping. */
void bh_spans_destroy(struct bh_client *client);

/* Starts loading a range, as far as its extents are known and buffers are free. */
void bh_spans_read_ahead(struct bh_spans *spans, struct bh_handle *handle, uint64_t offset,
                         uint64_t length, struct bh_lookout *lookout);

/*
 * The span that holds the stretch, loaded or on its way; else NULL. Asking for enough small files
 * of one chunk starts loading all of it.
 */
struct bh_span *bh_span_take(struct bh_spans *spans, const struct bh_stretch *stretch);
bool bh_span_holds(const struct bh_span *span, const struct bh_stretch *stretch);
/* Gives the stretch's units. -EAGAIN if loading failed, or -EINTR. */
int bh_span_await(struct bh_spans *spans, const struct bh_span *span,
                  const struct bh_stretch *stretch, const struct bh_cancel *cancel,
                  const uint8_t **units);
/* `stretch` is the last that was read from it. */
void bh_span_give_back(struct bh_spans *spans, struct bh_span *span,
                       const struct bh_stretch *stretch);
