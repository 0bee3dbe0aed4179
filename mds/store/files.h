/* File operations that the store needs. Each int is 0 or a negative errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int bh_files_write(int fd, const void *data, size_t length, uint64_t offset);
int bh_files_sync_directory(const char *path);
/* Syncs the directory that holds `path`. */
int bh_files_sync_parent(const char *path);
/* Atomically and durably. One thread at a time for each path. */
int bh_files_replace(const char *path, const void *data, size_t length);
/* An absent tree counts as removed. */
int bh_files_remove_tree(const char *path);

/* Whether its file system is down to the reserve that commits, flushes and compactions need. */
bool bh_files_nearly_full(const char *path);
