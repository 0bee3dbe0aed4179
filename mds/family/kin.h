/*
 * A family's volumes and snapshots: their records, and how they come and go. What returns nothing
 * can fail only by stopping the store.
 */
#pragma once

#include "mds/family/state.h"

#define BH_FAMILY_MAX_MEMBERS 4096
#define BH_VOLUME_MAX_SNAPSHOTS 1024

/* Puts the records of a new family's first volume into the change under way. */
void bh_kin_format(struct bh_store *store, const Bh__VolumeInfo *volume);

void bh_kin_init(struct bh_family *family);
int bh_kin_load(struct bh_family *family);
int bh_kin_load_orphans(struct bh_family *family);
/* After the clients. */
void bh_kin_unload(struct bh_family *family);

/* These give NULL for what does not exist. */

/* A leaving one too. */
struct bh_member *bh_kin_find(const struct bh_family *family, uint64_t id);
/* A deleted volume has one for as long as it has snapshots. */
struct bh_branch *bh_kin_branch(const struct bh_family *family, uint64_t volume);
/* `branch` may be NULL. */
struct bh_member *bh_kin_snapshot(const struct bh_branch *branch, const char *name);
/* The volume's snapshot of that id, or with 0 its head. */
struct bh_member *bh_kin_of_volume(const struct bh_family *family, uint64_t volume,
                                   uint64_t snapshot);
/* The same for what a session has attached to, with the cause for -ENOENT. */
struct bh_member *bh_kin_attached(const struct bh_family *family, const struct bh_session *session,
                                  struct bh_error *error);
/* Returns -ENOENT. */
int bh_kin_no_snapshot(const struct bh_family *family, uint64_t volume, const char *name,
                       struct bh_error *error);

/* Of all volumes. */
uint64_t bh_kin_inodes(const struct bh_family *family);
void bh_kin_publish(struct bh_family *family);
/* Its leases or locks may have something to do. */
void bh_kin_stir(struct bh_family *family, struct bh_member *member);

/* These join the change under way, which must not be rolled back. */
void bh_kin_save(struct bh_family *family, const struct bh_member *member);
void bh_kin_save_branch(struct bh_family *family, const struct bh_branch *branch);
void bh_kin_note_use(struct bh_family *family, struct bh_branch *branch);
/* A head or a snapshot that has no clients starts to leave. Its branch may go with it. */
void bh_kin_dismiss(struct bh_family *family, struct bh_member *member);

/* These join the change under way, and end it and the round. They give NULL or -EIO on failure. */
struct bh_member *bh_kin_take_snapshot(struct bh_family *family, struct bh_member *head,
                                       const char *name, bool scheduled);
struct bh_member *bh_kin_clone(struct bh_family *family, struct bh_member *snapshot,
                               uint64_t volume);
/* Nobody may hold a lease in the head. It keeps its clients, and gets a new id. */
int bh_kin_roll_back(struct bh_family *family, struct bh_member *snapshot);
/* Frees a leaving member, and its database. */
int bh_kin_discard(struct bh_family *family, struct bh_member *member);
