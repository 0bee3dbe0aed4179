#include "mds/cluster/formats.h"

#include "common/address.h"
#include "mds/store/files.h"

#include <inttypes.h>
#include <jansson.h>

#define ID_DIGITS 16
#define ROSTER_KEYS 5
#define MEMBER_KEYS 3

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

static const char *const state_names[] = {"active", "standby", "leaving", "removed"};

bool bh_parse_id(const char *text, uint64_t *id)
{
    return text && strlen(text) == ID_DIGITS &&
           g_ascii_string_to_unsigned(text, 16, 0, UINT64_MAX, id, NULL);
}

static json_t *id_text(uint64_t id)
{
    return json_sprintf("%016" PRIx64, id);
}

/* Takes `object`. */
static char *dump(json_t *object)
{
    json_object_set_new(object, "version", json_integer(BH_CLUSTER_FORMAT_VERSION));
    char *text = json_dumps(object, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(object);
    bh_assert(text);
    return text;
}

/* A key beyond the `key_count` that are known would be lost when the record is next written. */
static int load(const char *text, size_t key_count, json_t **object)
{
    *object = json_loads(text, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(*object, "version"));
    if (version < 1)
        return -EPROTO;
    bool newer = version > BH_CLUSTER_FORMAT_VERSION || json_object_size(*object) > key_count;
    return newer ? -EPROTONOSUPPORT : 0;
}

char *bh_format_roster(const struct bh_roster *roster)
{
    json_t *in_sync = json_array();
    for (uint32_t i = 0; i < roster->in_sync.count; i++)
        json_array_append_new(in_sync, id_text(roster->in_sync.ids[i]));
    return dump(json_pack("{s:I,s:I,s:o,s:o}", "epoch", (json_int_t)roster->epoch, "change",
                          (json_int_t)roster->change, "primary", id_text(roster->primary),
                          "in_sync", in_sync));
}

int bh_parse_roster(const char *text, struct bh_roster *roster)
{
    g_autoptr(json_t) object = NULL;
    int result = load(text, ROSTER_KEYS, &object);
    if (result)
        return result;
    json_int_t epoch = 0;
    json_int_t change = 0;
    const char *primary = NULL;
    json_t *in_sync = NULL;
    if (json_unpack(object, "{s:I,s:I,s:s,s:o}", "epoch", &epoch, "change", &change, "primary",
                    &primary, "in_sync", &in_sync))
        return -EPROTO;
    *roster = (struct bh_roster){.epoch = (uint64_t)epoch, .change = (uint64_t)change};
    for (size_t i = 0; i < json_array_size(in_sync); i++) {
        uint64_t id;
        if (!bh_parse_id(json_string_value(json_array_get(in_sync, i)), &id) ||
            !bh_members_add(&roster->in_sync, id))
            return -EPROTO;
    }
    return bh_parse_id(primary, &roster->primary) && bh_roster_valid(roster) ? 0 : -EPROTO;
}

char *bh_format_member(const char *address, Bh__MdsState state)
{
    return dump(json_pack("{s:s,s:s}", "address", address, "state", state_names[state]));
}

int bh_parse_member(const char *text, char **address, Bh__MdsState *state)
{
    g_autoptr(json_t) object = NULL;
    int result = load(text, MEMBER_KEYS, &object);
    if (result)
        return result;
    const char *found = NULL;
    const char *name = NULL;
    if (json_unpack(object, "{s:s,s:s}", "address", &found, "state", &name) ||
        !bh_address_valid(found))
        return -EPROTO;
    for (size_t i = 0; i < G_N_ELEMENTS(state_names); i++) {
        if (strcmp(name, state_names[i]) == 0) {
            *address = g_strdup(found);
            *state = (Bh__MdsState)i;
            return 0;
        }
    }
    return -EPROTO;
}

/* The number stands twice, so that damage shows. */
static char *number_text(uint64_t number)
{
    return g_strdup_printf("%d %016" PRIx64 " %016" PRIx64 "\n", BH_CLUSTER_FORMAT_VERSION, number,
                           ~number);
}

int bh_number_write(const char *directory, const char *name, uint64_t number,
                    struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    g_autofree char *text = number_text(number);
    int result = bh_files_replace(path, text, strlen(text));
    if (result)
        return bh_fail(error, result, "cannot write %s: %s; check the disk and its free space",
                       path, g_strerror(-result));
    return 0;
}

int bh_number_read(const char *directory, const char *name, uint64_t *number,
                   struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    g_autofree char *text = NULL;
    g_autoptr(GError) failure = NULL;
    *number = 0;
    if (!g_file_get_contents(path, &text, NULL, &failure))
        return failure->code == G_FILE_ERROR_NOENT
                   ? 0
                   : bh_fail(error, -EIO, "%s; check the disk", failure->message);
    char *rest;
    if (g_ascii_strtoull(text, &rest, 10) > BH_CLUSTER_FORMAT_VERSION)
        return bh_fail(error, -EPROTONOSUPPORT, "%s has a newer format: upgrade Bulkhead", path);
    *number = g_ascii_strtoull(rest, NULL, 16);
    g_autofree char *expected = number_text(*number);
    if (strcmp(text, expected) != 0)
        return bh_fail(error, -EIO, "%s is damaged: check the disk", path);
    return 0;
}

void bh_replicate_fill(const struct bh_replica_message *message, Bh__Roster *roster,
                       Bh__Replicate *wire)
{
    bh__roster__init(roster);
    roster->epoch = message->roster.epoch;
    roster->change = message->roster.change;
    roster->primary = message->roster.primary;
    roster->n_in_sync = message->roster.in_sync.count;
    roster->in_sync = (uint64_t *)message->roster.in_sync.ids;
    bh__replicate__init(wire);
    wire->kind = message->kind;
    wire->epoch = message->epoch;
    wire->serial = message->serial;
    wire->stamp_ms = message->stamp_ms;
    wire->index = message->position.index;
    wire->index_epoch = message->position.epoch;
    wire->has_copy = message->has_copy;
    wire->gap = message->gap;
    wire->released_index = message->released_index;
    wire->roster = roster->epoch ? roster : NULL;
    wire->has_entry = message->entry != NULL;
    wire->entry_epoch = message->entry_epoch;
    wire->entry_bytes = message->entry ? (uint32_t)g_bytes_get_size(message->entry) : 0;
}

void bh_assembly_clear(struct bh_assembly *assembly)
{
    g_clear_pointer(&assembly->bytes, g_byte_array_unref);
}

static GBytes *assemble(const Bh__Replicate *wire, struct bh_assembly *assembly)
{
    if (wire->part.len == wire->entry_bytes)
        return g_bytes_new(wire->part.data, wire->part.len);
    if (wire->part_offset == 0) {
        bh_assembly_clear(assembly);
        *assembly = (struct bh_assembly){g_byte_array_new(), wire->from, wire->epoch, wire->serial};
    }
    if (!assembly->bytes || assembly->from != wire->from || assembly->epoch != wire->epoch ||
        assembly->serial != wire->serial || assembly->bytes->len != wire->part_offset ||
        (uint64_t)wire->part_offset + wire->part.len > wire->entry_bytes)
        return NULL;
    g_byte_array_append(assembly->bytes, wire->part.data, (guint)wire->part.len);
    if (assembly->bytes->len < wire->entry_bytes)
        return NULL;
    return g_byte_array_free_to_bytes(g_steal_pointer(&assembly->bytes));
}

bool bh_replicate_take(const Bh__Replicate *wire, struct bh_assembly *assembly,
                       struct bh_replica_message *message)
{
    if (wire->kind < BH_REPLICA_APPEND || wire->kind > BH_REPLICA_TAKE_OVER ||
        wire->entry_bytes > BH_TAIL_ENTRY_MAX_BYTES)
        return false;
    *message = (struct bh_replica_message){.kind = wire->kind,
                                           .epoch = wire->epoch,
                                           .serial = wire->serial,
                                           .stamp_ms = wire->stamp_ms,
                                           .position = {wire->index, wire->index_epoch},
                                           .entry_epoch = wire->entry_epoch,
                                           .has_copy = wire->has_copy,
                                           .gap = wire->gap,
                                           .released_index = wire->released_index};
    const Bh__Roster *roster = wire->roster;
    if (roster) {
        message->roster = (struct bh_roster){roster->epoch, roster->change, roster->primary, {0}};
        for (size_t i = 0; i < roster->n_in_sync; i++) {
            if (!bh_members_add(&message->roster.in_sync, roster->in_sync[i]))
                return false;
        }
    }
    message->entry = wire->has_entry ? assemble(wire, assembly) : NULL;
    return !wire->has_entry || message->entry;
}
