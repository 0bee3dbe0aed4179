#include "tools/cli/volume.h"

#include "client/crypto/keys.h"
#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DRAIN_WAIT_MS 3000
#define DRAIN_POLL_MS 50

static const struct bh_column columns[] = {
    {"name", "VOLUME"},   {"state", "STATE"},     {"storageset", "STORAGESET"},
    {"cipher", "CIPHER"}, {"used_bytes", "USED"}, {"quota_bytes", "QUOTA"},
    {"inodes", "INODES"}, {"clients", "CLIENTS"}, {0},
};

/* The name is random so that a volume never gets the key of a deleted one of the same name. */
static int make_key(const struct bh_settings *settings, const Bh__AdminRequest *request,
                    char **reference, char **path, struct bh_error *error)
{
    if (!settings->key_directory)
        return bh_fail(error, -EINVAL,
                       "there is nowhere to put the volume's key: add 'key_directory = DIR' to %s, "
                       "or give --key-file",
                       settings->path);
    uint64_t unique;
    randombytes_buf(&unique, sizeof unique);
    g_autofree char *name =
        g_strdup_printf("%s-%s-%016" PRIx64 ".key", request->tenant, request->name, unique);
    g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    *reference = g_strconcat("file:", name, NULL);
    int rc = bh_key_reference_path(*reference, settings->key_directory, path, error);
    return rc < 0 ? rc : bh_key_file_create(*path, error);
}

static int adopt_key(const char *key_file, char **reference, char **path, struct bh_error *error)
{
    *path = g_canonicalize_filename(key_file, NULL);
    *reference = g_strconcat("file:", *path, NULL);
    return bh_key_file_check(*path, error);
}

/* Whether it is certain that the request changed nothing. */
static bool was_refused(const struct bh_admin *admin, int rc)
{
    static const int refusals[] = {EHOSTUNREACH, EEXIST, ENOENT, EINVAL, EACCES, EPERM};
    for (size_t i = 0; i < G_N_ELEMENTS(refusals); i++)
        if (rc == -refusals[i])
            return !admin->reply_lost;
    return false;
}

/* Wraps a volume key now, so that no mount with another key file can do so first. */
static int bind_key(const struct bh_admin *admin, const Bh__AdminRequest *volume, const char *path,
                    struct bh_error *error)
{
    g_auto(bh_admin_t) own = {0};
    g_autoptr(Bh__Reply) attached = NULL;
    g_autoptr(Bh__Reply) stored = NULL;
    g_autoptr(GBytes) wrapped = NULL;
    Bh__Attach attach = BH__ATTACH__INIT;
    attach.tenant = volume->tenant;
    attach.volume = volume->name;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ATTACH;
    request.attach = &attach;
    int rc = bh_admin_open(&own, admin->settings.path, error);
    if (rc == 0)
        rc = bh_admin_call(&own, &request, &attached, error);
    if (rc < 0)
        return rc;
    if (!attached || !attached->volume ||
        strcmp(attached->volume->key_reference, volume->key_reference) != 0)
        return bh_fail(error, -ESTALE, "the volume was replaced meanwhile");
    rc = bh_keys_wrap_new(attached->volume, path, &wrapped, error);
    if (rc < 0)
        return rc;

    Bh__StoreKey store = BH__STORE_KEY__INIT;
    store.wrapped_key.data = (uint8_t *)g_bytes_get_data(wrapped, &store.wrapped_key.len);
    request.body_case = BH__REQUEST__BODY_STORE_KEY;
    request.store_key = &store;
    return bh_admin_call(&own, &request, &stored, error);
}

int bh_volume_create(struct bh_admin *admin, Bh__AdminRequest request, const char *key_file,
                     struct bh_error *error)
{
    request.root_uid = geteuid();
    request.root_gid = getegid();
    if (request.cipher == BH__CIPHER__NO_CIPHER) {
        if (key_file)
            return bh_fail(error, -EINVAL, "a volume with no cipher has no key: drop --key-file");
        int rc = bh_admin_change(admin, request, NULL, error);
        if (rc == 0)
            printf("Created the volume %s/%s, which is NOT encrypted.\n", request.tenant,
                   request.name);
        return rc;
    }

    g_autofree char *reference = NULL;
    g_autofree char *path = NULL;
    int rc = key_file ? adopt_key(key_file, &reference, &path, error)
                      : make_key(&admin->settings, &request, &reference, &path, error);
    if (rc < 0)
        return rc;
    request.key_reference = reference;
    rc = bh_admin_change(admin, request, NULL, error);
    if (rc == 0 && bind_key(admin, &request, path, error) < 0)
        fprintf(stderr, "warning: the first mount will bind the volume to its key: %s\n",
                error->text);
    if (rc == 0)
        printf("Created the volume %s/%s. Its key is %s\n"
               "Back that file up: if it is lost, so is all the data in the volume.\n",
               request.tenant, request.name, path);
    else if (!key_file && was_refused(admin, rc))
        unlink(path);
    else if (!key_file)
        bh_error_set(error, "%s; its key is kept in %s", error->text, path);
    return rc;
}

int bh_run_volume_create(const struct bh_call *call, struct bh_error *error)
{
    const char *cipher = call->option[BH_OPTION_CIPHER];
    const char *quota = call->option[BH_OPTION_QUOTA];
    struct bh_volume_name name = {0};
    Bh__AdminRequest request = bh_admin_request(BH_VERB(VOLUME_CREATE), name.tenant, name.volume);
    request.storageset = (char *)call->option[BH_OPTION_STORAGESET];
    g_auto(bh_admin_t) admin = {0};

    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc == 0 && cipher)
        rc = bh_spelling_cipher(cipher, &request.cipher, error);
    if (rc == 0 && quota)
        rc = bh_spelling_quota(quota, &request.quota_bytes, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_volume_create(&admin, request, call->option[BH_OPTION_KEY_FILE], error);
}

