/* The files of mds/portal, which the build puts into the program. Anyone may fetch them. */
#pragma once

#include <stddef.h>

struct bh_portal_file {
    const char *path;
    const char *media;
    size_t length;
    const char *bytes;
};

/* Generated. It ends with {0}. */
extern const struct bh_portal_file bh_portal_files[];

/* The file at exactly this path, where / stands for /index.html; or NULL. */
const struct bh_portal_file *bh_portal_find(const char *path);
