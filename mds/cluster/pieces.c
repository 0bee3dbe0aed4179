#include "mds/cluster/pieces.h"

#include "mds/store/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DATABASE_PATTERN "(?:family|volume-[0-9a-f]{16})"
#define FILE_PATTERN "[A-Za-z0-9][A-Za-z0-9.-]{0,63}"

struct cutting {
    const char *directory;
    Bh__CopyPiece blank;
    bh_piece_sink *sink;
    void *context;
    struct bh_error *error;
    uint8_t *buffer;
    GHashTable *sent; /* the names of databases' files, by inode number */
};

static int emit(struct cutting *cutting, Bh__CopyPiece *piece)
{
    piece->sequence = cutting->blank.sequence++;
    return cutting->sink(cutting->context, piece, cutting->error);
}

static int unreadable(const struct cutting *cutting, const char *name)
{
    return bh_fail(cutting->error, -EIO, "cannot read %s/%s: %s; check the disk",
                   cutting->directory, name, g_strerror(errno));
}

static int cut_file(struct cutting *cutting, char *name, uint64_t size_bytes)
{
    g_autofree char *path = g_build_filename(cutting->directory, name, NULL);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return unreadable(cutting, name);
    Bh__CopyPiece piece = cutting->blank;
    piece.name = name;
    int result = 0;
    for (; !result && !piece.ends_file; piece.offset += piece.data.len) {
        ssize_t length = read(fd, cutting->buffer, BH_PIECE_MAX_BYTES);
        piece.data = (ProtobufCBinaryData){(size_t)MAX(length, 0), cutting->buffer};
        piece.ends_file = length == 0 || piece.offset + piece.data.len >= size_bytes;
        result = length < 0 ? unreadable(cutting, name) : emit(cutting, &piece);
    }
    close(fd);
    return result;
}

static int cut_links(struct cutting *cutting, char *database, const GPtrArray *links)
{
    Bh__CopyPiece piece = cutting->blank;
    piece.name = database;
    int result = 0;
    for (guint done = 0; !result && done < links->len; done += BH_PIECE_MAX_LINKS) {
        piece.links = (char **)links->pdata + done;
        piece.n_links = MIN(links->len - done, BH_PIECE_MAX_LINKS);
        result = emit(cutting, &piece);
    }
    return result;
}

/* Adds the name of its twin to `links` if it has one, and else sends it. */
static int cut_shared_file(struct cutting *cutting, char *name, const struct stat *status,
                           GPtrArray *links)
{
    char *twin = g_hash_table_lookup(cutting->sent, GSIZE_TO_POINTER(status->st_ino));
    if (twin && g_str_equal(strchr(twin, '/'), strchr(name, '/'))) {
        g_ptr_array_add(links, twin);
        return 0;
    }
    if (!twin)
        g_hash_table_insert(cutting->sent, GSIZE_TO_POINTER(status->st_ino), g_strdup(name));
    return cut_file(cutting, name, (uint64_t)status->st_size);
}

/* `parent` is a database, or empty for the store itself, whose databases go to `databases`. */
static int cut_directory(struct cutting *cutting, char *parent, GPtrArray *databases)
{
    g_autofree char *path = g_build_filename(cutting->directory, parent, NULL);
    DIR *listing = opendir(path);
    if (!listing)
        return unreadable(cutting, parent);
    g_autoptr(GPtrArray) links = g_ptr_array_new();
    int result = 0;
    for (const struct dirent *entry; !result && (errno = 0, entry = readdir(listing));) {
        if (entry->d_name[0] == '.')
            continue;
        g_autofree char *name = g_build_filename(parent, entry->d_name, NULL);
        struct stat status;
        if (fstatat(dirfd(listing), entry->d_name, &status, 0))
            result = unreadable(cutting, name);
        else if (*parent)
            result = cut_shared_file(cutting, name, &status, links);
        else if (S_ISDIR(status.st_mode))
            g_ptr_array_add(databases, g_steal_pointer(&name));
        else
            result = cut_file(cutting, name, (uint64_t)status.st_size);
    }
    if (!result && errno)
        result = unreadable(cutting, parent);
    closedir(listing);
    return result ?: cut_links(cutting, parent, links);
}

int bh_pieces_cut(const char *directory, const Bh__CopyPiece *first, bh_piece_sink *sink,
                  void *context, struct bh_error *error)
{
    g_autofree uint8_t *buffer = g_malloc(BH_PIECE_MAX_BYTES);
    g_autoptr(GHashTable) sent = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GPtrArray) databases = g_ptr_array_new_with_free_func(g_free);
    struct cutting cutting = {directory, *first, sink, context, error, buffer, sent};
    int result = cut_directory(&cutting, "", databases);
    for (guint i = 0; !result && i < databases->len; i++)
        result = cut_directory(&cutting, databases->pdata[i], NULL);
    Bh__CopyPiece last = cutting.blank;
    return result ?: emit(&cutting, &last);
}

static GRegex *compile(const char *pattern)
{
    return g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
}

static int store_links(const char *directory, const Bh__CopyPiece *piece)
{
    g_autoptr(GRegex) database = compile("^" DATABASE_PATTERN "\\z");
    g_autoptr(GRegex) file = compile("^" DATABASE_PATTERN "/" FILE_PATTERN "\\z");
    if (!g_regex_match(database, piece->name, 0, NULL) || piece->data.len ||
        piece->n_links > BH_PIECE_MAX_LINKS)
        return -EINVAL;
    g_autofree char *parent = g_build_filename(directory, piece->name, NULL);
    if (g_mkdir_with_parents(parent, 0700))
        return -errno;
    for (size_t i = 0; i < piece->n_links; i++) {
        if (!g_regex_match(file, piece->links[i], 0, NULL))
            return -EINVAL;
        g_autofree char *twin = g_build_filename(directory, piece->links[i], NULL);
        g_autofree char *path = g_strconcat(parent, strchr(piece->links[i], '/'), NULL);
        if (link(twin, path))
            return -errno;
    }
    return bh_files_sync_directory(parent);
}

static int store_data(const char *directory, const Bh__CopyPiece *piece)
{
    g_autoptr(GRegex) file = compile("^(?:" DATABASE_PATTERN "/)?" FILE_PATTERN "\\z");
    if (!g_regex_match(file, piece->name, 0, NULL) || piece->offset > INT64_MAX / 2)
        return -EINVAL;
    g_autofree char *path = g_build_filename(directory, piece->name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    if (g_mkdir_with_parents(parent, 0700))
        return -errno;
    int fd = open(path, O_WRONLY | O_CLOEXEC | (piece->offset ? 0 : O_CREAT | O_EXCL), 0600);
    if (fd < 0)
        return -errno;
    int result = bh_files_write(fd, piece->data.data, piece->data.len, piece->offset);
    /* Each piece, so that no one sync keeps the shard's other families waiting for long. */
    if (!result && fsync(fd))
        result = -errno;
    close(fd);
    return result || !piece->ends_file ? result : bh_files_sync_directory(parent);
}

int bh_pieces_store(const char *directory, const Bh__CopyPiece *piece)
{
    return piece->n_links ? store_links(directory, piece) : store_data(directory, piece);
}
