/*
 * A request's Secret, and the files that it becomes, since the CLI's code and the client read
 * files. Its author may be any tenant: so it gives contents, and never a path or a config's line.
 */
#pragma once

#include "tools/csi/call.h"

enum bh_csi_key_source {
    BH_CSI_KEY_NONE,
    BH_CSI_KEY_GIVEN,
    BH_CSI_KEY_DERIVED,
    BH_CSI_KEY_KMIP,
    BH_CSI_KEY_PKCS11,
};

/* Its values are the request's, less any white space at their ends, or NULL. */
struct bh_csi_secret {
    const char *mds, *authority, *token;
    const char *key, *master_key;
    const char *kmip_name, *kmip_server, *kmip_authority, *kmip_certificate, *kmip_key;
    const char *pkcs11_token, *pkcs11_pin;
    enum bh_csi_key_source key_source;
};

int bh_csi_secret_read(struct bh_csi_call *call, struct bh_csi_pairs pairs,
                       struct bh_csi_secret *secret);

/* Writes directory/config, which ends with `more`, and the files of a key server or token. */
int bh_csi_secret_write_config(struct bh_csi_call *call, const struct bh_csi_secret *secret,
                               const char *directory, const char *more);
