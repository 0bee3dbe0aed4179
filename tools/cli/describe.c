#include "tools/cli/describe.h"

#include <glib.h>

json_t *bh_describe_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

const char *bh_text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t bh_number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool bh_flag_of(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

void bh_put_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new(object, key, bh_describe_text(text));
}

json_t *bh_row_with(const json_t *rows, const char *key, const char *text)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (g_str_equal(bh_text_of(json_array_get(rows, i), key), text))
            return json_array_get(rows, i);
    return NULL;
}
