/* Making a backup. */
#include "mds/store/files.h"
#include "tools/cli/files.h"
#include "tools/cli/report.h"
#include "tools/cli/upkeep.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIFE_SEC (24 * 3600) /* for finishing; after that the pins lapse */

typedef struct creation {
    struct bh_upkeeper keeper;
    char *out;
    char *draft; /* the directory, until it is whole */
    struct bh_manifest manifest;
    GArray *ticks; /* of the pin of each family in the manifest */
} creation_t;

static void clear(struct creation *creation)
{
    bh_upkeep_clear(&creation->keeper);
    bh_manifest_clear(&creation->manifest);
    g_array_unref(creation->ticks);
    g_free(creation->out);
    g_free(creation->draft);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(creation_t, clear)

static int cannot_write(struct creation *creation, int code)
{
    return bh_fail(creation->keeper.error, -EIO, "cannot write %s: %s; give --out another path",
                   creation->out, g_strerror(code));
}

/* Finishes what interrupted commands left. One that cannot be finished now stays listed. */
static int reap(struct bh_upkeeper *keeper)
{
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    int rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(LIST), &reply);
    for (size_t i = 0; rc == 0 && i < reply->n_backups; i++) {
        const Bh__BackupRecord *old = reply->backups[i];
        if (old->state == BH__BACKUP_RECORD__STATE__DELETING ||
            (old->state == BH__BACKUP_RECORD__STATE__INCOMPLETE && old->expires_sec < time(NULL)))
            bh_upkeep_delete_backup(keeper, old->id);
    }
    return rc;
}

static int save_image(struct creation *creation, const struct bh_listed_volume *volume)
{
    struct bh_manifest_file file = {.family = volume ? volume->family : 0};
    g_strlcpy(file.volume, volume ? volume->name : "", sizeof file.volume);
    g_autofree char *path = bh_manifest_image_path(creation->draft, file.family);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cannot_write(creation, errno);
    Bh__UpkeepRequest *opening =
        volume ? BH_UPKEEP(PIN, .backup = creation->manifest.backup, .life_sec = LIFE_SEC)
               : BH_UPKEEP(OPEN);
    uint64_t tick = 0;
    int rc = bh_upkeep_download(&creation->keeper, volume, opening, fd, &file, &tick);
    if (rc == 0 && fsync(fd) < 0)
        rc = cannot_write(creation, errno);
    close(fd);
    g_array_append_val(creation->manifest.files, file);
    g_array_append_val(creation->ticks, tick);
    return rc;
}

static void name_volumes(struct creation *creation, uint64_t family)
{
    g_autoptr(json_t) names = bh_upkeep_names(&creation->keeper, family);
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct bh_manifest_volume volume = {.family = family};
        g_strlcpy(volume.name, json_string_value(json_array_get(names, i)), sizeof volume.name);
        g_array_append_val(creation->manifest.volumes, volume);
    }
}

static int save_family(struct creation *creation, uint64_t family)
{
    struct bh_upkeeper *keeper = &creation->keeper;
    const struct bh_listed_volume *volume = bh_upkeep_volume_of(keeper, family);
    if (volume && !volume->stopped) {
        name_volumes(creation, family);
        return save_image(creation, volume);
    }
    if (volume && !keeper->call->option[BH_OPTION_FORCE])
        return bh_fail(keeper->error, -EIO,
                       "%s is stopped: see `bulkhead volume show`, or add --force to leave it out",
                       volume->name);
    if (volume)
        bh_report_warning("%s is stopped, and is not in the backup", volume->name);
    return bh_upkeep_call(keeper, NULL,
                          BH_UPKEEP(EXCLUDE, .backup = creation->manifest.backup, .family = family),
                          NULL);
}

static int save_all(struct creation *creation, const Bh__UpkeepReply *begun)
{
    if (begun->n_backups != 1 || begun->realm.len != sizeof creation->manifest.realm)
        return bh_fail(creation->keeper.error, -EPROTO,
                       "the MDS sent a malformed reply: check its version");
    const Bh__BackupRecord *record = begun->backups[0];
    memcpy(creation->manifest.realm, begun->realm.data, begun->realm.len);
    creation->manifest.created_sec = record->created_sec;
    int rc = bh_upkeep_list_volumes(&creation->keeper);
    for (size_t i = 0; rc == 0 && i < record->n_families; i++)
        rc = save_family(creation, record->families[i]);
    /* Last, so that it has every stripe group that a volume's image names. */
    if (rc == 0)
        rc = save_image(creation, NULL);
    if (rc != 0)
        return rc;
    g_autofree char *text = bh_manifest_format(&creation->manifest);
    g_autofree char *path = g_build_filename(creation->draft, BH_MANIFEST_NAME, NULL);
    rc = bh_files_replace(path, text, strlen(text));
    return rc < 0 ? cannot_write(creation, -rc) : 0;
}

