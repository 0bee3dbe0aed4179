/*
 * A test is the daemon: it has the device, and makes each ioctl by hand. Other processes serve a
 * FUSE mount with one file, and use the module's mount on top of it.
 */
#pragma once

#include "proto/kernel.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define RIG_MOUNT "/tmp/upper"
#define RIG_FILE RIG_MOUNT "/file"
#define RIG_INO 2
#define RIG_TICKET 77
#define RIG_BYTES (4 * BH_UNIT_BYTES) /* of the file */
#define RIG_BAD_POINTER 8
#define RIG_CALLERS 2

/* Shared by all of a test's processes. */
struct rig_memory {
    uint8_t bytes[RIG_BYTES]; /* that callers read and write */
    long results[RIG_CALLERS];
    atomic_int opens; /* of the lower file, less its releases */
};

extern struct rig_memory *rig;
extern int rig_device;

/* The result, or a negative errno. */
long rig_ioctl(unsigned long command, const void *argument);
#define RIG_EXPECT(expected, command, type, ...)                                                   \
    ck_assert_int_eq(rig_ioctl(command, &(type){__VA_ARGS__}), expected)

/* Opens the device, and mounts FUSE. */
void rig_prepare(void);
int rig_mount(int device);
/* Both, with HELLO between. */
void rig_start(void);
/* Returns the server, which ends with the mount. */
pid_t rig_serve_lower(const char *path);
void rig_await_lower_end(void);

/* Runs `act` on the open file, in a process that does not have the device. */
void rig_call(int caller, int open_flags, long (*act)(int file));
pid_t rig_caller(int caller);
/* What `act` returned, or its negative errno. */
long rig_result(int caller);
void rig_kill(int caller);
long rig_read(int file);
long rig_write(int file);
/* Until the process sleeps below a kernel function whose name has this in it. */
void rig_await_sleep(pid_t process, const char *function);

struct bh_kernel_call rig_wait(enum bh_kernel_op op);
long rig_answer(uint64_t id, int64_t result, const void *data);
/* Says that the whole file is one piece of that kind. */
void rig_answer_plan(uint64_t id, enum bh_kernel_piece_kind kind);
/* Waits for a PLAN, and does that. */
void rig_plan(enum bh_kernel_piece_kind kind);
long rig_counter(const char *name);

void rig_add_argument_tests(TCase *tests);
void rig_add_ending_tests(TCase *tests);
