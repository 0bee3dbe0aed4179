/* Ending the hold after a restore. Nothing changes until every held volume has passed. */
#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/upkeep_locate.h"
#include "tools/cli/upkeep_survey.h"

#include <stdio.h>

#define MAP_WAIT_MS 30000
#define MAP_POLL_US 100000

typedef struct resumption {
    struct bh_upkeeper keeper;
    GPtrArray *backups; /* a reply with the record of each */
    GPtrArray *held;    /* of volumes */
    GHashTable *slots;  /* NULL unless the whole realm was restored */
} resumption_t;

static void clear(struct resumption *resumption)
{
    bh_upkeep_clear(&resumption->keeper);
    g_ptr_array_unref(resumption->backups);
    g_ptr_array_unref(resumption->held);
    g_clear_pointer(&resumption->slots, g_hash_table_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(resumption_t, clear)

static const Bh__BackupRecord *backup_at(const struct resumption *resumption, guint index)
{
    return ((const Bh__UpkeepReply *)resumption->backups->pdata[index])->backups[0];
}

static int load_realm(struct resumption *resumption)
{
    struct bh_upkeeper *keeper = &resumption->keeper;
    g_autoptr(Bh__UpkeepReply) list = NULL;
    int rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(LIST), &list);
    for (size_t i = 0; rc == 0 && i < list->n_backups; i++) {
        Bh__UpkeepReply *reply = NULL;
        rc = bh_upkeep_get_backup(keeper, list->backups[i]->id, &reply);
        g_ptr_array_add(resumption->backups, reply);
    }
    if (rc == 0)
        rc = bh_upkeep_list_volumes(keeper);
    if (rc == 0 && list->held)
        rc = bh_locate_slots(keeper, &resumption->slots);
    return rc;
}

/* The cause is in the error. */
static int object(struct bh_upkeeper *keeper, const char *cure)
{
    if (!keeper->call->option[BH_OPTION_FORCE])
        return bh_fail(keeper->error, -EIO, "%s: %s, or add --force", keeper->error->text, cure);
    bh_report_warning("%s", keeper->error->text);
    return 0;
}

/* It was made after the one that was restored, so the volume knows nothing of its pin. */
static bool is_orphaned(const Bh__BackupRecord *backup, const Bh__UpkeepReply *pins)
{
    return backup->state == BH__BACKUP_RECORD__STATE__COMPLETE &&
           bh_upkeep_covers(backup, pins->family) && !bh_upkeep_has_pin(pins, backup->id);
}

static int check_data(struct resumption *resumption, const struct bh_listed_volume *volume)
{
    struct bh_upkeeper *keeper = &resumption->keeper;
    struct bh_survey_options options = {.locate = resumption->slots ? bh_locate_target : NULL,
                                        .context = resumption->slots};
    g_autoptr(bh_image_t) image = NULL;
    g_autoptr(json_t) report = NULL;
    enum bh_verdict verdict;
    int rc = bh_upkeep_fetch_image(keeper, volume, &image);
    if (rc == 0)
        rc = bh_survey_volume(keeper, volume, image, &options, &report, &verdict);
    if (rc != 0 || verdict <= BH_VERDICT_DEGRADED)
        return rc;
    bh_error_set(keeper->error,
                 "%s has %" PRIu64 " chunk(s) gone, %" PRIu64 " out of reach and %" PRIu64
                 " flaw(s), so a node "
                 "is missing or the backup had been deleted",
                 volume->name, bh_number_of(report, "damaged_chunks"),
                 bh_number_of(report, "unavailable_chunks"), bh_number_of(report, "flaw_count"));
    return object(
        keeper, "start every node, add those that joined since the backup, restore another backup");
}

static int check_volume(struct resumption *resumption, const struct bh_listed_volume *volume)
{
    struct bh_upkeeper *keeper = &resumption->keeper;
    if (volume->stopped && !resumption->slots)
        return 0;
    if (volume->stopped) {
        bh_error_set(keeper->error,
                     "%s is stopped, so slots that only it uses cannot be found, now or later",
                     volume->name);
        return object(keeper, "restore it with --volume from another backup, delete it");
    }
    g_autoptr(Bh__UpkeepReply) pins = NULL;
    int rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(LIST), &pins);
    if (rc != 0 || !pins->held)
        return rc;
    g_ptr_array_add(resumption->held, (void *)volume);
    for (guint i = 0; rc == 0 && i < resumption->backups->len; i++) {
        if (!is_orphaned(backup_at(resumption, i), pins))
            continue;
        bh_error_set(keeper->error, "the newer backup %016" PRIx64 " loses its data of %s",
                     backup_at(resumption, i)->id, volume->name);
        rc = object(keeper, "restore that one instead, delete it");
    }
    return rc != 0 ? rc : check_data(resumption, volume);
}

