/* Callers, daemons and mounts that go in the middle of a call. A hang fails by the time limit. */
#include "tests/kmod/rig.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Another process of the daemon, which makes one ioctl. */
static pid_t start_ioctl(unsigned long command, const void *argument)
{
    pid_t process = fork();
    ck_assert_int_ge(process, 0);
    if (process == 0)
        _exit((int)-rig_ioctl(command, argument));
    return process;
}

static void expect_status(pid_t process, int expected)
{
    int status;
    ck_assert_int_eq(waitpid(process, &status, 0), process);
    ck_assert_int_eq(status, expected);
}

START_TEST(a_caller_outwaits_signals_until_it_is_killed)
{
    uint8_t byte;
    rig_start();
    rig_call(0, O_WRONLY, rig_write);
    uint64_t id = rig_wait(BH_KERNEL_WRITE).id;
    RIG_EXPECT(BH_KERNEL_WAITING, BH_KERNEL_POLL, __u64, id);
    kill(rig_caller(0), SIGUSR1);
    RIG_EXPECT(BH_KERNEL_SIGNALLED, BH_KERNEL_POLL, __u64, id);
    struct bh_kernel_copy copy = {.call = id, .data = (uintptr_t)&byte, .length = 1};
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_TAKE, &copy), 0);

    rig_kill(0);
    RIG_EXPECT(BH_KERNEL_ABANDONED, BH_KERNEL_POLL, __u64, id);
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_TAKE, &copy), -EINTR);
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_MOVE, &copy), -EINTR);

    /* One that the daemon never saw leaves at once, and is not given out. */
    rig_call(0, O_RDONLY, rig_read);
    rig_await_sleep(rig_caller(0), "bulkhead_call");
    rig_kill(0);
    while (rig->opens > 1)
        g_usleep(10000);
    rig_call(0, O_WRONLY, rig_write);
    ck_assert_int_eq(rig_answer(rig_wait(BH_KERNEL_WRITE).id, -ENOSPC, NULL), 0);
    ck_assert_int_eq(rig_result(0), -ENOSPC);
    while (rig->opens > 1)
        g_usleep(10000);

    ck_assert_int_eq(rig->opens, 1);
    ck_assert_int_eq(rig_answer(id, 1, NULL), 0);
    while (rig->opens)
        g_usleep(10000);
}
END_TEST

/* Makes touching the memory wait, until the descriptor is closed. */
static int hold_faults(void *memory)
{
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {
        {(uintptr_t)memory, RIG_BYTES}, UFFDIO_REGISTER_MODE_MISSING, 0};
    int faults = (int)syscall(SYS_userfaultfd, 0);
    ck_assert_int_ge(faults, 0);
    ck_assert_int_eq(ioctl(faults, UFFDIO_API, &api), 0);
    ck_assert_int_eq(ioctl(faults, UFFDIO_REGISTER, &range), 0);
    return faults;
}

static void *answer_in_thread(void *answer)
{
    return (void *)rig_ioctl(BH_KERNEL_ANSWER, answer);
}

START_TEST(an_answer_stuck_in_a_fault_leaves_a_killed_caller_alone)
{
    uint8_t before[RIG_BYTES];
    rig_start();
    memset(before, 0xaa, RIG_BYTES);
    memcpy(rig->bytes, before, RIG_BYTES);
    rig_call(0, O_RDONLY | O_DIRECT, rig_read);
    rig_plan(BH_KERNEL_ASK);
    void *slow = mmap(NULL, RIG_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct bh_kernel_answer answer = {
        .id = rig_wait(BH_KERNEL_READ).id, .result = RIG_BYTES, .data = (uintptr_t)slow};
    int faults = hold_faults(slow);
    GThread *thread = g_thread_new("answer", answer_in_thread, &answer);
    struct uffd_msg fault;
    ck_assert_int_eq(read(faults, &fault, sizeof(fault)), sizeof(fault));

    rig_kill(0);
    ck_assert_int_eq(umount(RIG_MOUNT), 0);
    close(faults);
    ck_assert_ptr_null(g_thread_join(thread));
    ck_assert_mem_eq(rig->bytes, before, RIG_BYTES);
}
END_TEST

START_TEST(unmounting_ends_an_abandoned_call_the_waits_and_fuse)
{
    struct bh_kernel_call call;
    rig_start();
    rig_call(0, O_RDONLY, rig_read);
    uint64_t id = rig_wait(BH_KERNEL_PLAN).id;
    rig_kill(0);
    pid_t waiter = start_ioctl(BH_KERNEL_WAIT, &call);
    rig_await_sleep(waiter, "bulkhead_calls_wait");

    ck_assert_int_eq(umount(RIG_MOUNT), 0);
    expect_status(waiter, W_EXITCODE(ENODEV, 0));
    rig_await_lower_end();
    RIG_EXPECT(BH_KERNEL_ABANDONED, BH_KERNEL_POLL, __u64, id);
    ck_assert_int_eq(rig_answer(id, -EIO, NULL), 0);
    RIG_EXPECT(0, BH_KERNEL_INVALIDATE, struct bh_kernel_invalidate, .ino = RIG_INO);
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_END, NULL), 0);
}
END_TEST

