/* What the commands about the storage fleet share. */
#pragma once

#include "proto/admin.pb-c.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

extern const struct bh_column bh_node_columns[];
extern const struct bh_column bh_storageset_columns[];

/* --wait and --timeout. */
struct bh_wait {
    uint64_t started_ms;
    uint64_t deadline_ms;
    uint64_t note_ms;
};

int bh_wait_open(const struct bh_call *call, struct bh_wait *wait, struct bh_error *error);
/* Pauses, and says yes, if waiting may cure `rc`. A terminal is told now and then what for. */
bool bh_wait_again(struct bh_wait *wait, int rc, const struct bh_error *error);

/* Judges the realm's status: 0 if what the command began is done, and -EAGAIN if not yet. */
typedef int bh_fleet_test(const json_t *report, const struct bh_call *call, struct bh_error *error);

/*
 * Makes the change, with --force if given. In `path`, %s stands for the command's first argument.
 * `body` may be NULL. With --wait, it then waits for `done`.
 */
int bh_fleet_change(const struct bh_call *call, const char *method, const char *path, json_t *body,
                    bh_fleet_test *done, struct bh_error *error);

/* A new body, with the `rack` of --rack unless that is none. */
json_t *bh_fleet_rack(const struct bh_call *call);

/* The row with that name in one of a report's arrays, or NULL. */
const json_t *bh_fleet_find(const json_t *report, const char *key, const char *name);

/* What holds up a StorageSet's repair, or else how far it has got; for g_free. */
char *bh_fleet_repair_state(const json_t *set);

#define BH_JOIN_TOKEN_MAX_BYTES 32768

/* Reads what `node token` prints. Free the token with bh__join_token__free_unpacked. */
int bh_join_token_parse(const char *text, Bh__JoinToken **token, struct bh_error *error);
