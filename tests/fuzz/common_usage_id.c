/* The input as the id of a record of usage. */
#include "common/error.h"
#include "common/traffic/record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    struct bh_meter_line read, again;
    if (!bh_usage_parse_id(text, &read.id, &read.hour))
        return 0;
    bh_assert(read.hour <= BH_USAGE_LAST_HOUR);
    g_autofree char *id = bh_usage_id(read.id, read.hour);
    bh_assert(bh_usage_parse_id(id, &again.id, &again.hour) && bh_meter_line_equal(&read, &again));
    return 0;
}