void bh_volume_print_stopped(const json_t *volumes)
{
    static const struct bh_column stopped_columns[] = {
        {"name", "STOPPED-VOLUME"}, {"cause", "CAUSE"}, {0}};
    g_autoptr(json_t) stopped = json_array();
    for (size_t i = 0; i < json_array_size(volumes); i++)
        if (*bh_text_of(json_array_get(volumes, i), "cause"))
            json_array_append(stopped, json_array_get(volumes, i));
    if (json_array_size(stopped) == 0)
        return;
    putchar('\n');
    bh_report_table(stopped, stopped_columns);
    puts("Cure the cause and restart the MDS, or give the volume up with 'bulkhead volume delete "
         "--force'.");
}

int bh_run_volume_list(const struct bh_call *call, struct bh_error *error)
{
    const char *tenant = bh_call_argument(call, 0);
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query_once(call, bh_admin_request(BH_VERB(VOLUME_LIST), tenant, NULL),
                                 &report, error);
    if (rc < 0)
        return rc;
    bh_report_list(call, json_object_get(report, "volumes"), columns);
    if (!call->option[BH_OPTION_JSON])
        bh_volume_print_stopped(json_object_get(report, "volumes"));
    return 0;
}

/* Adds "key_file": where this host looks for the key, if it can tell. */
static int fetch(struct bh_admin *admin, const struct bh_volume_name *name, json_t **volume,
                 struct bh_error *error)
{
    g_autoptr(json_t) report = NULL;
    int rc = bh_admin_query(
        admin, bh_admin_request(BH_VERB(VOLUME_LIST), name->tenant, name->volume), &report, error);
    if (rc < 0)
        return rc;
    *volume = json_incref(json_array_get(json_object_get(report, "volumes"), 0));
    g_autofree char *path = NULL;
    rc = bh_key_reference_path(bh_text_of(*volume, "key_reference"), admin->settings.key_directory,
                               &path, NULL);
    json_object_set_new(*volume, "key_file", rc < 0 ? json_null() : bh_describe_text(path));
    return 0;
}

int bh_run_volume_show(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) volume = NULL;
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = fetch(&admin, &name, &volume, error);
    if (rc == 0)
        bh_report_object(call, volume);
    return rc;
}

int bh_run_volume_set(const struct bh_call *call, struct bh_error *error)
{
    const char *quota = call->option[BH_OPTION_QUOTA];
    if (!quota)
        return bh_fail(error, -EINVAL, "there is nothing to set: give --quota");
    struct bh_volume_name name = {0};
    Bh__AdminRequest request = bh_admin_request(BH_VERB(VOLUME_SET), name.tenant, name.volume);
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc == 0)
        rc = bh_spelling_quota(quota, &request.quota_bytes, error);
    request.changes = (char *[]){"quota_bytes"};
    request.n_changes = 1;
    return rc < 0 ? rc : bh_admin_change_once(call, request, error);
}

/* umount returns before the client has committed and left, so give it a moment. */
static int fetch_unmounted(struct bh_admin *admin, const struct bh_volume_name *name,
                           json_t **volume, struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + DRAIN_WAIT_MS;
    for (;;) {
        int rc = fetch(admin, name, volume, error);
        if (rc < 0 || bh_number_of(*volume, "clients") == 0)
            return rc;
        if (bh_now_ms() >= deadline_ms)
            return bh_fail(error, -EBUSY,
                           "the volume %s/%s is mounted: unmount or evict the clients that "
                           "'bulkhead client list' shows",
                           name->tenant, name->volume);
        g_clear_pointer(volume, json_decref);
        g_usleep(DRAIN_POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}

int bh_run_volume_delete(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) volume = NULL;
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = fetch_unmounted(&admin, &name, &volume, error);
    if (rc < 0)
        return rc;
    if (*bh_text_of(volume, "cause") && !call->option[BH_OPTION_FORCE])
        return bh_fail(error, -ENOTEMPTY,
                       "the volume %s/%s is stopped, and may hold files: add --force to destroy "
                       "them with it",
                       name.tenant, name.volume);
    if (bh_number_of(volume, "inodes") > 1 && !call->option[BH_OPTION_FORCE])
        return bh_fail(error, -ENOTEMPTY,
                       "the volume %s/%s holds files: add --force to destroy them with it",
                       name.tenant, name.volume);

    rc = bh_admin_change(&admin, bh_admin_request(BH_VERB(VOLUME_DELETE), name.tenant, name.volume),
                         NULL, error);
    if (rc == 0 && *bh_text_of(volume, "key_file"))
        printf("Deleted the volume %s/%s. Its key file is left in place: %s\n", name.tenant,
               name.volume, bh_text_of(volume, "key_file"));
    return rc;
}

int bh_run_volume_credential(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc == 0)
        rc = bh_admin_certify_once(
            call, bh_admin_request(BH_VERB(VOLUME_CREDENTIAL), name.tenant, name.volume), error);
    if (rc == 0)
        printf("Wrote %s. With it and the volume's key, a host can mount %s/%s and no other.\n",
               call->option[BH_OPTION_OUT], name.tenant, name.volume);
    return rc;
}
