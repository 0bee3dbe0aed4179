#include "tools/cli/bench/store.h"

#include <glib.h>

static const char *cure_for(int code)
{
    switch (-code) {
    case ENOSPC:
    case EDQUOT:
        return "make room, or lower --size or --files";
    case EFBIG:
        return "lower --size, or raise --threads for smaller files";
    case ENOENT:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return "name a directory that exists, and leave the benchmark's files alone";
    case EACCES:
    case EPERM:
    case EROFS:
        return "name a directory that you can write to";
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return "lower --threads or --depth";
    case ENODEV:
        return "if this file system cannot map files, leave weight-map out of --workloads";
    default:
        return "check the file system and its log, then try again";
    }
}

int bh_bench_store_fail(struct bh_error *error, int code, const char *verb, const char *directory,
                        const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    return bh_fail(error, code, "cannot %s %.300s: %s; %s", verb, path, g_strerror(-code),
                   cure_for(code));
}
