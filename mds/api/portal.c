#include "mds/api/portal.h"

#include <string.h>

const struct bh_portal_file *bh_portal_find(const char *path)
{
    const char *wanted = strcmp(path, "/") == 0 ? "/index.html" : path;
    for (const struct bh_portal_file *file = bh_portal_files; file->path; file++) {
        if (strcmp(file->path, wanted) == 0)
            return file;
    }
    return NULL;
}
