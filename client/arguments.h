/* bulkhead-client's command line, which a supervisor passes on to its daemons. */
#pragma once

#include "common/error.h"

#include <glib.h>

struct bh_arguments {
    GStrv argv; /* as it was given */
    char *config;
    char *state_directory;
    char *key_file;
    char *subdirectory;
    char *metrics;
    char *pid_file;
    gboolean read_only;
    gboolean commit_on_close;
    gboolean kernel;
    gboolean take_over;
    gboolean supervised;
    gboolean version;
    int ready_fd;
    char **words; /* the volume and the path */
};

int bh_arguments_parse(char **argv, struct bh_arguments *arguments, struct bh_error *error);
void bh_arguments_clear(struct bh_arguments *arguments);
