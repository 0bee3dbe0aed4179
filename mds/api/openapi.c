#include "mds/api/openapi.h"

#include "mds/api/fields.h"
#include "mds/api/router.h"

#include <stdlib.h>
#include <string.h>

static const struct bh_api_field error_fields[] = {
    {"code", BH_API_TEXT, 0, "The name of the errno, such as ENOENT"},
    {"errno", BH_API_NUMBER, 0, "Its number on Linux"},
    {"message", BH_API_TEXT, 0, "One line, with the cause and the cure"},
    {"maybe_applied", BH_API_FLAG, 0, "An MDS was lost in mid-call: a change may have been made"},
    {0},
};
static const struct bh_api_field failure_fields[] = {
    {"error", BH_API_OBJECT, .fields = error_fields},
    {0},
};
static const struct bh_api_field next_field = {
    "next", BH_API_TEXT, BH_API_NULLABLE, "The `after` of the following page; null on the last"};
static const struct bh_api_field warning_field = {"warning", BH_API_TEXT, 0,
                                                  "Present if there is one"};

static json_t *array_of(json_t *item)
{
    return json_pack("{ss so}", "type", "array", "items", item);
}

/* NOLINTBEGIN(misc-no-recursion): only as deep as the tables and message types nest */
static json_t *message_schema(const ProtobufCMessageDescriptor *type);

/* As common/message_json.h maps it. */
static json_t *protobuf_schema(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return json_pack("{ss}", "type", "boolean");
    case PROTOBUF_C_TYPE_STRING:
        return json_pack("{ss}", "type", "string");
    case PROTOBUF_C_TYPE_BYTES:
        return json_pack("{ss ss}", "type", "string", "format", "byte");
    case PROTOBUF_C_TYPE_MESSAGE:
        return message_schema(field->descriptor);
    case PROTOBUF_C_TYPE_ENUM: {
        const ProtobufCEnumDescriptor *type = field->descriptor;
        json_t *names = json_array();
        for (unsigned i = 0; i < type->n_values; i++) {
            g_autofree char *name = g_ascii_strdown(type->values[i].name, -1);
            json_array_append_new(names, json_string(name));
        }
        return json_pack("{ss so}", "type", "string", "enum", names);
    }
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return json_pack("{ss ss}", "type", "string", "pattern", "^-?[0-9]+$");
    default:
        return json_pack("{ss ss}", "type", "integer", "format", "int64");
    }
}

static json_t *message_schema(const ProtobufCMessageDescriptor *type)
{
    json_t *properties = json_object();
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        json_t *item = protobuf_schema(field);
        json_object_set_new(properties, field->name,
                            field->label == PROTOBUF_C_LABEL_REPEATED ? array_of(item) : item);
    }
    return json_pack("{ss sb so}", "type", "object", "nullable", true, "properties", properties);
}

static json_t *object_schema(const struct bh_api_field *fields, bool request);

static json_t *item_schema(const struct bh_api_field *field, bool request)
{
    switch (field->type) {
    case BH_API_TEXT: {
        json_t *choices = field->choices ? json_array() : NULL;
        for (const char *const *choice = field->choices; choice && *choice; choice++)
            json_array_append_new(choices, json_string(*choice));
        if (choices && field->flags & BH_API_NULLABLE)
            json_array_append_new(choices, json_null());
        return json_pack("{ss so*}", "type", "string", "enum", choices);
    }
    case BH_API_NUMBER:
        return json_pack("{ss ss si}", "type", "integer", "format", "int64", "minimum", 0);
    case BH_API_SIGNED:
        return json_pack("{ss ss}", "type", "integer", "format", "int64");
    case BH_API_FLAG:
        return json_pack("{ss}", "type", "boolean");
    case BH_API_BYTES:
        return json_pack("{ss ss}", "type", "string", "format", "byte");
    case BH_API_ID:
        return json_pack("{ss ss}", "type", "string", "pattern", "^[0-9]+$");
    case BH_API_DATE:
        return json_pack("{ss ss}", "type", "string", "format", "date-time");
    default:
        return field->message ? message_schema(field->message)
                              : object_schema(field->fields, request);
    }
}

static json_t *field_schema(const struct bh_api_field *field, bool request)
{
    json_t *schema = item_schema(field, request);
    if (field->flags & BH_API_ARRAY)
        schema = array_of(schema);
    if (field->flags & BH_API_NULLABLE ||
        (!request && (field->type == BH_API_DATE || field->type == BH_API_OBJECT) &&
         !(field->flags & BH_API_ARRAY)))
        json_object_set_new(schema, "nullable", json_true());
    if (field->about)
        json_object_set_new(schema, "description", json_string(field->about));
    return schema;
}

static void add_property(json_t *schema, const struct bh_api_field *field, bool request)
{
    json_object_set_new(json_object_get(schema, "properties"), field->name,
                        field_schema(field, request));
}

static json_t *object_schema(const struct bh_api_field *fields, bool request)
{
    json_t *schema = json_pack("{ss s{}}", "type", "object", "properties");
    g_autoptr(json_t) required = json_array();
    for (const struct bh_api_field *field = fields; field && field->name; field++) {
        add_property(schema, field, request);
        if (request && field->flags & BH_API_REQUIRED)
            json_array_append_new(required, json_string(field->name));
    }
    if (json_array_size(required))
        json_object_set(schema, "required", required);
    if (request && fields)
        json_object_set_new(schema, "additionalProperties", json_false());
    return schema;
}

static bool is_change(const struct bh_api_route *route)
{
    return strcmp(route->method, "GET") != 0;
}

