/* What programs that are already built rely on. Add to it; never change a line. */
#include "client/lib/bulkhead.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define SIZE(name, bytes) _Static_assert(sizeof(struct bulkhead_##name) == (bytes), #name)
#define FIELD(name, field, type, offset)                                                           \
    _Static_assert(                                                                                \
        offsetof(struct bulkhead_##name, field) == (offset) &&                                     \
            __builtin_types_compatible_p(__typeof__(((struct bulkhead_##name *)0)->field), type),  \
        #name "." #field)

FIELD(options, size, uint32_t, 0);
FIELD(options, flags, uint32_t, 4);
FIELD(options, config, const char *, 8);
FIELD(options, key_file, const char *, 16);
FIELD(options, memory_bytes, uint64_t, 24);

SIZE(time, 16);
FIELD(time, sec, int64_t, 0);
FIELD(time, nsec, int64_t, 8);

SIZE(attr, 128);
FIELD(attr, ino, uint64_t, 0);
FIELD(attr, size, uint64_t, 8);
FIELD(attr, blocks, uint64_t, 16);
FIELD(attr, mode, uint32_t, 24);
FIELD(attr, nlink, uint32_t, 28);
FIELD(attr, uid, uint32_t, 32);
FIELD(attr, gid, uint32_t, 36);
FIELD(attr, atime, struct bulkhead_time, 40);
FIELD(attr, mtime, struct bulkhead_time, 56);
FIELD(attr, ctime, struct bulkhead_time, 72);

SIZE(entry, 384);
FIELD(entry, attr, struct bulkhead_attr, 0);
FIELD(entry, name, char[256], 128);

SIZE(request, 64);
FIELD(request, op, uint32_t, 0);
FIELD(request, flags, uint32_t, 4);
FIELD(request, file, struct bulkhead_file *, 8);
FIELD(request, buffer, void *, 16);
FIELD(request, length, uint64_t, 24);
FIELD(request, offset, uint64_t, 32);
FIELD(request, tag, uint64_t, 40);

SIZE(completion, 32);
FIELD(completion, tag, uint64_t, 0);
FIELD(completion, result, int64_t, 8);

_Static_assert(BULKHEAD_READ_ONLY == 1 << 24 && BULKHEAD_COMMIT_ON_CLOSE == 1 << 25,
               "flags of a volume");
_Static_assert(BULKHEAD_NOFOLLOW == 1 << 26, "flags of stat");
_Static_assert(BULKHEAD_NOREPLACE == 1 << 27, "flags of rename");
_Static_assert(BULKHEAD_OP_READ == 1 && BULKHEAD_OP_WRITE == 2 && BULKHEAD_OP_FSYNC == 3, "ops");
_Static_assert(BULKHEAD_MAX_DEPTH >= 65536, "depth");

#define VOLUME struct bulkhead_volume *
#define OPEN_FILE struct bulkhead_file *
#define DIRECTORY struct bulkhead_dir *
#define QUEUE struct bulkhead_queue *
#define TEXT const char *

/* Does not compile if the function has another type. */
#define CALL(result, name, ...)                                                                    \
    _Generic(&bulkhead_##name, result(*)(__VA_ARGS__) : ("bulkhead_" #name))

static const char *const first_release[] = {
    CALL(TEXT, version, void),
    CALL(TEXT, last_error, void),
    CALL(void, set_log, void (*)(void *, TEXT, TEXT), void *),
    CALL(int, connect, TEXT, const struct bulkhead_options *, VOLUME *),
    CALL(int, disconnect, VOLUME),
    CALL(int, stat, VOLUME, TEXT, uint32_t, struct bulkhead_attr *),
    CALL(int, mkdir, VOLUME, TEXT, uint32_t),
    CALL(int, rmdir, VOLUME, TEXT),
    CALL(int, unlink, VOLUME, TEXT),
    CALL(int, rename, VOLUME, TEXT, TEXT, uint32_t),
    CALL(int, sync, VOLUME),
    CALL(int, opendir, VOLUME, TEXT, DIRECTORY *),
    CALL(int, readdir, DIRECTORY, struct bulkhead_entry *, uint32_t),
    CALL(int, closedir, DIRECTORY),
    CALL(int, open, VOLUME, TEXT, int, uint32_t, OPEN_FILE *),
    CALL(int, close, OPEN_FILE),
    CALL(int, fstat, OPEN_FILE, struct bulkhead_attr *),
    CALL(int, ftruncate, OPEN_FILE, uint64_t),
    CALL(int, fsync, OPEN_FILE),
    CALL(int64_t, pread, OPEN_FILE, void *, uint64_t, uint64_t),
    CALL(int64_t, pwrite, OPEN_FILE, const void *, uint64_t, uint64_t),
    CALL(int, queue_open, VOLUME, uint32_t, QUEUE *),
    CALL(int, submit, QUEUE, const struct bulkhead_request *, uint32_t),
    CALL(int, wait, QUEUE, struct bulkhead_completion *, uint32_t, uint32_t, int),
    CALL(int, queue_close, QUEUE),
};

static const char *const second_node[] = {
    CALL(int64_t, copy, OPEN_FILE, uint64_t, OPEN_FILE, uint64_t, uint64_t, uint32_t),
    CALL(int, seal, OPEN_FILE, char *),
};

static int count_missing(const char *const *names, size_t count, const char *node)
{
    int missing = 0;
    for (size_t i = 0; i < count; i++) {
        if (!dlvsym(RTLD_DEFAULT, names[i], node)) {
            printf("the library lacks %s@%s\n", names[i], node);
            missing++;
        }
    }
    return missing;
}

int main(void)
{
    int failures = strcmp(bulkhead_version(), BH_VERSION) != 0;
    failures += count_missing(first_release, sizeof first_release / sizeof(TEXT), "BULKHEAD_1.0");
    failures += count_missing(second_node, sizeof second_node / sizeof(TEXT), "BULKHEAD_1.1");
    return failures != 0;
}
