/*
 * Text that a person saved, pasted or piped in. A blank is any white space of Unicode, a byte order
 * mark, or another character without width that comes along when text is copied from a page.
 */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define BH_UTF8_MARK "\xef\xbb\xbf" /* which some editors put at the start of a file */

/* Fails unless it is UTF-8 with no zero byte. The error names `origin` and the line. */
int bh_text_check(const char *origin, const char *text, size_t length, struct bh_error *error);

/* The next three take UTF-8. This one removes the blanks at both ends, and returns `text`. */
char *bh_text_trim(char *text);
/* Ends each line with \n alone, and trims it. Lines keep their numbers. */
void bh_text_tidy(char *text);
/* The first blank that is neither a space nor a tab, as a code point, or 0. */
unsigned bh_text_odd_blank(const char *text);

/* The rest of `file`, checked, tidied and trimmed, for g_free. -EFBIG beyond `most_bytes`. */
int bh_text_read(FILE *file, const char *origin, size_t most_bytes, char **text,
                 struct bh_error *error);
int bh_text_load(const char *path, size_t most_bytes, char **text, struct bh_error *error);

/*
 * Cuts the byte order mark and the line end off a line that holds a passphrase, password or PIN.
 * Refuses UTF-16, and blanks at either end: nobody sees them, yet they would be part of the secret.
 * Copies nothing elsewhere. `what` is a noun, for messages.
 */
int bh_text_secret(const char *origin, const char *what, char *line, size_t *length,
                   struct bh_error *error);
