/* A record of usage as its readers see it: its id, and CSV. */
#pragma once

#include "common/traffic/meter.h"

#include <jansson.h>

#define BH_USAGE_LAST_HOUR 70389527U /* of the year 9999 */

/* FAMILY-VOLUME-YYYYMMDDHH, for g_free. `hour` is at most the last. */
char *bh_usage_id(struct bh_flow_id volume, uint32_t hour);
bool bh_usage_parse_id(const char *text, struct bh_flow_id *volume, uint32_t *hour);

/* Each appends a line of RFC 4180. No cell is one that a spreadsheet would take for a formula. */
void bh_usage_csv_header(GString *csv);
/* `record` is an object of the API's. */
void bh_usage_csv_row(GString *csv, const json_t *record);
