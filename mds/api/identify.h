#pragma once

#include "mds/api/route.h"

/*
 * Fills in call->actor from the Authorization header, which may be NULL, or else from the TLS
 * client certificate, in DER. -EKEYREJECTED for a stranger. `standing` is for bh_api_authorise.
 */
int bh_api_identify(struct bh_api_call *call, const char *authorization,
                    ProtobufCBinaryData certificate, unsigned *standing);