/* The volume's pins are those of the time of the backup, and the realm's list may be newer. */
static int reconcile(struct resumption *resumption, const struct bh_listed_volume *volume)
{
    struct bh_upkeeper *keeper = &resumption->keeper;
    g_autoptr(Bh__UpkeepReply) pins = NULL;
    g_autoptr(GHashTable) claimed = g_hash_table_new(NULL, NULL);
    int rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(LIST), &pins);
    for (guint i = 0; rc == 0 && i < resumption->backups->len; i++) {
        const Bh__BackupRecord *backup = backup_at(resumption, i);
        if (is_orphaned(backup, pins))
            rc = bh_upkeep_call(keeper, NULL,
                                BH_UPKEEP(EXCLUDE, .backup = backup->id, .family = volume->family),
                                NULL);
        else if (bh_upkeep_covers(backup, volume->family))
            g_hash_table_add(claimed, GSIZE_TO_POINTER(backup->id));
    }
    for (size_t i = 0; rc == 0 && i < pins->n_pins; i++) {
        uint64_t backup = pins->pins[i]->backup;
        if (!g_hash_table_contains(claimed, GSIZE_TO_POINTER(backup)))
            rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(UNPIN, .backup = backup), NULL);
    }
    return rc;
}

/* The volume's MDS may not be the realm's, and must not give clients the stale map. */
static int await_map(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume)
{
    uint64_t deadline_ms = bh_now_ms() + MAP_WAIT_MS;
    g_auto(bh_prober_t) prober = {0};
    int rc = bh_prober_open(&prober, keeper, volume);
    while (rc == 0 && prober.map->restored) {
        if (bh_now_ms() > deadline_ms)
            return bh_fail(keeper->error, -ETIMEDOUT,
                           "the MDS of %s does not hear from the realm: see "
                           "`bulkhead mds list`, and run this again",
                           volume->name);
        g_usleep(MAP_POLL_US);
        rc = bh_prober_ask(&prober, NULL);
    }
    return rc;
}

static int end_holds(struct resumption *resumption)
{
    struct bh_upkeeper *keeper = &resumption->keeper;
    uint64_t moved = 0;
    int rc = resumption->slots ? bh_locate_apply(keeper, resumption->slots, &moved) : 0;
    if (rc == 0)
        rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(RESUME), NULL);
    for (guint i = 0; rc == 0 && i < resumption->held->len; i++) {
        const struct bh_listed_volume *volume = resumption->held->pdata[i];
        rc = await_map(keeper, volume);
        if (rc == 0)
            rc = reconcile(resumption, volume);
        if (rc == 0)
            rc = bh_upkeep_call(keeper, volume, BH_UPKEEP(RESUME), NULL);
    }
    if (rc == 0)
        printf("Resumed %u volume(s); %" PRIu64 " slot(s) had moved since the backup.\n",
               resumption->held->len, moved);
    return rc;
}

int bh_run_backup_resume(const struct bh_call *call, struct bh_error *error)
{
    g_auto(resumption_t) resumption = {
        .backups = g_ptr_array_new_with_free_func((GDestroyNotify)bh_upkeep_reply_free),
        .held = g_ptr_array_new()};
    int rc = bh_upkeep_open(&resumption.keeper, call, error);
    if (rc == 0)
        rc = load_realm(&resumption);
    for (guint i = 0; rc == 0 && i < resumption.keeper.volumes->len; i++)
        rc = check_volume(&resumption, bh_upkeep_volume(&resumption.keeper, i));
    return rc != 0 ? rc : end_holds(&resumption);
}
