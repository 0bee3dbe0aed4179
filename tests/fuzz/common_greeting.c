/* What the other end of a control connection says of itself, before it is authenticated. */
#include "common/greeting.h"

#include <glib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bh_greeting greeting;
    if (!bh_greeting_parse(data, size, &greeting))
        return 0;
    bh_assert(!greeting.version || (greeting.version >= greeting.offer.oldest &&
                                    greeting.version <= greeting.offer.newest));
    bh_assert(strlen(greeting.release) <= BH_RELEASE_MAX_BYTES);
    for (const char *at = greeting.release; *at; at++)
        bh_assert(g_ascii_isgraph(*at));
    return 0;
}
