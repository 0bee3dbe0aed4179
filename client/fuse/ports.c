#include "client/fuse/ports.h"

#include <glib.h>
#include <string.h>

static bool parse_port(const char *text, guint64 least, guint64 *port)
{
    return g_ascii_string_to_unsigned(text, 10, least, UINT16_MAX, port, NULL);
}

int bh_ports_parse(const char *text, const char *origin, struct bh_ports *ports,
                   struct bh_error *error)
{
    *ports = (struct bh_ports){0};
    if (!text || g_ascii_strcasecmp(text, "off") == 0)
        return 0;
    g_autofree char *address = g_strdup(text);
    char *colon = strrchr(address, ':');
    char *dash = colon ? strchr(colon, '-') : NULL;
    if (dash)
        *dash = '\0';
    guint64 first = 0;
    guint64 last = 0;
    if (!colon || !bh_address_valid(address) || !parse_port(colon + 1, 1, &first) ||
        !parse_port(dash ? dash + 1 : colon + 1, first, &last) || last - first >= BH_PORTS_MAX)
        return bh_fail(error, -EINVAL,
                       "%s is '%.200s': write HOST:PORT, HOST:FIRST-LAST for the first free one of "
                       "up to %d ports, or off",
                       origin, text, BH_PORTS_MAX);
    *colon = '\0';
    g_strlcpy(ports->host, address, sizeof ports->host);
    ports->first = (uint32_t)first;
    ports->count = (uint32_t)(last - first + 1);
    return 0;
}
