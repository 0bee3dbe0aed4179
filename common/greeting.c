#include "common/greeting.h"

#include <endian.h>
#include <glib.h>
#include <string.h>

uint16_t bh_versions_agree(struct bh_versions ours, struct bh_versions theirs)
{
    uint16_t highest = MIN(ours.newest, theirs.newest);
    return highest >= MAX(ours.oldest, theirs.oldest) ? highest : 0;
}

int bh_versions_refuse(const char *first_name, struct bh_versions first, const char *second_name,
                       struct bh_versions second, struct bh_error *error)
{
    return bh_fail(error, -EPROTONOSUPPORT,
                   "%s speaks protocol versions %u to %u, and %s speaks %u to %u: upgrade %s",
                   first_name, first.oldest, first.newest, second_name, second.oldest,
                   second.newest, first.newest < second.newest ? first_name : second_name);
}

struct bh_wire_greeting bh_greeting_own(void)
{
    struct bh_wire_greeting own = {.oldest_version = htole16(bh_this_release.control.oldest),
                                   .newest_version = htole16(bh_this_release.control.newest)};
    g_strlcpy(own.release, bh_this_release.name, sizeof own.release);
    return own;
}

static struct bh_greeting offering(struct bh_versions offer)
{
    return (struct bh_greeting){.offer = offer,
                                .version = bh_versions_agree(bh_this_release.control, offer)};
}

struct bh_greeting bh_greeting_absent(void)
{
    return offering((struct bh_versions){.oldest = 1, .newest = 1});
}

bool bh_greeting_parse(const void *data, size_t length, struct bh_greeting *greeting)
{
    struct bh_wire_greeting wire;
    if (length < sizeof wire)
        return false;
    memcpy(&wire, data, sizeof wire);
    struct bh_versions offer = {le16toh(wire.oldest_version), le16toh(wire.newest_version)};
    if (offer.oldest == 0 || offer.oldest > offer.newest)
        return false;
    *greeting = offering(offer);
    /* It is shown in terminals, and comes from a tenant's host. */
    memcpy(greeting->release, wire.release, BH_RELEASE_MAX_BYTES);
    g_strcanon(greeting->release, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS ".+-~", '?');
    return true;
}
