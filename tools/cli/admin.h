/* A command's session with the realm, and the shapes that most of its requests have. */
#pragma once

#include "client/settings.h"
#include "tools/cli/command.h"
#include "tools/cli/spelling.h"

#include <jansson.h>

struct bh_admin {
    struct bh_settings settings;
    uint64_t patience_ms; /* how long to try for an MDS that has not answered yet */
    uint64_t slack_ms;    /* how much longer than usual the request may take */
    bool reply_lost; /* an attempt at the last request may have been applied, whatever its result */
    bool single_copy; /* wait for a silent MDS, for longer, rather than ask another */

    /* For rest*.c. */
    struct bh_https *https;
    char *token;
    bool token_chosen; /* by the command, not by the config */
};

/* Reads the config file; NULL means the default one. `admin` may be cleared in either case. */
int bh_admin_open(struct bh_admin *admin, const char *config_path, struct bh_error *error);
void bh_admin_clear(struct bh_admin *admin);

typedef struct bh_admin bh_admin_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_admin_t, bh_admin_clear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* The API's path for TENANT/VOLUME, with `rest` after it; for g_free. */
int bh_admin_volume_path(const char *volume, const char *rest, char **path, struct bh_error *error);

/* Makes a key pair here, has a POST of `body` certify it, and writes the credential to `file`. */
int bh_admin_certify(struct bh_admin *admin, const char *path, json_t *body, const char *file,
                     struct bh_error *error);
/* The same, but gives the credential, for g_free. */
int bh_admin_certify_text(struct bh_admin *admin, const char *path, json_t *body, char **text,
                          struct bh_error *error);
/* bh_admin_certify for a whole command. It writes the file that --out names, and never replaces
 * one. */
int bh_admin_certify_once(const struct bh_call *call, const char *path, json_t *body,
                          struct bh_error *error);

/* All of a command that prints one object, or a list. */
int bh_admin_show(const struct bh_call *call, const char *path, struct bh_error *error);
struct bh_column;
int bh_admin_list(const struct bh_call *call, const char *path, const struct bh_column *columns,
                  struct bh_error *error);
