/* `bulkhead du`. The MDS adds up; only here can names be sealed and read. */
#include "tools/cli/du.h"

#include "client/crypto/cipher.h"
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"
#include "tools/cli/volume_key.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define VOLUME_PATH "/v1/tenants/%s/volumes/%s"
#define MAX_DEPTH 4096

static const struct bh_column tree_columns[] = {
    {"stored_bytes", "STORED"}, {"logical_bytes", "LOGICAL"},
    {"files", "FILES"},         {"directories", "DIRECTORIES"},
    {"path", "PATH"},           {0},
};

static const struct bh_column snapshot_columns[] = {
    {"own_bytes", "OWN"}, {"used_bytes", "SIZE"}, {"name", "SNAPSHOT"}, {0}};

typedef struct survey {
    const struct bh_call *call;
    struct bh_admin admin;
    struct bh_du_place place;
    const char *top; /* what to call it */
    bool on_mount;
    uint64_t depth;
    struct bh_keys *keys;
    struct bh_cipher *cipher; /* NULL without the key */
    struct bh_error *error;
} survey_t;

static void clear_survey(struct survey *survey)
{
    g_clear_pointer(&survey->cipher, bh_cipher_free);
    g_clear_pointer(&survey->keys, bh_keys_free);
    bh_admin_clear(&survey->admin);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(survey_t, clear_survey)

/* One word is a path if it is on a mount, or cannot be a volume's name. */
static int read_arguments(struct survey *survey)
{
    const char *first = bh_call_argument(survey->call, 0);
    const char *inner = bh_call_argument(survey->call, 1);
    const char *depth = survey->call->option[BH_OPTION_DEPTH];
    int rc = depth
                 ? bh_spelling_number("--depth", depth, 0, MAX_DEPTH, &survey->depth, survey->error)
                 : 0;
    if (rc != 0)
        return rc;
    if (!inner) {
        rc = bh_du_locate(first, &survey->place, survey->error);
        survey->on_mount = rc == 0;
        survey->top = first;
        if ((rc != -ENOENT && rc != -ENODEV) || first[0] == '/' || first[0] == '.')
            return rc;
    }
    survey->top = inner ?: "/";
    survey->place.ino = BH_ROOT_INO;
    return bh_spelling_member(first, &survey->place.name, survey->error);
}

static int open_key(struct survey *survey, struct bh_error *error)
{
    if (survey->cipher)
        return 0;
    int rc =
        bh_volume_key_open(survey->call, &survey->admin, &survey->place.name, &survey->keys, error);
    if (rc == 0)
        survey->cipher = bh_cipher_new(survey->keys);
    return rc;
}

static void add_number(char **path, const char *key, uint64_t number)
{
    g_autofree char *text = number ? g_strdup_printf("%" PRIu64, number) : NULL;
    bh_rest_path_add(path, key, text);
}

/* About the survey's place. `value` may be NULL. */
static int ask(struct survey *survey, bool entry, const char *key, const char *value,
               json_t **reply)
{
    const struct bh_du_place *place = &survey->place;
    g_autofree char *path = bh_rest_path(entry ? VOLUME_PATH "/du/entry" : VOLUME_PATH "/du",
                                         place->name.tenant, place->name.volume);
    bh_rest_path_add(&path, "snapshot", place->name.snapshot);
    add_number(&path, "snapshot_id", place->snapshot_id);
    add_number(&path, "inode", place->ino);
    add_number(&path, "depth", entry ? 0 : survey->depth);
    bh_rest_path_add(&path, key, value);
    return bh_rest_call(&survey->admin, "GET", path, NULL, reply, survey->error);
}

static uint64_t id_of(const json_t *object, const char *key)
{
    return g_ascii_strtoull(bh_text_of(object, key), NULL, 10);
}

static int descend(struct survey *survey, const char *name)
{
    if (strlen(name) > NAME_MAX)
        return bh_fail(survey->error, -ENAMETOOLONG, "a name has at most %d bytes: check the path",
                       NAME_MAX);
    struct bh_error cause;
    int rc = open_key(survey, &cause);
    if (rc != 0)
        return bh_fail(survey->error, rc,
                       "a path in a volume needs its key, unlike a path on a mount: %s",
                       cause.text);
    ProtobufCBinaryData sealed =
        bh_cipher_seal(survey->cipher, BH_SEAL_NAME, survey->place.ino, name, strlen(name));
    g_autofree char *text = g_base64_encode(sealed.data, sealed.len);
    g_free(sealed.data);
    g_autoptr(json_t) reply = NULL;
    rc = ask(survey, true, "name", text, &reply);
    if (rc == -ENOENT && survey->place.ino == BH_ROOT_INO && g_str_equal(name, ".snapshots"))
        return bh_fail(
            survey->error, rc,
            "only a mount has .snapshots: write TENANT/VOLUME@SNAPSHOT and a path in it");
    if (rc != 0)
        return rc;
    survey->place.ino = id_of(reply, "inode");
    return survey->place.ino ? 0 : bh_rest_malformed(&survey->admin, survey->error);
}

static int resolve(struct survey *survey)
{
    g_autofree char *path = g_canonicalize_filename(survey->top, "/");
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    int rc = 0;
    for (char **name = names; rc == 0 && *name; name++)
        rc = **name ? descend(survey, *name) : 0;
    return rc;
}

static int measure(struct survey *survey, json_t **reply)
{
    g_autofree char *walk = NULL;
    do {
        g_clear_pointer(reply, json_decref);
        int rc = ask(survey, false, "walk", walk, reply);
        if (rc != 0)
            return rc;
        g_free(walk);
        walk = g_strdup(bh_text_of(*reply, "walk"));
    } while (*walk);
    return 0;
}

/* For g_free. */
static char *name_of(const struct survey *survey, const json_t *tree)
{
    ProtobufCBinaryData sealed;
    G_GNUC_UNUSED g_autofree uint8_t *bytes = sealed.data =
        g_base64_decode(bh_text_of(tree, "name"), &sealed.len);
    char *name = NULL;
    size_t length;
    if (survey->cipher && sealed.len &&
        bh_cipher_unseal(survey->cipher, BH_SEAL_NAME, id_of(tree, "parent"), sealed, &name,
                         &length) == 0)
        return name;
    return g_strdup_printf("<inode %s>", bh_text_of(tree, "inode"));
}

/* Gives each a path, in place of its parent and sealed name. */
static void name_trees(struct survey *survey, json_t *trees)
{
    struct bh_error cause;
    if (json_array_size(trees) > 1 && open_key(survey, &cause) != 0)
        bh_report_warning("directories are listed by inode number: %s", cause.text);
    g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (size_t i = 0; i < json_array_size(trees); i++) {
        json_t *tree = json_array_get(trees, i);
        const char *above = g_hash_table_lookup(paths, bh_text_of(tree, "parent"));
        g_autofree char *name = above ? name_of(survey, tree) : NULL;
        char *path = g_build_filename(above ?: survey->top, name, NULL);
        json_object_set_new(tree, "path", bh_describe_text(path));
        g_hash_table_insert(paths, g_strdup(bh_text_of(tree, "inode")), path);
        json_object_del(tree, "parent");
        json_object_del(tree, "name");
    }
}

/* They need no walk, so they are shown before it. */
static int show_snapshots(struct survey *survey, json_t **snapshots)
{
    const struct bh_volume_name *name = &survey->place.name;
    g_autofree char *path = bh_rest_path(VOLUME_PATH "/snapshots", name->tenant, name->volume);
    int rc = bh_rest_list(&survey->admin, path, snapshots, survey->error);
    if (rc != 0 || survey->call->option[BH_OPTION_JSON] || !json_array_size(*snapshots))
        return rc;
    if (bh_flag_of(json_array_get(*snapshots, 0), "settling"))
        bh_report_warning("what each snapshot alone holds is still being worked out");
    bh_report_table(*snapshots, snapshot_columns);
    putchar('\n');
    fflush(stdout);
    return 0;
}

static int report(struct survey *survey, const json_t *measured, json_t *snapshots)
{
    json_t *trees = json_object_get(measured, "trees");
    if (!json_is_object(json_array_get(trees, 0)))
        return bh_rest_malformed(&survey->admin, survey->error);
    name_trees(survey, trees);
    uint64_t omitted = bh_number_of(measured, "omitted");
    if (!survey->call->option[BH_OPTION_JSON]) {
        bh_report_table(trees, tree_columns);
        if (omitted)
            bh_report_warning("the %" PRIu64 " smallest directories are counted and not listed",
                              omitted);
        return 0;
    }
    g_autoptr(json_t) whole = json_copy(json_array_get(trees, 0));
    json_array_remove(trees, 0);
    json_object_set(whole, "below", trees);
    json_object_set_new(whole, "omitted", json_integer((json_int_t)omitted));
    if (snapshots)
        json_object_set(whole, "snapshots", snapshots);
    bh_report_json(whole);
    return 0;
}

static int run(const struct bh_call *call, struct bh_error *error)
{
    g_auto(survey_t) survey = {.call = call, .error = error};
    g_autoptr(json_t) snapshots = NULL;
    g_autoptr(json_t) measured = NULL;
    int rc = read_arguments(&survey)
                 ?: bh_admin_open(&survey.admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0 && bh_call_argument(call, 1))
        rc = resolve(&survey);
    else if (rc == 0 && !survey.on_mount && !*survey.place.name.snapshot)
        rc = show_snapshots(&survey, &snapshots);
    return rc ?: measure(&survey, &measured) ?: report(&survey, measured, snapshots);
}

const struct bh_command bh_du_commands[] = {
    {"du", NULL, "TENANT/VOLUME[@SNAPSHOT] [PATH] | PATH-ON-A-MOUNT", 1, 2, 0,
     WITH(DEPTH) | WITH(KEY_FILE) | WITH(PASSPHRASE_FILE) | REPORTS, run,
     "Add up a directory tree at the MDS, without walking a mount"},
    {0},
};
