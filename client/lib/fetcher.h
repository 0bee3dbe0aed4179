/*
 * The short way for reads: many at once from the storage nodes, without the client's lock, and
 * decrypted straight into their buffers. It makes one attempt, at what the client knows to be
 * stored; the rest is for bh_client_read. One thread uses it at a time.
 */
#pragma once

#include "client/core/client.h"

#include <glib.h>

struct bh_fetch {
    struct bh_handle *handle;
    uint8_t *buffer;
    uint64_t length;
    uint64_t offset;

    /* Once it has come back: */
    uint64_t done; /* so many bytes at the buffer's start are right */
    bool served;   /* and the read or the file ends there */

    /* Private. */
    GList link;
    uint64_t planned;
    uint32_t holds; /* its pieces in flight, and one more until all are started */
};

struct bh_fetcher;

struct bh_fetcher *bh_fetcher_new(struct bh_client *client);
/* Forgets the reads that have not come back. */
void bh_fetcher_free(struct bh_fetcher *fetcher);

void bh_fetcher_add(struct bh_fetcher *fetcher, struct bh_fetch *read);
/* Whether some read has not ended. */
bool bh_fetcher_is_busy(const struct bh_fetcher *fetcher);
/* As bh_stripe_reader_send, bh_stripe_reader_poll and bh_stripe_reader_next. */
void bh_fetcher_send(struct bh_fetcher *fetcher);
void bh_fetcher_poll(struct bh_fetcher *fetcher, int wake_fd, uint32_t timeout_ms);
struct bh_fetch *bh_fetcher_next(struct bh_fetcher *fetcher);
