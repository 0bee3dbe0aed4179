/* Each unit test program defines bh_unit_tests; main.c runs them, a process for each. */
#pragma once

#include <check.h>

void bh_unit_tests(TCase *tests);
