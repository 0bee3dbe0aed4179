/* `bulkhead client upgrade`: has this host's mounts change to the installed client. */
#include "client/link.h"
#include "client/mount_point.h"
#include "tools/cli/admin.h"
#include "tools/cli/command.h"
#include "tools/cli/mount.h"
#include "tools/cli/report.h"

#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define ANSWER_MS (BH_LINK_PREPARE_MS + 2 * BH_LINK_RETIRE_MS)
#define USERS_DIRECTORIES "/run/user/*/bulkhead"

static const struct bh_column columns[] = {
    {"mount_point", "MOUNT"}, {"release", "RELEASE"}, {"pid", "PID"}, {0}};

/* Root reaches the mounts of the users who are logged in too. */
static GPtrArray *list_sockets(void)
{
    GPtrArray *sockets = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *directory = bh_link_directory();
    g_autoptr(GDir) own = g_dir_open(directory, 0, NULL);
    for (const char *name; own && (name = g_dir_read_name(own));)
        if (g_str_has_prefix(name, "mount-"))
            g_ptr_array_add(sockets, g_build_filename(directory, name, NULL));
    glob_t others;
    if (geteuid() == 0 && !g_getenv("BULKHEAD_RUN_DIRECTORY") &&
        glob(USERS_DIRECTORIES "/mount-*", 0, NULL, &others) == 0) {
        for (size_t i = 0; i < others.gl_pathc; i++)
            g_ptr_array_add(sockets, g_strdup(others.gl_pathv[i]));
        globfree(&others);
    }
    return sockets;
}

static int reach(const GPtrArray *sockets, const char *given, struct bh_error *error)
{
    g_autofree char *path = bh_mount_resolve(given);
    if (!bh_mount_is_listed(path))
        return bh_fail(error, -ENOENT, "no volume is mounted at %s: name a mount point", given);
    g_autofree char *ending = bh_link_path("", bh_mount_device_at(path));
    for (size_t i = 0; i < sockets->len; i++) {
        int fd =
            g_str_has_suffix(sockets->pdata[i], ending) ? bh_link_connect(sockets->pdata[i]) : -1;
        if (fd >= 0)
            return fd;
    }
    g_autofree char *directory = bh_link_directory();
    return bh_fail(error, -ENOENT,
                   "%s has no supervisor that listens in %s: run as the user who mounted it, or "
                   "mount it again",
                   given, directory);
}

/* Takes `link_fd`. */
static int upgrade(int link_fd, json_t *done, struct bh_error *error)
{
    struct bh_letter letter;
    bh_link_say(link_fd, BH_LINK_UPGRADE, 0, "");
    bool answered = poll(&(struct pollfd){.fd = link_fd, .events = POLLIN}, 1, ANSWER_MS) > 0 &&
                    bh_link_receive(link_fd, &letter) == 0;
    close(link_fd);
    if (!answered)
        return bh_fail(error, -ETIMEDOUT, "a mount's supervisor did not answer: see its log");
    bh_letter_close(&letter);
    g_autofree char *text = g_utf8_make_valid(letter.says.text, -1);
    g_auto(GStrv) words = g_strsplit(text, " ", 3);
    if (letter.kind != BH_LINK_SERVING || g_strv_length(words) != 3)
        return bh_fail(error, -EIO, "%s", letter.says.text);
    json_array_append_new(done,
                          json_pack("{ss ss sI}", "mount_point", words[2], "release", words[0],
                                    "pid", (json_int_t)g_ascii_strtoll(words[1], NULL, 10)));
    return 0;
}

int bh_run_client_upgrade(const struct bh_call *call, struct bh_error *error)
{
    bool all = call->option[BH_OPTION_ALL];
    if (all == (bh_call_argument(call, 0) != NULL))
        return bh_fail(error, -EINVAL, "give either mount points or --all");
    g_autoptr(GPtrArray) sockets = list_sockets();
    g_autoptr(json_t) done = json_array();
    int rc = 0;
    for (unsigned i = 0; all ? i < sockets->len : bh_call_argument(call, i) != NULL; i++) {
        struct bh_error reason;
        int fd = all ? bh_link_connect(sockets->pdata[i])
                     : reach(sockets, bh_call_argument(call, i), &reason);
        if (all && fd < 0)
            continue; /* left by a supervisor that was killed */
        int result = fd < 0 ? fd : upgrade(fd, done, &reason);
        if (result < 0 && rc < 0)
            bh_report_warning("%s", error->text);
        if (result < 0)
            rc = bh_fail(error, result, "%s", reason.text);
    }
    if (rc == 0 || json_array_size(done))
        bh_report_list(call, done, columns);
    return rc;
}
