/* An open file, and its I/O through the core. Any thread. */
#pragma once

#include "client/lib/volume.h"

struct bulkhead_file {
    struct bh_entry_head head;
    struct bulkhead_volume *volume;
    struct bh_handle *handle;
    uint64_t ino;
    int access;           /* O_RDONLY, O_WRONLY or O_RDWR */
    unsigned write_flags; /* of bh_io_flag */

    atomic_uint references; /* the program's, and one for each request under way */
};

void bh_file_unref(struct bulkhead_file *file);

/* Whether such a read or write may begin. */
int bh_file_check_io(const struct bulkhead_file *file, bool write, const void *buffer,
                     uint64_t length, uint64_t offset);

/* As bulkhead_pread, but the first `done` bytes are in the buffer already. */
int64_t bh_file_read(struct bh_actor *actor, struct bulkhead_file *file, uint8_t *buffer,
                     uint64_t length, uint64_t offset, uint64_t done);
int64_t bh_file_write(struct bh_actor *actor, struct bulkhead_file *file, const uint8_t *buffer,
                      uint64_t length, uint64_t offset);
