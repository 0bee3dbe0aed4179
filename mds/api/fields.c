#include "mds/api/fields.h"

#include <sodium.h>
#include <string.h>

const struct bh_api_field bh_api_page_fields[] = {
    {"limit", BH_API_NUMBER, 0, "The most items on a page, from 1 to 1000"},
    {"after", BH_API_TEXT, 0, "The `next` of the page before"},
    {0},
};

static const struct bh_api_field *find(const struct bh_api_field *fields, const char *name)
{
    while (fields && fields->name && strcmp(fields->name, name) != 0)
        fields++;
    return fields && fields->name ? fields : NULL;
}

static GDateTime *parse_date(const json_t *value)
{
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    return json_is_string(value) ? g_date_time_new_from_iso8601(json_string_value(value), utc)
                                 : NULL;
}

int64_t bh_api_date_sec(const json_t *value)
{
    g_autoptr(GDateTime) date = parse_date(value);
    return date ? g_date_time_to_unix(date) : 0;
}

static bool is_base64(const char *text)
{
    size_t length = strlen(text);
    g_autofree uint8_t *bytes = g_malloc(length + 1);
    return sodium_base642bin(bytes, length, text, length, "\r\n", NULL, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0;
}

/* NULL if the value has the field's type; else what it should be. */
static const char *judge(const struct bh_api_field *field, const json_t *value)
{
    const char *text = json_string_value(value);
    switch (field->type) {
    case BH_API_TEXT:
        return text ? NULL : "text";
    case BH_API_NUMBER:
        return json_is_integer(value) && json_integer_value(value) >= 0 ? NULL
                                                                        : "a whole number from 0";
    case BH_API_SIGNED:
        return json_is_integer(value) ? NULL : "a whole number";
    case BH_API_FLAG:
        return json_is_boolean(value) ? NULL : "true or false";
    case BH_API_BYTES:
        return text && is_base64(text) ? NULL : "text in base64";
    case BH_API_ID:
        return text && g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, NULL, NULL)
                   ? NULL
                   : "text that holds a decimal number";
    case BH_API_DATE: {
        g_autoptr(GDateTime) date = parse_date(value);
        return date ? NULL : "a time such as 2027-01-31T12:00:00Z";
    }
    default:
        return json_is_object(value) ? NULL : "an object";
    }
}

/* NOLINTBEGIN(misc-no-recursion): only as deep as the tables nest */
static int check_object(struct bh_api_call *call, const struct bh_api_field *fields, json_t *object,
                        const char *prefix);

static int check_item(struct bh_api_call *call, const struct bh_api_field *field, json_t *value,
                      const char *name)
{
    const char *wanted = judge(field, value);
    if (wanted)
        return bh_fail(&call->error, -EINVAL, "'%s' must be %s", name, wanted);
    if (field->choices && !g_strv_contains(field->choices, json_string_value(value))) {
        g_autofree char *choices = g_strjoinv(", ", (char **)field->choices);
        return bh_fail(&call->error, -EINVAL, "'%s' must be one of: %s", name, choices);
    }
    if (field->message) {
        g_autofree ProtobufCMessage *scratch = g_malloc(field->message->sizeof_message);
        protobuf_c_message_init(field->message, scratch);
        return bh_message_from_json(value, scratch, call->arena, &call->error);
    }
    g_autofree char *prefix = g_strconcat(name, ".", NULL);
    return field->fields ? check_object(call, field->fields, value, prefix) : 0;
}

static int check_field(struct bh_api_call *call, const struct bh_api_field *field, json_t *value,
                       const char *prefix)
{
    g_autofree char *name = g_strconcat(prefix, field->name, NULL);
    if (!value && field->flags & BH_API_REQUIRED)
        return bh_fail(&call->error, -EINVAL, "'%s' is missing: give it", name);
    if (!value || (json_is_null(value) && field->flags & BH_API_NULLABLE))
        return 0;
    if (!(field->flags & BH_API_ARRAY))
        return check_item(call, field, value, name);
    int status =
        json_is_array(value) ? 0 : bh_fail(&call->error, -EINVAL, "'%s' must be an array", name);
    g_autofree char *each = g_strconcat(name, "[]", NULL);
    for (size_t i = 0; status == 0 && i < json_array_size(value); i++)
        status = check_item(call, field, json_array_get(value, i), each);
    return status;
}