static int check_claims(struct creation *creation)
{
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    int rc = bh_upkeep_get_backup(&creation->keeper, creation->manifest.backup, &reply);
    if (rc == 0 && reply->backups[0]->n_families + 1 != creation->manifest.files->len)
        return bh_fail(creation->keeper.error, -EAGAIN,
                       "a volume was released while it was being backed up: run this again");
    return rc;
}

static int seal(struct creation *creation)
{
    struct bh_upkeeper *keeper = &creation->keeper;
    uint64_t backup = creation->manifest.backup;
    int rc = 0;
    for (guint i = 0; rc == 0 && i + 1 < creation->manifest.files->len; i++) {
        uint64_t family = bh_manifest_file(&creation->manifest, i)->family;
        uint64_t tick = g_array_index(creation->ticks, uint64_t, i);
        rc = bh_upkeep_call(keeper, bh_upkeep_volume_of(keeper, family),
                            BH_UPKEEP(KEEP, .backup = backup, .tick = tick), NULL);
    }
    if (rc == 0)
        rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(FINISH, .backup = backup), NULL);
    if (rc == 0)
        rc = check_claims(creation);
    if (rc == 0 && rename(creation->draft, creation->out) < 0)
        rc = cannot_write(creation, errno);
    if (rc == 0 && bh_files_sync_parent(creation->out) < 0) {
        rc = cannot_write(creation, errno);
        bh_files_remove_tree(creation->out);
    }
    return rc;
}

/* Another admin may have deleted the record before the last pins were made. */
static void abandon(struct creation *creation)
{
    struct bh_upkeeper *keeper = &creation->keeper;
    struct bh_error cause = *keeper->error;
    uint64_t backup = creation->manifest.backup;
    int rc = bh_upkeep_delete_backup(keeper, backup);
    for (guint i = 0; rc == -ENOENT && i < creation->manifest.files->len; i++) {
        const struct bh_listed_volume *volume =
            bh_upkeep_volume_of(keeper, bh_manifest_file(&creation->manifest, i)->family);
        if (volume)
            bh_upkeep_call(keeper, volume, BH_UPKEEP(UNPIN, .backup = backup), NULL);
    }
    *keeper->error = cause;
    if (rc != 0 && rc != -ENOENT)
        bh_error_set(keeper->error, "%s; then run `bulkhead backup delete %016" PRIx64 "`",
                     cause.text, backup);
}

static int make(struct creation *creation)
{
    struct bh_upkeeper *keeper = &creation->keeper;
    g_autoptr(Bh__UpkeepReply) begun = NULL;
    g_autofree char *shown = g_utf8_make_valid(creation->out, -1);
    int rc =
        bh_upkeep_call(keeper, NULL,
                       BH_UPKEEP(BEGIN, .backup = creation->manifest.backup, .life_sec = LIFE_SEC,
                                 .host = (char *)g_get_host_name(), .path = shown),
                       &begun);
    if (rc != 0)
        return rc;
    rc = save_all(creation, begun);
    if (rc == 0)
        rc = seal(creation);
    if (rc != 0)
        abandon(creation);
    return rc;
}

static void report(const struct creation *creation)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < creation->manifest.files->len; i++)
        bytes += bh_manifest_file(&creation->manifest, i)->length_bytes;
    g_autofree char *shown = g_utf8_make_valid(creation->out, -1);
    g_autoptr(json_t) object =
        json_pack("{so ss sI sI}", "id", json_sprintf("%016" PRIx64, creation->manifest.backup),
                  "path", shown, "volumes", (json_int_t)creation->manifest.volumes->len,
                  "size_bytes", (json_int_t)bytes);
    bh_report_object(creation->keeper.call, object);
}

int bh_run_backup_create(const struct bh_call *call, struct bh_error *error)
{
    g_auto(creation_t) creation = {
        .out = g_canonicalize_filename(call->option[BH_OPTION_OUT], NULL),
        .manifest.files = g_array_new(FALSE, FALSE, sizeof(struct bh_manifest_file)),
        .manifest.volumes = g_array_new(FALSE, FALSE, sizeof(struct bh_manifest_volume)),
        .ticks = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    if (bh_file_exists(creation.out))
        return bh_fail(error, -EEXIST, "%s exists: give --out a new directory", creation.out);
    int rc = bh_upkeep_open(&creation.keeper, call, error);
    if (rc == 0)
        rc = reap(&creation.keeper);
    if (rc != 0)
        return rc;
    while (!creation.manifest.backup)
        randombytes_buf(&creation.manifest.backup, sizeof creation.manifest.backup);
    creation.draft =
        g_strdup_printf("%s.partial-%016" PRIx64, creation.out, creation.manifest.backup);
    bh_upkeep_catch_signals();
    if (mkdir(creation.draft, 0700) < 0)
        return cannot_write(&creation, errno);
    rc = make(&creation);
    if (rc == 0)
        report(&creation);
    else
        bh_files_remove_tree(creation.draft);
    return rc;
}
