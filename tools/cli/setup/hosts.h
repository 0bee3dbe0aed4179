/* Hosts' addresses, as the set-up commands take them. What these return is for g_free. */
#pragma once

#include "common/error.h"

#include <stdbool.h>

/*
 * HOST or HOST:PORT as HOST:PORT, if others can connect to that. It then has no character that is
 * special in a config file, an environment file, a URL or a certificate.
 */
int bh_host_address(const char *given, char **address, struct bh_error *error);
/* Likewise for a list with commas between, which names no host twice. For g_strfreev. */
int bh_host_addresses(const char *list, char ***addresses, struct bh_error *error);

/* These take a valid HOST:PORT. */

/* With the brackets of an IPv6 address. */
char *bh_host_of(const char *address);
/* Without them. */
char *bh_host_bare(const char *address);
bool bh_host_same(const char *address, const char *other);
/* An address that means "every interface" is no use to a caller: it gets this host's name. */
char *bh_host_reachable(const char *listen);
/*
 * Where to listen so as to be reached at `address`. For a name that is every interface, since
 * Debian's /etc/hosts gives a host's own name a loopback address.
 */
char *bh_host_listen(const char *address);
/* Fails unless that is one of this host's addresses. */
int bh_host_check_own(const char *address, struct bh_error *error);
