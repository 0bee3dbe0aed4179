/*
 * Saves blocks as a KV-cache offloader would, and reads them back in one batch.
 *
 *     cc example.c $(pkg-config --cflags --libs bulkhead) -o example
 *     BULKHEAD_CONFIG=DIR/config ./example demo/data blocks
 */
#include <bulkhead.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCKS 32
#define BLOCK_BYTES ((size_t)128 << 10)

static unsigned char saved[BLOCKS][BLOCK_BYTES];
static unsigned char loaded[BLOCKS][BLOCK_BYTES];

static void fail(const char *cause)
{
    fprintf(stderr, "example: %s\n", cause);
    exit(EXIT_FAILURE);
}

static int check(int result)
{
    if (result < 0)
        fail(bulkhead_last_error());
    return result;
}

static void move_blocks(struct bulkhead_queue *queue, struct bulkhead_file *file, uint32_t op,
                        unsigned char (*blocks)[BLOCK_BYTES])
{
    struct bulkhead_request requests[BLOCKS];
    for (uint64_t i = 0; i < BLOCKS; i++)
        requests[i] = (struct bulkhead_request){.op = op,
                                                .file = file,
                                                .buffer = blocks[i],
                                                .length = BLOCK_BYTES,
                                                .offset = i * BLOCK_BYTES,
                                                .tag = i};
    check(bulkhead_submit(queue, requests, BLOCKS));

    /* The program could compute here. */

    struct bulkhead_completion completions[BLOCKS];
    int count = check(bulkhead_wait(queue, completions, BLOCKS, BLOCKS, -1));
    for (int i = 0; i < count; i++) {
        int64_t result = completions[i].result;
        if (result != (int64_t)BLOCK_BYTES)
            fail(result < 0 ? strerror((int)-result) : "a block was cut short");
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        fail("give TENANT/VOLUME and the path of a new file in it");
    struct bulkhead_volume *volume;
    struct bulkhead_file *file;
    struct bulkhead_queue *queue;
    check(bulkhead_connect(argv[1], NULL, &volume));
    check(bulkhead_open(volume, argv[2], O_RDWR | O_CREAT | O_EXCL, 0644, &file));
    check(bulkhead_queue_open(volume, BLOCKS, &queue));

    for (int i = 0; i < BLOCKS; i++)
        memset(saved[i], i, BLOCK_BYTES);
    move_blocks(queue, file, BULKHEAD_OP_WRITE, saved);
    check(bulkhead_fsync(file));
    move_blocks(queue, file, BULKHEAD_OP_READ, loaded);
    if (memcmp(saved, loaded, sizeof saved) != 0)
        fail("the blocks came back changed");

    check(bulkhead_queue_close(queue));
    check(bulkhead_close(file));
    check(bulkhead_disconnect(volume));
    printf("saved and loaded %d blocks\n", BLOCKS);
    return EXIT_SUCCESS;
}
