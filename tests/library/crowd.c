/*
 * Many threads in the library at once, while the main one forks children that connect for
 * themselves, and then exits under them. Takes TENANT/VOLUME; test_library.py runs it.
 */
#include "client/lib/bulkhead.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 6
#define DEPTH 8
#define FILE_BYTES (2U << 20)
#define READ_MAX_BYTES 20000
#define CHILD_TIMEOUT_SEC 60

#define REQUIRE(condition) ((condition) ? (void)0 : failed(#condition, __LINE__))

static const char *volume_name;
static struct bulkhead_volume *volume;
static struct bulkhead_file *shared;
static uint8_t contents[FILE_BYTES];
static atomic_uint rounds[THREADS];
static atomic_bool exiting;

static void failed(const char *condition, int line)
{
    while (exiting)
        pause();
    fprintf(stderr, "line %d: %s: %s\n", line, condition, bulkhead_last_error());
    _exit(EXIT_FAILURE);
}

static void read_batch(struct bulkhead_queue *queue, struct bulkhead_file *file, unsigned *seed)
{
    uint8_t buffers[DEPTH][READ_MAX_BYTES];
    struct bulkhead_request requests[DEPTH];
    for (uint64_t i = 0; i < DEPTH; i++)
        requests[i] = (struct bulkhead_request){
            .op = BULKHEAD_OP_READ,
            .file = file,
            .buffer = buffers[i],
            .length = (uint64_t)rand_r(seed) % READ_MAX_BYTES,
            .offset = (uint64_t)rand_r(seed) % (FILE_BYTES - READ_MAX_BYTES),
            .tag = i,
        };
    REQUIRE(bulkhead_submit(queue, requests, DEPTH) == DEPTH);
    if (rand_r(seed) % 8 == 0)
        usleep((unsigned)rand_r(seed) % 5000); /* about when the queue's own thread takes over */
    for (int i = 0; i < DEPTH; i++) {
        struct bulkhead_completion done;
        REQUIRE(bulkhead_wait(queue, &done, 1, 1, -1) == 1);
        const struct bulkhead_request *request = &requests[done.tag];
        REQUIRE(done.result == (int64_t)request->length);
        REQUIRE(!memcmp(request->buffer, contents + request->offset, request->length));
    }
}

static void save_and_remove(struct bulkhead_volume *into, const char *name)
{
    struct bulkhead_file *file;
    uint8_t byte;
    REQUIRE(bulkhead_open(into, name, O_RDWR | O_CREAT | O_EXCL, 0600, &file) == 0);
    REQUIRE(bulkhead_pwrite(file, contents, 5000, 0) == 5000 && bulkhead_fsync(file) == 0);
    REQUIRE(bulkhead_pread(file, &byte, 1, 4999) == 1 && byte == contents[4999]);
    REQUIRE(bulkhead_close(file) == 0 && bulkhead_unlink(into, name) == 0);
}

static void visit(unsigned seed, const char *name_to_save)
{
    struct bulkhead_volume *own;
    struct bulkhead_file *file;
    struct bulkhead_queue *queue;
    REQUIRE(bulkhead_connect(volume_name, NULL, &own) == 0);
    REQUIRE(bulkhead_open(own, "crowd", O_RDONLY, 0, &file) == 0);
    REQUIRE(bulkhead_queue_open(own, DEPTH, &queue) == 0);
    read_batch(queue, file, &seed);
    if (name_to_save)
        save_and_remove(own, name_to_save);
    REQUIRE(bulkhead_disconnect(own) == 0);
}

/* Connecting keeps a thread in OpenSSL's and GLib's global state most of the time. */
static void *keep_busy(void *context)
{
    atomic_uint *count = context;
    unsigned index = (unsigned)(count - rounds);
    unsigned seed = index;
    struct bulkhead_queue *queue;
    REQUIRE(bulkhead_queue_open(volume, DEPTH, &queue) == 0);
    for (;; ++*count) {
        if (index == 0)
            visit(*count, NULL);
        else if (index == 1)
            save_and_remove(volume, "thread");
        else
            read_batch(queue, shared, &seed);
    }
    return NULL;
}

static void fork_and_visit(unsigned seed)
{
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(CHILD_TIMEOUT_SEC);
        REQUIRE(bulkhead_fsync(shared) == -ENOTCONN);
        visit(seed, "child");
        _exit(EXIT_SUCCESS);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    volume_name = argv[1];
    unsigned forks = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : 8;
    unsigned seed = 1;
    for (size_t i = 0; i < FILE_BYTES; i++)
        contents[i] = (uint8_t)rand_r(&seed);
    REQUIRE(bulkhead_connect(volume_name, NULL, &volume) == 0);
    REQUIRE(bulkhead_open(volume, "crowd", O_RDWR | O_CREAT | O_SYNC, 0600, &shared) == 0);
    REQUIRE(bulkhead_pwrite(shared, contents, FILE_BYTES, 0) == FILE_BYTES);

    for (size_t i = 0; i < THREADS; i++) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, keep_busy, &rounds[i]) == 0);
        pthread_detach(thread);
    }
    for (size_t i = 0; i < THREADS; i++)
        while (!rounds[i])
            usleep(1000);
    for (unsigned i = 0; i < forks; i++)
        fork_and_visit(i);
    for (size_t i = 0; i < THREADS; i++)
        for (unsigned before = rounds[i]; rounds[i] == before;)
            usleep(1000);
    exiting = true;
    return EXIT_SUCCESS;
}
