/* A scratch directory with an authority in it, for tests of the listener and the realm. */
#pragma once

#include "common/channel.h"
#include "common/credential.h"
#include "tests/unit/unit.h"

#include <glib.h>

#define BH_SITE_TIMEOUT_MS 30000

extern struct bh_authority *bh_site_authority; /* also in the file "authority" */

/* Makes the directory and goes there; removes it. */
void bh_site_enter(void);
void bh_site_leave(void);

/* Writes the credential to a file called `name`. */
void bh_site_credential(enum bh_role role, const char *name);

/* Returns a socket on a free loopback port. */
int bh_site_listen(char address[32]);
struct bh_channel *bh_site_connect(const char *address, const char *credential);

/* Polls until `condition` holds, and fails the test if it never does. */
#define bh_site_eventually(condition)                                                              \
    for (int waited_ms = 0; !(condition); waited_ms++) {                                           \
        ck_assert_msg(waited_ms < BH_SITE_TIMEOUT_MS, "never true: " #condition);                  \
        g_usleep(1000);                                                                            \
    }
