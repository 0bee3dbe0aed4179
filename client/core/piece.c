#include "client/core/piece.h"

#define PIECE_MAX_BYTES (1 << 20)

struct write_op {
    Bh__Op op;
    Bh__Extent extent;
};

void bh_piece_init(struct bh_piece *piece, uint32_t payload_bytes)
{
    *piece = (struct bh_piece){
        .body = BH__COMMIT__INIT,
        .payload_bytes = payload_bytes,
        .ops = g_ptr_array_new(),
        .chunks = g_ptr_array_new_with_free_func(g_free),
        .owned = g_ptr_array_new_with_free_func(g_free),
        .named = g_hash_table_new(NULL, NULL),
    };
}

void bh_piece_clear(struct bh_piece *piece)
{
    g_ptr_array_unref(piece->ops);
    g_ptr_array_unref(piece->chunks);
    g_ptr_array_unref(piece->owned);
    g_hash_table_unref(piece->named);
}

static Bh__Extent *add_write(struct bh_piece *piece, const struct bh_change *change,
                             uint64_t offset, uint64_t length)
{
    struct write_op *write = g_new(struct write_op, 1);
    *write = (struct write_op){change->op, BH__EXTENT__INIT};
    write->op.extent = &write->extent;
    write->extent.offset = offset;
    write->extent.length = length;
    g_ptr_array_add(piece->owned, write);
    g_ptr_array_add(piece->ops, &write->op);
    return &write->extent;
}

/* One op for each part of the chunk that the extent crosses. */
static void add_data(struct bh_piece *piece, const struct bh_change *change)
{
    const struct bh_extent *extent = &change->extent;
    struct bh_chunk *chunk = extent->chunk;
    uint32_t part_bytes = chunk->part_units * piece->payload_bytes;
    for (uint32_t done = 0; done < extent->length;) {
        uint32_t position = extent->position + done;
        uint32_t length = (uint32_t)MIN(extent->length - done, part_bytes - position % part_bytes);
        struct bh_geometry *geometry = &chunk->parts[position / part_bytes];

        Bh__Extent *stored = add_write(piece, change, extent->offset + done, length);
        stored->chunk = geometry->chunk;
        stored->unit = position % part_bytes / piece->payload_bytes;
        stored->skip = position % piece->payload_bytes;
        stored->unit_number = position / piece->payload_bytes + extent->number_shift;
        stored->salt = (ProtobufCBinaryData){BH_SALT_BYTES, (uint8_t *)extent->salt};
        if (g_hash_table_add(piece->named, geometry)) {
            Bh__Chunk *named = g_new(Bh__Chunk, 1);
            bh__chunk__init(named);
            bh_geometry_to_proto(geometry, named);
            g_ptr_array_add(piece->chunks, named);
        }
        done += length;
    }
}

bool bh_piece_add(struct bh_piece *piece, const struct bh_change *change)
{
    if (piece->bytes >= PIECE_MAX_BYTES || piece->ops->len + BH_CHUNK_MAX_PARTS > BH_COMMIT_MAX_OPS)
        return false;
    piece->bytes += bh__op__get_packed_size(&change->op);
    if (change->op.kind != BH__OP__KIND__WRITE)
        g_ptr_array_add(piece->ops, (void *)&change->op);
    else if (change->extent.chunk)
        add_data(piece, change);
    else
        add_write(piece, change, change->extent.offset, change->extent.length);
    return true;
}

Bh__Commit *bh_piece_finish(struct bh_piece *piece)
{
    piece->body.n_ops = piece->ops->len;
    piece->body.ops = (Bh__Op **)piece->ops->pdata;
    piece->body.n_chunks = piece->chunks->len;
    piece->body.chunks = (Bh__Chunk **)piece->chunks->pdata;
    return &piece->body;
}
