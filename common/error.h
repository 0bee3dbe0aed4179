/* Failures that a person will read, and assertions. */
#pragma once

#include <errno.h>

/* One line that names the cause and the cure. */
struct bh_error {
    char text[512];
};

/* Fills `error`, which may be NULL or among the arguments. Control characters become '?'. */
void bh_error_set(struct bh_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Fills `error` and yields `code`, a negative errno. */
#define bh_fail(error, code, ...)                                                                  \
    ({                                                                                             \
        int bh_fail_code = (code);                                                                 \
        bh_error_set((error), __VA_ARGS__);                                                        \
        bh_fail_code;                                                                              \
    })

_Noreturn void bh_assert_failed(const char *condition, const char *file, int line);

/* For our own bugs, never for bad input. Always on. */
#define bh_assert(condition)                                                                       \
    (__builtin_expect(!!(condition), 1) ? (void)0                                                  \
                                        : bh_assert_failed(#condition, __FILE__, __LINE__))
