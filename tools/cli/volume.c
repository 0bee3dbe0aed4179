#include "tools/cli/volume.h"

#include "client/crypto/keys.h"
#include "tools/cli/describe.h"
#include "tools/cli/member.h"
#include "tools/cli/qos_settings.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/volume_key.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_NAMED_SNAPSHOTS 10

static const struct bh_column columns[] = {
    {"name", "VOLUME"},           {"state", "STATE"},
    {"storageset", "STORAGESET"}, {"cipher", "CIPHER"},
    {"used_bytes", "USED"},       {"quota_bytes", "QUOTA"},
    {"inodes", "INODES"},         {"snapshots", "SNAPSHOTS"},
    {"clients", "CLIENTS"},       {0},
};
static const struct bh_column qos_columns[] = {
    {"name", "QOS-OF"},
    {"weight", "WEIGHT"},
    {"min_bandwidth", "MIN-BANDWIDTH"},
    {"max_bandwidth", "MAX-BANDWIDTH"},
    {"min_iops", "MIN-IOPS"},
    {"max_iops", "MAX-IOPS"},
    {"min_metadata_ops", "MIN-METADATA"},
    {"max_metadata_ops", "MAX-METADATA"},
    {0},
};
static const struct bh_column abandoned_columns[] = {
    {"name", "VOLUME"},
    {"used_bytes", "USED"},
    {"snapshots", "SNAPSHOTS"},
    {"last_used", "LAST-USED"},
    {"abandoned", "ABANDONED"},
    {"reclaim_due", "RECLAIM-DUE"},
    {0},
};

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
    json_object_update_missing_new(body, json_pack("{sI sI}", "root_uid", (json_int_t)geteuid(),
                                                   "root_gid", (json_int_t)getegid()));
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
        bh_volume_key_abandon(&key, bh_volume_was_refused(admin, rc), error);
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

static void print_qos(const json_t *volumes)
{
    g_autoptr(json_t) rows = json_array();
    for (size_t i = 0; i < json_array_size(volumes); i++)
        if (bh_qos_is_set(json_array_get(volumes, i)))
            json_array_append(rows, json_array_get(volumes, i));
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    bh_report_table(rows, qos_columns);
}

int bh_run_volume_list(const struct bh_call *call, struct bh_error *error)
{
    const char *tenant = bh_call_argument(call, 0);
    g_autofree char *path =
        tenant ? bh_rest_path("/v1/tenants/%s/volumes", tenant) : g_strdup("/v1/volumes");
    bool abandoned = call->option[BH_OPTION_ABANDONED];
    bh_rest_path_add(&path, "all", call->option[BH_OPTION_ALL] ? "true" : NULL);
    bh_rest_path_add(&path, "abandoned", abandoned ? "true" : NULL);
    g_autoptr(json_t) volumes = NULL;
    int rc = bh_rest_list_once(call, path, &volumes, error);
    if (rc < 0)
        return rc;
    bh_report_list(call, volumes, abandoned ? abandoned_columns : columns);
    if (call->option[BH_OPTION_JSON])
        return 0;
    print_qos(volumes);
    bh_volume_print_stopped(volumes);
    return 0;
}

/* Where this host looks for the volume's key, if it can tell; for g_free. */
static char *key_file_of(const struct bh_admin *admin, const json_t *volume)
{
    char *path;
    int rc = bh_key_reference_path(bh_text_of(volume, "key_reference"),
                                   admin->settings.key_directory, &path, NULL);
    return rc < 0 ? NULL : path;
}

int bh_run_volume_show(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *path = NULL;
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) volume = NULL;
    int rc = bh_admin_volume_path(bh_call_argument(call, 0), "?fresh=true", &path, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_member_fetch_settled(&admin, path, &(uint64_t){0}, &volume, error);
    if (rc < 0)
        return rc;
    g_autofree char *key_file = key_file_of(&admin, volume);
    json_object_set_new(volume, "key_file", key_file ? bh_describe_text(key_file) : json_null());
    g_autoptr(json_t) for_people = bh_volume_for_people(volume);
    bh_report_object(call, call->option[BH_OPTION_JSON] ? volume : for_people);
    bh_member_warn_if_settling(volume);
    return 0;
}

