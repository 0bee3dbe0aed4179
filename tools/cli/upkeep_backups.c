/* Listing and deleting backups. */
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/upkeep.h"

#include <stdio.h>

static const struct bh_column backup_columns[] = {
    {"id", "ID"},
    {"created", "CREATED"},
    {"state", "STATE"},
    {"volume_count", "VOLUMES"},
    {"host", "HOST"},
    {"path", "PATH"},
    {0},
};

static const struct bh_column volume_columns[] = {
    {"name", "VOLUME"},
    {"pinned", "PINNED"},
    {"retained_bytes", "KEPT FOR ALL BACKUPS"},
    {0},
};

static json_t *describe(const Bh__BackupRecord *backup)
{
    const char *state = backup->state == BH__BACKUP_RECORD__STATE__COMPLETE   ? "complete"
                        : backup->state == BH__BACKUP_RECORD__STATE__DELETING ? "deleting"
                                                                              : "incomplete";
    g_autoptr(GDateTime) created = g_date_time_new_from_unix_utc(backup->created_sec);
    g_autofree char *date = created ? g_date_time_format_iso8601(created) : NULL;
    return json_pack("{so ss ss sI so so}", "id", json_sprintf("%016" PRIx64, backup->id),
                     "created", date ? date : "", "state", state, "volume_count",
                     (json_int_t)backup->family_count, "host", bh_describe_text(backup->host),
                     "path", bh_describe_text(backup->path));
}

static int by_age(const void *a, const void *b)
{
    int64_t left = (*(Bh__BackupRecord *const *)a)->created_sec;
    int64_t right = (*(Bh__BackupRecord *const *)b)->created_sec;
    return (left > right) - (left < right);
}

int bh_run_backup_list(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_upkeeper_t) keeper = {0};
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    int rc = bh_upkeep_open(&keeper, call, error);
    if (rc == 0)
        rc = bh_upkeep_call(&keeper, NULL, BH_UPKEEP(LIST), &reply);
    if (rc != 0)
        return rc;
    Bh__UpkeepReply *list = reply;
    if (list->n_backups)
        qsort((void *)list->backups, list->n_backups, sizeof(void *), by_age);
    g_autoptr(json_t) rows = json_array();
    for (size_t i = 0; i < list->n_backups; i++)
        json_array_append_new(rows, describe(list->backups[i]));
    bh_report_list(call, rows, backup_columns);
    return 0;
}

static int name_backup(const char *text, uint64_t *backup, struct bh_error *error)
{
    if (bh_manifest_parse_id(text, backup) && *backup)
        return 0;
    if (!g_file_test(text, G_FILE_TEST_IS_DIR))
        return bh_fail(
            error, -EINVAL,
            "'%.200s' is neither a backup's id nor its directory: see `bulkhead backup list`",
            text);
    g_auto(bh_manifest_t) manifest = {0};
    int rc = bh_manifest_load(text, &manifest, error);
    *backup = manifest.backup;
    return rc;
}

/* A stopped volume cannot say, and gets nulls. */
static int describe_pin(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                        uint64_t backup, json_t *rows)
{
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    int rc = volume->stopped ? 0 : bh_upkeep_call(keeper, volume, BH_UPKEEP(LIST), &reply);
    json_array_append_new(
        rows,
        json_pack("{so so so? so?}", "name", bh_describe_text(volume->name), "family_volumes",
                  bh_upkeep_names(keeper, volume->family), "pinned",
                  reply ? json_boolean(bh_upkeep_has_pin(reply, backup)) : NULL, "retained_bytes",
                  reply ? json_integer((json_int_t)reply->retained_bytes) : NULL));
    return rc;
}