static json_t *success(const struct bh_api_route *route, const char *description)
{
    if (route->media)
        return json_pack("{ss s{s{}}}", "description", description, "content", route->media);
    json_t *schema = object_schema(route->list ? route->beside : route->reply, false);
    if (route->list) {
        struct bh_api_field items = {route->list, BH_API_OBJECT, BH_API_ARRAY,
                                     .fields = route->reply};
        add_property(schema, &items, false);
        add_property(schema, &next_field, false);
    }
    if (is_change(route))
        add_property(schema, &warning_field, false);
    return json_pack("{ss s{s{so}}}", "description", description, "content", "application/json",
                     "schema", schema);
}

static json_t *responses(const struct bh_api_route *route)
{
    json_t *all = json_object();
    bool creates = route->flags & BH_API_CREATES;
    if (!creates || strcmp(route->method, "PUT") == 0)
        json_object_set_new(all, "200", success(route, creates ? "It existed" : "Done"));
    if (creates)
        json_object_set_new(all, "201", success(route, "Created"));
    json_object_set_new(all, "default", json_pack("{ss}", "$ref", "#/components/responses/Error"));
    return all;
}

static json_t *parameters(const struct bh_api_route *route)
{
    json_t *all = json_array();
    for (const char *at = route->path; (at = strchr(at, '{')); at++)
        json_array_append_new(all, json_pack("{ss% ss sb s{ss}}", "name", at + 1,
                                             strcspn(at + 1, "}"), "in", "path", "required", true,
                                             "schema", "type", "string"));
    const struct bh_api_field *tables[] = {route->query, route->list ? bh_api_page_fields : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        for (const struct bh_api_field *field = tables[i]; field && field->name; field++)
            json_array_append_new(all,
                                  json_pack("{ss ss sb so}", "name", field->name, "in", "query",
                                            "required", field->flags & BH_API_REQUIRED, "schema",
                                            field_schema(field, true)));
    }
    if (is_change(route))
        json_array_append_new(all,
                              json_pack("{ss}", "$ref", "#/components/parameters/IdempotencyKey"));
    return all;
}

static json_t *request_body(const struct bh_api_route *route)
{
    if (!route->body)
        return NULL;
    json_t *example = json_loads(route->example ? route->example : "{}", 0, NULL);
    bh_assert(example);
    json_t *schema = object_schema(route->body, true);
    return json_pack("{sb s{s{so so}}}", "required", json_object_get(schema, "required") != NULL,
                     "content", "application/json", "schema", schema, "example", example);
}

/* GET /v1/nodes/{node}/check is get_nodes_by_node_check. */
static json_t *operation_id(const struct bh_api_route *route)
{
    g_autoptr(GString) id = g_string_new(route->method);
    g_string_ascii_down(g_string_append(id, route->path + strlen("/v1")));
    g_string_replace(id, "{", "by_", 0);
    g_string_replace(id, "}", "", 0);
    return json_string(g_strcanon(id->str, G_CSET_a_2_z G_CSET_DIGITS, '_'));
}

static json_t *operation(const struct bh_api_route *route)
{
    json_t *roles = json_array();
    for (unsigned role = 1; role <= route->roles; role <<= 1) {
        if (route->roles & role)
            json_array_append_new(roles, json_string(bh_api_role_name(role)));
    }
    json_t *confined = json_array();
    if (bh_api_admits_confined(route, "{tenant}"))
        json_array_append_new(confined, json_string("tenant"));
    if (bh_api_admits_confined(route, "{volume}"))
        json_array_append_new(confined, json_string("volume"));
    return json_pack("{so ss so so so* so so* so}", "operationId", operation_id(route), "summary",
                     route->summary, "x-roles", roles, "x-confined-to", confined, "security",
                     route->roles & BH_API_ANYONE ? json_array() : NULL, "parameters",
                     parameters(route), "requestBody", request_body(route), "responses",
                     responses(route));
}

static json_t *components(void)
{
    json_t *key =
        json_pack("{ss ss ss s{ss}}", "name", "Idempotency-Key", "in", "header", "description",
                  "A change that is repeated with it is applied once", "schema", "type", "string");
    json_t *failure = json_pack("{ss s{s{so}}}", "description", "Any refusal or failure", "content",
                                "application/json", "schema", object_schema(failure_fields, false));
    return json_pack("{s{s{ss ss}} s{so} s{so}}", "securitySchemes", "token", "type", "http",
                     "scheme", "bearer", "parameters", "IdempotencyKey", key, "responses", "Error",
                     failure);
}

char *bh_api_openapi(void)
{
    json_t *paths = json_object();
    for (const struct bh_api_route *const *table = bh_api_tables; *table; table++) {
        for (const struct bh_api_route *route = *table; route->method; route++) {
            if (!json_object_get(paths, route->path))
                json_object_set_new(paths, route->path, json_object());
            g_autofree char *method = g_ascii_strdown(route->method, -1);
            json_object_set_new(json_object_get(paths, route->path), method, operation(route));
        }
    }
    g_autoptr(json_t) document = json_pack(
        "{ss s{ss ss ss} s[{s[]}] so so}", "openapi", "3.0.3", "info", "title", "Bulkhead",
        "version", "1", "description",
        "A caller shows a bearer token, or a TLS client certificate of the realm. x-roles lists "
        "who may use a route. A caller that is confined to a tenant or a volume may use it only if "
        "x-confined-to has that word, and reaches only its own.",
        "security", "token", "paths", paths, "components", components());
    char *text = json_dumps(document, JSON_INDENT(1));
    bh_assert(text);
    char *file = g_strconcat(text, "\n", NULL);
    free(text);
    return file;
}
/* NOLINTEND(misc-no-recursion) */
