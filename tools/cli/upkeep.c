#include "tools/cli/upkeep.h"

#include "mds/store/files.h"
#include "tools/cli/describe.h"

#include <signal.h>
#include <sodium.h>
#include <unistd.h>

#define DOWNLOAD_ATTEMPTS 5

static volatile sig_atomic_t interrupted;

int bh_upkeep_open(struct bh_upkeeper *keeper, const struct bh_call *call, struct bh_error *error)
{
    *keeper = (struct bh_upkeeper){.call = call, .error = error};
    keeper->volumes = g_array_new(FALSE, FALSE, sizeof(struct bh_listed_volume));
    int rc = bh_admin_open(&keeper->realm, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_admin_open(&keeper->volume, call->option[BH_OPTION_CONFIG], error);
}

void bh_upkeep_clear(struct bh_upkeeper *keeper)
{
    bh_fabric_unref(keeper->fabric);
    bh_admin_clear(&keeper->realm);
    bh_admin_clear(&keeper->volume);
    g_clear_pointer(&keeper->volumes, g_array_unref);
}

int bh_upkeep_list_volumes(struct bh_upkeeper *keeper)
{
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query(&keeper->realm, bh_admin_request(BH_VERB(VOLUME_LIST), NULL, NULL),
                            &report, keeper->error);
    const json_t *rows = json_object_get(report, "volumes");
    g_array_set_size(keeper->volumes, 0);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        struct bh_listed_volume volume = {.family = bh_number_of(row, "family"),
                                          .stopped = *bh_text_of(row, "cause") != '\0'};
        g_strlcpy(volume.name, bh_text_of(row, "name"), sizeof volume.name);
        g_strlcpy(volume.storageset, bh_text_of(row, "storageset"), sizeof volume.storageset);
        g_array_append_val(keeper->volumes, volume);
    }
    return rc;
}

const struct bh_listed_volume *bh_upkeep_volume_of(const struct bh_upkeeper *keeper,
                                                   uint64_t family)
{
    for (guint i = 0; i < keeper->volumes->len; i++) {
        if (bh_upkeep_volume(keeper, i)->family == family)
            return bh_upkeep_volume(keeper, i);
    }
    return NULL;
}

const struct bh_listed_volume *bh_upkeep_volume_named(const struct bh_upkeeper *keeper,
                                                      const char *name)
{
    for (guint i = 0; i < keeper->volumes->len; i++) {
        if (strcmp(bh_upkeep_volume(keeper, i)->name, name) == 0)
            return bh_upkeep_volume(keeper, i);
    }
    bh_error_set(keeper->error, "there is no volume %.130s: see `bulkhead volume list`", name);
    return NULL;
}

static int attach(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume)
{
    if (keeper->attached == volume->family)
        return 0;
    struct bh_volume_name name;
    int rc = bh_spelling_volume(volume->name, &name, keeper->error);
    if (rc < 0)
        return rc;
    bh_admin_attach(&keeper->volume, &name);
    keeper->attached = volume->family;
    return 0;
}

int bh_upkeep_call(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                   Bh__UpkeepRequest *request, Bh__Reply **reply)
{
    Bh__Request envelope = BH__REQUEST__INIT;
    envelope.body_case = BH__REQUEST__BODY_UPKEEP;
    envelope.upkeep = request;
    g_autoptr(Bh__Reply) answer = NULL;
    int rc = volume ? attach(keeper, volume) : 0;
    if (rc == 0)
        rc = bh_admin_call(volume ? &keeper->volume : &keeper->realm, &envelope, &answer,
                           keeper->error);
    if (rc != 0)
        return volume ? bh_fail(keeper->error, rc, "%s: %s", volume->name, keeper->error->text)
                      : rc;
    if (!answer->upkeep)
        return bh_fail(keeper->error, -EPROTO, "the MDS sent a malformed reply: check its version");
    if (volume && answer->upkeep->family != volume->family)
        return bh_fail(keeper->error, -ENOENT, "%s was replaced meanwhile: try again",
                       volume->name);
    if (reply)
        *reply = g_steal_pointer(&answer);
    return 0;
}

