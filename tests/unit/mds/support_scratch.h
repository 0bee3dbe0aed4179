/* Directories for the tests of stores and families. */
#pragma once

#include <check.h>
#include <glib.h>

/* For hot loops: Check's own assertions write to a file each time that they pass. */
#define REQUIRE(condition) ((condition) ? (void)0 : scratch_fail(#condition, __FILE__, __LINE__))
_Noreturn void scratch_fail(const char *condition, const char *file, int line);

/* A fixture: one directory for each test. */
void scratch_setup(void);
void scratch_teardown(void);
/* Good until the teardown. */
const char *scratch_path(const char *name);

/* Copies an idle directory that is still open, which leaves what a crash would. */
void scratch_copy(const char *from, const char *to);

/* While `refuse` holds, this process can write to no file beyond its first block. */
void scratch_refuse_writes(gboolean refuse);
