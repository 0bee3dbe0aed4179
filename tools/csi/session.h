/* A call's session with the realm that its Secret names. Failures go to the call's error. */
#pragma once

#include "tools/cli/rest.h"
#include "tools/csi/names.h"
#include "tools/csi/secret.h"

typedef struct bh_csi_session {
    struct bh_csi_call *call;
    struct bh_csi_secret secret;
    char *directory; /* has the Secret's files, until the session is cleared */
    struct bh_admin admin;
} bh_csi_session_t;

/* `session` starts as zeros, and may be cleared in either case. Nothing is sent yet. */
int bh_csi_session_open(struct bh_csi_session *session, struct bh_csi_call *call,
                        struct bh_csi_pairs secrets);
void bh_csi_session_clear(struct bh_csi_session *session);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_csi_session_t, bh_csi_session_clear)

/* The one that the token is confined to. */
int bh_csi_session_tenant(struct bh_csi_session *session, bh_csi_name_t tenant);

/* As bh_rest_call, on the path of a volume or snapshot with `rest` after it. */
int bh_csi_session_ask(struct bh_csi_session *session, const char *method,
                       const struct bh_volume_name *name, const char *rest, const json_t *body,
                       json_t **reply);

/* -ENOENT also for a volume of which only snapshots remain. */
int bh_csi_session_find_volume(struct bh_csi_session *session, const struct bh_volume_name *name,
                               json_t **volume);
bool bh_csi_volume_is(const json_t *volume, const char *state);

/* These two succeed if it is done already. `shown` may be NULL. */
int bh_csi_session_take_snapshot(struct bh_csi_session *session, const struct bh_volume_name *name,
                                 json_t **shown);
int bh_csi_session_drop_snapshot(struct bh_csi_session *session, const struct bh_volume_name *name);
/* A volume's, oldest first. */
int bh_csi_session_list_snapshots(struct bh_csi_session *session, const struct bh_volume_name *name,
                                  json_t **snapshots);
