/* Where keys, passphrases and PINs are held, and how the last two are read. */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <stddef.h>

#define BH_KEY_BYTES 32
#define BH_SECRET_MAX_BYTES 1024

/*
 * Zeroed memory between guard pages, left out of core dumps, and locked as far as RLIMIT_MEMLOCK
 * allows. Never NULL. Freeing wipes it.
 */
void *bh_guarded_new(size_t size_bytes);
/* NULL if the process can map no more. */
void *bh_guarded_try_new(size_t size_bytes);
void bh_guarded_free(void *memory);

/* Keeps these pages out of core dumps, and returns whether they are out of swap too. */
gboolean bh_secret_lock_pages(void *memory, size_t size_bytes);

/* Wipes what the functions that have just returned left on this thread's stack. */
void bh_secret_wipe_stack(void);

/* Always in guarded memory. The text has no terminator. */
struct bh_secret {
    size_t length;
    char text[BH_SECRET_MAX_BYTES + 5]; /* room for a byte order mark and a line end */
};

typedef struct bh_secret bh_secret_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bh_secret_t, bh_guarded_free)

/* The first line of a file or pipe, as bh_text_secret leaves it. `what` is a noun, for messages. */
int bh_secret_read(const char *path, const char *what, struct bh_secret **secret,
                   struct bh_error *error);
