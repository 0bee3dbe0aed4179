/* The input is a value of metrics_listen, and then the text of /proc/self/mountstats. */
#include "client/fuse/ports.h"
#include "client/kernel/counters.h"

#include <glib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = size ? g_strndup((const char *)data, size) : g_strdup("");
    struct bh_ports ports;
    struct bh_error error;
    if (bh_ports_parse(text, "key", &ports, &error) == 0 && ports.count) {
        bh_assert(ports.first > 0 && ports.count <= BH_PORTS_MAX);
        bh_assert(ports.first + ports.count - 1 <= UINT16_MAX);
        g_autofree char *address = g_strdup_printf("%s:%u", ports.host, ports.first);
        bh_assert(bh_address_valid(address));
    }
    g_autofree char *stats =
        g_strconcat("device a/b mounted on /m with fstype bulkhead", text, NULL);
    struct bh_module_counter counters[BH_MODULE_MAX_COUNTERS];
    bh_assert(bh_module_counters(stats, "/m", counters) <= BH_MODULE_MAX_COUNTERS);
    return 0;
}
