/*
 * bulkhead-client: mounts one volume through FUSE, with or without bulkhead.ko on top. It starts as
 * the mount's supervisor, which runs it again as the daemon.
 */
#include "client/daemon.h"
#include "client/supervisor/supervisor.h"
#include "common/daemon.h"

#include <stdio.h>

int main(G_GNUC_UNUSED int argc, char **argv)
{
    bh_daemon_init();
    struct bh_arguments arguments;
    struct bh_error error;
    int status = EXIT_SUCCESS;
    if (bh_arguments_parse(argv, &arguments, &error) < 0)
        status = bh_daemon_failed(arguments.ready_fd, &error);
    else if (arguments.version)
        puts("bulkhead-client " BH_VERSION);
    else
        status = arguments.supervised ? bh_daemon_run(&arguments) : bh_supervisor_run(&arguments);
    bh_arguments_clear(&arguments);
    return status;
}
