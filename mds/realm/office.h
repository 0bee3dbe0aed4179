/*
 * A part of the realm with records and requests of its own. Its keys in the store start with its
 * letter; it puts them there itself, and commits with bh_records_commit. All on the realm's thread.
 */
#pragma once

#include "mds/realm/model.h"

struct bh_office_call {
    struct bh_realm *realm;
    const Bh__Request *request; /* it has an actor */
    GPtrArray *arena;
    Bh__Reply *reply;
    struct bh_error *error;
};

struct bh_office {
    char letter;
    Bh__Request__BodyCase kind;
    /* Once the model is loaded and has its header. `close` follows after a failure too. */
    int (*open)(struct bh_realm *realm, struct bh_error *error);
    void (*close)(struct bh_realm *realm);
    int (*serve)(struct bh_office_call *call);
    /* May be NULL. Does what is due, and returns when to call again, or UINT64_MAX. */
    uint64_t (*advance)(struct bh_realm *realm, uint64_t now_ms);
};

extern const struct bh_office bh_audit_office, bh_access_office, bh_network_office, bh_erase_office;
/* In that order, and ended by NULL. */
extern const struct bh_office *const bh_offices[];
