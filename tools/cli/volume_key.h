/* The key's part in `volume create`, and the keyring of any command. */
#pragma once

#include "client/crypto/provider.h"
#include "tools/cli/admin.h"

/* With --key-file, --passphrase-file and the terminal; it forbids core dumps. Or `call` is NULL. */
struct bh_keyring bh_key_ring_of(const struct bh_call *call, const struct bh_settings *settings);

/* For `mount`: hands --passphrase-file on to the client that this process starts or becomes. */
int bh_key_pass_on(const struct bh_call *call, struct bh_error *error);

struct bh_keys;
struct bh_volume_name;

struct bh_volume_key {
    struct bh_keyring ring;
    char *reference;
    bool made; /* by bh_volume_key_choose */
};

/*
 * Before the volume is made: tries out the key of --key or --key-file, or else makes a key file.
 * `call` may be NULL. `key` starts as zeros, and may be cleared in either case.
 */
int bh_volume_key_choose(struct bh_volume_key *key, const struct bh_call *call,
                         const struct bh_admin *admin, const char *tenant, const char *volume,
                         struct bh_error *error);
/* Once it is made: wraps a volume key unless it has one, so that no mount with another can. */
int bh_volume_key_wrap_first(struct bh_volume_key *key, struct bh_admin *admin, const char *tenant,
                             const char *volume, struct bh_error *error);
/* The same (a failure only warns), and prints "Created the volume". */
void bh_volume_key_bind(struct bh_volume_key *key, struct bh_admin *admin, const char *tenant,
                        const char *volume);
/* Whether it is certain that the latest request, which gave `rc`, changed nothing. */
bool bh_volume_was_refused(const struct bh_admin *admin, int rc);
/* If making it failed: destroys a key that was made when `refused`, else adds its place to `error`.
 */
void bh_volume_key_abandon(struct bh_volume_key *key, bool refused, struct bh_error *error);
void bh_volume_key_clear(struct bh_volume_key *key);

/* Unwraps the key of a volume, as a mount would. -ENOKEY if it has none yet. */
int bh_volume_key_open(const struct bh_call *call, struct bh_admin *admin,
                       const struct bh_volume_name *name, struct bh_keys **keys,
                       struct bh_error *error);

bh_command_function bh_run_volume_rewrap;

typedef struct bh_volume_key bh_volume_key_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_volume_key_t, bh_volume_key_clear)
