/* Checks an export of the audit log, in one pass and in constant memory. */
#pragma once

#include "common/error.h"
#include "mds/audit/line.h"

#include <stdio.h>

/*
 * With a NULL `public_key`, takes the one in the file. On success `summary` is an object with what
 * the header says, `records` and `head`. -EBADMSG has a message that starts with "line N".
 */
int bh_audit_verify(FILE *file, const uint8_t *public_key, json_t **summary,
                    struct bh_error *error);
