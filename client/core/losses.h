/*
 * Changes that were accepted and then lost. A loss stands against its inode and the directories
 * above it until an fsync of each has reported it, whether or not they stay cached.
 */
#pragma once

#include "client/core/inode.h"

/* The directory in which the inode was last seen, or 0. */
uint64_t bh_losses_parent(struct bh_client *client, uint64_t ino);
void bh_losses_log(uint64_t ino, const char *cause);

/* While the session is abandoned: also makes the handles now open fail. */
void bh_losses_add(struct bh_inode *inode, int error);
/*
 * Marks these directories and those above them, for which it asks the MDS. Returns false if it
 * could not get up to the root. A 0 stands for one that is unknown.
 */
bool bh_losses_trace(struct bh_client *client, struct bh_caller *caller, const GArray *directories);
/* For fsync: returns the error of a loss that stands, and withdraws it. */
int bh_losses_report(struct bh_client *client, uint64_t ino);
/* For an fsync of the mount's root: whether anything was lost since the last one. */
bool bh_losses_report_any(struct bh_client *client);

/* Renaming and linking are how programs publish a file, and they must not do so in ignorance. */
int bh_losses_check_publish(struct bh_client *client, uint64_t ino, uint32_t type);
/* A program whose rename was refused may turn to copying, as Python's shutil.move does. */
int bh_losses_check_copy(const struct bh_client *client, uint64_t ino);
