/* Whatever the daemon says wrongly gives an error, and the session goes on. */
#include "tests/kmod/rig.h"

#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#define BUFFER_BYTES (BH_KERNEL_BUFFER_UNITS * BH_UNIT_BYTES)
#define PLAN_BYTES(count) (sizeof(struct bh_kernel_plan) + (count) * sizeof(struct bh_kernel_piece))
#define COPY(expected, command, ...)                                                               \
    RIG_EXPECT(expected, command, struct bh_kernel_copy, __VA_ARGS__)

static const void *const bad_pointer = (const void *)RIG_BAD_POINTER;

static void fill(uint8_t *bytes)
{
    for (size_t i = 0; i < RIG_BYTES; i++)
        bytes[i] = 1 + i % 251;
}

START_TEST(only_a_privileged_daemon_of_the_same_version_mounts_and_only_once)
{
    rig_prepare();
    ck_assert_int_eq(seteuid(1), 0);
    setfsuid(0);
    ck_assert(open("/dev/" BH_KERNEL_DEVICE, O_RDWR) < 0 && errno == EPERM);
    ck_assert_int_eq(seteuid(0), 0);

    struct bh_kernel_hello hello = {.daemon_version = BH_KERNEL_VERSION + 1};
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_HELLO, &hello), -EPROTO);
    ck_assert_uint_eq(hello.module_version, BH_KERNEL_VERSION);
    RIG_EXPECT(-EPROTO, BH_KERNEL_WAIT, struct bh_kernel_call, 0);
    ck_assert_int_eq(rig_mount(rig_device), -EPROTO);

    RIG_EXPECT(0, BH_KERNEL_HELLO, struct bh_kernel_hello, .daemon_version = BH_KERNEL_VERSION);
    RIG_EXPECT(0, BH_KERNEL_INVALIDATE, struct bh_kernel_invalidate, .ino = RIG_INO);
    ck_assert_int_eq(rig_mount(STDIN_FILENO), -EINVAL);
    ck_assert_int_eq(rig_mount(rig_device), 0);
    ck_assert_int_eq(rig_mount(rig_device), -EBUSY);
}
END_TEST

START_TEST(bad_pointers_and_numbers_are_refused)
{
    static const unsigned long commands[] = {
        BH_KERNEL_HELLO, BH_KERNEL_WAIT, BH_KERNEL_ANSWER, BH_KERNEL_POLL,  BH_KERNEL_INVALIDATE,
        BH_KERNEL_TAKE,  BH_KERNEL_MOVE, BH_KERNEL_FETCH,  BH_KERNEL_STORE, BH_KERNEL_RELEASE,
    };
    static const struct bh_kernel_route routes[BH_STRIPE_MAX_SHARDS];
    rig_start();
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        ck_assert_int_eq(rig_ioctl(commands[i], bad_pointer), -EFAULT);
    RIG_EXPECT(-ENOTTY, _IOW(BH_KERNEL_IOCTL, 99, __u64), __u64, 0);
    RIG_EXPECT(-ENOTTY, _IOW(BH_KERNEL_IOCTL, 2, struct bh_kernel_store), struct bh_kernel_store,
               0);

    ck_assert_int_eq(rig_answer(1, 0, NULL), -ENOENT);
    RIG_EXPECT(-ENOENT, BH_KERNEL_POLL, __u64, 1);
    COPY(-ENOENT, BH_KERNEL_TAKE, .call = 1);
    COPY(-ENOENT, BH_KERNEL_MOVE, .call = 1);
    RIG_EXPECT(0, BH_KERNEL_INVALIDATE, struct bh_kernel_invalidate, UINT64_MAX, UINT64_MAX, 9);

    RIG_EXPECT(-EINVAL, BH_KERNEL_RELEASE, __u32, BH_KERNEL_MAX_BUFFERS);
    COPY(-EINVAL, BH_KERNEL_FETCH, .buffer = BH_KERNEL_MAX_BUFFERS);
    COPY(-EINVAL, BH_KERNEL_FETCH, .position = BUFFER_BYTES, .length = 1);
    COPY(-EINVAL, BH_KERNEL_FETCH, .position = UINT32_MAX, .length = 2);
    COPY(-EFAULT, BH_KERNEL_FETCH, .data = RIG_BAD_POINTER, .length = 1);

    struct bh_kernel_store stores[] = {
        {.routes = (uintptr_t)routes, .shards = 3, .buffer = BH_KERNEL_MAX_BUFFERS},
        {.routes = (uintptr_t)routes, .shards = 0},
        {.routes = (uintptr_t)routes, .shards = BH_STRIPE_MAX_SHARDS + 1},
        {.routes = (uintptr_t)routes, .shards = 3, .first_unit = UINT32_MAX},
        {.routes = (uintptr_t)routes, .shards = 3},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(stores); i++)
        ck_assert_int_eq(rig_ioctl(BH_KERNEL_STORE, &stores[i]), -EINVAL);
    RIG_EXPECT(-EFAULT, BH_KERNEL_STORE, struct bh_kernel_store, .routes = RIG_BAD_POINTER,
               .shards = 3);
}
END_TEST