static void end_session(bool by_closing)
{
    ck_assert_int_eq(by_closing ? close(rig_device) : rig_ioctl(BH_KERNEL_END, NULL), 0);
}

START_TEST(the_end_of_a_session_fails_calls_given_queued_and_new)
{
    rig_start();
    rig_call(0, O_WRONLY, rig_write);
    rig_wait(BH_KERNEL_WRITE);
    rig_call(1, O_RDONLY, rig_read);
    rig_await_sleep(rig_caller(1), "bulkhead_call");
    end_session(_i);
    ck_assert_int_eq(rig_result(0), -ENOTCONN);
    ck_assert_int_eq(rig_result(1), -ENOTCONN);
    rig_call(0, O_RDONLY, rig_read);
    ck_assert_int_eq(rig_result(0), -ENOTCONN);
    ck_assert_int_eq(umount(RIG_MOUNT), 0);
    rig_await_lower_end();
}
END_TEST

/* Returns once the caller has stopped itself. */
static void await_stop(int caller)
{
    int status;
    ck_assert_int_eq(waitpid(rig_caller(caller), &status, WUNTRACED), rig_caller(caller));
    ck_assert(WIFSTOPPED(status));
}

static long load_twice(int file)
{
    volatile uint8_t *bytes = mmap(NULL, RIG_BYTES, PROT_READ, MAP_SHARED, file, 0);
    signal(SIGBUS, SIG_DFL);
    uint8_t first = bytes[0];
    raise(SIGSTOP);
    return first + bytes[0];
}

START_TEST(the_end_of_a_session_takes_mapped_pages_away)
{
    int status;
    rig_start();
    rig_call(0, O_RDONLY, load_twice);
    rig_plan(BH_KERNEL_HOLE);
    await_stop(0);
    end_session(_i);
    kill(rig_caller(0), SIGCONT);
    ck_assert_int_eq(waitpid(rig_caller(0), &status, 0), rig_caller(0));
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
}
END_TEST

static long store_and_sync(int file)
{
    uint8_t *bytes = mmap(NULL, RIG_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    bytes[0] = 1;
    raise(SIGSTOP);
    return msync(bytes, RIG_BYTES, MS_SYNC);
}

START_TEST(a_daemon_can_be_killed_while_it_waits_for_its_own_write_back)
{
    rig_start();
    rig_call(0, O_RDWR, store_and_sync);
    rig_plan(BH_KERNEL_HOLE);
    await_stop(0);
    pid_t daemon =
        start_ioctl(BH_KERNEL_INVALIDATE, &(struct bh_kernel_invalidate){.ino = RIG_INO});
    ck_assert_uint_eq(rig_wait(BH_KERNEL_WRITE).flags, BH_KERNEL_WRITE_BACK);
    close(rig_device);
    kill(daemon, SIGKILL);
    expect_status(daemon, SIGKILL);

    kill(rig_caller(0), SIGCONT);
    ck_assert_int_lt(rig_result(0), 0);
    ck_assert_int_eq(umount(RIG_MOUNT), 0);
    rig_await_lower_end();
}
END_TEST

START_TEST(a_write_back_overtakes_other_calls)
{
    uint8_t byte = 0;
    rig_start();
    rig_call(0, O_RDWR, store_and_sync);
    uint64_t id = rig_wait(BH_KERNEL_PLAN).id;
    rig_call(1, O_RDONLY, rig_read);
    rig_await_sleep(rig_caller(1), "bulkhead_call");
    rig_answer_plan(id, BH_KERNEL_HOLE);
    await_stop(0);
    kill(rig_caller(0), SIGCONT);
    rig_await_sleep(rig_caller(0), "bulkhead_call");

    id = rig_wait(BH_KERNEL_WRITE).id;
    RIG_EXPECT(0, BH_KERNEL_TAKE, struct bh_kernel_copy, .call = id, .data = (uintptr_t)&byte,
               .length = 1);
    ck_assert_uint_eq(byte, 1);
    ck_assert_int_eq(rig_answer(id, BH_UNIT_BYTES, NULL), 0);
    ck_assert_int_eq(rig_result(0), 0);
    ck_assert_int_eq(rig_answer(rig_wait(BH_KERNEL_PLAN).id, -EIO, NULL), 0);
    ck_assert_int_eq(rig_result(1), -EIO);
}
END_TEST

void rig_add_ending_tests(TCase *tests)
{
    tcase_add_test(tests, a_caller_outwaits_signals_until_it_is_killed);
    tcase_add_test(tests, an_answer_stuck_in_a_fault_leaves_a_killed_caller_alone);
    tcase_add_test(tests, unmounting_ends_an_abandoned_call_the_waits_and_fuse);
    tcase_add_loop_test(tests, the_end_of_a_session_fails_calls_given_queued_and_new, 0, 2);
    tcase_add_loop_test(tests, the_end_of_a_session_takes_mapped_pages_away, 0, 2);
    tcase_add_test(tests, a_daemon_can_be_killed_while_it_waits_for_its_own_write_back);
    tcase_add_test(tests, a_write_back_overtakes_other_calls);
}
