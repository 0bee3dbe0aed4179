/* A volume's settings: from options to the API's JSON, and from that to what people read. */
#include "tools/cli/volume.h"

#include "common/duration.h"
#include "tools/cli/describe.h"
#include "tools/cli/qos_settings.h"

#include <inttypes.h>
#include <string.h>

static int read_switch(const struct bh_call *call, enum bh_option option, const char *key,
                       json_t *body, struct bh_error *error)
{
    const char *word = call->option[option];
    if (word && !g_str_equal(word, "on") && !g_str_equal(word, "off"))
        return bh_fail(error, -EINVAL, "--%s cannot be '%s': write on or off",
                       bh_options[option].name, word);
    if (word)
        json_object_set_new(body, key, json_boolean(g_str_equal(word, "on")));
    return 0;
}

static json_t *describe_limit(uint64_t limit)
{
    return limit ? json_integer((json_int_t)MIN(limit, INT64_MAX)) : json_null();
}

static int read_quotas(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    const char *bytes = call->option[BH_OPTION_QUOTA];
    const char *inodes = call->option[BH_OPTION_QUOTA_INODES];
    uint64_t quota_bytes = 0;
    uint64_t quota_inodes = 0;
    int rc = bytes ? bh_spelling_quota(bytes, &quota_bytes, error) : 0;
    if (rc == 0 && inodes && g_ascii_strcasecmp(inodes, "none") != 0)
        rc = bh_spelling_number("--quota-inodes", inodes, 1, INT64_MAX, &quota_inodes, error);
    if (bytes)
        json_object_set_new(body, "quota_bytes", describe_limit(quota_bytes));
    if (inodes)
        json_object_set_new(body, "quota_inodes", describe_limit(quota_inodes));
    return rc;
}

static int read_period(const struct bh_call *call, enum bh_option option, const char *key,
                       json_t *body, struct bh_error *error)
{
    const char *text = call->option[option];
    uint64_t seconds = 0;
    if (!text)
        return 0;
    bool never = !g_ascii_strcasecmp(text, "never") || !g_ascii_strcasecmp(text, "none");
    int rc = never ? 0 : bh_duration_parse(text, &seconds, error);
    json_object_set_new(body, key, describe_limit(seconds));
    return rc < 0 ? bh_fail(error, rc, "--%s: %s", bh_options[option].name, error->text) : 0;
}

static int read_rule(char *text, json_t *rules, struct bh_error *error)
{
    char *colon = strchr(text, ':');
    if (!colon)
        return bh_fail(error, -EINVAL,
                       "'%s' is not a rule for snapshots: write how often and how many to keep, as "
                       "in 1h:24,1d:7, or none",
                       text);
    *colon = '\0';
    uint64_t every_sec = 0;
    uint64_t keep = 0;
    int rc = bh_duration_parse(text, &every_sec, error);
    if (rc == 0)
        rc = bh_spelling_number("the number of snapshots to keep", colon + 1, 1, UINT32_MAX, &keep,
                                error);
    json_array_append_new(
        rules, json_pack("{sI sI}", "every_sec", (json_int_t)every_sec, "keep", (json_int_t)keep));
    return rc;
}

static int read_schedule(const char *text, json_t *body, struct bh_error *error)
{
    if (!text)
        return 0;
    json_t *rules = json_array();
    json_object_set_new(body, "schedule", rules);
    g_auto(GStrv) parts = g_strsplit(g_ascii_strcasecmp(text, "none") ? text : "", ",", 0);
    int rc = 0;
    for (char **part = parts; rc == 0 && *part; part++)
        rc = read_rule(g_strstrip(*part), rules, error);
    return rc;
}

static int read_retention(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    const char *text = call->option[BH_OPTION_RETENTION];
    if (!text != !call->option[BH_OPTION_WRITE_ONCE])
        return bh_fail(error, -EINVAL,
                       "--write-once and --retention go together: give both, as in --write-once "
                       "--retention 7y");
    uint64_t seconds = 0;
    int rc = text ? bh_duration_parse(text, &seconds, error) : 0;
    if (seconds)
        json_object_set_new(body, "retention_sec", describe_limit(seconds));
    return rc;
}

