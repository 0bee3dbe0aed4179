#include "tools/cli/volume.h"

#include "client/crypto/keys.h"
#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/volume_key.h"

#include <stdio.h>
#include <unistd.h>

#define DRAIN_WAIT_MS 3000
#define DRAIN_POLL_MS 50

static const struct bh_column columns[] = {
    {"name", "VOLUME"},   {"state", "STATE"},     {"storageset", "STORAGESET"},
    {"cipher", "CIPHER"}, {"used_bytes", "USED"}, {"quota_bytes", "QUOTA"},
    {"inodes", "INODES"}, {"clients", "CLIENTS"}, {0},
};

static int read_switch(const struct bh_call *call, enum bh_option option, const char *key,
                       json_t *body, struct bh_error *error)
{
    const char *word = call->option[option];
    if (word && !g_str_equal(word, "on") && !g_str_equal(word, "off"))
        return bh_fail(error, -EINVAL, "--%s cannot be '%s': write on or off",
                       bh_options[option].name, word);
    if (word)
        json_object_set_new(body, key, json_boolean(g_str_equal(word, "on")));
    return 0;
}

static json_t *describe_limit(uint64_t limit)
{
    return limit ? json_integer((json_int_t)MIN(limit, INT64_MAX)) : json_null();
}

int bh_volume_read_settings(const struct bh_call *call, json_t *body, struct bh_error *error)
{
    const char *bytes = call->option[BH_OPTION_QUOTA];
    const char *inodes = call->option[BH_OPTION_QUOTA_INODES];
    uint64_t quota_bytes = 0;
    uint64_t quota_inodes = 0;
    int rc = bytes ? bh_spelling_quota(bytes, &quota_bytes, error) : 0;
    if (rc == 0 && inodes && g_ascii_strcasecmp(inodes, "none") != 0)
        rc = bh_spelling_number("--quota-inodes", inodes, 1, INT64_MAX, &quota_inodes, error);
    if (bytes)
        json_object_set_new(body, "quota_bytes", describe_limit(quota_bytes));
    if (inodes)
        json_object_set_new(body, "quota_inodes", describe_limit(quota_inodes));
    if (rc == 0)
        rc = read_switch(call, BH_OPTION_PROTECT, "protect", body, error);
    return rc < 0 ? rc : read_switch(call, BH_OPTION_AUDIT_OPENS, "audit_opens", body, error);
}

/* Whether it is certain that the request changed nothing. */
static bool was_refused(const struct bh_admin *admin, int rc)
{
    static const int refusals[] = {EHOSTUNREACH, EEXIST, ENOENT,      EINVAL,
                                   EACCES,       EPERM,  EKEYREJECTED};
    for (size_t i = 0; i < G_N_ELEMENTS(refusals); i++)
        if (rc == -refusals[i])
            return !admin->reply_lost;
    return false;
}

static int create_plain(struct bh_admin *admin, const struct bh_call *call, const char *path,
                        const json_t *body, struct bh_error *error)
{
    static const enum bh_option about_keys[] = {BH_OPTION_KEY, BH_OPTION_KEY_FILE,
                                                BH_OPTION_PASSPHRASE_FILE};
    for (size_t i = 0; call && i < G_N_ELEMENTS(about_keys); i++)
        if (call->option[about_keys[i]])
            return bh_fail(error, -EINVAL, "a volume with no cipher has no key: drop --%s",
                           bh_options[about_keys[i]].name);
    return bh_rest_call(admin, "POST", path, body, NULL, error);
}

