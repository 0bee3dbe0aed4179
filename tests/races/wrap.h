/*
 * GLib is not instrumented and waits on raw futexes, so ThreadSanitizer sees neither the order that
 * it makes nor the memory that it touches. The linker sends our calls through wrappers that say so.
 */
#pragma once

#include <glib.h>
#include <sanitizer/tsan_interface.h>
#include <stdbool.h>
#include <stdint.h>

/* CMakeLists.txt finds the names by the lines that start with WRAP. */
#define REAL(name) __real_##name
#define WRAP(name, result, ...)                                                                    \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)
