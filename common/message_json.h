/*
 * Any protobuf message as JSON, by its descriptor. Keys are the fields' names. 64-bit integers are
 * decimal text (a JSON integer is accepted too), bytes are base64, and an enum is the lower-case
 * name of its value. Floating point is not supported.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <jansson.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Has every field; an absent message is null. Text that is not UTF-8 is mended. */
json_t *bh_message_to_json(const ProtobufCMessage *message);
/*
 * Sets the fields that `object` has in an initialised message. All that they point to is added to
 * `arena`, for g_free. -EINVAL, naming the field, for one that is unknown or of the wrong type.
 */
int bh_message_from_json(const json_t *object, ProtobufCMessage *message, GPtrArray *arena,
                         struct bh_error *error);
