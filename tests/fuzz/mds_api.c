/*
 * A request to the REST API, up to its handler. The first byte chooses a route. Then come a query,
 * a line end and a body; or, with no line end, edits to the route's example, as pairs of an offset
 * and a byte. Past the last route, METHOD PATH?QUERY takes the query's place.
 */
#include "mds/api/exchange.h"
#include "mds/api/fields.h"
#include "mds/api/router.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const struct bh_api_call *call, int rc)
{
    bh_assert(rc == 0 || (rc < 0 && *call->error.text && !strchr(call->error.text, '\n')));
}

/* Another tenant's admin gets no further than a route that names no tenant, or its own. */
static void check_confinement(struct bh_api_call *call)
{
    call->actor->role = BH__ROLE__TENANT_ADMIN;
    call->actor->tenant = "t";
    if (bh_api_authorise(call, 0) == 0)
        bh_assert(!*call->tenant || strcmp(call->tenant, "t") == 0);
}

/* Whichever message has all the route's fields, as the one that its handler fills does. */
static void fill(struct bh_api_call *call)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        &bh__admin_request__descriptor, &bh__cluster_request__descriptor,
        &bh__credential__descriptor, &bh__request__descriptor};
    for (size_t i = 0; i < G_N_ELEMENTS(types) && !call->route->query; i++) {
        bool fits = true;
        for (const struct bh_api_field *field = call->route->body; field && field->name; field++) {
            const ProtobufCFieldDescriptor *source =
                protobuf_c_message_descriptor_get_field_by_name(
                    types[i], field->source ? field->source : field->name);
            fits &= field->flags & BH_API_OWN ||
                    (source &&
                     (field->type == BH_API_OBJECT) == (source->type == PROTOBUF_C_TYPE_MESSAGE));
        }
        g_autofree ProtobufCMessage *message = g_malloc(types[i]->sizeof_message);
        protobuf_c_message_init(types[i], message);
        if (fits && bh_api_fill(call, message) == 0) {
            bh_assert(protobuf_c_message_check(message));
            json_decref(bh_message_to_json(message));
        }
    }
}

static void serve(const char *method, const char *path, const char *query, const char *body,
                  size_t length)
{
    struct bh_api_exchange *exchange = bh_api_exchange_new(NULL);
    struct bh_api_call *call = &exchange->call;
    int rc = bh_api_find_route(call, method, path, exchange->allowed);
    if (rc == 0) {
        check_confinement(call);
        rc = bh_api_parse_query(call, query);
    }
    if (rc == 0)
        rc = bh_api_parse_body(call, body, length);
    check(call, rc);
    if (rc == 0)
        fill(call);
    exchange->result = rc < 0 ? rc : -EINVAL;
    unsigned status;
    const char *media;
    g_autoptr(GBytes) reply = bh_api_exchange_finish(exchange, &status, &media);
    g_autoptr(json_t) error =
        json_loadb(g_bytes_get_data(reply, NULL), g_bytes_get_size(reply), 0, NULL);
    bh_assert(status >= 400 && json_object_get(error, "error"));
    bh_api_exchange_free(exchange);
}

static const struct bh_api_route *choose(uint8_t number)
{
    for (const struct bh_api_route *const *table = bh_api_tables; *table; table++) {
        for (const struct bh_api_route *route = *table; route->method; route++) {
            if (number-- == 0)
                return route;
        }
    }
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct bh_api_route *route = choose(data[0]);
    const char *text = (const char *)data + 1;
    size_t length = size - 1;
    const char *end = memchr(text, '\n', length);
    g_autofree char *line = g_strndup(text, end ? (size_t)(end - text) : length);
    const char *body = end ? end + 1 : "";
    size_t body_length = end ? length - (size_t)(body - text) : 0;
    if (!route) {
        g_auto(GStrv) words = g_strsplit_set(line, " ?", 3);
        if (g_strv_length(words) >= 2)
            serve(words[0], words[1], words[2] ? words[2] : "", body, body_length);
        return 0;
    }
    g_autofree char *path = g_strdelimit(g_strdup(route->path), "{}", 't');
    g_autofree char *example = g_strdup(route->example ? route->example : "{}");
    size_t example_length = strlen(example);
    for (size_t i = 0; i + 1 < length; i += 2)
        example[(uint8_t)text[i] % example_length] = text[i + 1];
    if (end)
        serve(route->method, path, line, body, body_length);
    else
        serve(route->method, path, "", example, example_length);
    return 0;
}
