/* The QoS settings of volumes, tenants and StorageSets: from options to the API's JSON. */
#pragma once

#include "tools/cli/command.h"

#include <jansson.h>

/* Puts those that the options give into `body`. Their ranges are for the realm to judge. */
int bh_qos_read_options(const struct bh_call *call, json_t *body, struct bh_error *error);
/* One of them, by its name in the API. `what` names it in the error. */
int bh_qos_read_setting(const char *key, const char *what, const char *text, json_t *body,
                        struct bh_error *error);
/* Whether the API's volume has any that is not the default. */
bool bh_qos_is_set(const json_t *volume);
