#include "common/daemon.h"
#include "tools/cli/command.h"
#include "tools/cli/complete.h"
#include "tools/cli/mount_scope.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc > 2 && g_str_equal(argv[1], "__complete")) {
        bh_complete(argv + 2, argc - 2);
        return EXIT_SUCCESS;
    }
    bh_daemon_init();
    signal(SIGCHLD, SIG_DFL); /* if the caller ignored it, no child could be waited for */

    struct bh_error error = {{0}};
    struct bh_call call;
    int rc = bh_call_parse(argc, argv, &call, &error);
    if (rc == 0 && bh_mount_scope_is_wanted(&call))
        rc = bh_mount_scope_enter(argv, &error);
    if (rc == 0)
        rc = bh_command_run(&call, &error);
    bh_call_clear(&call);

    if (fflush(stdout) != 0 && errno != EPIPE && rc == 0)
        rc = bh_fail(&error, -EIO, "cannot write the output: %m; send it somewhere else");
    if (rc < 0)
        fprintf(stderr, "bulkhead: %s\n", error.text);
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
