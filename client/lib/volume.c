#include "client/lib/volume.h"

#include "client/core/acl.h"
#include "client/lib/file.h"
#include "common/op.h"
#include "common/size.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_OPTIONS_BYTES (offsetof(struct bulkhead_options, memory_bytes) + sizeof(uint64_t))
#define OPTIONS_MAX_BYTES 4096

static pthread_mutex_t volumes_lock = PTHREAD_MUTEX_INITIALIZER;
static GQueue volumes;

void bh_volume_add(struct bulkhead_volume *volume, GQueue *list, struct bh_entry_head *head,
                   enum bh_entry_kind kind)
{
    bh_entry_head_init(head, kind);
    g_mutex_lock(&volume->lock);
    g_queue_push_tail_link(list, &head->link);
    g_mutex_unlock(&volume->lock);
}

void bh_volume_remove(struct bulkhead_volume *volume, GQueue *list, struct bh_entry_head *head)
{
    g_mutex_lock(&volume->lock);
    g_queue_unlink(list, &head->link);
    g_mutex_unlock(&volume->lock);
}

static bool gives_up(struct bh_caller *caller)
{
    const struct bh_actor *actor = (struct bh_actor *)caller;
    return bh_gate_is_exiting() || (actor->stop && *actor->stop);
}

static bool in_group(struct bh_caller *caller, uint32_t gid)
{
    return bh_user_in_group(&((struct bh_actor *)caller)->volume->user, gid);
}

struct bh_actor bh_actor_of(struct bulkhead_volume *volume)
{
    return (struct bh_actor){
        .caller = {volume->user.uid, volume->user.gid, volume->umask, .gives_up = gives_up,
                   .in_group = in_group, .squashed = volume->user.squashed},
        .volume = volume,
        .client = volume->client,
    };
}

int bh_actor_may(struct bh_actor *actor, const struct stat *attr, unsigned wanted)
{
    const struct bh_user *user = &actor->volume->user;
    g_autofree char *acl = NULL;
    ssize_t length = -ENODATA;
    if (bh_user_needs_acl(user, attr))
        length =
            bh_client_getxattr(actor->client, &actor->caller, attr->st_ino, BH_ACL_ACCESS, &acl);
    if (length < 0 && length != -ENODATA)
        return (int)length;
    return bh_user_may(user, attr, acl, (size_t)MAX(length, 0), wanted) ? 0 : -EACCES;
}

void bh_attr_export(const struct stat *attr, struct bulkhead_attr *exported)
{
    *exported = (struct bulkhead_attr){
        .ino = attr->st_ino,
        .size = (uint64_t)attr->st_size,
        .blocks = (uint64_t)attr->st_blocks,
        .mode = attr->st_mode,
        .nlink = (uint32_t)attr->st_nlink,
        .uid = attr->st_uid,
        .gid = attr->st_gid,
        .atime = {attr->st_atim.tv_sec, attr->st_atim.tv_nsec},
        .mtime = {attr->st_mtim.tv_sec, attr->st_mtim.tv_nsec},
        .ctime = {attr->st_ctim.tv_sec, attr->st_ctim.tv_nsec},
    };
}

/* The library keeps no cache above the core, so there is never anything to drop. */
static int drop_attr(G_GNUC_UNUSED void *context, G_GNUC_UNUSED uint64_t ino)
{
    return 0;
}

static void drop_pages(G_GNUC_UNUSED void *context, G_GNUC_UNUSED uint64_t ino,
                       G_GNUC_UNUSED uint64_t offset, G_GNUC_UNUSED uint64_t length)
{
}

static bool drop_name(G_GNUC_UNUSED void *context, G_GNUC_UNUSED uint64_t parent,
                      G_GNUC_UNUSED const char *name, G_GNUC_UNUSED bool is_directory)
{
    return true;
}

/* A program from the future may pass more, as long as it asks for nothing with it. */
static int take_options(const struct bulkhead_options *given, struct bulkhead_options *options)
{
    *options = (struct bulkhead_options){0};
    if (!given)
        return 0;
    if (given->size < FIRST_OPTIONS_BYTES || given->size > OPTIONS_MAX_BYTES)
        return bh_entry_refuse("set options.size to sizeof(struct bulkhead_options)");
    memcpy(options, given, MIN(given->size, sizeof *options));
    bool unknown = options->flags & ~(BULKHEAD_READ_ONLY | BULKHEAD_COMMIT_ON_CLOSE);
    for (size_t i = sizeof *options; i < given->size; i++)
        unknown |= ((const uint8_t *)given)[i] != 0;
    if (unknown)
        return bh_entry_refuse("libbulkhead " BH_VERSION " lacks one of these options: upgrade it");
    if (options->memory_bytes && (options->memory_bytes < BH_MEMORY_LIMIT_MIN_BYTES ||
                                  options->memory_bytes > BH_MEMORY_LIMIT_MAX_BYTES))
        return bh_entry_refuse("options.memory_bytes must be 0, or from 128 MiB to 1 TiB");
    return 0;
}

static void free_volume(struct bulkhead_volume *volume)
{
    bh_settings_clear(&volume->settings);
    bh_user_clear(&volume->user);
    g_strfreev(volume->names);
    g_free(volume->key_path);
    g_free(volume->label);
    g_mutex_clear(&volume->lock);
    g_free(volume);
}

