/* One piece of work at a PKCS#11 token, from loading its module to unloading it. */
#pragma once

#include "client/crypto/provider_table.h"

#include <p11-kit/uri.h>

#define BH_PKCS11_LABEL_MAX_BYTES 1024

enum bh_pkcs11_task {
    BH_PKCS11_CREATE,
    BH_PKCS11_CHECK,
    BH_PKCS11_DESTROY,
    BH_PKCS11_TRANSFORM,
    BH_PKCS11_READ_LABEL,
};

/* It owns all that it points to, since it may outlive whoever asked for it. */
struct bh_pkcs11_job {
    enum bh_pkcs11_task task;
    char *module; /* these three come from the config alone */
    char *token;
    struct bh_secret *pin;
    char *reference;
    P11KitUri *uri;
    char *plain; /* what the reference would be, had we created the key */
    bool typed;
    struct bh_wrapping *wrapping;

    enum bh_key_state state;
    uint8_t label[BH_PKCS11_LABEL_MAX_BYTES];
    size_t label_bytes; /* 0 if it has none that fits, or is gone */
    struct bh_error error;
};

/* Takes as long as the module does. Only one may run at a time. */
int bh_pkcs11_job_run(struct bh_pkcs11_job *job);
