/*
 * A checkpoint's directory as a series of CopyPieces, and back. A file that several databases share
 * travels once, and is shared again where it arrives.
 */
#pragma once

#include "common/error.h"
#include "proto/cluster.pb-c.h"

#define BH_PIECE_MAX_BYTES (1U << 20)
#define BH_PIECE_MAX_LINKS 256U

typedef int bh_piece_sink(void *context, const Bh__CopyPiece *piece, struct bh_error *error);

/*
 * Gives each piece to `sink`, up to its first failure. They are `first` with the sequence and the
 * contents filled in, and the last has no name. Nothing may change the directory meanwhile.
 */
int bh_pieces_cut(const char *directory, const Bh__CopyPiece *first, bh_piece_sink *sink,
                  void *context, struct bh_error *error);

/*
 * Durably adds a piece that has a name to `directory`. -EINVAL for one that no checkpoint has, and
 * -EEXIST for a second file of one name.
 */
int bh_pieces_store(const char *directory, const Bh__CopyPiece *piece);
