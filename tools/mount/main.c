/* mount.bulkhead: what mount(8) runs for the type. It becomes `bulkhead mount`. */
#include "tools/cli/launch.h"

#include <errno.h>
#include <getopt.h>
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USAGE "mount -t bulkhead TENANT/VOLUME[@NAME] PATH [-o OPTION,...]"

/* Each stands for the CLI's option of the same name, but for `ro`. */
static const struct {
    const char *name;
    const char *value; /* NULL if it takes none */
    const char *help;
} known[] = {
    {"ro", NULL, "refuse every change"},
    {"config", "FILE", "the realm to use (default /etc/bulkhead/config)"},
    {"subdirectory", "PATH", "mount only this directory"},
    {"key-file", "FILE", "use this key file, not the one that the volume names"},
    {"passphrase-file", "FILE", "holds the key file's passphrase"},
    {"commit-on-close", NULL, "make close as durable as fsync"},
    {"guard", NULL, "make the bare mount point unwritable"},
    {"kernel", NULL, "let the module bulkhead.ko carry file data"},
    {"metrics", "HOST:PORT",
     "serve /metrics here; HOST:FIRST-LAST for the first free port, or off"},
};

/* How every mount is, or meant for mount(8) and systemd. */
static const char *const idle[] = {"",     "rw",     "defaults", "nosuid", "nodev",   "noatime",
                                   "auto", "noauto", "nofail",   "nouser", "_netdev", NULL};

struct arguments {
    GPtrArray *words; /* for the CLI */
    bool sloppy;      /* unknown options are ignored */
    bool fake;
    bool verbose;
    bool help;
    bool version;
};

static void print_help(void)
{
    puts("Usage: " USAGE "\n\nOptions:");
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        g_autofree char *option = g_strjoin("=", known[i].name, known[i].value, NULL);
        printf("  %-22s %s\n", option, known[i].help);
    }
}

static int add_option(struct arguments *arguments, const char *option, struct bh_error *error)
{
    size_t length = strcspn(option, "=");
    g_autofree char *name = g_strndup(option, length);
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        if (!g_str_equal(name, known[i].name))
            continue;
        if (known[i].value && (!option[length] || !option[length + 1]))
            return bh_fail(error, -EINVAL, "the option %s needs a value: write %s=%s", name, name,
                           known[i].value);
        if (!known[i].value && option[length])
            return bh_fail(error, -EINVAL, "the option %s takes no value: leave that out", name);
        g_ptr_array_add(arguments->words,
                        g_strconcat("--", g_str_equal(name, "ro") ? "read-only" : option, NULL));
        return 0;
    }
    if (g_str_equal(option, "remount"))
        return bh_fail(error, -EINVAL, "a mount's options cannot change: unmount, and mount again");
    if (arguments->sloppy || g_strv_contains(idle, option) ||
        g_ascii_strncasecmp(option, "x-", 2) == 0)
        return 0;
    return bh_fail(error, -EINVAL, "there is no option %s: 'man mount.bulkhead' lists them",
                   option);
}

/* mount(8) makes TENANT/VOLUME absolute if the working directory has such a path. */
static char *volume_of(const char *source)
{
    g_autofree char *here = getcwd(NULL, 0);
    if (here && g_str_has_prefix(source, here))
        source += strlen(here) + (source[strlen(here)] == '/');
    return g_strdup(source);
}

static int parse(int argc, char **argv, struct arguments *arguments, struct bh_error *error)
{
    static const struct option words[] = {
        {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}};
    g_autoptr(GString) list = g_string_new(NULL);
    opterr = 0;
    for (int letter; (letter = getopt_long(argc, argv, "sfnvhVo:t:", words, NULL)) != -1;) {
        if (letter == '?')
            return bh_fail(error, -EINVAL, "%s is unknown or lacks its value: run " USAGE,
                           optopt ? (char[]){'-', (char)optopt, '\0'} : argv[optind - 1]);
        if (letter == 'o')
            g_string_append_printf(list, ",%s", optarg);
        arguments->sloppy |= letter == 's';
        arguments->fake |= letter == 'f';
        arguments->verbose |= letter == 'v';
        arguments->help |= letter == 'h';
        arguments->version |= letter == 'V';
        if (arguments->help || arguments->version)
            return 0;
    }
    if (argc - optind != 2)
        return bh_fail(error, -EINVAL, "give a volume and a directory: run " USAGE);
    g_auto(GStrv) options = g_strsplit(list->str, ",", -1);
    int rc = 0;
    for (char **option = options; rc == 0 && *option; option++)
        rc = add_option(arguments, *option, error);
    g_ptr_array_add(arguments->words, g_strdup("--"));
    g_ptr_array_add(arguments->words, volume_of(argv[optind]));
    g_ptr_array_add(arguments->words, g_canonicalize_filename(argv[optind + 1], NULL));
    return rc;
}

static int become_cli(const struct arguments *arguments, struct bh_error *error)
{
    g_autofree char *program = NULL;
    int rc = bh_launch_find("bulkhead", &program, error);
    if (rc < 0)
        return rc;
    /* mount(8) is silent when all is well. */
    if (!arguments->verbose && !freopen("/dev/null", "w", stdout))
        return bh_fail(error, -EIO, "cannot open /dev/null: %m; mount /dev");
    g_ptr_array_add(arguments->words, NULL);
    execv(program, (char **)arguments->words->pdata);
    return bh_fail(error, -EIO, "cannot run %s: %m; install it again", program);
}

int main(int argc, char **argv)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(words, g_strdup("bulkhead"));
    g_ptr_array_add(words, g_strdup("mount"));
    struct arguments arguments = {.words = words};
    struct bh_error error;
    int rc = parse(argc, argv, &arguments, &error);
    if (rc == 0 && arguments.help)
        print_help();
    else if (rc == 0 && arguments.version)
        puts("mount.bulkhead " BH_VERSION);
    else if (rc == 0 && !arguments.fake)
        rc = become_cli(&arguments, &error);
    if (rc < 0)
        fprintf(stderr, "mount.bulkhead: %s\n", error.text);
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