static int check_object(struct bh_api_call *call, const struct bh_api_field *fields, json_t *object,
                        const char *prefix)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        if (!find(fields, json_object_iter_key(at)))
            return bh_fail(&call->error, -EINVAL,
                           "there is no field '%s%.64s' here: see /v1/openapi.json", prefix,
                           json_object_iter_key(at));
    }
    int status = 0;
    for (const struct bh_api_field *field = fields; status == 0 && field && field->name; field++)
        status = check_field(call, field, json_object_get(object, field->name), prefix);
    return status;
}

/* What does not fit the field stays text, for the check to refuse. NULL unless it is UTF-8. */
static json_t *type_parameter(const struct bh_api_field *field, const char *text)
{
    gint64 number;
    bool numeric = field && (field->type == BH_API_NUMBER || field->type == BH_API_SIGNED);
    if (numeric && g_ascii_string_to_signed(text, 10, INT64_MIN, INT64_MAX, &number, NULL))
        return json_integer(number);
    if (field && field->type == BH_API_FLAG &&
        (g_str_equal(text, "true") || g_str_equal(text, "false")))
        return json_boolean(text[0] == 't');
    return json_string(text);
}

static int take_page(struct bh_api_call *call, json_t *page)
{
    int status = check_object(call, bh_api_page_fields, page, "");
    const json_t *given = json_object_get(page, "limit");
    json_int_t limit = given ? json_integer_value(given) : BH_API_MAX_PAGE_ITEMS;
    if (status == 0 && (limit < 1 || limit > BH_API_MAX_PAGE_ITEMS))
        return bh_fail(&call->error, -EINVAL, "'limit' must be from 1 to %d",
                       BH_API_MAX_PAGE_ITEMS);
    call->limit = (uint32_t)limit;
    char *after = g_strdup(json_string_value(json_object_get(page, "after")));
    g_ptr_array_add(call->arena, after);
    call->after = after ? after : "";
    return status;
}

int bh_api_parse_query(struct bh_api_call *call, const char *text)
{
    g_autoptr(json_t) page = json_object();
    g_auto(GStrv) pairs = g_strsplit(text, "&", 0);
    for (char **pair = pairs; *pair; pair++) {
        const char *equals = strchr(g_strdelimit(*pair, "+", ' '), '=');
        g_autofree char *key = equals ? g_uri_unescape_segment(*pair, equals, NULL) : NULL;
        g_autofree char *value = key ? g_uri_unescape_string(equals + 1, NULL) : NULL;
        const struct bh_api_field *paging =
            value && call->route->list ? find(bh_api_page_fields, key) : NULL;
        json_t *into = paging ? page : call->query;
        if (value && json_object_get(into, key))
            return bh_fail(&call->error, -EINVAL, "'%.64s' is given twice: give it once", key);
        if (!value ||
            json_object_set_new(
                into, key, type_parameter(paging ? paging : find(call->route->query, key), value)))
            return bh_fail(&call->error, -EINVAL,
                           "the query is malformed: write KEY=VALUE&..., in escaped UTF-8");
    }
    int status = take_page(call, page);
    return status < 0 ? status : check_object(call, call->route->query, call->query, "");
}

static bool nests_too_deep(const char *text, size_t length)
{
    int depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < length && depth <= BH_API_MAX_DEPTH; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else
            depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    }
    return depth > BH_API_MAX_DEPTH;
}

int bh_api_parse_body(struct bh_api_call *call, const char *text, size_t length)
{
    if (nests_too_deep(text, length))
        return bh_fail(&call->error, -EINVAL, "the body nests deeper than %d: see /v1/openapi.json",
                       BH_API_MAX_DEPTH);
    json_error_t fault = {0};
    g_autoptr(json_t) body =
        length ? json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault)
               : json_object();
    if (!body)
        return bh_fail(&call->error, -EINVAL, "the body is not JSON: mend byte %d, %s",
                       fault.position, fault.text);
    if (!json_is_object(body))
        return bh_fail(&call->error, -EINVAL, "the body must be a JSON object");
    json_object_update(call->body, body);
    return check_object(call, call->route->body, call->body, "");
}
/* NOLINTEND(misc-no-recursion) */
