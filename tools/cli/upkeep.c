#include "tools/cli/upkeep.h"

#include "common/message_json.h"
#include "mds/store/files.h"
#include "tools/cli/describe.h"
#include "tools/cli/rest.h"

#include <signal.h>
#include <sodium.h>
#include <unistd.h>

#define DOWNLOAD_ATTEMPTS 5

static volatile sig_atomic_t interrupted;

int bh_upkeep_open(struct bh_upkeeper *keeper, const struct bh_call *call, struct bh_error *error)
{
    *keeper = (struct bh_upkeeper){.call = call, .error = error};
    keeper->all = g_array_new(FALSE, FALSE, sizeof(struct bh_listed_volume));
    keeper->volumes = g_array_new(FALSE, FALSE, sizeof(struct bh_listed_volume));
    return bh_admin_open(&keeper->realm, call->option[BH_OPTION_CONFIG], error);
}

void bh_upkeep_clear(struct bh_upkeeper *keeper)
{
    bh_fabric_unref(keeper->fabric);
    bh_admin_clear(&keeper->realm);
    g_clear_pointer(&keeper->all, g_array_unref);
    g_clear_pointer(&keeper->volumes, g_array_unref);
}

static const struct bh_listed_volume *any_volume(const struct bh_upkeeper *keeper, guint index)
{
    return &g_array_index(keeper->all, struct bh_listed_volume, index);
}

/* The oldest volume that a family has stands for it. */
static void choose_volumes(struct bh_upkeeper *keeper)
{
    g_autoptr(GHashTable) chosen = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (guint i = 0; i < keeper->all->len; i++) {
        const struct bh_listed_volume *volume = any_volume(keeper, i);
        const struct bh_listed_volume *rival = g_hash_table_lookup(chosen, &volume->family);
        if (!rival || (volume->absent == rival->absent ? volume->id < rival->id : rival->absent))
            g_hash_table_insert(chosen, (void *)&volume->family, (void *)volume);
    }
    g_array_set_size(keeper->volumes, 0);
    for (guint i = 0; i < keeper->all->len; i++) {
        const struct bh_listed_volume *volume = any_volume(keeper, i);
        if (g_hash_table_lookup(chosen, &volume->family) == volume)
            g_array_append_vals(keeper->volumes, volume, 1);
    }
}

int bh_upkeep_list_volumes(struct bh_upkeeper *keeper)
{
    g_autoptr(json_t) rows = NULL;
    int rc = bh_rest_list(&keeper->realm, "/v1/volumes?all=true", &rows, keeper->error);
    g_array_set_size(keeper->all, 0);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *state = bh_text_of(row, "state");
        struct bh_listed_volume volume = {.family = bh_number_of(row, "family"),
                                          .id = bh_number_of(row, "id"),
                                          .stopped = *bh_text_of(row, "cause") != '\0',
                                          .absent = g_str_equal(state, "deleted") ||
                                                    g_str_equal(state, "cloning")};
        g_strlcpy(volume.name, bh_text_of(row, "name"), sizeof volume.name);
        g_strlcpy(volume.storageset, bh_text_of(row, "storageset"), sizeof volume.storageset);
        g_array_append_val(keeper->all, volume);
    }
    choose_volumes(keeper);
    return rc;
}

json_t *bh_upkeep_names(const struct bh_upkeeper *keeper, uint64_t family)
{
    json_t *names = json_array();
    for (guint i = 0; i < keeper->all->len; i++) {
        if (any_volume(keeper, i)->family == family)
            json_array_append_new(names, bh_describe_text(any_volume(keeper, i)->name));
    }
    return names;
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
    for (guint i = 0; i < keeper->all->len; i++) {
        if (strcmp(any_volume(keeper, i)->name, name) == 0)
            return any_volume(keeper, i);
    }
    bh_error_set(keeper->error, "there is no volume %.130s: see `bulkhead volume list`", name);
    return NULL;
}

/* NULL if it is malformed. The copy owns its parts. */
static Bh__UpkeepReply *read_reply(const json_t *object)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__UpkeepReply reply = BH__UPKEEP_REPLY__INIT;
    if (!json_is_object(object) || bh_message_from_json(object, &reply.base, arena, NULL) < 0)
        return NULL;
    g_autofree uint8_t *packed = g_malloc(bh__upkeep_reply__get_packed_size(&reply) + 1);
    return bh__upkeep_reply__unpack(NULL, bh__upkeep_reply__pack(&reply, packed), packed);
}

static int call_by_name(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                        Bh__UpkeepRequest *request, Bh__UpkeepReply **reply)
{
    g_autofree char *path = NULL;
    g_autoptr(json_t) body = json_pack("{so}", "request", bh_message_to_json(&request->base));
    g_autoptr(json_t) object = NULL;
    int rc = volume ? bh_admin_volume_path(volume->name, "/upkeep", &path, keeper->error) : 0;
    if (rc == 0)
        rc = bh_rest_call(&keeper->realm, "POST", path ? path : "/v1/upkeep", body, &object,
                          keeper->error);
    if (rc != 0)
        return volume ? bh_fail(keeper->error, rc, "%s: %s", volume->name, keeper->error->text)
                      : rc;
    g_autoptr(Bh__UpkeepReply) answer = read_reply(json_object_get(object, "reply"));
    if (!answer)
        return bh_fail(keeper->error, -EPROTO, "the MDS sent a malformed reply: check its version");
    if (volume && answer->family != volume->family)
        return bh_fail(keeper->error, -ENOENT, "%s was replaced meanwhile: try again",
                       volume->name);
    if (reply)
        *reply = g_steal_pointer(&answer);
    return 0;
}

int bh_upkeep_call(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                   Bh__UpkeepRequest *request, Bh__UpkeepReply **reply)
{
    int rc = call_by_name(keeper, volume, request, reply);
    /* That volume may have gone, or not have come yet, while its family lives. */
    for (guint i = 0; volume && (rc == -ENOENT || (rc && volume->absent)) && i < keeper->all->len;
         i++) {
        const struct bh_listed_volume *other = any_volume(keeper, i);
        if (other->family == volume->family && other->id != volume->id) {
            rc = call_by_name(keeper, other, request, reply);
            if (rc != -ENOENT && !other->absent)
                break;
        }
    }
    return rc;
}

int bh_upkeep_get_backup(struct bh_upkeeper *keeper, uint64_t backup, Bh__UpkeepReply **reply)
{
    int rc = bh_upkeep_call(keeper, NULL, BH_UPKEEP(LIST, .backup = backup), reply);
    if (rc == 0 && (*reply)->n_backups != 1)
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
        g_autoptr(Bh__UpkeepReply) reply = NULL;
        int rc =
            bh_upkeep_call(keeper, volume,
                           BH_UPKEEP(READ, .reader = reader, .offset = file->length_bytes), &reply);
        if (rc != 0)
            return rc;
        ProtobufCBinaryData piece = reply->piece;
        rc = bh_files_write(fd, piece.data, piece.len, file->length_bytes);
        if (rc < 0)
            return write_failure(keeper, rc);
        crypto_generichash_update(&hash, piece.data, piece.len);
        file->length_bytes += piece.len;
        last = reply->last;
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
        g_autoptr(Bh__UpkeepReply) reply = NULL;
        rc = bh_upkeep_call(keeper, volume, opening, &reply);
        if (rc != 0)
            return rc;
        *tick = reply->tick;
        rc = read_pieces(keeper, volume, reply->reader, fd, file);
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
