/* The rules of write-once volumes. Those that a client can check are in common/op.h. */
#pragma once

#include "mds/family/state.h"

bool bh_write_once(const struct bh_member *member);

/* The ops of one request, all judged at one moment. */
struct bh_judgement {
    struct bh_member *member;
    int64_t now_sec;
    int64_t retained_until_sec; /* the latest that they have set; 0 for none */
};

struct bh_judgement bh_write_once_begin(struct bh_member *member);
/* As bh_ops_apply, and for any volume. In a write-once one it keeps the rules and the dates. */
int bh_write_once_apply(struct bh_judgement *judgement, const Bh__Op *op);
/* Joins the change under way, which must not be rolled back. */
void bh_write_once_end(struct bh_family *family, const struct bh_judgement *judgement);

/* -EPERM while any file of the volume is retained. `title` is TENANT/VOLUME. */
int bh_write_once_check_free(const struct bh_branch *branch, const char *title,
                             struct bh_error *error);
/* MemberRequest's CLOSE, as a change of its own. */
int bh_write_once_close(struct bh_family *family, struct bh_error *error);
