/* Files mapped for reading. Failures are negative errnos. Any thread. */
#pragma once

#include <stdint.h>

/* For munmap. */
int bh_mapping_open(int fd, uint64_t size_bytes, void **mapping);

/* -EIO where a plain copy would end the process with SIGBUS. */
int bh_mapping_copy(void *to, const void *from, uint64_t length);

/* 1 if the page cache holds any of the file, and 0 if it does not. */
int bh_mapping_is_cached(int fd, uint64_t size_bytes);
