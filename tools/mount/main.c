/* mount.bulkhead: what mount(8) runs for the type. It becomes `bulkhead mount --kernel`. */
#include "tools/cli/launch.h"

#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USAGE "mount -t bulkhead TENANT/VOLUME[@NAME] PATH [-o OPTION,...]"
#define OPTIONS                                                                                    \
    "ro, config=FILE, subdirectory=PATH, key-file=FILE, passphrase-file=FILE, commit-on-close, "   \
    "metrics=HOST:PORT"

static const char *const valued[] = {"config",          "subdirectory", "key-file",
                                     "passphrase-file", "metrics",      NULL};
/* How every mount is, or meant for mount(8) and systemd. */
static const char *const idle[] = {"",     "rw",     "defaults", "nosuid", "nodev",   "noatime",
                                   "auto", "noauto", "nofail",   "nouser", "_netdev", NULL};

struct arguments {
    GPtrArray *words; /* for the CLI */
    bool sloppy;      /* unknown options are ignored */
    bool fake;
    bool help;
};

static int add_option(struct arguments *arguments, const char *option, struct bh_error *error)
{
    size_t length = strcspn(option, "=");
    g_autofree char *name = g_strndup(option, length);
    if (g_str_equal(option, "ro")) {
        g_ptr_array_add(arguments->words, g_strdup("--read-only"));
    } else if (g_str_equal(option, "commit-on-close")) {
        g_ptr_array_add(arguments->words, g_strdup("--commit-on-close"));
    } else if (g_strv_contains(valued, name)) {
        if (!option[length] || !option[length + 1])
            return bh_fail(error, -EINVAL, "the option %s needs a value: write %s=%s", name, name,
                           g_str_equal(name, "metrics") ? "HOST:PORT" : "PATH");
        g_ptr_array_add(arguments->words, g_strconcat("--", option, NULL));
    } else if (!arguments->sloppy && !g_strv_contains(idle, option) &&
               !g_str_has_prefix(option, "x-")) {
        return bh_fail(error, -EINVAL, "there is no option %s: choose from " OPTIONS, option);
    }
    return 0;
}

static int parse(int argc, char **argv, struct arguments *arguments, struct bh_error *error)
{
    g_autoptr(GString) list = g_string_new(NULL);
    opterr = 0;
    for (int letter; (letter = getopt(argc, argv, "sfnvho:t:")) != -1;) {
        if (letter == '?' && g_strv_contains((const char *const *)argv, "--help"))
            letter = 'h';
        if (letter == '?')
            return bh_fail(error, -EINVAL, "-%c is unknown or lacks its value: run " USAGE, optopt);
        if (letter == 'o')
            g_string_append_printf(list, ",%s", optarg);
        arguments->sloppy |= letter == 's';
        arguments->fake |= letter == 'f';
        arguments->help |= letter == 'h';
        if (arguments->help)
            return 0;
    }
    if (argc - optind != 2)
        return bh_fail(error, -EINVAL, "give a volume and a directory: run " USAGE);
    g_auto(GStrv) options = g_strsplit(list->str, ",", -1);
    int rc = 0;
    for (char **option = options; rc == 0 && *option; option++)
        rc = add_option(arguments, *option, error);
    g_ptr_array_add(arguments->words, g_strdup(argv[optind]));
    g_ptr_array_add(arguments->words, g_canonicalize_filename(argv[optind + 1], NULL));
    return rc;
}

static int become_cli(GPtrArray *words, struct bh_error *error)
{
    g_autofree char *program = NULL;
    int rc = bh_launch_find("bulkhead", &program, error);
    if (rc < 0)
        return rc;
    g_ptr_array_add(words, NULL);
    execv(program, (char **)words->pdata);
    return bh_fail(error, -EIO, "cannot run %s: %m; install it again", program);
}

int main(int argc, char **argv)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(words, g_strdup("bulkhead"));
    g_ptr_array_add(words, g_strdup("mount"));
    g_ptr_array_add(words, g_strdup("--kernel"));
    struct arguments arguments = {.words = words};
    struct bh_error error;
    int rc = parse(argc, argv, &arguments, &error);
    if (rc == 0 && arguments.help)
        puts("Usage: " USAGE "\nOptions: " OPTIONS);
    else if (rc == 0 && !arguments.fake)
        rc = become_cli(words, &error);
    if (rc < 0)
        fprintf(stderr, "mount.bulkhead: %s\n", error.text);
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
