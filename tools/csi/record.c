#include "tools/csi/record.h"

#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/csi/mounts.h"
#include "tools/csi/names.h"
#include "tools/csi/system.h"

#include <unistd.h>

#define VERSION 1
#define HOMES "csi/volumes"
#define RECORD "record"

static struct bh_csi_access read_access(const json_t *object)
{
    return (struct bh_csi_access){.mode = (unsigned)bh_number_of(object, "mode"),
                                  .options = (unsigned)bh_number_of(object, "options")};
}

static json_t *describe_access(struct bh_csi_access access)
{
    return json_pack("{si si}", "mode", (int)access.mode, "options", (int)access.options);
}

int bh_csi_record_load(const char *run_directory, const char *volume, struct bh_csi_record *record,
                       struct bh_error *error)
{
    struct bh_volume_name name;
    int rc = bh_csi_volume_id_parse(volume, &name, error);
    if (rc < 0)
        return rc;
    record->volume = g_strdup(volume);
    record->home = g_strdup_printf("%s/" HOMES "/%s+%s", run_directory, name.tenant, name.volume);
    record->targets = json_object();
    g_autofree char *file = g_build_filename(record->home, RECORD, NULL);
    g_autoptr(json_t) stored = json_load_file(file, 0, NULL);
    if (!stored && !bh_file_exists(file))
        return 0;
    if (bh_number_of(stored, "version") != VERSION || *bh_text_of(stored, "path") != '/' ||
        !g_str_equal(bh_text_of(stored, "volume"), volume))
        return bh_fail(error, -EIO,
                       "%s is damaged, or of a newer release: run that release, or remove the file",
                       file);
    record->path = g_strdup(bh_text_of(stored, "path"));
    record->key_file = g_strdup(json_string_value(json_object_get(stored, "key_file")));
    record->access = read_access(json_object_get(stored, "access"));
    json_object_update(record->targets, json_object_get(stored, "targets"));
    return 0;
}

int bh_csi_record_save(const struct bh_csi_record *record, struct bh_error *error)
{
    g_autoptr(json_t) stored =
        json_pack("{si ss ss ss? so sO}", "version", VERSION, "volume", record->volume, "path",
                  record->path, "key_file", record->key_file, "access",
                  describe_access(record->access), "targets", record->targets);
    bh_assert(stored);
    g_autofree char *text = json_dumps(stored, JSON_INDENT(2));
    return bh_csi_file_write(record->home, RECORD, text, error);
}

void bh_csi_record_withdraw(const struct bh_csi_record *record)
{
    g_autofree char *file = g_build_filename(record->home, RECORD, NULL);
    unlink(file);
}

void bh_csi_record_clear(struct bh_csi_record *record)
{
    g_free(record->volume);
    g_free(record->home);
    g_free(record->path);
    g_free(record->key_file);
    json_decref(record->targets);
    *record = (struct bh_csi_record){0};
}

GStrv bh_csi_record_volumes(const char *run_directory)
{
    g_autofree char *path = g_build_filename(run_directory, HOMES, NULL);
    g_autoptr(GDir) homes = g_dir_open(path, 0, NULL);
    g_autoptr(GStrvBuilder) volumes = g_strv_builder_new();
    for (const char *name; homes && (name = g_dir_read_name(homes));) {
        g_autofree char *volume = g_strdelimit(g_strdup(name), "+", '/');
        g_strv_builder_add(volumes, volume);
    }
    return g_strv_builder_end(volumes);
}

bool bh_csi_record_target(const struct bh_csi_record *record, const char *path,
                          struct bh_csi_access *access)
{
    const json_t *target = json_object_get(record->targets, path);
    *access = read_access(target);
    return target != NULL;
}

void bh_csi_record_add_target(struct bh_csi_record *record, const char *path,
                              struct bh_csi_access access)
{
    json_object_set_new(record->targets, path, describe_access(access));
}

void bh_csi_record_prune(struct bh_csi_record *record)
{
    const char *path;
    json_t *access;
    void *next;
    json_object_foreach_safe(record->targets, next, path, access)
    {
        if (bh_csi_mount_find(path, record->volume) != BH_CSI_THIS_VOLUME)
            json_object_del(record->targets, path);
    }
}
