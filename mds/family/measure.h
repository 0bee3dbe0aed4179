/*
 * Walks that add up a directory tree, a bounded step at a time. The member may change in between:
 * what is moved meanwhile may be missed, or met twice. A walk may outlive its request.
 */
#pragma once

#include "mds/family/state.h"

#define BH_FAMILY_MAX_WALKS 8
#define BH_WALK_MAX_TREES 2000

struct bh_walk;

/* NULL unless that walk is there and measures just this. */
struct bh_walk *bh_measure_find(struct bh_family *family, uint64_t id,
                                const struct bh_member *member, uint64_t ino, uint32_t depth);
/* NULL if too many are under way. */
struct bh_walk *bh_measure_start(struct bh_family *family, const struct bh_member *member,
                                 const Bh__Attr *top, uint32_t depth);
uint64_t bh_measure_id(const struct bh_walk *walk);

/* 1 if there is more to do. Otherwise the walk is freed, and on success `result` is filled. */
int bh_measure_step(struct bh_family *family, struct bh_member *member, struct bh_walk *walk,
                    Bh__Measured *result, struct bh_error *error);

/* Frees the walks that nobody has come back for. Returns when to call again, or UINT64_MAX. */
uint64_t bh_measure_expire(struct bh_family *family);
void bh_measure_unload(struct bh_family *family);
