/* How the two ends of a connection settle on a protocol version. No I/O; any thread. */
#pragma once

#include "common/error.h"
#include "common/release.h"

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

/* A TLS extension for private use, in the ClientHello and in EncryptedExtensions. */
#define BH_GREETING_EXTENSION 0xff42
#define BH_RELEASE_MAX_BYTES 31

/* The extension's data. Later releases may append to it. */
struct bh_wire_greeting {
    __le16 oldest_version;
    __le16 newest_version;
    char release[BH_RELEASE_MAX_BYTES + 1]; /* padded with zeros */
};

_Static_assert(sizeof(struct bh_wire_greeting) == 36, "wire format");

/* What the other end of a control connection has said of itself. */
struct bh_greeting {
    struct bh_versions offer;
    uint16_t version;                       /* the highest in common; 0 for none */
    char release[BH_RELEASE_MAX_BYTES + 1]; /* letters, digits and `.+-~?`; empty if untold */
};

/* The highest version in both, or 0. */
uint16_t bh_versions_agree(struct bh_versions ours, struct bh_versions theirs);

/*
 * Words the lack of a common version, naming both ranges and which end to upgrade. The names are
 * like "the MDS". Returns -EPROTONOSUPPORT.
 */
int bh_versions_refuse(const char *first_name, struct bh_versions first, const char *second_name,
                       struct bh_versions second, struct bh_error *error);

struct bh_wire_greeting bh_greeting_own(void);
/* What a peer that sends no greeting is taken to have said: version 1 alone. */
struct bh_greeting bh_greeting_absent(void);
/* False, with `greeting` as it was, if the data is malformed. */
bool bh_greeting_parse(const void *data, size_t length, struct bh_greeting *greeting);
