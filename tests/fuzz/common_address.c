/* The input is a list of addresses, as the key `mds` or a referral holds it. */
#include "common/address.h"

#include <glib.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *list = size ? g_strndup((const char *)data, size) : g_strdup("");
    g_auto(GStrv) addresses = bh_address_split(list);
    struct bh_error error;
    bh_assert((bh_address_check_mds("config", list, &error) == 0) == (addresses != NULL));
    if (!addresses)
        return 0;
    bh_assert(g_strv_length(addresses) <= BH_ADDRESS_LIST_MAX);
    g_autofree char *joined = g_strjoinv(",", addresses);
    g_auto(GStrv) again = bh_address_split(joined);
    bh_assert(again && g_strv_equal((const char *const *)addresses, (const char *const *)again));
    return 0;
}
