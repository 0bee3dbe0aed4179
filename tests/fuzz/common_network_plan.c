/* The input is a subnet, then a space and the servers' range. */
#include "common/network_plan.h"

#include <glib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = size ? g_strndup((const char *)data, size) : g_strdup("");
    char *space = strchr(text, ' ');
    if (space)
        *space = '\0';
    Bh__Network network = {.subnet = text, .servers = space ? space + 1 : ""};
    struct bh_network_plan plan;
    struct bh_error error;
    if (bh_network_plan_read(&network, &plan, &error) < 0)
        return 0;
    struct bh_ip first;
    struct bh_ip again;
    bh_assert(bh_network_plan_seat(&plan, 1, &first) && first.number != plan.subnet.base.number);
    bh_assert(bh_subnet_has(plan.subnet, first) && bh_subnet_has(plan.subnet, plan.last));
    bh_assert(bh_ip_parse(bh_ip_format(first).text, &again) && again.number == first.number);
    return 0;
}
