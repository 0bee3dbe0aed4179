#include "client/core/view.h"

#include "client/core/notes.h"
#include <string.h>

static void unref_chunk(void *chunk)
{
    bh_chunk_unref(chunk);
}

/* The view's well-formed chunks, by id. */
static GHashTable *index_chunks(const Bh__View *view)
{
    GHashTable *chunks = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, unref_chunk);
    for (size_t i = 0; i < view->n_chunks; i++) {
        struct bh_chunk *chunk = bh_chunk_new(BH_CHUNK_STORED, 1);
        if (bh_geometry_from_proto(&chunk->parts[0], view->chunks[i]) == 0 &&
            chunk->parts[0].units <= BH_CHUNK_MAX_UNITS)
            g_hash_table_replace(chunks, &view->chunks[i]->id, chunk);
        else
            bh_chunk_unref(chunk);
    }
    return chunks;
}

static bool read_extent(const Bh__Extent *stored, GHashTable *chunks, uint64_t payload_bytes,
                        struct bh_extent *extent)
{
    struct bh_chunk *chunk = chunks ? g_hash_table_lookup(chunks, &stored->chunk) : NULL;
    if (!chunk || stored->salt.len != BH_SALT_BYTES || stored->skip >= payload_bytes)
        return false;
    uint64_t position = stored->unit * payload_bytes + stored->skip;
    uint64_t chunk_bytes = chunk->parts[0].units * payload_bytes;
    if (position >= chunk_bytes || !stored->length || stored->length > chunk_bytes - position ||
        stored->offset > BH_FILE_MAX_BYTES - stored->length)
        return false;
    *extent = (struct bh_extent){
        .offset = stored->offset,
        .length = stored->length,
        .chunk = chunk,
        .position = (uint32_t)position,
        .number_shift = stored->unit_number - stored->unit,
    };
    memcpy(extent->salt, stored->salt.data, BH_SALT_BYTES);
    return true;
}

static void fill_hole(struct bh_inode *inode, uint64_t offset, uint64_t end)
{
    if (offset < end)
        bh_extent_map_fill(&inode->extents,
                           &(struct bh_extent){.offset = offset, .length = end - offset});
}

/* Local writes are in the map already and are newer, so this only fills what is unknown. */
static int fill_extents(struct bh_inode *inode, Bh__Extent *const *stored, size_t count,
                        GHashTable *chunks, uint64_t offset, uint64_t end)
{
    bh_inode_unsettle(inode);
    int rc = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        struct bh_extent extent;
        if (read_extent(stored[i], chunks, inode->client->payload_bytes, &extent) &&
            (i == 0 || extent.offset >= offset)) {
            fill_hole(inode, offset, extent.offset);
            bh_extent_map_fill(&inode->extents, &extent);
            offset = bh_extent_end(&extent);
        } else {
            bh_log_error("the MDS sent a malformed extent of inode %" PRIu64, inode->ino);
            rc = -EIO;
        }
    }
    if (rc == 0)
        fill_hole(inode, offset, end);
    bh_inode_recount(inode);
    return rc;
}

int bh_view_take_extents(struct bh_inode *inode, const Bh__View *view, uint64_t offset)
{
    if (!view || view->end <= offset)
        return -EIO;
    if (!bh_lease_covers(&inode->lease, BH_USE_READ))
        return 0;
    g_autoptr(GHashTable) chunks = index_chunks(view);
    return fill_extents(inode, view->extents, view->n_extents, chunks, offset, view->end);
}

static void take_inode(struct bh_client *client, const Bh__InodeState *state, GHashTable *chunks)
{
    BH_HELD struct bh_inode *inode = bh_inode_get(client, state->attr->ino);
    client->session.last_serial = MAX(client->session.last_serial, state->serial);
    inode->contended = state->contended;
    bool replaces = bh_lease_grant(&inode->lease, state->mode, state->serial);
    bh_note_pages(inode);
    if (!replaces)
        return;

    inode->outer_acl_current = false;
    inode->attr = *state->attr;
    inode->attr.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&bh__attr__descriptor);
    bh_inode_set_bytes(&inode->link_target, state->link_target);
    bh_inode_set_bytes(&inode->xattrs, state->xattrs);
    bh_inode_empty(inode);
    if (state->has_extents && bh_lease_covers(&inode->lease, BH_USE_READ))
        fill_extents(inode, state->extents, state->n_extents, chunks, 0, UINT64_MAX);
}

int bh_view_take_inodes(struct bh_client *client, const Bh__View *view)
{
    if (!view || !view->n_inodes)
        return 0;
    g_autoptr(GHashTable) chunks = view->n_chunks ? index_chunks(view) : NULL;
    int rc = 0;
    for (size_t i = 0; i < view->n_inodes; i++) {
        const Bh__InodeState *state = view->inodes[i];
        if (state->attr && state->attr->ino && state->attr->size <= BH_FILE_MAX_BYTES)
            take_inode(client, state, chunks);
        else
            rc = -EIO;
    }
    return rc;
}

struct bh_target bh_view_take_entry(struct bh_inode *parent, const char *text,
                                    const Bh__Entry *entry)
{
    struct bh_target target = {0};
    if (entry)
        target = (struct bh_target){entry->ino, entry->cookie, entry->type};
    if (!bh_lease_covers(&parent->lease, BH_USE_READ))
        return target;
    const struct bh_name *name = bh_directory_find(parent, text);
    return name ? name->target : bh_directory_set(parent, text, target)->target;
}
