/* Reading and writing the members of the JSON that the API speaks and --json prints. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Any bytes as a JSON string; what is not UTF-8 is replaced. */
json_t *bh_describe_text(const char *text);

/* An object's member; "", 0 or false if it has none of that type. */
const char *bh_text_of(const json_t *object, const char *key);
uint64_t bh_number_of(const json_t *object, const char *key);
bool bh_flag_of(const json_t *object, const char *key);

/* Leaves the member out if `text` is NULL. */
void bh_put_text(json_t *object, const char *key, const char *text);

/* The first object in `rows` whose member `key` is `text`, or NULL. */
json_t *bh_row_with(const json_t *rows, const char *key, const char *text);
