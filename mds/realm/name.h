/* The names of nodes, StorageSets, tenants and volumes. */
#pragma once

#include "common/error.h"

/* `noun` says what the name is for, in the error. */
int bh_name_check(const char *noun, const char *name, struct bh_error *error);