int bh_run_volume_set(const struct bh_call *call, struct bh_error *error)
{
    g_autoptr(json_t) body = json_object();
    g_autofree char *path = NULL;
    int rc = bh_volume_read_settings(call, body, error);
    if (rc == 0 && json_object_size(body) == 0)
        return bh_fail(
            error, -EINVAL,
            "there is nothing to set: give an option that 'bulkhead volume set --help' lists");
    if (rc == 0)
        rc = bh_admin_volume_path(bh_call_argument(call, 0), "", &path, error);
    return rc < 0 ? rc : bh_rest_call_once(call, "PATCH", path, body, NULL, error);
}

int bh_run_volume_clone(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name origin = {0};
    struct bh_volume_name name = {0};
    g_autoptr(json_t) body = json_object();
    int rc = bh_spelling_member(bh_call_argument(call, 0), &origin, error);
    if (rc == 0 && !*origin.snapshot)
        return bh_fail(error, -EINVAL,
                       "a clone starts from a snapshot: run 'bulkhead snapshot create %s/%s@NAME', "
                       "then clone %s/%s@NAME",
                       origin.tenant, origin.volume, origin.tenant, origin.volume);
    if (rc == 0)
        rc = bh_spelling_volume(bh_call_argument(call, 1), &name, error);
    if (rc == 0)
        rc = bh_volume_read_settings(call, body, error);
    if (rc < 0)
        return rc;
    bh_put_text(body, "tenant", name.tenant);
    bh_put_text(body, "name", name.volume);
    g_autofree char *path = bh_member_path(&origin, "/clones");
    rc = bh_rest_call_once(call, "POST", path, body, NULL, error);
    if (rc == 0)
        printf("Created the volume %s/%s as a clone of %s. The two share their key and quota.\n",
               name.tenant, name.volume, bh_call_argument(call, 0));
    return rc;
}

static void print_remains(struct bh_admin *admin, const struct bh_volume_name *name, uint64_t count)
{
    g_autofree char *path = bh_member_path(name, "/snapshots");
    g_autoptr(json_t) snapshots = NULL;
    struct bh_error ignored;
    bh_rest_list(admin, path, &snapshots, &ignored);
    size_t named = MIN(json_array_size(snapshots), MAX_NAMED_SNAPSHOTS);
    printf("Its snapshots remain, with their data, and keep its name taken:\n");
    for (size_t i = 0; i < named; i++)
        printf("  %s\n", bh_text_of(json_array_get(snapshots, i), "name"));
    if (count > named)
        printf("  and %" PRIu64 " more, which 'bulkhead snapshot list' shows\n", count - named);
    printf("Delete one with 'bulkhead snapshot delete', or all with 'bulkhead volume delete %s/%s "
           "--snapshots'.\n",
           name->tenant, name->volume);
}

int bh_run_volume_delete(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name name = {0};
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) volume = NULL;
    g_autoptr(json_t) remains = NULL;
    int rc = bh_spelling_volume(bh_call_argument(call, 0), &name, error);
    g_autofree char *path = bh_member_path(&name, "");
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_rest_call(&admin, "GET", path, NULL, &volume, error);
    if (rc < 0)
        return rc;
    bool with_snapshots = call->option[BH_OPTION_SNAPSHOTS];
    if (!bh_flag_of(volume, "protect") && !*bh_text_of(volume, "cause"))
        bh_member_await_unmount(&admin, &name,
                                with_snapshots ? BH_CLIENTS_ALL : BH_CLIENTS_OF_MEMBER);
    bh_rest_path_add(&path, "force", call->option[BH_OPTION_FORCE] ? "true" : NULL);
    bh_rest_path_add(&path, "snapshots", with_snapshots ? "true" : NULL);
    rc = bh_rest_call(&admin, "DELETE", path, NULL, &remains, error);
    if (rc < 0)
        return rc;

    uint64_t snapshots = bh_number_of(remains, "snapshots");
    g_autofree char *key_file = key_file_of(&admin, volume);
    printf("Deleted the volume %s/%s%s.", name.tenant, name.volume,
           with_snapshots ? " and its snapshots" : "");
    if (key_file)
        printf(" Its key file is %s: %s",
               snapshots || bh_number_of(volume, "family_volumes") > 1 ? "still needed"
                                                                       : "left in place",
               key_file);
    putchar('\n');
    if (snapshots)
        print_remains(&admin, &name, snapshots);
    return 0;
}
