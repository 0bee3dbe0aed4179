/* What a handler reads and writes: between a call's JSON and protobuf messages. */
#include "mds/api/fields.h"

#include <inttypes.h>
#include <string.h>

static const json_t *value_of(const struct bh_api_call *call, const char *name)
{
    const json_t *value = json_object_get(call->path, name);
    if (!value)
        value = json_object_get(call->query, name);
    return value ? value : json_object_get(call->body, name);
}

char *bh_api_text(const struct bh_api_call *call, const char *name)
{
    const char *text = json_string_value(value_of(call, name));
    return (char *)(text ? text : "");
}

/* Of a JSON integer, or of decimal text. */
static uint64_t unsigned_of(const json_t *value)
{
    return json_is_string(value) ? g_ascii_strtoull(json_string_value(value), NULL, 10)
                                 : (uint64_t)json_integer_value(value);
}

uint64_t bh_api_number(const struct bh_api_call *call, const char *name)
{
    return unsigned_of(value_of(call, name));
}

bool bh_api_flag(const struct bh_api_call *call, const char *name)
{
    const json_t *value = value_of(call, name);
    return json_is_true(value);
}

bool bh_api_given(const struct bh_api_call *call, const char *name)
{
    return value_of(call, name) != NULL;
}

int bh_api_path_number(struct bh_api_call *call, const char *name, uint64_t *number)
{
    if (g_ascii_string_to_unsigned(bh_api_text(call, name), 10, 0, UINT64_MAX, number, NULL))
        return 0;
    return bh_fail(&call->error, -EINVAL, "'%.64s' is no %s: give its number",
                   bh_api_text(call, name), name);
}

static const ProtobufCFieldDescriptor *source_of(const struct bh_api_field *field,
                                                 const ProtobufCMessageDescriptor *type)
{
    const ProtobufCFieldDescriptor *source = protobuf_c_message_descriptor_get_field_by_name(
        type, field->source ? field->source : field->name);
    bh_assert(source);
    return source;
}

/* Between a field's JSON and that of message_json.h. Each returns a new reference. */
typedef json_t *converter(const struct bh_api_field *field, const ProtobufCFieldDescriptor *source,
                          json_t *value);

static json_t *convert(converter *each, const struct bh_api_field *field,
                       const ProtobufCFieldDescriptor *source, json_t *value)
{
    if (!json_is_array(value))
        return each(field, source, value);
    json_t *array = json_array();
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append_new(array, each(field, source, json_array_get(value, i)));
    return array;
}

static json_t *lower(const struct bh_api_field *fields, const ProtobufCMessageDescriptor *type,
                     const json_t *object);

static json_t *lower_item(const struct bh_api_field *field, const ProtobufCFieldDescriptor *source,
                          json_t *value)
{
    if (field->type == BH_API_DATE)
        return json_integer(bh_api_date_sec(value));
    if (field->fields)
        return lower(field->fields, source->descriptor, value);
    for (int i = 0; source->type == PROTOBUF_C_TYPE_ENUM && field->choices && field->choices[i];
         i++) {
        if (strcmp(field->choices[i], json_string_value(value)) == 0)
            return json_string(protobuf_c_enum_descriptor_get_value(source->descriptor, i)->name);
    }
    return json_incref(value);
}

static json_t *lower(const struct bh_api_field *fields, const ProtobufCMessageDescriptor *type,
                     const json_t *object)
{
    json_t *plain = json_object();
    for (const struct bh_api_field *field = fields; field && field->name; field++) {
        json_t *value = json_object_get(object, field->name);
        if (!value || json_is_null(value) || field->flags & BH_API_OWN)
            continue;
        const ProtobufCFieldDescriptor *source = source_of(field, type);
        json_object_set_new(plain, source->name, convert(lower_item, field, source, value));
    }
    return plain;
}

int bh_api_fill(struct bh_api_call *call, ProtobufCMessage *message)
{
    g_autoptr(json_t) plain = lower(call->route->query, message->descriptor, call->query);
    json_object_update_new(plain, lower(call->route->body, message->descriptor, call->body));
    return bh_message_from_json(plain, message, call->arena, &call->error);
}

static json_t *lift(const struct bh_api_field *fields, const ProtobufCMessageDescriptor *type,
                    const json_t *plain);

