/* Reading from storage servers. None of it waits for the daemon, and all of it ends in time. */
#ifndef BULKHEAD_FETCH_H
#define BULKHEAD_FETCH_H

#include "session.h"

/* Whether a STORED piece from the daemon is safe to fetch. */
bool bulkhead_piece_is_sound(const struct bh_kernel_piece *piece);

/*
 * Fetches, checks and decrypts `length` bytes, from `from` of a sound piece on, into `pages`, from
 * `page_offset` of the first on. No other byte of them is touched, and they never hold ciphertext.
 *
 * Copies the piece and the array. Unless it fails at once, `done` is called once, from a worker,
 * with 0 or a negative errno; until then the pages must stay. A server that has just failed fails
 * at once for a while.
 */
int bulkhead_fetch(struct bulkhead_session *session, const struct bh_kernel_piece *piece, u32 from,
		   u32 length, struct page **pages, u32 page_offset, u32 silence_ms,
		   void (*done)(void *context, int result), void *context);

#endif
