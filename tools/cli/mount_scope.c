#include "tools/cli/mount_scope.h"

#include "tools/cli/launch.h"

#include <unistd.h>

#define NO_SCOPE "BULKHEAD_NO_SCOPE"

/*
 * Units stop in the reverse of this order. Network mounts, and so their users, come after
 * remote-fs-pre.target, which orders nothing unless some unit wants it.
 */
static const char *const settings[] = {
    "--description=Bulkhead mount",
    "--property=After=network.target network-online.target",
    "--property=After=bulkhead-mds.service bulkhead-server.service",
    "--property=Before=remote-fs-pre.target",
    "--property=Wants=remote-fs-pre.target",
    "--property=TimeoutStopSec=5min",
    /* The supervisor replaces a daemon that the kernel kills for memory. */
    "--property=OOMPolicy=continue",
    NULL,
};

bool bh_mount_scope_is_wanted(const struct bh_call *call)
{
    return call->command && call->command->run == bh_run_mount && !call->option[BH_OPTION_HELP] &&
           !call->option[BH_OPTION_FOREGROUND] && !g_getenv(NO_SCOPE) && geteuid() == 0 &&
           access("/run/systemd/system", F_OK) == 0;
}

int bh_mount_scope_enter(char *const *argv, struct bh_error *error)
{
    g_autofree char *self = NULL;
    int rc = bh_launch_find("bulkhead", &self, error);
    if (rc < 0)
        return rc;
    g_autofree char *unit = g_strdup_printf("--unit=bulkhead-mount-%08x", g_random_int());
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "systemd-run", "--scope", "--quiet", "--collect", unit, NULL);
    g_strv_builder_addv(builder, (const char **)settings);
    g_strv_builder_add_many(builder, "--", self, NULL);
    g_strv_builder_addv(builder, (const char **)argv + 1);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    g_setenv(NO_SCOPE, "1", true);
    execvp(words[0], words);
    return bh_fail(error, -EIO,
                   "cannot run systemd-run: %m; put it on PATH, or set " NO_SCOPE "=1");
}
