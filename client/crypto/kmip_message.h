/* The KMIP 1.4 requests that we send, and what we take from their responses. No I/O. */
#pragma once

#include "client/crypto/provider_table.h"

#define BH_KMIP_MESSAGE_MAX_BYTES 8192
#define BH_KMIP_ID_MAX_BYTES 255

enum bh_kmip_operation {
    BH_KMIP_CREATE = 0x01,
    BH_KMIP_GET_ATTRIBUTES = 0x0b,
    BH_KMIP_ACTIVATE = 0x12,
    BH_KMIP_REVOKE = 0x13,
    BH_KMIP_DESTROY = 0x14,
    BH_KMIP_ENCRYPT = 0x1f,
    BH_KMIP_DECRYPT = 0x20,
};

enum bh_kmip_reason {
    BH_KMIP_ITEM_NOT_FOUND = 0x01,
    BH_KMIP_CRYPTOGRAPHIC_FAILURE = 0x0a,
    BH_KMIP_GENERAL_FAILURE = 0x100,
};

enum bh_kmip_state {
    BH_KMIP_ACTIVE = 2,
    BH_KMIP_DESTROYED = 5,
    BH_KMIP_DESTROYED_COMPROMISED = 6,
};

struct bh_kmip_request {
    enum bh_kmip_operation operation;
    const char *subject;          /* the key's id, or the name of one to create */
    struct bh_wrapping *wrapping; /* to encrypt and decrypt; the response completes it */
};

struct bh_kmip_response {
    uint32_t reason;                   /* 0 for success */
    char message[160];                 /* with a reason; printable ASCII */
    uint32_t state;                    /* of GET_ATTRIBUTES */
    char id[BH_KMIP_ID_MAX_BYTES + 1]; /* of CREATE; of GET_ATTRIBUTES, if the server tells */
};

/* 1 to BH_KMIP_ID_MAX_BYTES of printable ASCII. */
bool bh_kmip_id_valid(const char *id, size_t length);

/* Returns the length. The subject is a valid id. */
size_t bh_kmip_encode(const struct bh_kmip_request *request,
                      uint8_t message[BH_KMIP_MESSAGE_MAX_BYTES]);
/* False if it is malformed, or does not answer the request. */
bool bh_kmip_decode(const struct bh_kmip_request *request, const uint8_t *message, size_t length,
                    struct bh_kmip_response *response);
