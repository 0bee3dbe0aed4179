/*
 * Files in a stepped family, nodes that carry out its jobs, and a model of both. In place of data,
 * each unit of a chunk holds the chunk and the unit that it was first written as.
 */
#pragma once

#include "tests/unit/mds/support_stepped.h"

#define YARD_FILES 3
#define YARD_CELL_BYTES 1024 /* the least that is written, so that units can be split */
#define YARD_UNIT_CELLS (BH_UNIT_BYTES / YARD_CELL_BYTES)
#define YARD_FILE_UNITS 512
#define YARD_FILE_CELLS (YARD_FILE_UNITS * YARD_UNIT_CELLS)
#define YARD_DATA_SHARDS 4

/* Where each cell was first written; 0 for a hole. */
struct yard_model {
    uint64_t cells[YARD_FILES][YARD_FILE_CELLS];
};

extern struct yard {
    struct yard_model head;
    uint32_t data_shards; /* the most that yard_write uses */
    bool node_down;       /* follow a change with one of map_epoch */
    uint64_t map_epoch;
    uint32_t hints; /* that the family is untidy */
} yard;

/* A fixture, after the stepped family's. */
void yard_start(void);
void yard_stop(void);

/* These three change the head, and count in cells. The first returns its new chunk. */
uint64_t yard_write(int file, uint32_t first, uint32_t cells);
void yard_punch(int file, uint32_t first, uint32_t cells);
void yard_copy(int from, uint32_t from_first, int to, uint32_t to_first, uint32_t cells);

/* Requires that each cell lies in a unit that is stored, and decrypts as it did at first. */
void yard_check(struct bh_member *member, const struct yard_model *model);
/* The chunk that the head's cell lies in. */
uint64_t yard_chunk_at(int file, uint32_t cell);
/* Of all chunks whose shards have not been hinted dead. */
uint64_t yard_stored_units(void);

/* Lets the time pass, and runs a few rounds. */
void yard_wait(uint64_t wait_ms);
/* One request. The job, if there is one, is for yard_free_job. */
Bh__CompactJob *yard_ask(uint64_t node, bool busy);
void yard_free_job(Bh__CompactJob *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bh__CompactJob, yard_free_job)
/* Asks until there is a job. NULL once the family has stopped compacting. */
Bh__CompactJob *yard_await_job(uint64_t node);
/* Stores the new chunk. The report is good until the next call. */
Bh__CompactReport *yard_carry_out(const Bh__CompactJob *job);
void yard_report(uint64_t node, Bh__CompactReport *report);
/* Does jobs until the family stops compacting, and returns how many. */
int yard_drain(void);
/* Deletes the chunks that the family proves dead. */
void yard_sweep(void);
