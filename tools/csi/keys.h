/*
 * A volume's outer key, from the source that the Secret has. The realm learns only a reference:
 *
 *   key          file:csi-FINGERPRINT.key, so that the realm refuses one key to two families
 *   master_key   file:csi-derived-SALT.key; the key is HMAC-SHA-256 of that under the master key
 *   kmip_*, pkcs11_*   that of a key which the driver has the server or token make
 */
#pragma once

#include "tools/cli/volume_key.h"
#include "tools/csi/session.h"

#define BH_CSI_KEY_TEXT_BYTES (2 * BH_KEY_BYTES + 1)

/* Both keys are in hexadecimal. */
int bh_csi_key_derive(const char *master_key, const char *reference,
                      char key[BH_CSI_KEY_TEXT_BYTES], struct bh_error *error);

/* For a new volume. `key` starts as zeros, and may be cleared in either case. */
int bh_csi_key_choose(struct bh_csi_session *session, const struct bh_volume_name *name,
                      struct bh_volume_key *key);

/*
 * If the Secret gives the volume's key as a file, writes that in `directory` and gives its path,
 * for g_free; else NULL. The name is random, or an MDS could refer another volume's client to it.
 * A name that `key_file` has already is kept, since a client may be starting with it.
 */
int bh_csi_key_write(struct bh_csi_session *session, const json_t *volume, const char *directory,
                     char **key_file);

/* Wraps a volume key unless there is one, then sees that the Secret opens it; or else -ENOKEY. */
int bh_csi_key_settle(struct bh_csi_session *session, const struct bh_volume_name *name,
                      const json_t *volume);
