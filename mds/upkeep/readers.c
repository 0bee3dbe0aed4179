#include "mds/upkeep/readers.h"

#include "mds/upkeep/image.h"

#include <sodium.h>

#define MAX_READERS 8
#define PIECE_BYTES (256U << 10)
#define IDLE_MS 300000

struct reader {
    uint64_t id;
    const void *owner;
    struct bh_store_cursor *cursor;
    GByteArray *unsent;
    uint64_t offset;
    uint64_t used_ms;
};

static void free_reader(void *pointer)
{
    struct reader *reader = pointer;
    bh_store_cursor_free(reader->cursor);
    g_byte_array_unref(reader->unsent);
    g_free(reader);
}

void bh_readers_clear(struct bh_readers *readers)
{
    g_queue_clear_full(&readers->open, free_reader);
}

int bh_readers_open(struct bh_readers *readers, struct bh_store *store, uint64_t family,
                    const void *owner, uint64_t now_ms, uint64_t *id, struct bh_error *error)
{
    struct bh_store_cursor *cursor;
    int result = bh_store_cursor_new(store, &cursor, error);
    if (result)
        return result;
    if (readers->open.length == MAX_READERS)
        free_reader(g_queue_pop_head(&readers->open));
    /* Random, so that no other MDS, and no later start of this one, knows it. */
    randombytes_buf(id, sizeof *id);
    g_autoptr(GArray) layers = bh_store_cursor_layers(cursor);
    GByteArray *header = bh_image_begin(family, (const struct bh_layer *)layers->data, layers->len);
    struct reader reader = {*id, owner, cursor, header, 0, now_ms};
    g_queue_push_tail(&readers->open, g_memdup2(&reader, sizeof reader));
    return 0;
}

static bool add_pair(void *unsent, uint64_t database, const struct bh_write *write)
{
    bh_image_add(unsent, &(struct bh_image_pair){.database = database,
                                                 .key = write->key,
                                                 .value = write->value,
                                                 .deletes = write->deletes});
    return ((GByteArray *)unsent)->len <= PIECE_BYTES;
}

/* 1 if more is to come after the next piece, 0 if not, or -EIO. */
static int fill(struct reader *reader, struct bh_error *error)
{
    return reader->unsent->len > PIECE_BYTES
               ? 1
               : bh_store_cursor_step(reader->cursor, add_pair, reader->unsent, error);
}

int bh_readers_read(struct bh_readers *readers, const Bh__UpkeepRequest *request, uint64_t now_ms,
                    Bh__UpkeepReply *reply, struct bh_error *error)
{
    GList *link = readers->open.head;
    while (link && ((struct reader *)link->data)->id != request->reader)
        link = link->next;
    struct reader *reader = link ? link->data : NULL;
    if (link)
        g_queue_delete_link(&readers->open, link);
    int more = reader && reader->offset == request->offset
                   ? fill(reader, error)
                   : bh_fail(error, -ESTALE,
                             "the MDS lost its place, through a restart or too many backups and "
                             "checks at once: try again");
    if (reader && more >= 0) {
        guint length = MIN(reader->unsent->len, PIECE_BYTES);
        reply->piece = (ProtobufCBinaryData){length, g_memdup2(reader->unsent->data, length)};
        reply->last = !more;
        g_byte_array_remove_range(reader->unsent, 0, length);
        reader->offset += length;
        reader->used_ms = now_ms;
    }
    if (more > 0)
        g_queue_push_tail(&readers->open, reader);
    else if (reader)
        free_reader(reader);
    return MIN(more, 0);
}

void bh_readers_drop(struct bh_readers *readers, const void *owner)
{
    for (guint left = readers->open.length; left; left--) {
        struct reader *reader = g_queue_pop_head(&readers->open);
        if (reader->owner == owner)
            free_reader(reader);
        else
            g_queue_push_tail(&readers->open, reader);
    }
}

uint64_t bh_readers_expire(struct bh_readers *readers, uint64_t now_ms)
{
    for (struct reader *reader; (reader = g_queue_peek_head(&readers->open));) {
        if (now_ms < reader->used_ms + IDLE_MS)
            return reader->used_ms + IDLE_MS;
        free_reader(g_queue_pop_head(&readers->open));
    }
    return UINT64_MAX;
}
