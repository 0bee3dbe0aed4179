/* The module's WRITE calls and buffers, as the core's outer store. */
#pragma once

#include "client/core/outer_store.h"

/* The session on `device_fd` must stay open until the client has stopped. */
struct bh_outer_store bh_kernel_outer_store(int device_fd);
