/* Bringing one file into the caches, and seeing whether it is still there. */
#include "common/mount_xattrs.h"
#include "common/size.h"
#include "tools/cli/warm.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>

#define READ_BYTES (256 * BH_KIB)
#define WINDOW_PAGES 16384
#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

uint64_t bh_warm_room_bytes(void)
{
    static const char key[] = "MemAvailable:";
    g_autofree char *text = NULL;
    const char *line =
        g_file_get_contents("/proc/meminfo", &text, NULL, NULL) ? strstr(text, key) : NULL;
    return line ? g_ascii_strtoull(line + strlen(key), NULL, 10) * BH_KIB / 10 * 9 : UINT64_MAX;
}

/* Looking for holes makes the client fetch the extents. */
static int fetch_extents(int fd)
{
    off_t offset = 0;
    while ((offset = lseek(fd, offset, SEEK_DATA)) >= 0 &&
           (offset = lseek(fd, offset, SEEK_HOLE)) >= 0)
        continue;
    return errno == ENXIO ? 0 : -errno;
}

static int fetch_data(struct bh_warm *warm, int fd, uint64_t offset, uint64_t length)
{
    g_autofree uint8_t *buffer = g_malloc(MIN(length, READ_BYTES));
    for (uint64_t end = offset + length; offset < end;) {
        ssize_t done = pread(fd, buffer, MIN(end - offset, READ_BYTES), (off_t)offset);
        if (done <= 0)
            return done < 0 ? -errno : 0;
        offset += (uint64_t)done;
        warm->meter.bytes += (uint64_t)done;
        warm->meter.moved_bytes += (uint64_t)done;
    }
    return 0;
}

static int fetch(struct bh_warm *warm, struct bh_warm_file *file, uint64_t offset, uint64_t length)
{
    /* It is at the open that the client chooses whether a handle uses the page cache. */
    char answer[256];
    if (length && getxattr(file->path, BH_XATTR_WARM, answer, sizeof answer) < 0)
        return -errno;
    BH_CLOSED int fd = open(file->path, OPEN_FLAGS);
    if (fd < 0)
        return -errno;
    uint64_t cache[BH_WARM_NUMBERS];
    int rc = bh_ask_mount(fd, BH_XATTR_CACHE, cache, BH_WARM_NUMBERS);
    if (rc < 0)
        return rc;
    if (cache[BH_WARM_TRIMMED] > file->mount->first_tick)
        file->mount->full = true;
    if (offset == 0)
        file->tick = cache[BH_WARM_NOW];
    return length ? fetch_data(warm, fd, offset, length) : fetch_extents(fd);
}

void bh_warm_fetch(struct bh_warm *warm, struct bh_warm_file *file, uint64_t offset,
                   uint64_t length)
{
    if (file->failed || (offset == 0 && file->mount->full))
        return;
    warm->meter.files += offset == 0;
    int rc = fetch(warm, file, offset, length);
    if (rc < 0 && !atomic_exchange(&file->failed, true)) {
        g_autofree char *text = g_strdup_printf("cannot read it: %s", g_strerror(-rc));
        bh_meter_fail(&warm->meter, file->path, text);
    }
}

/* Of up to WINDOW_PAGES. Touches none, and so fetches none. */
static uint64_t resident_bytes(int fd, uint64_t offset, uint64_t length)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    unsigned char resident[WINDOW_PAGES];
    void *window = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, (off_t)offset);
    if (window == MAP_FAILED)
        return 0;
    bool known = mincore(window, length, resident) == 0;
    munmap(window, length);
    uint64_t bytes = 0;
    for (uint64_t at = 0; known && at < length; at += page_bytes)
        bytes += resident[at / page_bytes] & 1 ? MIN(length - at, page_bytes) : 0;
    return bytes;
}

void bh_warm_check(struct bh_warm *warm, const struct bh_warm_file *file)
{
    if (file->failed || file->mount->lost || file->tick <= file->mount->trimmed_tick)
        return;
    warm->counts.files++;
    BH_CLOSED int fd = file->wants_data ? open(file->path, OPEN_FLAGS) : -1;
    if (fd < 0)
        return;
    /* To who neither owns a file nor may write it, the kernel says that every page is there. */
    uint64_t window_bytes = WINDOW_PAGES * (uint64_t)getpagesize();
    if (resident_bytes(fd, (file->size / window_bytes + 2) * window_bytes, 1)) {
        warm->counts.unchecked_bytes += file->size;
        return;
    }
    for (uint64_t offset = 0; offset < file->size; offset += window_bytes)
        warm->counts.cached_bytes +=
            resident_bytes(fd, offset, MIN(file->size - offset, window_bytes));
}
