#include "tests/power/hooks.h"

#include "server/target/internal.h"

#include <unistd.h>

struct hooks hooks;
const char *const flaw_names[] = {"none", "a skipped fdatasync", "a skipped directory sync",
                                  "punching before the index is saved"};

int real_flush(struct bh_index *index) WRAPPED(bh_index_flush);
int hook_flush(struct bh_index *index) WRAPS(bh_index_flush);
int real_delete(struct bh_target *target, uint64_t family, const uint64_t *chunks, size_t count)
    WRAPPED(bh_target_delete);
int hook_delete(struct bh_target *target, uint64_t family, const uint64_t *chunks, size_t count)
    WRAPS(bh_target_delete);
int real_open(const char *path, rocksdb_cache_t *cache, struct bh_index **index, bool *fresh,
              struct bh_error *error) WRAPPED(bh_index_open);
int hook_open(const char *path, rocksdb_cache_t *cache, struct bh_index **index, bool *fresh,
              struct bh_error *error) WRAPS(bh_index_open);
ssize_t real_pread(int fd, void *data, size_t length, off_t offset) WRAPPED(pread);
ssize_t hook_pread(int fd, void *data, size_t length, off_t offset) WRAPS(pread);
void hook_log(const char *level, const char *format, ...) WRAPS(bh_log) G_GNUC_PRINTF(2, 3);

static bool saves_withheld;

int hook_flush(struct bh_index *index)
{
    return saves_withheld ? 0 : real_flush(index);
}

int hook_delete(struct bh_target *target, uint64_t family, const uint64_t *chunks, size_t count)
{
    if (hooks.flaw != FLAW_PUNCH_BEFORE_SAVE)
        return real_delete(target, family, chunks, count);
    saves_withheld = true;
    int rc = real_delete(target, family, chunks, count);
    saves_withheld = false;
    return rc < 0 ? rc : real_flush(target->index);
}

int hook_open(const char *path, rocksdb_cache_t *cache, struct bh_index **index, bool *fresh,
              struct bh_error *error)
{
    int rc = real_open(path, cache, index, fresh, error);
    hooks.index_rebuilt |= rc == 0 && *fresh;
    return rc;
}

ssize_t hook_pread(int fd, void *data, size_t length, off_t offset)
{
    if (!hooks.unreadable)
        return real_pread(fd, data, length, offset);
    errno = EIO;
    return -1;
}

void hook_log(const char *level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_string_append_printf(hooks.log, "%s: ", level);
    g_string_append_vprintf(hooks.log, format, arguments);
    g_string_append_c(hooks.log, '\n');
    va_end(arguments);
}
