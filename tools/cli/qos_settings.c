#include "tools/cli/qos_settings.h"

#include "common/size.h"
#include "tools/cli/describe.h"

/* The API's name of each is the option's, with _ for -. */
static const enum bh_option options[] = {
    BH_OPTION_MAX_BANDWIDTH,    BH_OPTION_MIN_BANDWIDTH,
    BH_OPTION_MAX_IOPS,         BH_OPTION_MIN_IOPS,
    BH_OPTION_MAX_METADATA_OPS, BH_OPTION_MIN_METADATA_OPS,
    BH_OPTION_WEIGHT,           BH_OPTION_DEFAULT_MAX_BANDWIDTH,
    BH_OPTION_DEFAULT_MAX_IOPS, BH_OPTION_DEFAULT_MAX_METADATA_OPS,
    BH_OPTION_BANDWIDTH,        BH_OPTION_IOPS,
    BH_OPTION_METADATA_OPS,
};

static char *key_of(enum bh_option option)
{
    return g_strdelimit(g_strdup(bh_options[option].name), "-", '_');
}

int bh_qos_read_setting(const char *key, const char *what, const char *text, json_t *body,
                        struct bh_error *error)
{
    if (g_ascii_strcasecmp(text, "none") == 0) {
        json_object_set_new(body, key, json_null());
        return 0;
    }
    uint64_t value = 0;
    if (g_str_has_suffix(key, "bandwidth")) {
        if (bh_size_parse(text, &value, error) < 0)
            return bh_fail(error, -EINVAL, "%s is a size for each second, or none; %s", what,
                           error->text);
    } else if (!g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, &value, NULL)) {
        return bh_fail(error, -EINVAL, "%s cannot be '%.80s': give a whole number, or none", what,
                       text);
    }
    json_object_set_new(body, key, json_integer((json_int_t)value));
    return 0;
}

int bh_qos_read_options(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < G_N_ELEMENTS(options); i++) {
        if (!call->option[options[i]])
            continue;
        g_autofree char *key = key_of(options[i]);
        g_autofree char *what = g_strconcat("--", bh_options[options[i]].name, NULL);
        rc = bh_qos_read_setting(key, what, call->option[options[i]], body, error);
    }
    return rc;
}

bool bh_qos_is_set(const json_t *volume)
{
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
        g_autofree char *key = key_of(options[i]);
        if (bh_number_of(volume, key) > (options[i] == BH_OPTION_WEIGHT))
            return true;
    }
    return false;
}