static int start(struct bulkhead_volume *volume, const char *name,
                 const struct bulkhead_options *options)
{
    int rc = bh_settings_load(options->config, &volume->settings, bh_entry_error());
    if (rc < 0)
        return rc;
    if (options->memory_bytes)
        volume->settings.memory_limit_bytes = options->memory_bytes;
    volume->names = g_strsplit(name, "/", 2);
    volume->key_path = g_strdup(options->key_file);
    g_autofree char *program = g_utf8_make_valid(program_invocation_short_name, -1);
    volume->label = g_strdup_printf("library:%s", strlen(program) <= NAME_MAX ? program : "");
    bh_user_init(&volume->user);
    volume->umask = bh_user_umask();
    volume->options = (struct bh_client_options){
        .settings = &volume->settings,
        .tenant = volume->names[0],
        .volume = volume->names[1],
        .key_path = volume->key_path,
        .mount_point = volume->label,
        .read_only = options->flags & BULKHEAD_READ_ONLY,
        .commit_on_close = options->flags & BULKHEAD_COMMIT_ON_CLOSE,
        .outer = {.drop_attr = drop_attr, .drop_pages = drop_pages, .drop_name = drop_name},
    };
    bh_assert(sodium_init() >= 0);
    randombytes_buf(volume->options.instance, BH_INSTANCE_BYTES);
    rc = bh_client_start(&volume->options, &volume->client, bh_entry_error());
    if (rc < 0)
        return rc;
    volume->options.read_only = bh_client_is_read_only(volume->client);
    if (bh_client_squashes_root(volume->client))
        bh_user_squash(&volume->user);
    return 0;
}

int bulkhead_connect(const char *name, const struct bulkhead_options *options,
                     struct bulkhead_volume **volume)
{
    BH_ENTRY;
    if (volume)
        *volume = NULL;
    struct bulkhead_options taken;
    int rc = bh_entry_admit(&call);
    if (rc < 0 || (rc = take_options(options, &taken)) < 0)
        return rc;
    if (!name || !strchr(name, '/') || !volume)
        return bh_entry_refuse("give TENANT/VOLUME, and a place for the handle");
    if (bh_gate_is_torn())
        return bh_fail(bh_entry_error(), -ENOTRECOVERABLE,
                       "this process was forked while its parent was stuck in the library, or "
                       "from a signal handler: fork again, or exec");

    struct bulkhead_volume *made = g_new0(struct bulkhead_volume, 1);
    bh_entry_head_init(&made->head, BH_ENTRY_VOLUME);
    g_mutex_init(&made->lock);
    rc = start(made, name, &taken);
    if (rc < 0) {
        free_volume(made);
        return rc;
    }
    pthread_mutex_lock(&volumes_lock);
    g_queue_push_tail_link(&volumes, &made->head.link);
    pthread_mutex_unlock(&volumes_lock);
    *volume = made;
    return 0;
}

static int disconnect(struct bulkhead_volume *volume)
{
    pthread_mutex_lock(&volumes_lock);
    g_queue_unlink(&volumes, &volume->head.link);
    pthread_mutex_unlock(&volumes_lock);

    uint64_t unmet = 0;
    while (volume->queues.head)
        unmet += bh_queue_free(volume->queues.head->data);
    while (volume->dirs.head)
        bh_dir_free(volume->dirs.head->data);
    while (volume->files.head)
        bh_file_unref(volume->files.head->data);
    int rc = bh_client_stop(volume->client, bh_entry_error());
    free_volume(volume);
    return rc ?: bh_entry_unmet(unmet);
}

int bulkhead_disconnect(struct bulkhead_volume *volume)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, volume, BH_ENTRY_VOLUME);
    return rc < 0 ? rc : disconnect(volume);
}

int bulkhead_sync(struct bulkhead_volume *volume)
{
    BH_ENTRY;
    int rc = bh_entry_check(&call, volume, BH_ENTRY_VOLUME);
    if (rc < 0)
        return rc;
    struct bh_actor actor = bh_actor_of(volume);
    rc = bh_client_sync_directory(actor.client, &actor.caller, BH_ROOT_INO, true);
    return (int)bh_entry_result(rc, "sync the volume", NULL);
}

/* The log function may belong to an interpreter that is gone by now. */
static void disconnect_at_exit(void)
{
    BH_ENTRY;
    bh_entry_mute_log();
    if (call.nested)
        return;
    for (bool alone = bh_gate_begin_exit(); alone && volumes.head;)
        disconnect(volumes.head->data);
    bh_gate_end_exit();
}

static void reset_in_child(void)
{
    volumes_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    g_queue_init(&volumes);
}

/*
 * So early that the program's own exit handlers run before ours. OpenSSL's, which would free what
 * our threads use, is either registered already and runs after ours, or never will be.
 */
__attribute__((constructor)) static void load_library(void)
{
    bh_gate_init();
    bh_entry_init_log();
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    bh_assert(pthread_atfork(NULL, NULL, reset_in_child) == 0 && atexit(disconnect_at_exit) == 0);
}
