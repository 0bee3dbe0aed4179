/*
 * What a program of ours does to its whole process for the sake of keys. Merely linking this gives
 * OpenSSL a heap that is locked and left out of core dumps, so libbulkhead must never refer to it.
 */
#pragma once

#include "client/settings.h"

/*
 * Call before any key is read. Registers hold keys too, so unless the settings allow core dumps,
 * there are none from now on, of this process or its children.
 */
void bh_guard_process(const struct bh_settings *settings);
