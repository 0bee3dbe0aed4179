/*
 * Where each source file with several names was copied to. There may be more than memory holds, so
 * the entries lie in a temporary file that has no name. The caller keeps threads apart.
 */
#pragma once

#include <sys/stat.h>

struct bh_link_table;

struct bh_link_table *bh_link_table_new(void);
void bh_link_table_free(struct bh_link_table *table);

int bh_link_table_add(struct bh_link_table *table, const struct stat *source, const char *path);
/* `path` is for g_free, and NULL if there is none. */
int bh_link_table_find(struct bh_link_table *table, const struct stat *source, char **path);