START_TEST(a_malformed_plan_fails_the_read)
{
    /* Each has `sent` equal pieces, whatever its count says. */
    static const struct {
        uint64_t size, offset, length;
        uint32_t count, sent, kind;
    } flaws[] = {
        {RIG_BYTES, 0, 0, 0, 0, 0},
        {RIG_BYTES, 0, 1, 2, 1, BH_KERNEL_HOLE},
        {RIG_BYTES, 0, 1, 1, 2, BH_KERNEL_HOLE},
        {RIG_BYTES, 0, 1, UINT32_MAX, 1, BH_KERNEL_HOLE},
        {RIG_BYTES, 1, 1, 1, 1, BH_KERNEL_HOLE},
        {RIG_BYTES, UINT64_MAX, 2, 1, 1, BH_KERNEL_HOLE},
        {RIG_BYTES, 0, 0, 1, 1, BH_KERNEL_HOLE},
        {RIG_BYTES, 0, RIG_BYTES + 1, 1, 1, BH_KERNEL_HOLE},
        {INT64_MAX, 0, INT64_MAX, 2, 2, BH_KERNEL_HOLE},
        {UINT64_MAX, 0, 1, 1, 1, BH_KERNEL_HOLE},
        {RIG_BYTES, 0, RIG_BYTES, 1, 1, 99},
        {RIG_BYTES, 0, RIG_BYTES, 1, 1, BH_KERNEL_STORED}, /* with no route */
    };
    rig_start();
    for (size_t i = 0; i < G_N_ELEMENTS(flaws); i++) {
        g_autofree struct bh_kernel_plan *plan = g_malloc0(PLAN_BYTES(flaws[i].sent));
        plan->size = flaws[i].size;
        plan->offset = flaws[i].offset;
        plan->count = flaws[i].count;
        for (uint32_t piece = 0; piece < flaws[i].sent; piece++) {
            plan->pieces[piece].length = flaws[i].length;
            plan->pieces[piece].kind = flaws[i].kind;
        }
        rig_call(0, O_RDONLY, rig_read);
        uint64_t id = rig_wait(BH_KERNEL_PLAN).id;
        ck_assert_int_eq(rig_answer(id, PLAN_BYTES(flaws[i].sent), plan), 0);
        ck_assert_msg(rig_result(0) == -EIO, "plan %zu was accepted", i);
    }
    rig_call(0, O_RDONLY, rig_read);
    rig_plan(BH_KERNEL_HOLE);
    ck_assert_int_eq(rig_result(0), RIG_BYTES);
}
END_TEST

START_TEST(a_bad_answer_leaves_the_call_for_a_good_one)
{
    static uint8_t bytes[2 * RIG_BYTES];
    static const int64_t impossible[] = {-512, -529, -4096, INT64_MIN, INT64_MAX, 1LL << 32};
    fill(bytes);
    rig_start();
    rig_call(0, O_RDONLY, rig_read);
    rig_await_sleep(rig_caller(0), "bulkhead_call");
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_WAIT, bad_pointer), -EFAULT);
    uint64_t id = rig_wait(BH_KERNEL_PLAN).id;
    for (size_t i = 0; i < G_N_ELEMENTS(impossible); i++)
        ck_assert_int_eq(rig_answer(id, impossible[i], bytes), -EINVAL);
    ck_assert_int_eq(rig_answer(id, PLAN_BYTES(0) - 1, bytes), -EINVAL);
    ck_assert_int_eq(rig_answer(id, PLAN_BYTES(BH_KERNEL_PLAN_MAX_PIECES + 1), bytes), -EINVAL);
    ck_assert_int_eq(rig_answer(id, PLAN_BYTES(1), bad_pointer), -EFAULT);
    ck_assert_int_eq(rig_answer(id + 1, -EIO, NULL), -ENOENT);
    ck_assert_int_eq(rig_answer(id, -EDQUOT, NULL), 0);
    ck_assert_int_eq(rig_answer(id, -EIO, NULL), -ENOENT);
    ck_assert_int_eq(rig_result(0), -EDQUOT);

    rig_call(0, O_RDONLY, rig_read);
    rig_plan(BH_KERNEL_ASK);
    struct bh_kernel_call call = rig_wait(BH_KERNEL_READ);
    ck_assert_int_eq(call.pid, rig_caller(0));
    ck_assert_int_eq(rig_answer(call.id, call.length + 1, bytes), -EINVAL);
    ck_assert_int_eq(rig_answer(call.id, call.length, bad_pointer), -EFAULT);
    COPY(-EINVAL, BH_KERNEL_TAKE, .call = call.id, .data = (uintptr_t)bytes, .length = 1);
    COPY(-EINVAL, BH_KERNEL_MOVE, .call = call.id, .length = 1);
    ck_assert_int_eq(rig_answer(call.id, RIG_BYTES, bytes), 0);
    ck_assert_int_eq(rig_result(0), RIG_BYTES);
    ck_assert_mem_eq(rig->bytes, bytes, RIG_BYTES);
    ck_assert_int_eq(rig_counter("read_daemon"), RIG_BYTES);
}
END_TEST

