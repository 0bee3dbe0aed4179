#include "common/message_json.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

static size_t size_of(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    default:
        return sizeof(uint32_t);
    }
}

static json_t *take_text(char *text)
{
    json_t *value = json_string(text);
    g_free(text);
    return value;
}

/* NOLINTBEGIN(misc-no-recursion): only as deep as the message types nest */
static json_t *read_value(const ProtobufCFieldDescriptor *field, const void *at)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_SFIXED32:
        return json_integer(*(const int32_t *)at);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        return json_integer(*(const uint32_t *)at);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
        return json_sprintf("%" PRId64, *(const int64_t *)at);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return json_sprintf("%" PRIu64, *(const uint64_t *)at);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(*(const protobuf_c_boolean *)at);
    case PROTOBUF_C_TYPE_ENUM: {
        const ProtobufCEnumValue *known =
            protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)at);
        return take_text(g_ascii_strdown(known ? known->name : "unknown", -1));
    }
    case PROTOBUF_C_TYPE_STRING:
        return take_text(g_utf8_make_valid(*(char *const *)at ? *(char *const *)at : "", -1));
    case PROTOBUF_C_TYPE_BYTES: {
        const ProtobufCBinaryData *bytes = at;
        return take_text(g_base64_encode(bytes->data, bytes->len));
    }
    case PROTOBUF_C_TYPE_MESSAGE:
        return bh_message_to_json(*(ProtobufCMessage *const *)at);
    default:
        return json_null();
    }
}

json_t *bh_message_to_json(const ProtobufCMessage *message)
{
    if (!message)
        return json_null();
    json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *at = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            json_t *array = json_array();
            for (size_t j = 0; j < *(const size_t *)quantifier; j++)
                json_array_append_new(array,
                                      read_value(field, *(char *const *)at + j * size_of(field)));
            json_object_set_new(object, field->name, array);
        } else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                   *(const uint32_t *)quantifier == field->id) {
            json_object_set_new(object, field->name, read_value(field, at));
        }
    }
    return object;
}

static void *take(GPtrArray *arena, size_t count, size_t size)
{
    void *memory = g_malloc0_n(count + 1, size);
    g_ptr_array_add(arena, memory);
    return memory;
}

static bool write_integer(const ProtobufCFieldDescriptor *field, const json_t *value, bool has_sign,
                          void *at)
{
    bool wide = size_of(field) == sizeof(uint64_t);
    g_autofree char *text = json_is_integer(value)
                                ? g_strdup_printf("%lld", json_integer_value(value))
                                : g_strdup(wide ? json_string_value(value) : NULL);
    guint64 number = 0;
    bool valid =
        text &&
        (has_sign ? g_ascii_string_to_signed(text, 10, wide ? INT64_MIN : INT32_MIN,
                                             wide ? INT64_MAX : INT32_MAX, (gint64 *)&number, NULL)
                  : g_ascii_string_to_unsigned(text, 10, 0, wide ? UINT64_MAX : UINT32_MAX, &number,
                                               NULL));
    if (wide)
        *(uint64_t *)at = number;
    else
        *(uint32_t *)at = (uint32_t)number;
    return valid;
}

static bool write_enum(const ProtobufCEnumDescriptor *type, const char *name, int *at)
{
    for (unsigned i = 0; name && i < type->n_values; i++) {
        if (g_ascii_strcasecmp(type->values[i].name, name) == 0) {
            *at = type->values[i].value;
            return true;
        }
    }
    return false;
}

static bool write_bytes(const char *text, GPtrArray *arena, ProtobufCBinaryData *at)
{
    size_t length = text ? strlen(text) : 0;
    at->data = take(arena, length, 1);
    return text && sodium_base642bin(at->data, length, text, length, "\r\n", &at->len, NULL,
                                     sodium_base64_VARIANT_ORIGINAL) == 0;
}

static int expect(bool valid, const ProtobufCFieldDescriptor *field, const char *what,
                  struct bh_error *error)
{
    return valid ? 0 : bh_fail(error, -EINVAL, "'%s' must be %s", field->name, what);
}

static int write_value(const ProtobufCFieldDescriptor *field, const json_t *value, void *at,
                       GPtrArray *arena, struct bh_error *error)
{
    const char *text = json_string_value(value);
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)at = json_is_true(value);
        return expect(json_is_boolean(value), field, "true or false", error);
    case PROTOBUF_C_TYPE_ENUM:
        return expect(write_enum(field->descriptor, text, at), field, "a name from its list",
                      error);
    case PROTOBUF_C_TYPE_STRING:
        g_ptr_array_add(arena, *(char **)at = g_strdup(text ? text : ""));
        return expect(text, field, "text", error);
    case PROTOBUF_C_TYPE_BYTES:
        return expect(write_bytes(text, arena, at), field, "text in base64", error);
    case PROTOBUF_C_TYPE_MESSAGE: {
        const ProtobufCMessageDescriptor *type = field->descriptor;
        ProtobufCMessage *inner = *(void **)at = take(arena, 1, type->sizeof_message);
        protobuf_c_message_init(type, inner);
        return json_is_object(value) ? bh_message_from_json(value, inner, arena, error)
                                     : expect(false, field, "an object", error);
    }
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        return expect(write_integer(field, value, false, at), field,
                      "a whole number from 0 to 4294967295", error);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return expect(write_integer(field, value, false, at), field,
                      "a whole number from 0 to 2^64-1", error);
    default:
        bh_assert(field->type != PROTOBUF_C_TYPE_FLOAT && field->type != PROTOBUF_C_TYPE_DOUBLE);
        return expect(write_integer(field, value, true, at), field, "a smaller whole number",
                      error);
    }
}

static int write_field(const ProtobufCFieldDescriptor *field, const json_t *value,
                       ProtobufCMessage *message, GPtrArray *arena, struct bh_error *error)
{
    void *at = (char *)message + field->offset;
    void *quantifier = (char *)message + field->quantifier_offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)quantifier = field->id;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return write_value(field, value, at, arena, error);
    size_t count = *(size_t *)quantifier = json_array_size(value);
    char *items = *(void **)at = take(arena, count, size_of(field));
    int status = expect(json_is_array(value), field, "an array", error);
    for (size_t i = 0; status == 0 && i < count; i++)
        status =
            write_value(field, json_array_get(value, i), items + i * size_of(field), arena, error);
    return status;
}

int bh_message_from_json(const json_t *object, ProtobufCMessage *message, GPtrArray *arena,
                         struct bh_error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value)
    {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, key);
        if (!field)
            return bh_fail(error, -EINVAL, "there is no field '%.64s': leave it out", key);
        int status = json_is_null(value) && field->type == PROTOBUF_C_TYPE_MESSAGE
                         ? 0
                         : write_field(field, value, message, arena, error);
        if (status < 0)
            return status;
    }
    return 0;
}
/* NOLINTEND(misc-no-recursion) */
