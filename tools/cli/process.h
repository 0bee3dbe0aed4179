/* This user's running daemons, as /proc shows them. A handle stays true when a pid is reused. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct bh_process {
    pid_t pid;
    int pidfd;
    bool stopped; /* by a signal, when it was opened */
    GStrv argv;
    char *log_path; /* where its standard error goes; may be NULL */
};

/* NULL unless `pid` is alive and runs `program`. One that is dying is first waited for. */
struct bh_process *bh_process_open(pid_t pid, const char *program);
void bh_process_free(struct bh_process *process);

typedef struct bh_process bh_process_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bh_process_t, bh_process_free)

/* Every process that runs `program`. The array owns them. */
GPtrArray *bh_process_list(const char *program);

/* The word after `option` on its command line, or NULL. */
const char *bh_process_option(const struct bh_process *process, const char *option);

void bh_process_signal(const struct bh_process *process, int number);

/* Whether all of its threads have exited by the end of the wait. */
bool bh_process_await_exit(const struct bh_process *process, int timeout_ms);

/* The error that its log ends with, for g_free, or NULL. Only a parent sees an exit status. */
char *bh_process_last_error(const struct bh_process *process);