int bh_upkeep_get_backup(struct bh_upkeeper *keeper, uint64_t backup, Bh__Reply **reply)
{
    int rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(LIST, .backup = backup), reply);
    if (rc == 0 && (*reply)->upkeep->n_backups != 1)
        return bh_fail(keeper->error, -EPROTO, "the MDS sent a malformed reply: check its version");
    return rc;
}

bool bh_upkeep_covers(const Bh__BackupRecord *backup, uint64_t family)
{
    for (size_t i = 0; i < backup->n_families; i++) {
        if (backup->families[i] == family)
            return true;
    }
    return false;
}

bool bh_upkeep_has_pin(const Bh__UpkeepReply *listing, uint64_t backup)
{
    for (size_t i = 0; i < listing->n_pins; i++) {
        if (listing->pins[i]->backup == backup)
            return listing->pins[i]->kept;
    }
    return false;
}

static void note_signal(int number G_GNUC_UNUSED)
{
    interrupted = true;
}

void bh_upkeep_catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction old;
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
}

static int write_failure(struct bh_upkeeper *keeper, int rc)
{
    return bh_fail(keeper->error, -EIO,
                   "cannot write an image of the metadata: %s; make room in %s", g_strerror(-rc),
                   keeper->call->option[BH_OPTION_OUT] ? "the backup's file system" : "$TMPDIR");
}

static int read_pieces(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                       uint64_t reader, int fd, struct bh_manifest_file *file)
{
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, sizeof file->digest);
    file->length_bytes = 0;
    for (bool last = false; !last;) {
        if (interrupted)
            return bh_fail(keeper->error, -EINTR,
                           "interrupted, so there is no backup: run it again");
        g_autoptr(Bh__Reply) reply = NULL;
        int rc =
            bh_upkeep_call(keeper, volume,
                           BH_UPKEEP(READ, .reader = reader, .offset = file->length_bytes), &reply);
        if (rc != 0)
            return rc;
        ProtobufCBinaryData piece = reply->upkeep->piece;
        rc = bh_files_write(fd, piece.data, piece.len, file->length_bytes);
        if (rc < 0)
            return write_failure(keeper, rc);
        crypto_generichash_update(&hash, piece.data, piece.len);
        file->length_bytes += piece.len;
        last = reply->upkeep->last;
    }
    crypto_generichash_final(&hash, file->digest, sizeof file->digest);
    return ftruncate(fd, (off_t)file->length_bytes) < 0 ? write_failure(keeper, -errno) : 0;
}

int bh_upkeep_download(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                       Bh__UpkeepRequest *opening, int fd, struct bh_manifest_file *file,
                       uint64_t *tick)
{
    int rc = -ESTALE;
    for (int attempt = 0; rc == -ESTALE && attempt < DOWNLOAD_ATTEMPTS; attempt++) {
        g_autoptr(Bh__Reply) reply = NULL;
        rc = bh_upkeep_call(keeper, volume, opening, &reply);
        if (rc != 0)
            return rc;
        *tick = reply->upkeep->tick;
        rc = read_pieces(keeper, volume, reply->upkeep->reader, fd, file);
    }
    return rc;
}

int bh_upkeep_fetch_image(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                          struct bh_image **image)
{
    g_autofree char *path = NULL;
    int fd = g_file_open_tmp("bulkhead-image-XXXXXX", &path, NULL);
    if (fd < 0)
        return bh_fail(keeper->error, -EIO, "cannot make a file in %s: set $TMPDIR",
                       g_get_tmp_dir());
    unlink(path);
    int rc = bh_upkeep_download(keeper, volume, BH_UPKEEP(OPEN), fd, &(struct bh_manifest_file){0},
                                &(uint64_t){0});
    g_autoptr(GMappedFile) mapped = rc == 0 ? g_mapped_file_new_from_fd(fd, FALSE, NULL) : NULL;
    close(fd);
    if (rc != 0)
        return rc;
    if (!mapped)
        return bh_fail(keeper->error, -EIO, "cannot map a file in %s: set $TMPDIR",
                       g_get_tmp_dir());
    g_autoptr(GBytes) bytes = g_mapped_file_get_bytes(mapped);
    if (bh_image_parse(bytes, volume->family, image) < 0)
        return bh_fail(keeper->error, -EPROTO,
                       "the MDS sent a malformed image of %s: check its version", volume->name);
    return 0;
}
