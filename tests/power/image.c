#include "tests/power/image.h"

#include "common/error.h"
#include "tests/power/recorder.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef void visitor(void *context, const GArray *trace, const char *path, uint32_t node,
                     bool is_directory);

static bool is_directory(const GArray *trace, uint32_t node)
{
    for (guint i = 0; i < trace->len; i++)
        if (trace_at(trace, i)->kind == EVENT_MKDIR && trace_at(trace, i)->child == node)
            return true;
    return false;
}

/* Maps the directory's names to their nodes. */
static GHashTable *list(const GArray *trace, uint32_t directory)
{
    GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < trace->len; i++) {
        struct event *event = trace_at(trace, i);
        if (!event_changes_names(event) || event->node != directory)
            continue;
        if (event->kind == EVENT_RENAME)
            g_hash_table_remove(names, event->old_name);
        if (event->kind == EVENT_UNLINK)
            g_hash_table_remove(names, event->name);
        else
            g_hash_table_insert(names, event->name, GUINT_TO_POINTER(event->child));
    }
    return names;
}

/* NOLINTNEXTLINE(misc-no-recursion): a target is two directories deep. */
static void walk(const GArray *trace, const char *path, uint32_t directory, visitor *visit,
                 void *context)
{
    visit(context, trace, path, directory, true);
    g_autoptr(GHashTable) names = list(trace, directory);
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(names), (GCompareFunc)strcmp);
    for (GList *link = sorted; link; link = link->next) {
        g_autofree char *inner = g_build_filename(path, link->data, NULL);
        uint32_t node = GPOINTER_TO_UINT(g_hash_table_lookup(names, link->data));
        if (is_directory(trace, node))
            walk(trace, inner, node, visit, context);
        else
            visit(context, trace, inner, node, false);
    }
}

static bool changes_file(const struct event *event, uint32_t node)
{
    return event->node == node && event_changes_drive(event) && !event_changes_names(event);
}

static void digest_node(void *checksum, const GArray *trace, const char *path, uint32_t node,
                        bool directory)
{
    g_checksum_update(checksum, (const guchar *)path, (gssize)strlen(path) + 1);
    for (guint i = 0; !directory && i < trace->len; i++) {
        const struct event *event = trace_at(trace, i);
        if (!changes_file(event, node))
            continue;
        /* The data's address stands for its bytes, which live as long as the uncut trace. */
        uint64_t words[] = {event->kind, event->offset, event->length_bytes,
                            event->data ? (uintptr_t)g_bytes_get_data(event->data, NULL) : 0};
        g_checksum_update(checksum, (const guchar *)words, sizeof words);
    }
}

char *image_digest(const GArray *trace)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_MD5);
    walk(trace, "/", ROOT_NODE, digest_node, checksum);
    return g_strdup(g_checksum_get_string(checksum));
}

static void apply(int fd, const struct event *event)
{
    if (event->kind == EVENT_WRITE)
        bh_assert(pwrite(fd, g_bytes_get_data(event->data, NULL), event->length_bytes,
                         event->offset) == (ssize_t)event->length_bytes);
    else if (event->kind == EVENT_PUNCH)
        bh_assert(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, event->offset,
                            event->length_bytes) == 0);
    else if (event->kind == EVENT_TRUNCATE || (off_t)event->offset > lseek(fd, 0, SEEK_END))
        bh_assert(ftruncate(fd, event->offset) == 0);
}

struct writer {
    bool bind;
    GHashTable *paths; /* of the nodes made so far */
};

static void write_node(void *context, const GArray *trace, const char *path, uint32_t node,
                       bool directory)
{
    struct writer *writer = context;
    const char *first_name = g_hash_table_lookup(writer->paths, GUINT_TO_POINTER(node));
    if (directory) {
        bh_assert(mkdir(path, 0700) == 0);
    } else if (first_name) {
        bh_assert(link(first_name, path) == 0);
    } else {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        bh_assert(fd >= 0);
        for (guint i = 0; i < trace->len; i++)
            if (changes_file(trace_at(trace, i), node))
                apply(fd, trace_at(trace, i));
        close(fd);
    }
    g_hash_table_insert(writer->paths, GUINT_TO_POINTER(node), g_strdup(path));
    if (writer->bind)
        recorder_bind(path, node);
}

void image_write(const GArray *trace, const char *directory, bool bind)
{
    image_remove(directory);
    g_autoptr(GHashTable) paths = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    walk(trace, directory, ROOT_NODE, write_node, &(struct writer){bind, paths});
}

bool image_same(const char *first, const char *second)
{
    const char *command[] = {"diff", "-rq", "--exclude=LOG*", first, second, NULL};
    int status = 0;
    bh_assert(g_spawn_sync(NULL, (char **)command, NULL,
                           G_SPAWN_SEARCH_PATH | G_SPAWN_LEAVE_DESCRIPTORS_OPEN, NULL, NULL, NULL,
                           NULL, &status, NULL));
    return status == 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void image_remove(const char *directory)
{
    bh_assert(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT);
}
