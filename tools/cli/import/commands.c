#include "tools/cli/import/commands.h"

#include "tools/cli/command_table.h"
#include "tools/cli/spelling.h"

#include <limits.h>
#include <sys/xattr.h>

#define DEFAULT_THREADS 8
#define MAX_THREADS 128

int bh_threads_option(const struct bh_call *call, uint32_t *threads, struct bh_error *error)
{
    const char *text = call->option[BH_OPTION_THREADS];
    uint64_t number = DEFAULT_THREADS;
    int rc = text ? bh_spelling_number("--threads", text, 1, MAX_THREADS, &number, error) : 0;
    *threads = (uint32_t)number;
    return rc;
}

int bh_ask_mount(int fd, const char *name, uint64_t *numbers, size_t count)
{
    char text[256] = "";
    if (fgetxattr(fd, name, text, sizeof text - 1) < 0)
        return errno == ENODATA ? -EOPNOTSUPP : -errno;
    char *rest = text;
    for (size_t i = 0; i < count; i++)
        numbers[i] = g_ascii_strtoull(rest, &rest, 10);
    return 0;
}

const struct bh_command bh_import_commands[] = {
    {"import", NULL, "SOURCE DESTINATION", 2, 2, 0,
     WITH(VERIFY) | WITH(REPLACE) | WITH(THREADS) | REPORTS, bh_run_import,
     "Copy a file, or what a directory holds, into a mount; run it again to resume"},
    {"warm", NULL, "[PATH...]", 0, UINT_MAX, 0,
     WITH(FILES_FROM) | BH_OPTION_BIT(NULL) | WITH(METADATA_ONLY) | WITH(THREADS) | REPORTS,
     bh_run_warm, "Fetch files and directories of a mount into this host's memory, before a job"},
    {0},
};
