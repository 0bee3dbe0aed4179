/*
 * For test_outer_store.py: stand_in_writer works|refuses|loses MODEL. Writes the file "written" of
 * demo/data at random, through the stand-in. Leaves what it must hold in MODEL, and prints counts.
 */
#include "client/core/client.h"
#include "client/kernel/store.h"
#include "common/op.h"
#include "tests/stand_in/device.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#define FILE_BYTES (24U << 20)
#define STREAM_WRITES 9
#define STEPS 250

struct writer {
    struct bh_client *client;
    struct bh_caller caller;
    struct bh_handle *handle;
    GRand *dice;
    uint8_t *bytes;
    uint8_t *model;
    uint64_t size;
    uint64_t next; /* where the last write ended */
};

static bool never(G_GNUC_UNUSED struct bh_caller *caller)
{
    return false;
}

static int drop_attr(G_GNUC_UNUSED void *context, G_GNUC_UNUSED uint64_t ino)
{
    return 0;
}

static bool drop_name(G_GNUC_UNUSED void *context, G_GNUC_UNUSED uint64_t parent,
                      G_GNUC_UNUSED const char *name, G_GNUC_UNUSED bool is_directory)
{
    return true;
}

static uint32_t below(struct writer *writer, uint64_t limit)
{
    return (uint32_t)g_rand_int_range(writer->dice, 0, (int32_t)limit);
}

static const uint8_t *any_bytes(struct writer *writer)
{
    return writer->bytes + below(writer, BH_IO_MAX_BYTES);
}

static void note(struct writer *writer, uint64_t offset, const uint8_t *bytes, size_t length)
{
    memcpy(writer->model + offset, bytes, length);
    writer->next = offset + length;
    writer->size = MAX(writer->size, writer->next);
}

static void write_call(struct writer *writer, uint64_t offset, uint32_t length,
                       uint32_t abandoned_at, unsigned flags)
{
    struct device_call call = {any_bytes(writer), length, abandoned_at, 0};
    uint64_t wanted = flags & BH_IO_APPEND ? writer->size : offset;
    ssize_t done = bh_client_write_outer(writer->client, &writer->caller, writer->handle, &offset,
                                         (uintptr_t)&call, length, flags);
    bh_assert(abandoned_at == length ? done == length
                                     : done == -EINTR || (done > 0 && done <= abandoned_at));
    bh_assert(offset == wanted);
    if (done > 0)
        note(writer, offset, call.bytes, (size_t)done);
}

static void write_own(struct writer *writer, uint64_t offset, uint32_t length)
{
    const uint8_t *bytes = any_bytes(writer);
    ssize_t done =
        bh_client_write(writer->client, &writer->caller, writer->handle, offset, bytes, length, 0);
    bh_assert(done == length);
    note(writer, offset, bytes, length);
}

static void compare(void *expected, const void *data, size_t length)
{
    const struct iovec *model = expected;
    bh_assert(length == model->iov_len && memcmp(data, model->iov_base, length) == 0);
}

static void check_last_write(struct writer *writer)
{
    uint64_t offset = writer->next - MIN(writer->next, BH_IO_MAX_BYTES - 2 * BH_UNIT_BYTES);
    struct iovec expected = {writer->model + offset, MIN(BH_IO_MAX_BYTES, writer->size - offset)};
    int rc = bh_client_read(writer->client, &writer->caller, writer->handle, offset,
                            BH_IO_MAX_BYTES, 0, compare, &expected);
    bh_assert(rc == 0);
}

static void step(struct writer *writer)
{
    uint32_t length = 1 + below(writer, below(writer, 3) ? 6000 : BH_IO_MAX_BYTES);
    bool follows = below(writer, 3) && writer->next + length <= FILE_BYTES;
    uint64_t offset = follows ? writer->next : below(writer, FILE_BYTES / 2);
    uint32_t action = below(writer, 20);
    if (action < 3)
        write_own(writer, offset, length);
    else if (action < 7)
        write_call(writer, offset, length, below(writer, length), 0);
    else if (action < 9 && writer->size + length <= FILE_BYTES)
        write_call(writer, offset, length, length, BH_IO_APPEND);
    else
        write_call(writer, offset, length, length, action == 9 ? BH_IO_SYNC : 0);
    check_last_write(writer);
}

static void write_file(struct writer *writer)
{
    struct bh_new_inode wanted = {
        .mode = S_IFREG | 0644, .open_flags = O_RDWR, .handle = &writer->handle};
    struct bh_stat stat;
    int rc =
        bh_client_create(writer->client, &writer->caller, BH_ROOT_INO, "written", &wanted, &stat);
    bh_assert(rc == 0);
    for (int i = 0; i < STREAM_WRITES; i++)
        write_call(writer, writer->next, BH_IO_MAX_BYTES, BH_IO_MAX_BYTES, 0);
    for (int i = 0; i < STEPS; i++)
        step(writer);
}

int main(int count, char **arguments)
{
    bh_assert(count == 3 && sodium_init() >= 0);
    device.mode = g_str_equal(arguments[1], "refuses") ? DEVICE_REFUSES
                  : g_str_equal(arguments[1], "loses") ? DEVICE_LOSES_A_SHARD
                                                       : DEVICE_WORKS;
    struct bh_settings settings = {0};
    struct bh_client_options options = {
        .settings = &settings,
        .tenant = "demo",
        .volume = "data",
        .mount_point = "stand-in",
        .outer = {.drop_attr = drop_attr, .drop_name = drop_name},
        .outer_store = bh_kernel_outer_store(DEVICE_FD),
    };
    randombytes_buf(options.instance, sizeof options.instance);
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    g_autofree uint8_t *bytes = g_malloc(2 * (size_t)BH_IO_MAX_BYTES);
    g_autofree uint8_t *model = g_malloc0(FILE_BYTES);
    randombytes_buf(bytes, 2 * (size_t)BH_IO_MAX_BYTES);
    struct writer writer = {.caller.gives_up = never, .dice = dice, .bytes = bytes, .model = model};

    struct bh_error error;
    int rc = bh_settings_load(NULL, &settings, &error)
                 ?: bh_client_start(&options, &writer.client, &error);
    if (rc == 0) {
        write_file(&writer);
        rc = bh_client_stop(writer.client, &error);
    }
    bh_settings_clear(&settings);
    if (rc < 0) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    bh_assert(device.held_buffers == 0);
    printf("{\"taken\": %" PRIu64 ", \"moved\": %" PRIu64 ", \"stores\": %" PRIu64
           ", \"later_parts\": %" PRIu64 ", \"given_up\": %" PRIu64 "}\n",
           device.taken_bytes, device.moved_bytes, device.stores, device.later_parts,
           device.given_up);
    return !g_file_set_contents_full(arguments[2], (const char *)model, (gssize)writer.size,
                                     G_FILE_SET_CONTENTS_NONE, 0600, NULL);
}
