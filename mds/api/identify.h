#pragma once

#include "common/credential.h"
#include "mds/api/route.h"

/* Trusts the authority and no other. For X509_STORE_free; threads may share it. */
X509_STORE *bh_api_trust_new(const struct bh_authority *authority);

/*
 * Fills in call->actor from the Authorization header, which may be NULL, or else from the TLS
 * client certificate, in DER. -EKEYREJECTED for a stranger. `standing` is for bh_api_authorise.
 */
int bh_api_identify(struct bh_api_call *call, const char *authorization,
                    ProtobufCBinaryData certificate, unsigned *standing);
