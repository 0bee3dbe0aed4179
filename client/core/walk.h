/*
 * A program that walks a tree lists one directory after its siblings. The next few are fetched
 * while it works on this one.
 */
#pragma once

#include "client/core/directory.h"

/* A listing of `inode` begins. Never waits. */
void bh_walk_note(struct bh_inode *inode);
