#include "client/crypto/secret.h"

#include "common/clock.h"
#include "common/text.h"

#include <fcntl.h>
#include <poll.h>
#include <sodium.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STACK_WIPE_BYTES 8192
#define PIPE_TIMEOUT_MS 60000

/* By the system call, since the sanitizers make mlock do nothing. */
gboolean bh_secret_lock_pages(void *memory, size_t size_bytes)
{
    size_t offset = (uintptr_t)memory % (size_t)sysconf(_SC_PAGESIZE);
    char *start = (char *)memory - offset;
    madvise(start, offset + size_bytes, MADV_DONTDUMP);
    return syscall(SYS_mlock, start, offset + size_bytes) == 0;
}

void *bh_guarded_try_new(size_t size_bytes)
{
    /* libsodium aligns the end, so only a round size has an aligned start. */
    size_bytes = (size_bytes + 15) / 16 * 16;
    void *memory = sodium_init() < 0 ? NULL : sodium_malloc(size_bytes);
    if (!memory)
        return NULL;
    bh_secret_lock_pages(memory, size_bytes);
    return memset(memory, 0, size_bytes);
}

void *bh_guarded_new(size_t size_bytes)
{
    void *memory = bh_guarded_try_new(size_bytes);
    bh_assert(memory);
    return memory;
}

void bh_guarded_free(void *memory)
{
    sodium_free(memory);
}

/* AddressSanitizer would move the array elsewhere, or leave gaps around it. */
__attribute__((noinline, no_sanitize("address"))) void bh_secret_wipe_stack(void)
{
    char below[STACK_WIPE_BYTES];
    sodium_memzero(below, sizeof below);
}

static int read_line(int fd, struct bh_secret *secret)
{
    uint64_t deadline_ms = bh_now_ms() + PIPE_TIMEOUT_MS;
    size_t length = 0;
    while (length < sizeof secret->text && !memchr(secret->text, '\n', length)) {
        ssize_t count = read(fd, secret->text + length, sizeof secret->text - length);
        if (count == 0)
            break;
        if (count > 0) {
            length += (size_t)count;
            continue;
        }
        if (errno != EAGAIN && errno != EINTR)
            return -errno;
        uint64_t now_ms = bh_now_ms();
        if (now_ms >= deadline_ms)
            return -ETIMEDOUT;
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(deadline_ms - now_ms));
    }
    secret->length = length;
    return 0;
}

int bh_secret_read(const char *path, const char *what, struct bh_secret **secret,
                   struct bh_error *error)
{
    g_autoptr(bh_secret_t) line = bh_guarded_new(sizeof *line);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int rc = fd < 0 ? -errno : read_line(fd, line);
    if (fd >= 0)
        close(fd);
    if (rc < 0)
        return bh_fail(error, -ENOKEY,
                       "cannot read the %s from %s: %s; name a file that this user may read", what,
                       path, g_strerror(-rc));
    if (bh_text_secret(path, what, line->text, &line->length, error) < 0)
        return -EINVAL;
    if (!line->length || line->length > BH_SECRET_MAX_BYTES)
        return bh_fail(error, -EINVAL, "%s holds no %s: put 1 to %d bytes on its first line", path,
                       what, BH_SECRET_MAX_BYTES);
    *secret = g_steal_pointer(&line);
    return 0;
}