int bh_run_backup_show(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_upkeeper_t) keeper = {0};
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    uint64_t id;
    int rc = name_backup(bh_call_argument(call, 0), &id, error);
    if (rc == 0)
        rc = bh_upkeep_open(&keeper, call, error);
    if (rc == 0)
        rc = bh_upkeep_get_backup(&keeper, id, &reply);
    if (rc == 0)
        rc = bh_upkeep_list_volumes(&keeper);
    if (rc != 0)
        return rc;
    const Bh__BackupRecord *backup = reply->backups[0];
    g_autoptr(json_t) object = describe(backup);
    json_t *rows = json_array();
    json_object_set_new(object, "volumes", rows);
    for (guint i = 0; rc == 0 && i < keeper.volumes->len; i++) {
        if (bh_upkeep_covers(backup, bh_upkeep_volume(&keeper, i)->family))
            rc = describe_pin(&keeper, bh_upkeep_volume(&keeper, i), id, rows);
    }
    if (rc != 0)
        return rc;
    bh_report_object(call, object);
    if (!call->option[BH_OPTION_JSON] && json_array_size(rows)) {
        putchar('\n');
        bh_report_table(rows, volume_columns);
    }
    return 0;
}

int bh_upkeep_delete_backup(struct bh_upkeeper *keeper, uint64_t backup)
{
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    int rc = bh_upkeep_get_backup(keeper, backup, &reply);
    /* First, so that the realm never calls a backup complete that has lost a pin. */
    if (rc == 0)
        rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(CONDEMN, .backup = backup), NULL);
    if (rc == 0)
        rc = bh_upkeep_list_volumes(keeper);
    const struct bh_listed_volume *stopped = NULL;
    for (guint i = 0; rc == 0 && i < keeper->volumes->len; i++) {
        const struct bh_listed_volume *volume = bh_upkeep_volume(keeper, i);
        /* Every volume, since one that was released while stopped or being taken has a pin. */
        if (!volume->stopped)
            rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(UNPIN, .backup = backup), NULL);
        else if (bh_upkeep_covers(reply->backups[0], volume->family))
            stopped = volume;
        if (rc == -ENOENT) /* deleted since it was listed */
            rc = 0;
    }
    if (rc == 0 && stopped)
        return bh_fail(keeper->error, -EIO,
                       "%s is stopped, and still has the backup's pin: run this again once it is "
                       "served or deleted",
                       stopped->name);
    return rc != 0 ? rc : bh_upkeep_call(keeper, NULL, BH_UPKEEP(FORGET, .backup = backup), NULL);
}

int bh_run_backup_delete(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_upkeeper_t) keeper = {0};
    uint64_t id;
    int rc = name_backup(bh_call_argument(call, 0), &id, error);
    if (rc == 0)
        rc = bh_upkeep_open(&keeper, call, error);
    return rc != 0 ? rc : bh_upkeep_delete_backup(&keeper, id);
}

int bh_run_backup_release(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_upkeeper_t) keeper = {0};
    g_autoptr(Bh__UpkeepReply) backups = NULL;
    g_autoptr(Bh__UpkeepReply) pins = NULL;
    int rc = bh_upkeep_open(&keeper, call, error);
    if (rc == 0)
        rc = bh_upkeep_list_volumes(&keeper);
    if (rc != 0)
        return rc;
    const struct bh_listed_volume *volume =
        bh_upkeep_volume_named(&keeper, bh_call_argument(call, 0));
    if (!volume)
        return -ENOENT;
    /* In this order, so that a backup which begins meanwhile keeps both its pin and its claim. */
    if (!volume->stopped)
        rc = bh_upkeep_call(&keeper, volume, BH_UPKEEP(LIST), &pins);
    if (rc == 0)
        rc = bh_upkeep_call(&keeper, NULL, BH_UPKEEP(LIST), &backups);
    for (size_t i = 0; rc == 0 && i < backups->n_backups; i++)
        rc = bh_upkeep_call(
            &keeper, NULL,
            BH_UPKEEP(EXCLUDE, .backup = backups->backups[i]->id, .family = volume->family), NULL);
    for (size_t i = 0; rc == 0 && pins && i < pins->n_pins; i++)
        rc = bh_upkeep_call(&keeper, volume, BH_UPKEEP(UNPIN, .backup = pins->pins[i]->backup),
                            NULL);
    if (rc == 0 && !pins)
        bh_report_warning("%s is stopped, so it keeps its pins: if it is served again, repeat this",
                          volume->name);
    g_autoptr(json_t) names = bh_upkeep_names(&keeper, volume->family);
    if (rc == 0 && json_array_size(names) > 1)
        bh_report_warning("%s shares its store with %zu more volume(s), which no backup has now "
                          "either: make a new one soon",
                          volume->name, json_array_size(names) - 1);
    return rc;
}
