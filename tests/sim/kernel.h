/*
 * The outer cache: names and sizes with timeouts, and pages without. It goes on answering while its
 * daemon is frozen.
 */
#pragma once

#include "tests/sim/host.h"

/* For programs. */

uint32_t kernel_lookup(struct host *host, struct place place);
int kernel_create(struct host *host, struct place place, struct handle *handle,
                  struct change **change);
int kernel_remove(struct host *host, struct place place, struct change **change);
int kernel_rename(struct host *host, struct place from, struct place to, struct change **change);
int kernel_open(struct host *host, uint32_t ino, struct handle *handle);
void kernel_close(struct handle *handle);
int kernel_stat(struct host *host, uint32_t ino, uint32_t *size);
int kernel_read(struct handle *handle, uint32_t cell, uint32_t *value);
/* Sets `excused` if the page is one of those that are known to be stale at times. */
int kernel_read_mapped(struct handle *handle, uint32_t cell, uint32_t *value, bool *excused);
int kernel_write(struct handle *handle, enum change_kind kind, struct change **change);
int kernel_sync(struct handle *handle);

/* For the daemon. */

void kernel_drop_attr(struct host *host, uint32_t ino);
/* Takes the pages of the mask in order, and waits for each that is being read. */
void kernel_drop_pages(struct host *host, uint32_t ino, unsigned pages);
/* Waits for the calls in the directory. False if the host's clock reaches `until_ms` first. */
bool kernel_drop_names(struct host *host, uint32_t ino, uint64_t until_ms);

void kernel_note_freeze(struct host *host);
