/* Checking the live volumes, or those of a backup. */
#include "client/crypto/keys.h"
#include "common/log.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/upkeep_survey.h"

#include <stdio.h>
#include <stdlib.h>

#define EXIT_DEGRADED 2
#define EXIT_DAMAGED 3
#define SHOWN_RANGES 8

static const struct bh_column columns[] = {
    {"name", "VOLUME"},
    {"state", "STATE"},
    {"volume_count", "VOLUMES"},
    {"snapshots", "SNAPSHOTS"},
    {"inodes", "INODES"},
    {"chunks", "CHUNKS"},
    {"degraded_chunks", "DEGRADED"},
    {"unavailable_chunks", "UNAVAILABLE"},
    {"damaged_chunks", "DAMAGED"},
    {"flaw_count", "FLAWS"},
    {"damaged_file_count", "DAMAGED FILES"},
    {0},
};

struct findings {
    json_t *volumes;
    enum bh_verdict verdict;
};

static void add_unchecked(struct findings *findings, const char *name, const char *state,
                          enum bh_verdict verdict)
{
    json_array_append_new(findings->volumes,
                          json_pack("{so ss}", "name", bh_describe_text(name), "state", state));
    findings->verdict = MAX(findings->verdict, verdict);
}

/* Rot that scrubbing could not mend shows only to a read of the very unit. */
static int deepen_if_rotten(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                            bool *deep)
{
    g_autofree char *path = bh_rest_path("/v1/storagesets/%s", volume->storageset);
    g_autoptr(json_t) set = NULL;
    int rc = bh_rest_call(&keeper->realm, "GET", path, NULL, &set, keeper->error);
    *deep = bh_number_of(set, "damaged_shards") > 0;
    if (*deep)
        bh_report_warning("StorageSet %s has damaged shards, so all of %s is read",
                          volume->storageset, volume->name);
    return rc;
}

static int add_survey(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                      const struct bh_image *image, bool live, struct findings *findings)
{
    struct bh_survey_options options = {.deep = keeper->call->option[BH_OPTION_DEEP] != NULL,
                                        .live = live};
    json_t *report;
    enum bh_verdict verdict;
    int rc = options.deep ? 0 : deepen_if_rotten(keeper, volume, &options.deep);
    if (rc == 0)
        rc = bh_survey_volume(keeper, volume, image, &options, &report, &verdict);
    if (rc != 0)
        return rc;
    json_array_append_new(findings->volumes, report);
    findings->verdict = MAX(findings->verdict, verdict);
    return 0;
}

static void print_file(const json_t *file)
{
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "%s: inode %" PRIu64 " has lost bytes", bh_text_of(file, "volume"),
                    bh_number_of(file, "inode"));
    const json_t *ranges = json_object_get(file, "ranges");
    for (size_t i = 0; i < MIN(json_array_size(ranges), SHOWN_RANGES); i++) {
        uint64_t offset = bh_number_of(json_array_get(ranges, i), "offset");
        g_string_append_printf(line, "%s %" PRIu64 "-%" PRIu64, i ? "," : "", offset,
                               offset + bh_number_of(json_array_get(ranges, i), "length") - 1);
    }
    if (json_array_size(ranges) > SHOWN_RANGES)
        g_string_append(line, " and more (see --json)");
    if (*bh_text_of(file, "path"))
        g_string_append_printf(line, ": %s", bh_text_of(file, "path"));
    bh_log_flatten(line->str);
    puts(line->str);
}

static void print_findings(const struct bh_call *call, const struct findings *findings)
{
    if (call->option[BH_OPTION_JSON]) {
        g_autoptr(json_t) all = json_pack("{ss sO}", "state", bh_verdict_name(findings->verdict),
                                          "volumes", findings->volumes);
        bh_report_json(all);
        return;
    }
    bh_report_table(findings->volumes, columns);
    for (size_t i = 0; i < json_array_size(findings->volumes); i++) {
        const json_t *volume = json_array_get(findings->volumes, i);
        const json_t *flaws = json_object_get(volume, "flaws");
        const json_t *files = json_object_get(volume, "damaged_files");
        for (size_t j = 0; j < json_array_size(flaws); j++)
            printf("%s: %s\n", bh_text_of(json_array_get(flaws, j), "volume"),
                   bh_text_of(json_array_get(flaws, j), "text"));
        for (size_t j = 0; j < json_array_size(files); j++)
            print_file(json_array_get(files, j));
    }
}

/* Returns only for a failure or a clean result, since a command has no other exit status. */
static int conclude(const struct bh_call *call, int rc, struct findings *findings, const char *cure)
{
    if (rc == 0)
        print_findings(call, findings);
    json_decref(findings->volumes);
    if (rc != 0 || findings->verdict == BH_VERDICT_CLEAN)
        return rc;
    fflush(stdout);
    if (findings->verdict == BH_VERDICT_DAMAGED)
        fprintf(stderr, "bulkhead: data or metadata is damaged: %s\n", cure);
    else
        fprintf(stderr, "bulkhead: some data %s: see `bulkhead status`\n",
                findings->verdict == BH_VERDICT_DEGRADED ? "has less than its full parity"
                                                         : "is out of reach");
    exit(findings->verdict == BH_VERDICT_DAMAGED ? EXIT_DAMAGED : EXIT_DEGRADED);
}

