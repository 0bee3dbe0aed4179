#include "tests/kmod/rig.h"

#include <fcntl.h>
#include <glib.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOWER_MOUNT "/tmp/lower"

struct rig_memory *rig;
int rig_device;
static int lower_root;
static pid_t lower_server;
static pid_t callers[RIG_CALLERS];

long rig_ioctl(unsigned long command, const void *argument)
{
    long result = ioctl(rig_device, command, argument);
    return result < 0 ? -errno : result;
}

void rig_prepare(void)
{
    /* So that a test's mounts end with its processes. */
    ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert(mkdir(LOWER_MOUNT, 0755) == 0 || errno == EEXIST);
    ck_assert(mkdir(RIG_MOUNT, 0755) == 0 || errno == EEXIST);
    rig = mmap(NULL, sizeof(*rig), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(rig, MAP_FAILED);
    lower_server = rig_serve_lower(LOWER_MOUNT);
    lower_root = open(LOWER_MOUNT, O_PATH);
    ck_assert_int_ge(lower_root, 0);
    rig_device = open("/dev/" BH_KERNEL_DEVICE, O_RDWR);
    ck_assert_msg(rig_device >= 0, "run this by tests/vm/with-module: %s", strerror(errno));
}

int rig_mount(int device)
{
    char options[64];
    snprintf(options, sizeof(options), "device=%d,lower=%d", device, lower_root);
    return mount("fake", RIG_MOUNT, "bulkhead", 0, options) ? -errno : 0;
}

void rig_start(void)
{
    rig_prepare();
    RIG_EXPECT(0, BH_KERNEL_HELLO, struct bh_kernel_hello, .daemon_version = BH_KERNEL_VERSION);
    ck_assert_int_eq(rig_mount(rig_device), 0);
    close(lower_root);
    ck_assert_int_eq(umount2(LOWER_MOUNT, MNT_DETACH), 0);
}

static int reap(pid_t process)
{
    int status;
    ck_assert_int_eq(waitpid(process, &status, 0), process);
    return status;
}

void rig_await_lower_end(void)
{
    ck_assert_int_eq(reap(lower_server), 0);
}

static void ignore_signal(G_GNUC_UNUSED int number)
{
}

void rig_call(int caller, int open_flags, long (*act)(int file))
{
    callers[caller] = fork();
    ck_assert_int_ge(callers[caller], 0);
    if (callers[caller])
        return;
    close(rig_device);
    signal(SIGUSR1, ignore_signal);
    int file = open(RIG_FILE, open_flags);
    if (file < 0)
        _exit(EXIT_FAILURE);
    long result = act(file);
    rig->results[caller] = result < 0 ? -errno : result;
    _exit(EXIT_SUCCESS);
}

pid_t rig_caller(int caller)
{
    return callers[caller];
}

long rig_result(int caller)
{
    ck_assert_int_eq(reap(callers[caller]), 0);
    return rig->results[caller];
}

void rig_kill(int caller)
{
    ck_assert_int_eq(kill(callers[caller], SIGKILL), 0);
    ck_assert_int_eq(reap(callers[caller]), SIGKILL);
}

long rig_read(int file)
{
    return pread(file, rig->bytes, RIG_BYTES, 0);
}

long rig_write(int file)
{
    return write(file, rig->bytes, RIG_BYTES);
}

static bool has_word(pid_t process, const char *file, const char *word)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", process, file);
    g_autofree char *text = NULL;
    ck_assert(g_file_get_contents(path, &text, NULL, NULL));
    return strstr(text, word);
}

void rig_await_sleep(pid_t process, const char *function)
{
    while (!has_word(process, "stack", function))
        g_usleep(10000);
}

struct bh_kernel_call rig_wait(enum bh_kernel_op op)
{
    struct bh_kernel_call call = {0};
    ck_assert_int_eq(rig_ioctl(BH_KERNEL_WAIT, &call), 0);
    ck_assert_uint_eq(call.op, op);
    ck_assert_uint_eq(call.ticket, RIG_TICKET);
    return call;
}

long rig_answer(uint64_t id, int64_t result, const void *data)
{
    struct bh_kernel_answer answer = {.id = id, .result = result, .data = (uintptr_t)data};
    return rig_ioctl(BH_KERNEL_ANSWER, &answer);
}

void rig_answer_plan(uint64_t id, enum bh_kernel_piece_kind kind)
{
    size_t bytes = sizeof(struct bh_kernel_plan) + sizeof(struct bh_kernel_piece);
    g_autofree struct bh_kernel_plan *plan = g_malloc0(bytes);
    plan->size = RIG_BYTES;
    plan->valid_ms = UINT32_MAX;
    plan->flags = BH_KERNEL_EXCLUSIVE;
    plan->count = 1;
    plan->pieces[0] = (struct bh_kernel_piece){.length = RIG_BYTES, .kind = kind};
    ck_assert_int_eq(rig_answer(id, bytes, plan), 0);
}

void rig_plan(enum bh_kernel_piece_kind kind)
{
    rig_answer_plan(rig_wait(BH_KERNEL_PLAN).id, kind);
}

long rig_counter(const char *name)
{
    g_autofree char *label = g_strdup_printf("\t%s ", name);
    g_autofree char *text = NULL;
    ck_assert(g_file_get_contents("/proc/self/mountstats", &text, NULL, NULL));
    const char *line = strstr(text, label);
    ck_assert_ptr_nonnull(line);
    return strtol(line + strlen(label), NULL, 10);
}

void bh_unit_tests(TCase *tests)
{
    rig_add_argument_tests(tests);
    rig_add_ending_tests(tests);
}
