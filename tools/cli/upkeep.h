/* What the commands for backups and checks ask of the MDS. */
#pragma once

#include "mds/upkeep/manifest.h"
#include "mds/upkeep/terms.h"
#include "proto/backup.pb-c.h"
#include "tools/cli/admin.h"

static inline void bh_upkeep_reply_free(Bh__UpkeepReply *reply)
{
    bh__upkeep_reply__free_unpacked(reply, NULL);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__UpkeepReply, bh_upkeep_reply_free)

struct bh_listed_volume {
    uint64_t family;
    uint64_t id; /* within it */
    char name[2 * BH_NAME_MAX_BYTES + 2];
    char storageset[BH_NAME_MAX_BYTES + 1];
    bool stopped;
    bool absent; /* deleted, or not yet cloned */
};

typedef struct bh_upkeeper {
    const struct bh_call *call;
    struct bh_error *error; /* for every failure */
    struct bh_admin realm;
    struct bh_fabric *fabric; /* NULL until shards are read */
    GArray *all;              /* of struct bh_listed_volume, by name */
    GArray *volumes;          /* of those, one that stands for each family */
} bh_upkeeper_t;

/* Reads the config file. It may be cleared in either case. */
int bh_upkeep_open(struct bh_upkeeper *keeper, const struct bh_call *call, struct bh_error *error);
void bh_upkeep_clear(struct bh_upkeeper *keeper);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_upkeeper_t, bh_upkeep_clear)

/* Replaces `all` and `volumes`. */
int bh_upkeep_list_volumes(struct bh_upkeeper *keeper);
/* NULL if it is not listed. The second also sets the error, for -ENOENT. */
const struct bh_listed_volume *bh_upkeep_volume_of(const struct bh_upkeeper *keeper,
                                                   uint64_t family);
const struct bh_listed_volume *bh_upkeep_volume_named(const struct bh_upkeeper *keeper,
                                                      const char *name);

/* Of all the volumes of a family, as a new array. */
json_t *bh_upkeep_names(const struct bh_upkeeper *keeper, uint64_t family);

static inline const struct bh_listed_volume *bh_upkeep_volume(const struct bh_upkeeper *keeper,
                                                              guint index)
{
    return &g_array_index(keeper->volumes, struct bh_listed_volume, index);
}

/* BH_UPKEEP(KEEP, .backup = id) */
#define BH_UPKEEP(name, ...)                                                                       \
    (&(Bh__UpkeepRequest){.base = PROTOBUF_C_MESSAGE_INIT(&bh__upkeep_request__descriptor),        \
                          .verb = BH__UPKEEP_REQUEST__VERB__##name,                                \
                          __VA_ARGS__})

/* Asks a volume's family, or with NULL the realm. `reply` may be NULL. */
int bh_upkeep_call(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                   Bh__UpkeepRequest *request, Bh__UpkeepReply **reply);
/* The realm's record of a backup, with its families, as (*reply)->backups[0]. */
int bh_upkeep_get_backup(struct bh_upkeeper *keeper, uint64_t backup, Bh__UpkeepReply **reply);
bool bh_upkeep_covers(const Bh__BackupRecord *backup, uint64_t family);
bool bh_upkeep_has_pin(const Bh__UpkeepReply *listing, uint64_t backup);

/* From now on the first SIGINT, SIGTERM or SIGHUP makes downloads fail with -EINTR. */
void bh_upkeep_catch_signals(void);

/*
 * Writes to `fd` the image that `opening`, an OPEN or a PIN, brings, and starts again after a
 * failover. Sets the length and digest in `file`; `tick` is that of a pin.
 */
int bh_upkeep_download(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                       Bh__UpkeepRequest *opening, int fd, struct bh_manifest_file *file,
                       uint64_t *tick);
/* The volume's family as it is now, in a temporary file. */
int bh_upkeep_fetch_image(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                          struct bh_image **image);

/* Takes all of a backup's pins away, and then its record. May be repeated. */
int bh_upkeep_delete_backup(struct bh_upkeeper *keeper, uint64_t backup);

bh_command_function bh_run_backup_create, bh_run_backup_list, bh_run_backup_show,
    bh_run_backup_delete, bh_run_backup_release, bh_run_backup_verify, bh_run_backup_resume,
    bh_run_fsck;
