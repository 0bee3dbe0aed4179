/* One line per event on standard error, from any thread. Never log names, contents or keys. */
#pragma once

#include <stdbool.h>

void bh_log(const char *level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define bh_log_info(...) bh_log("info", __VA_ARGS__)
#define bh_log_warning(...) bh_log("warning", __VA_ARGS__)
#define bh_log_error(...) bh_log("error", __VA_ARGS__)

/* Offers each line to `divert` first, which returns whether it took it. Only before any thread. */
typedef bool bh_log_divert_fn(const char *level, const char *text);
void bh_log_divert(bh_log_divert_fn *divert);

/* Turns control characters into '?', so that quoted input cannot forge a line. */
void bh_log_flatten(char *text);
