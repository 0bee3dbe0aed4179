/* Secrets from the terminal, without echo, or else from standard input, one to a line. */
#pragma once

#include "common/error.h"

#include <jansson.h>

/* Sets `key` of `body`. `what` names it to the user. A `path` other than NULL or "-" holds it. */
int bh_prompt_secret(json_t *body, const char *key, const char *what, const char *path,
                     struct bh_error *error);
/* The same, but a terminal is asked twice. */
int bh_prompt_new_secret(json_t *body, const char *key, const char *what, const char *path,
                         struct bh_error *error);