static json_t *lift_choice(const char *const *choices, const ProtobufCEnumDescriptor *type,
                           json_t *value)
{
    for (int i = 0; choices[i]; i++) {
        const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, i);
        if (known && g_ascii_strcasecmp(known->name, json_string_value(value)) == 0)
            return json_string(choices[i]);
    }
    return json_incref(value);
}

json_t *bh_api_date(int64_t unix_sec)
{
    g_autoptr(GDateTime) time = unix_sec ? g_date_time_new_from_unix_utc(unix_sec) : NULL;
    g_autofree char *date = time ? g_date_time_format_iso8601(time) : NULL;
    return date ? json_string(date) : json_null();
}

static json_t *lift_item(const struct bh_api_field *field, const ProtobufCFieldDescriptor *source,
                         json_t *value)
{
    bool nullable = field->flags & BH_API_NULLABLE;
    if (!value || json_is_null(value))
        return json_null();
    uint64_t number = unsigned_of(value);
    switch (field->type) {
    case BH_API_NUMBER:
        return nullable && !number ? json_null() : json_integer((json_int_t)MIN(number, INT64_MAX));
    case BH_API_SIGNED:
        return nullable && !number ? json_null() : json_integer((json_int_t)number);
    case BH_API_ID:
        return nullable && !number ? json_null() : json_sprintf("%" PRIu64, number);
    case BH_API_DATE:
        return bh_api_date((int64_t)number);
    case BH_API_OBJECT:
        return field->fields ? lift(field->fields, source->descriptor, value) : json_incref(value);
    default:
        if (field->choices && source->type == PROTOBUF_C_TYPE_ENUM)
            return lift_choice(field->choices, source->descriptor, value);
        return nullable && json_is_string(value) && !json_string_length(value) ? json_null()
                                                                               : json_incref(value);
    }
}

/* An OWN field is null for now, which keeps its place in the order. */
static json_t *lift(const struct bh_api_field *fields, const ProtobufCMessageDescriptor *type,
                    const json_t *plain)
{
    json_t *object = json_object();
    for (const struct bh_api_field *field = fields; field && field->name; field++) {
        const ProtobufCFieldDescriptor *source =
            field->flags & BH_API_OWN ? NULL : source_of(field, type);
        json_object_set_new(
            object, field->name,
            source ? convert(lift_item, field, source, json_object_get(plain, source->name))
                   : json_null());
    }
    return object;
}

json_t *bh_api_show(const struct bh_api_field *fields, const void *message)
{
    const ProtobufCMessage *base = message;
    g_autoptr(json_t) plain = bh_message_to_json(base);
    return base ? lift(fields, base->descriptor, plain) : json_null();
}

void bh_api_answer(struct bh_api_call *call, const void *message)
{
    g_autoptr(json_t) shown = bh_api_show(call->route->reply, message);
    json_object_update_missing(call->reply, shown);
}

void bh_api_add(struct bh_api_call *call, json_t *item)
{
    json_array_append_new(json_object_get(call->reply, call->route->list), item);
}

void bh_api_next(struct bh_api_call *call, const char *next)
{
    if (*next)
        json_object_set_new(call->reply, "next", json_string(next));
}

/* Numbers are padded, so that they sort as text does. */
static char *place_of(const json_t *value)
{
    const char *text = json_string_value(value);
    if (text && !g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, NULL, NULL))
        return g_strdup(text);
    return g_strdup_printf("%020" PRIu64 "%s", unsigned_of(value), text ? text : "");
}

static int compare_places(const void *first, const void *second, void *unused G_GNUC_UNUSED)
{
    return strcmp(first, second);
}

void bh_api_add_page(struct bh_api_call *call, json_t *items, const char *key)
{
    g_autoptr(GTree) sorted = g_tree_new_full(compare_places, NULL, g_free, NULL);
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        g_tree_insert(sorted, place_of(json_object_get(item, key)), item);
    }
    GTreeNode *at = g_tree_upper_bound(sorted, call->after);
    for (uint32_t count = 0; at && count < call->limit; count++, at = g_tree_node_next(at))
        bh_api_add(call, json_incref(g_tree_node_value(at)));
    if (at)
        bh_api_next(call, g_tree_node_key(g_tree_node_previous(at)));
    json_decref(items);
}
