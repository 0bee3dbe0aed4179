#include "mds/family/view.h"

#include "mds/family/reclaim.h"

#include <sys/stat.h>

/* Upper bounds on the packed size of each, without its bytes fields. */
#define INODE_BYTES 224
#define ENTRY_BYTES 48
#define EXTENT_BYTES 80
#define CHUNK_BYTES 72

struct bh_view bh_view_start(struct bh_family *family, struct bh_member *member, Bh__Reply *reply)
{
    Bh__View message = BH__VIEW__INIT;
    reply->view = BH_ARENA_CLONE(&family->outbox.arena, message);
    return (struct bh_view){.family = family, .member = member, .message = reply->view};
}

void bh_view_clear(struct bh_view *view)
{
    g_clear_pointer(&view->chunks, g_hash_table_unref);
}

bool bh_view_has_room(const struct bh_view *view)
{
    return view->bytes + INODE_BYTES + BH_STORED_TARGET_MAX_BYTES + BH_STORED_XATTRS_MAX_BYTES <=
           BH_VIEW_BYTES;
}

static int add_chunk(struct bh_view *view, uint64_t id)
{
    if (!view->chunks)
        view->chunks = g_hash_table_new(g_int64_hash, g_int64_equal);
    if (g_hash_table_contains(view->chunks, &id))
        return 0;
    struct bh_arena *arena = &view->family->outbox.arena;
    Bh__Chunk *chunk = bh_arena_allocate(arena, sizeof *chunk);
    if (bh_reclaim_get_geometry(view->family, id, chunk))
        return bh_store_stop(view->family->store, "an extent names an unknown chunk");
    g_hash_table_add(view->chunks, &chunk->id);
    BH_ARENA_APPEND(arena, view->message, chunks, chunk);
    view->bytes += CHUNK_BYTES;
    return 0;
}

static int convert_extents(struct bh_view *view, const struct bh_extent *extents, int count,
                           Bh__Extent ***messages, size_t *message_count)
{
    struct bh_arena *arena = &view->family->outbox.arena;
    *messages = bh_arena_allocate(arena, count * sizeof(void *));
    *message_count = count;
    for (int i = 0; i < count; i++) {
        Bh__Extent extent = BH__EXTENT__INIT;
        extent.offset = extents[i].offset;
        extent.length = extents[i].length;
        extent.chunk = extents[i].chunk;
        extent.unit = extents[i].unit;
        extent.skip = extents[i].skip;
        extent.unit_number = extents[i].unit_number;
        extent.salt.len = BH_SALT_BYTES;
        extent.salt.data = bh_arena_copy(arena, extents[i].salt, BH_SALT_BYTES);
        (*messages)[i] = BH_ARENA_CLONE(arena, extent);
        view->bytes += EXTENT_BYTES;
        if (add_chunk(view, extent.chunk))
            return -EIO;
    }
    return 0;
}

static int add_inline_extents(struct bh_view *view, Bh__InodeState *state, int most)
{
    struct bh_extent extents[BH_VIEW_NAMED_INLINE_EXTENTS + 1];
    bh_assert(most <= BH_VIEW_NAMED_INLINE_EXTENTS);
    int count = bh_extents_list(&view->member->volume, state->attr, 0, extents, most + 1);
    if (count < 0 || count > most)
        return MIN(count, 0);
    state->has_extents = true;
    return convert_extents(view, extents, count, &state->extents, &state->n_extents);
}

static int add_blob(struct bh_view *view, enum bh_tag tag, uint64_t ino, ProtobufCBinaryData *field)
{
    g_autoptr(GBytes) blob = NULL;
    if (bh_volume_get_blob(&view->member->volume, tag, ino, &blob))
        return -EIO;
    const void *data = g_bytes_get_data(blob, &field->len);
    field->data = bh_arena_copy(&view->family->outbox.arena, data, field->len);
    view->bytes += field->len;
    return 0;
}

int bh_view_add_inode(struct bh_view *view, const struct bh_inode *inode, struct bh_grant grant,
                      int inline_extents)
{
    struct bh_arena *arena = &view->family->outbox.arena;
    const Bh__Attr *attr = &inode->attr;
    Bh__InodeState state = BH__INODE_STATE__INIT;
    state.attr = bh_arena_copy(arena, attr, sizeof *attr);
    state.mode = grant.mode;
    state.serial = grant.serial;
    state.contended = grant.contended;
    bool reads = grant.mode == BH__LEASE_MODE__READ || grant.mode == BH__LEASE_MODE__EXCLUSIVE;
    if ((S_ISLNK(attr->mode) && add_blob(view, BH_TAG_TARGET, attr->ino, &state.link_target)) ||
        (inode->has_xattrs && add_blob(view, BH_TAG_XATTRS, attr->ino, &state.xattrs)) ||
        (S_ISREG(attr->mode) && reads && add_inline_extents(view, &state, inline_extents)))
        return -EIO;
    BH_ARENA_APPEND(arena, view->message, inodes, BH_ARENA_CLONE(arena, state));
    view->bytes += INODE_BYTES;
    return 0;
}

void bh_view_add_entry(struct bh_view *view, struct bh_slice name, const struct bh_entry *entry)
{
    struct bh_arena *arena = &view->family->outbox.arena;
    Bh__Entry message = BH__ENTRY__INIT;
    message.name = (ProtobufCBinaryData){name.length, bh_arena_copy(arena, name.data, name.length)};
    message.ino = entry->ino;
    message.type = entry->type;
    message.cookie = entry->cookie;
    BH_ARENA_APPEND(arena, view->message, entries, BH_ARENA_CLONE(arena, message));
    view->bytes += ENTRY_BYTES + name.length;
}

int bh_view_add_extents(struct bh_view *view, const Bh__Attr *attr, uint64_t offset)
{
    g_autofree struct bh_extent *extents = g_new(struct bh_extent, BH_VIEW_EXTENTS + 1);
    int count = bh_extents_list(&view->member->volume, attr, offset, extents, BH_VIEW_EXTENTS + 1);
    if (count < 0)
        return count;
    view->message->extent_count = attr->extent_count;
    view->message->end = count > BH_VIEW_EXTENTS ? extents[BH_VIEW_EXTENTS].offset : UINT64_MAX;
    return convert_extents(view, extents, MIN(count, BH_VIEW_EXTENTS), &view->message->extents,
                           &view->message->n_extents);
}
