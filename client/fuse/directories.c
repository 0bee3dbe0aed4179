/* The kernel's requests on open directories. */
#include "client/fuse/loop.h"
#include "client/fuse/places.h"
#include "client/fuse/request.h"

#include <glib.h>
#include <unistd.h>

static void on_opendir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    int rc = bh_squash_check(request.client, &request.caller, request.ino, R_OK);
    struct bh_listing *listing =
        rc < 0 ? NULL : bh_client_open_listing(request.client, request.ino);
    if (!listing) {
        fuse_reply_err(fuse, rc < 0 ? -rc : ENFILE);
        return;
    }
    file->fh = bh_listing_id(listing);
    if (fuse_reply_open(fuse, file) < 0)
        bh_client_close_listing(request.client, listing);
}

static void on_releasedir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    if (!bh_loop_is_repeating() || bh_client_is_open(request.client, file->fh))
        bh_client_close_listing(request.client, bh_opened(fuse, file));
    fuse_reply_err(fuse, 0);
}

struct page {
    const struct bh_request *request;
    bool plus;
    char *bytes;
    size_t size;
    size_t used;
};

static bool add_entry(void *context, struct bh_listed *listed)
{
    struct page *page = context;
    fuse_req_t fuse = page->request->fuse;
    char *at = page->bytes + page->used;
    size_t room = page->size - page->used;
    off_t next = (off_t)listed->next_cookie;
    struct bh_places *places = page->request->mount->places;
    const struct stat *attr = &listed->stat.attr;
    /* A directory that has moved is left to a lookup. */
    if (S_ISDIR(attr->st_mode) && bh_places_elsewhere(places, attr->st_ino, page->request->ino))
        listed->described = false;
    size_t length;
    if (page->plus) {
        struct fuse_entry_param entry = bh_entry_of(page->request->mount, &listed->stat);
        entry.ino = listed->described ? entry.ino : 0;
        length = fuse_add_direntry_plus(fuse, at, room, listed->name, &entry, next);
    } else {
        length = fuse_add_direntry(fuse, at, room, listed->name, &listed->stat.attr, next);
    }
    if (length > room)
        return false;
    page->used += length;
    if (listed->described && S_ISDIR(attr->st_mode))
        bh_places_tell(places, attr->st_ino, page->request->ino, listed->name,
                       fuse_req_ctx(fuse)->pid);
    return true;
}

static void list(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t cookie,
                 const struct fuse_file_info *file, bool plus)
{
    struct bh_request request = bh_request_of(fuse, node);
    g_autofree char *bytes = g_malloc(size);
    struct page page = {&request, plus, bytes, size, 0};
    bool describe = plus && bh_squash_anyone_may_search(request.client, request.ino);
    int rc = bh_client_list(request.client, &request.caller, bh_opened(fuse, file),
                            (uint64_t)cookie, describe, add_entry, &page);
    if (rc < 0)
        fuse_reply_err(fuse, rc == -ESTALE ? ENOENT : -rc); /* as for any removed directory */
    else
        fuse_reply_buf(fuse, bytes, page.used);
}

static void on_readdir(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t cookie,
                       struct fuse_file_info *file)
{
    list(fuse, node, size, cookie, file, false);
}

static void on_readdirplus(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t cookie,
                           struct fuse_file_info *file)
{
    list(fuse, node, size, cookie, file, true);
}

static void on_fsyncdir(fuse_req_t fuse, fuse_ino_t node, G_GNUC_UNUSED int data_only,
                        G_GNUC_UNUSED struct fuse_file_info *file)
{
    struct bh_request request = bh_request_of(fuse, node);
    fuse_reply_err(fuse, -bh_client_sync_directory(request.client, &request.caller, request.ino,
                                                   node == FUSE_ROOT_ID));
}

void bh_add_directory_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = on_opendir;
    operations->releasedir = on_releasedir;
    operations->readdir = on_readdir;
    operations->readdirplus = on_readdirplus;
    operations->fsyncdir = on_fsyncdir;
}
