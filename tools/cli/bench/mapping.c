#include "tools/cli/bench/mapping.h"

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static _Thread_local sigjmp_buf *volatile way_out;

static void on_bus_error(int number)
{
    if (way_out)
        siglongjmp(*way_out, 1);
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_bus_errors(void)
{
    /* Not deferred, so that the jump need not restore a mask, which costs each copy a call. */
    struct sigaction action = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER};
    sigaction(SIGBUS, &action, NULL);
}

int bh_mapping_open(int fd, uint64_t size_bytes, void **mapping)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);
    *mapping = mmap(NULL, size_bytes, PROT_READ, MAP_SHARED, fd, 0);
    if (*mapping == MAP_FAILED && errno == ENODEV) /* FUSE with direct_io */
        *mapping = mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, fd, 0);
    return *mapping == MAP_FAILED ? -errno : 0;
}

int bh_mapping_copy(void *to, const void *from, uint64_t length)
{
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        way_out = NULL;
        return -EIO;
    }
    way_out = &here;
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(to, from, length);
    atomic_signal_fence(memory_order_seq_cst);
    way_out = NULL;
    return 0;
}

int bh_mapping_is_cached(int fd, uint64_t size_bytes)
{
    void *mapping;
    int rc = bh_mapping_open(fd, size_bytes, &mapping);
    if (rc < 0)
        return rc;
    unsigned char pages[4096];
    uint64_t page_bytes = (uint64_t)getpagesize();
    for (uint64_t at = 0; at < size_bytes && rc == 0; at += sizeof pages * page_bytes) {
        uint64_t length = MIN(size_bytes - at, sizeof pages * page_bytes);
        rc = mincore((char *)mapping + at, length, pages) < 0 ? -errno : 0;
        for (uint64_t i = 0; i * page_bytes < length && rc == 0; i++)
            rc = pages[i] & 1;
    }
    munmap(mapping, size_bytes);
    return rc;
}
