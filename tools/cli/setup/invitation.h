/*
 * What one host hands another so that it can join: a line of JSON with a `version`, a `kind`, and
 * members that are all text. It holds secrets, so it is never shown on a terminal.
 */
#pragma once

#include "tools/cli/admin.h"

enum bh_invitation_kind {
    /* address, etcd_hosts, authority, etcd_authority; maybe bh_invitation_timings */
    BH_INVITATION_MDS,
    /* mds, credential; for a mount volume, and maybe key_name with key */
    BH_INVITATION_CLIENT,
};

/* The config keys that all MDS should agree on, ended by NULL. */
extern const char *const bh_invitation_timings[];

/* Fails early if bh_invitation_send would refuse. */
int bh_invitation_begin(const struct bh_call *call, enum bh_invitation_kind kind,
                        json_t **invitation, struct bh_error *error);
/* To the new file that --out names, or else to standard output. */
int bh_invitation_send(const struct bh_call *call, const json_t *invitation,
                       struct bh_error *error);

/* From standard input. */
int bh_invitation_receive(enum bh_invitation_kind kind, json_t **invitation,
                          struct bh_error *error);
/* Checks every member but the secrets, so that each is safe in a path or a config file. */
int bh_invitation_parse(const char *text, size_t length, enum bh_invitation_kind kind,
                        json_t **invitation, struct bh_error *error);
/* For a secret that turns out to be of no use. */
int bh_invitation_damaged(enum bh_invitation_kind kind, struct bh_error *error);

/* Whether a key file of that name lies right in the key directory. */
bool bh_invitation_key_name_valid(const char *name);