int bh_volume_create(struct bh_admin *admin, const struct bh_call *call,
                     const struct bh_volume_name *name, Bh__Cipher cipher, json_t *body,
                     struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/tenants/%s/volumes", name->tenant);
    bh_put_text(body, "name", name->volume);
    bh_put_text(body, "cipher", bh_spelling_cipher_name(cipher));
    json_object_set_new(body, "root_uid", json_integer(geteuid()));
    json_object_set_new(body, "root_gid", json_integer(getegid()));
    if (cipher == BH__CIPHER__NO_CIPHER) {
        int rc = create_plain(admin, call, path, body, error);
        if (rc == 0)
            printf("Created the volume %s/%s, which is NOT encrypted.\n", name->tenant,
                   name->volume);
        return rc;
    }

    g_auto(bh_volume_key_t) key = {0};
    int rc = bh_volume_key_choose(&key, call, admin, name->tenant, name->volume, error);
    if (rc < 0)
        return rc;
    bh_put_text(body, "key_reference", key.reference);
    rc = bh_rest_call(admin, "POST", path, body, NULL, error);
    if (rc == 0)
        bh_volume_key_bind(&key, admin, name->tenant, name->volume);
    else
        bh_volume_key_abandon(&key, was_refused(admin, rc), error);
    return rc;
}

int bh_run_volume_create(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    Bh__Cipher cipher = BH__CIPHER__AES_256_XTS;
    g_autoptr(json_t) body = json_object();
    bh_put_text(body, "storageset", call->option[BH_OPTION_STORAGESET]);
    g_auto(bh_admin_t) admin = {0};

    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    if (rc == 0 && call->option[BH_OPTION_CIPHER])
        rc = bh_spelling_cipher(call->option[BH_OPTION_CIPHER], &cipher, error);
    if (rc == 0)
        rc = bh_volume_read_settings(call, body, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : bh_volume_create(&admin, call, &name, cipher, body, error);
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
    g_autofree char *path =
        tenant ? bh_rest_path("/v1/tenants/%s/volumes", tenant) : g_strdup("/v1/volumes");
    g_autoptr(json_t) volumes = NULL;
    int rc = bh_rest_list_once(call, path, &volumes, error);
    if (rc < 0)
        return rc;
    bh_report_list(call, volumes, columns);
    if (!call->option[BH_OPTION_JSON])
        bh_volume_print_stopped(volumes);
    return 0;
}

static char *path_of(const struct bh_volume_name *name)
{
    return bh_rest_path("/v1/tenants/%s/volumes/%s", name->tenant, name->volume);
}

/* Adds "key_file": where this host looks for the key, if it can tell. */
static int fetch(struct bh_admin *admin, const struct bh_volume_name *name, json_t **volume,
                 struct bh_error *error)
{
    g_autofree char *resource = path_of(name);
    int rc = bh_rest_call(admin, "GET", resource, NULL, volume, error);
    if (rc < 0)
        return rc;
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
    g_autoptr(json_t) body = json_object();
    g_autofree char *path = NULL;
    int rc = bh_volume_read_settings(call, body, error);
    if (rc == 0 && json_object_size(body) == 0)
        return bh_fail(
            error, -EINVAL,
            "there is nothing to set: give --quota, --quota-inodes, --protect or --audit-opens");
    if (rc == 0)
        rc = bh_admin_volume_path(bh_call_argument(call, 0), "", &path, error);
    return rc < 0 ? rc : bh_rest_call_once(call, "PATCH", path, body, NULL, error);
}

/* umount returns before the client has committed and left, so give it a moment. */
static int fetch_unmounted(struct bh_admin *admin, const struct bh_volume_name *name,
                           json_t **volume, struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + DRAIN_WAIT_MS;
    for (;;) {
        int rc = fetch(admin, name, volume, error);
        if (rc == 0 && bh_flag_of(*volume, "protect"))
            return bh_fail(error, -EPERM,
                           "the volume %s/%s is protected: first run 'bulkhead volume set %s/%s "
                           "--protect off'",
                           name->tenant, name->volume, name->tenant, name->volume);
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

    g_autofree char *path = path_of(&name);
    bh_rest_path_add(&path, "force", call->option[BH_OPTION_FORCE] ? "true" : NULL);
    rc = bh_rest_call(&admin, "DELETE", path, NULL, NULL, error);
    if (rc == 0 && *bh_text_of(volume, "key_file"))
        printf("Deleted the volume %s/%s. Its key file is left in place: %s\n", name.tenant,
               name.volume, bh_text_of(volume, "key_file"));
    return rc;
}
