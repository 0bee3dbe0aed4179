#include "common/unknown_fields.h"

#include <glib.h>
#include <stdlib.h>

static void add_children(GPtrArray *messages, const ProtobufCMessage *message,
                         const ProtobufCFieldDescriptor *field)
{
    ProtobufCMessage *const *children = G_STRUCT_MEMBER_P(message, field->offset);
    size_t count = 1;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        count = G_STRUCT_MEMBER(size_t, message, field->quantifier_offset);
        children = G_STRUCT_MEMBER(ProtobufCMessage **, message, field->offset);
    } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        count = G_STRUCT_MEMBER(uint32_t, message, field->quantifier_offset) == field->id;
    }
    for (size_t i = 0; i < count; i++) {
        if (children[i])
            g_ptr_array_add(messages, children[i]);
    }
}

/* The message and all that are inside it. */
static GPtrArray *flatten(const ProtobufCMessage *root)
{
    GPtrArray *messages = g_ptr_array_new();
    g_ptr_array_add(messages, (void *)root);
    for (guint i = 0; i < messages->len; i++) {
        const ProtobufCMessage *message = messages->pdata[i];
        for (unsigned j = 0; j < message->descriptor->n_fields; j++) {
            if (message->descriptor->fields[j].type == PROTOBUF_C_TYPE_MESSAGE)
                add_children(messages, message, &message->descriptor->fields[j]);
        }
    }
    return messages;
}

bool bh_unknown_fields_found(const ProtobufCMessage *message)
{
    g_autoptr(GPtrArray) messages = flatten(message);
    for (guint i = 0; i < messages->len; i++) {
        if (((const ProtobufCMessage *)messages->pdata[i])->n_unknown_fields)
            return true;
    }
    return false;
}

void bh_unknown_fields_drop(ProtobufCMessage *message)
{
    g_autoptr(GPtrArray) messages = flatten(message);
    for (guint i = 0; i < messages->len; i++) {
        ProtobufCMessage *part = messages->pdata[i];
        for (unsigned j = 0; j < part->n_unknown_fields; j++)
            free(part->unknown_fields[j].data);
        free(part->unknown_fields);
        part->unknown_fields = NULL;
        part->n_unknown_fields = 0;
    }
}