/* Only numbers, since the hosts that mount the volume need not know this one's names. */
static int read_root(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    const char *mode = call->option[BH_OPTION_MODE];
    if (mode && !g_ascii_string_to_unsigned(mode, 8, 0, 07777, NULL, NULL))
        return bh_fail(error, -EINVAL, "--mode cannot be '%s': write it in octal, such as 2775",
                       mode);
    if (mode)
        bh_put_text(body, "root_mode", mode);
    const char *owner = call->option[BH_OPTION_OWNER];
    if (!owner)
        return 0;
    g_auto(GStrv) ids = g_strsplit(owner, ":", 2);
    guint64 uid = 0;
    guint64 gid = 0;
    if (!g_ascii_string_to_unsigned(ids[0], 10, 0, UINT32_MAX - 1, &uid, NULL) ||
        !g_ascii_string_to_unsigned(ids[1] ?: ids[0], 10, 0, UINT32_MAX - 1, &gid, NULL))
        return bh_fail(error, -EINVAL,
                       "--owner cannot be '%s': write a user's number and perhaps a group's, such "
                       "as 1000 or 1000:100",
                       owner);
    json_object_set_new(body, "root_uid", json_integer((json_int_t)uid));
    json_object_set_new(body, "root_gid", json_integer((json_int_t)gid));
    return 0;
}

int bh_volume_read_settings(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    int rc = read_quotas(call, body, error);
    if (rc == 0)
        rc = bh_qos_read_options(call, body, error);
    if (rc == 0)
        rc = read_switch(call, BH_OPTION_PROTECT, "protect", body, error);
    if (rc == 0)
        rc = read_switch(call, BH_OPTION_AUDIT_OPENS, "audit_opens", body, error);
    if (rc == 0)
        rc = read_schedule(call->option[BH_OPTION_SNAPSHOT_SCHEDULE], body, error);
    if (rc == 0)
        rc = read_period(call, BH_OPTION_ABANDONED_AFTER, "abandon_after_sec", body, error);
    if (rc == 0)
        rc = read_period(call, BH_OPTION_RECLAIM_AFTER, "reclaim_after_sec", body, error);
    if (rc == 0)
        rc = read_root(call, body, error);
    return rc < 0 ? rc : read_retention(call, body, error);
}

static json_t *spell_schedule(const json_t *rules)
{
    json_t *spelt = json_array();
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        g_autofree char *every = bh_duration_format(bh_number_of(rule, "every_sec"));
        json_array_append_new(spelt,
                              json_sprintf("%s:%" PRIu64, every, bh_number_of(rule, "keep")));
    }
    return spelt;
}

/* Those of the object's fields that `other` does not have alike. */
static json_t *differences(json_t *object, const json_t *other)
{
    json_t *found = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        if (!json_equal(value, json_object_get(other, key)))
            json_object_set(found, key, value);
    }
    return found;
}

json_t *bh_volume_for_people(json_t *volume)
{
    static const struct {
        const char *key;
        const char *label;
    } periods[] = {{"abandon_after_sec", "abandoned_after"},
                   {"reclaim_after_sec", "reclaim_after"},
                   {"retention_sec", "retention"}};
    json_t *shown = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(volume, key, value)
    {
        size_t i = 0;
        while (i < G_N_ELEMENTS(periods) && !g_str_equal(key, periods[i].key))
            i++;
        if (i < G_N_ELEMENTS(periods)) {
            uint64_t seconds = bh_number_of(volume, key);
            g_autofree char *text = bh_duration_format(seconds);
            bh_put_text(shown, periods[i].label, seconds ? text : "");
        } else if (g_str_equal(key, "schedule")) {
            json_object_set_new(shown, "snapshot_schedule", spell_schedule(value));
        } else if (g_str_equal(key, "allowance")) {
            json_object_set_new(shown, "allowed", differences(value, volume));
        } else {
            /* Without its unit, the one would read like the family's number. */
            json_object_set(shown, g_str_equal(key, "family_bytes") ? "family_holds_bytes" : key,
                            value);
        }
    }
    return shown;
}
