#include "tests/unit/mds/support_scratch.h"

#include "mds/store/files.h"

#include <signal.h>
#include <sys/resource.h>

static char *root;
static GPtrArray *paths;

void scratch_fail(const char *condition, const char *file, int line)
{
    ck_abort_msg("%s:%d: %s does not hold", file, line, condition);
    abort();
}

void scratch_setup(void)
{
    root = g_dir_make_tmp("bulkhead-family-XXXXXX", NULL);
    ck_assert_ptr_nonnull(root);
    paths = g_ptr_array_new_with_free_func(g_free);
}

void scratch_teardown(void)
{
    ck_assert_int_eq(bh_files_remove_tree(root), 0);
    g_clear_pointer(&paths, g_ptr_array_unref);
    g_free(root);
}

const char *scratch_path(const char *name)
{
    char *path = g_build_filename(root, name, NULL);
    g_ptr_array_add(paths, path);
    return path;
}

void scratch_copy(const char *from, const char *to)
{
    const char *command[] = {"cp", "-a", from, to, NULL};
    int status = -1;
    ck_assert(g_spawn_sync(NULL, (char **)command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL,
                           NULL, &status, NULL));
    ck_assert_int_eq(status, 0);
}

void scratch_refuse_writes(gboolean refuse)
{
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = refuse ? 4096 : limit.rlim_max;
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}
