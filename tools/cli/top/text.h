/* Figures and strangers' text, as `top` shows them. Each result is for g_free. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether the locale has more than ASCII to draw with. */
bool bh_top_unicode(void);

/* Any bytes as text in which each character takes room. The rest is spelt out, as in \x1b. */
char *bh_top_visible(const char *bytes);
/* These two take such text, and count in the terminal's columns. */
size_t bh_top_width(const char *text);
/* Padded to `width`, or cut to it with a mark. */
char *bh_top_fit(const char *text, size_t width, bool to_right);

/* Each has up to 6 characters. */
char *bh_top_size(uint64_t bytes);
char *bh_top_count(uint64_t count);
char *bh_top_time(uint64_t time_us);
