/* Fields of an unpacked message, at any depth, that this release's .proto files do not have. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/*
 * proto3 leaves out a field with its default value, so this is true only where a later release has
 * made use of a field of its own.
 */
bool bh_unknown_fields_found(const ProtobufCMessage *message);

/* For a message whose allocator is malloc. */
void bh_unknown_fields_drop(ProtobufCMessage *message);
