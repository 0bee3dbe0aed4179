/* Output for people, or with --json for programs. */
#pragma once

#include "tools/cli/command.h"

#include <jansson.h>

/* A list of these ends with a NULL key. Keys that end in _bytes are shown as sizes. */
struct bh_column {
    const char *key;
    const char *heading;
};

/* A member's value as a table shows it, on one line; for g_free. */
char *bh_report_text(const char *key, const json_t *value);

void bh_report_json(const json_t *value);
void bh_report_table(const json_t *rows, const struct bh_column *columns);

/* An array of objects: as JSON, or as a table. */
void bh_report_list(const struct bh_call *call, const json_t *rows,
                    const struct bh_column *columns);
/* One object: as JSON, or as a line for each member and each of theirs, but arrays of objects. */
void bh_report_object(const struct bh_call *call, const json_t *object);

/* One line on standard error. */
void bh_report_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));