static int check_volume(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                        struct findings *findings)
{
    if (volume->stopped) {
        add_unchecked(findings, volume->name, "stopped", BH_VERDICT_DAMAGED);
        return 0;
    }
    g_autoptr(bh_image_t) image = NULL;
    int rc = bh_upkeep_fetch_image(keeper, volume, &image);
    return rc != 0 ? rc : add_survey(keeper, volume, image, true, findings);
}

static int check_realm(const struct bh_call *call, struct findings *findings,
                       struct bh_error *error)
{
    const char *name = bh_call_argument(call, 0);
    const char *key_file = call->option[BH_OPTION_KEY_FILE];
    if (key_file && !name)
        return bh_fail(error, -EINVAL, "a key file is one volume's: name that TENANT/VOLUME");
    g_auto(bh_upkeeper_t) keeper = {0};
    int rc = key_file ? bh_key_file_check(key_file, error) : 0;
    if (rc == 0)
        rc = bh_upkeep_open(&keeper, call, error);
    if (rc == 0)
        rc = bh_upkeep_list_volumes(&keeper);
    if (rc == 0 && name) {
        const struct bh_listed_volume *volume = bh_upkeep_volume_named(&keeper, name);
        return volume ? check_volume(&keeper, volume, findings) : -ENOENT;
    }
    for (guint i = 0; rc == 0 && i < keeper.volumes->len; i++) {
        rc = check_volume(&keeper, bh_upkeep_volume(&keeper, i), findings);
        if (rc == -ENOENT) /* deleted since it was listed */
            rc = 0;
    }
    return rc;
}

int bh_run_fsck(const struct bh_call *call, struct bh_error *error)
{
    struct findings findings = {json_array(), BH_VERDICT_CLEAN};
    return conclude(
        call, check_realm(call, &findings, error), &findings,
        "replace the files that are listed and delete the snapshots, or restore a backup");
}

static int verify_volume(struct bh_upkeeper *keeper, const Bh__BackupRecord *record,
                         const struct bh_manifest_file *file, struct findings *findings)
{
    const struct bh_listed_volume *volume = bh_upkeep_volume_of(keeper, file->family);
    if (!volume || !bh_upkeep_covers(record, file->family)) {
        add_unchecked(findings, file->volume, "released", BH_VERDICT_CLEAN);
        bh_report_warning("%s was released, so this backup cannot bring it back", file->volume);
        return 0;
    }
    if (volume->stopped) {
        add_unchecked(findings, file->volume, "stopped", BH_VERDICT_UNAVAILABLE);
        return 0;
    }
    g_autoptr(Bh__UpkeepReply) pins = NULL;
    int rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(LIST), &pins);
    if (rc == 0 && !bh_upkeep_has_pin(pins, record->id)) {
        add_unchecked(findings, file->volume, "unpinned", BH_VERDICT_DAMAGED);
        return 0;
    }
    g_autoptr(bh_image_t) image = NULL;
    if (rc == 0)
        rc = bh_manifest_open_image(bh_call_argument(keeper->call, 0), file, &image, keeper->error);
    return rc != 0 ? rc : add_survey(keeper, volume, image, false, findings);
}

static int verify_backup(const struct bh_call *call, struct findings *findings,
                         struct bh_error *error)
{
    const char *directory = bh_call_argument(call, 0);
    g_auto(bh_manifest_t) manifest = {0};
    int rc = bh_manifest_load(directory, &manifest, error);
    for (guint i = 0; rc == 0 && i < manifest.files->len; i++) {
        g_autoptr(bh_image_t) image = NULL;
        rc = bh_manifest_open_image(directory, bh_manifest_file(&manifest, i), &image, error);
    }
    if (rc != 0)
        return rc;
    g_auto(bh_upkeeper_t) keeper = {0};
    g_autoptr(Bh__UpkeepReply) reply = NULL;
    rc = bh_upkeep_open(&keeper, call, error);
    if (rc == 0)
        rc = bh_upkeep_get_backup(&keeper, manifest.backup, &reply);
    if (rc == -ENOENT ||
        (rc == 0 && reply->backups[0]->state != BH__BACKUP_RECORD__STATE__COMPLETE))
        return bh_fail(error, -ESTALE,
                       "backup %016" PRIx64 " was deleted, or is of another realm, so its data may "
                       "be gone: make a new one",
                       manifest.backup);
    if (rc != 0)
        return bh_fail(error, rc, "the backup's files are intact, but its data is unchecked: %s",
                       error->text);
    if (manifest.files->len > 1 && !reply->backups[0]->n_families)
        return bh_fail(error, -ESTALE,
                       "all the backup's volumes were released: delete it, and make a new one");
    rc = bh_upkeep_list_volumes(&keeper);
    for (guint i = 0; rc == 0 && i + 1 < manifest.files->len; i++)
        rc = verify_volume(&keeper, reply->backups[0], bh_manifest_file(&manifest, i), findings);
    return rc;
}

int bh_run_backup_verify(const struct bh_call *call, struct bh_error *error)
{
    struct findings findings = {json_array(), BH_VERDICT_CLEAN};
    return conclude(call, verify_backup(call, &findings, error), &findings,
                    "run `bulkhead fsck`, and make a new backup");
}
