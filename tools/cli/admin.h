/* The CLI's calls to the MDS. Each goes to the one that serves it. */
#pragma once

#include "client/settings.h"
#include "common/route.h"
#include "tools/cli/command.h"
#include "tools/cli/spelling.h"

#include <jansson.h>

struct bh_admin {
    struct bh_settings settings;
    uint64_t patience_ms; /* how long to try for an MDS that has not answered yet */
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

/* Later calls go to this volume, but for those that only the realm or the cluster answers. */
void bh_admin_attach(struct bh_admin *admin, const struct bh_volume_name *name);

/* Repeats the request over a failover, for a while. Free the reply with bh_reply_free. */
int bh_admin_call(struct bh_admin *admin, Bh__Request *request, Bh__Reply **reply,
                  struct bh_error *error);
void bh_reply_free(Bh__Reply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__Reply, bh_reply_free)

/* Applies a change once, and prints the MDS's warning. `certificate`, for g_free, may be NULL. */
int bh_admin_change(struct bh_admin *admin, Bh__AdminRequest request, char **certificate,
                    struct bh_error *error);

/* Makes a key pair here, has the request certify it, and writes the credential to `path`. */
int bh_admin_certify(struct bh_admin *admin, Bh__AdminRequest request, const char *path,
                     struct bh_error *error);

/* All pages of a STATUS or a _LIST, as bh_describe_reply lays them out. */
int bh_admin_query(struct bh_admin *admin, Bh__AdminRequest request, json_t **report,
                   struct bh_error *error);

/* The same three for a command that makes only one request. */
int bh_admin_change_once(const struct bh_call *call, Bh__AdminRequest request,
                         struct bh_error *error);
/* Writes the file that --out names, and never replaces one. */
int bh_admin_certify_once(const struct bh_call *call, Bh__AdminRequest request,
                          struct bh_error *error);
int bh_admin_query_once(const struct bh_call *call, Bh__AdminRequest request, json_t **report,
                        struct bh_error *error);

/* A request that borrows both strings, either of which may be NULL. */
Bh__AdminRequest bh_admin_request(Bh__AdminRequest__Verb verb, const char *tenant,
                                  const char *name);
#define BH_VERB(name) BH__ADMIN_REQUEST__VERB__##name
