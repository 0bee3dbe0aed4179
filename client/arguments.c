#include "client/arguments.h"

#include <string.h>

int bh_arguments_parse(char **argv, struct bh_arguments *arguments, struct bh_error *error)
{
    *arguments = (struct bh_arguments){.argv = argv, .ready_fd = -1};
    const GOptionEntry entries[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &arguments->config,
         "The config file (default: $BULKHEAD_CONFIG)", "FILE"},
        {"key-file", 0, 0, G_OPTION_ARG_FILENAME, &arguments->key_file,
         "Use this key, not the one that the volume names", "FILE"},
        {"read-only", 0, 0, G_OPTION_ARG_NONE, &arguments->read_only, "Allow no changes", NULL},
        {"subdirectory", 0, 0, G_OPTION_ARG_FILENAME, &arguments->subdirectory,
         "Mount only this directory of the volume", "PATH"},
        {"commit-on-close", 0, 0, G_OPTION_ARG_NONE, &arguments->commit_on_close,
         "Make close work like fsync", NULL},
        {"kernel", 0, 0, G_OPTION_ARG_NONE, &arguments->kernel, "Let bulkhead.ko carry file data",
         NULL},
        {"metrics", 0, 0, G_OPTION_ARG_FILENAME, &arguments->metrics,
         "Serve /metrics here, on the first free port of HOST:FIRST-LAST, or not with 'off'",
         "HOST:PORT"},
        {"state-directory", 0, 0, G_OPTION_ARG_FILENAME, &arguments->state_directory,
         "Keep an identity here, to take over at once after a crash", "DIR"},
        {"take-over", 0, 0, G_OPTION_ARG_NONE, &arguments->take_over,
         "If the volume is mounted there already, relieve its client", NULL},
        {"pid-file", 0, 0, G_OPTION_ARG_FILENAME, &arguments->pid_file,
         "Keep the pid of the daemon that serves the mount here", "FILE"},
        {"supervised", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &arguments->supervised, "",
         NULL},
        {"ready-fd", 0, 0, G_OPTION_ARG_INT, &arguments->ready_fd,
         "Write 'ready', or why not, to this descriptor", "N"},
        {"version", 0, 0, G_OPTION_ARG_NONE, &arguments->version, "Print the version", NULL},
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &arguments->words, NULL,
         "TENANT/VOLUME[@SNAPSHOT] PATH"},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, "Mounts a Bulkhead volume, and serves it until umount.");
    g_option_context_add_main_entries(context, entries, NULL);
    g_autoptr(GError) problem = NULL;
    g_auto(GStrv) rest = g_strdupv(argv);
    if (!g_option_context_parse_strv(context, &rest, &problem))
        return bh_fail(error, -EINVAL, "%s: see --help", problem->message);
    if (!arguments->version && (!arguments->words || g_strv_length(arguments->words) != 2 ||
                                !strchr(arguments->words[0], '/')))
        return bh_fail(error, -EINVAL, "give TENANT/VOLUME and a directory: see --help");
    if (arguments->take_over && (arguments->kernel || arguments->state_directory))
        return bh_fail(error, -EINVAL, "--take-over does not go with %s: leave one out",
                       arguments->kernel ? "--kernel" : "--state-directory");
    return 0;
}

void bh_arguments_clear(struct bh_arguments *arguments)
{
    g_free(arguments->config);
    g_free(arguments->state_directory);
    g_free(arguments->key_file);
    g_free(arguments->subdirectory);
    g_free(arguments->metrics);
    g_free(arguments->pid_file);
    g_strfreev(arguments->words);
}
