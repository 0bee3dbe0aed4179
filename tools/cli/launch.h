/* Starting the daemons that lie beside this program. */
#pragma once

#include "common/error.h"

#include <sys/types.h>

struct bh_launch {
    pid_t pid;
    int ready_fd;
    char *log_path;
};

/* The path of one of Bulkhead's programs, for g_free; fails unless it can be run. */
int bh_launch_find(const char *program, char **path, struct bh_error *error);

/*
 * Runs argv[0] with --ready-fd: in its own session, in /, with its output appended to the log and
 * no other descriptor of ours. After a success, call bh_launch_finish.
 */
int bh_launch_start(const char *const *argv, const char *log_path, struct bh_launch *launch,
                    struct bh_error *error);

/* Waits until the daemon is ready, or has given its reason and exited. */
int bh_launch_finish(struct bh_launch *launch, struct bh_error *error);
/* Waits for the exit of one that has said "ready" as its last word. */
void bh_launch_reap(pid_t pid);

/* As bh_launch_start, for a program that knows no --ready-fd. There is nothing to finish. */
int bh_launch_foreign(char *const *argv, const char *log_path, pid_t *pid, struct bh_error *error);