START_TEST(a_write_gives_only_its_own_bytes)
{
    uint8_t taken[100];
    rig_start();
    fill(rig->bytes);
    rig_call(0, O_WRONLY | O_APPEND, rig_write);
    uint64_t id = rig_wait(BH_KERNEL_WRITE).id;
    for (int moves = 0; moves < 2; moves++) {
        unsigned long command = moves ? BH_KERNEL_MOVE : BH_KERNEL_TAKE;
        COPY(-EINVAL, command, .call = id, .length = RIG_BYTES + 1);
        COPY(-EINVAL, command, .call = id, .call_offset = UINT32_MAX, .length = 2);
    }
    COPY(-EFAULT, BH_KERNEL_TAKE, .call = id, .data = RIG_BAD_POINTER, .length = 1);
    COPY(-EINVAL, BH_KERNEL_MOVE, .call = id, .buffer = BH_KERNEL_MAX_BUFFERS, .length = 1);
    COPY(-EINVAL, BH_KERNEL_MOVE, .call = id, .position = BUFFER_BYTES - 1, .length = 2);
    COPY(0, BH_KERNEL_TAKE, .call = id, .call_offset = BH_UNIT_BYTES - 1, .data = (uintptr_t)taken,
         .length = sizeof(taken));
    ck_assert_mem_eq(taken, rig->bytes + BH_UNIT_BYTES - 1, sizeof(taken));

    ck_assert_int_eq(rig_answer(id, RIG_BYTES + 1, NULL), -EINVAL);
    RIG_EXPECT(-EINVAL, BH_KERNEL_ANSWER, struct bh_kernel_answer, .id = id, .result = RIG_BYTES,
               .offset = INT64_MAX);
    ck_assert_int_eq(rig_answer(id, RIG_BYTES, NULL), 0);
    ck_assert_int_eq(rig_result(0), RIG_BYTES);
    ck_assert_int_eq(rig_counter("written"), RIG_BYTES);
    ck_assert_int_eq(rig_counter("written_daemon"), sizeof(taken));
}
END_TEST

static void expect_buffer(uint32_t buffer, const uint8_t *model, uint32_t length)
{
    g_autofree uint8_t *bytes = g_malloc(length);
    memset(bytes, 0xff, length);
    COPY(0, BH_KERNEL_FETCH, .buffer = buffer, .data = (uintptr_t)bytes, .length = length);
    ck_assert_mem_eq(bytes, model, length);
}

/* Using bytes twice is against the rules, and must not make two units one. */
START_TEST(buffers_hold_what_was_moved_and_zeros)
{
    static const struct bh_kernel_copy moves[] = {
        {.buffer = 0, .length = RIG_BYTES},
        {.buffer = 1, .length = RIG_BYTES, .position = BH_UNIT_BYTES},
        {.buffer = 0, .length = 5000, .position = 4000, .call_offset = 7},
        {.buffer = 1, .length = 9000, .position = RIG_BYTES + 100, .call_offset = 100},
        {.buffer = 0, .length = 1, .position = 2 * RIG_BYTES - 1},
    };
    static uint8_t models[2][2 * RIG_BYTES];
    rig_start();
    fill(rig->bytes);
    rig_call(0, O_WRONLY, rig_write);
    uint64_t id = rig_wait(BH_KERNEL_WRITE).id;
    for (size_t i = 0; i < G_N_ELEMENTS(moves); i++) {
        struct bh_kernel_copy move = moves[i];
        move.call = id;
        ck_assert_int_eq(rig_ioctl(BH_KERNEL_MOVE, &move), 0);
        memcpy(models[move.buffer] + move.position, rig->bytes + move.call_offset, move.length);
    }
    ck_assert_int_eq(rig_answer(id, RIG_BYTES, NULL), 0);
    ck_assert_int_eq(rig_result(0), RIG_BYTES);
    expect_buffer(0, models[0], sizeof(models[0]));
    RIG_EXPECT(0, BH_KERNEL_RELEASE, __u32, 0);
    memset(models[0], 0, sizeof(models[0]));
    expect_buffer(0, models[0], sizeof(models[0]));
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_END, NULL), 0);
    expect_buffer(1, models[1], sizeof(models[1]));
}
END_TEST

void rig_add_argument_tests(TCase *tests)
{
    tcase_add_test(tests, only_a_privileged_daemon_of_the_same_version_mounts_and_only_once);
    tcase_add_test(tests, bad_pointers_and_numbers_are_refused);
    tcase_add_test(tests, a_malformed_plan_fails_the_read);
    tcase_add_test(tests, a_bad_answer_leaves_the_call_for_a_good_one);
    tcase_add_test(tests, a_write_gives_only_its_own_bytes);
    tcase_add_test(tests, buffers_hold_what_was_moved_and_zeros);
}
