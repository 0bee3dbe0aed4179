/* Where a local realm's daemons serve /metrics. No trouble with that stops the realm. */
#include "common/address.h"
#include "common/config.h"
#include "tools/cli/files.h"
#include "tools/cli/local.h"
#include "tools/cli/report.h"

#include <stdlib.h>

#define KEY "metrics_listen"

char *bh_local_metrics_recorded(const struct bh_local_daemon *daemon)
{
    g_autofree char *path = bh_local_path(daemon, "config");
    return bh_config_peek(path, KEY);
}

static int record(const struct bh_local_daemon *daemon, const char *address, struct bh_error *error)
{
    g_autofree char *path = bh_local_path(daemon, "config");
    if (daemon->kind != BH_LOCAL_CLIENT)
        return bh_file_set_key(path, KEY, address, error);
    /* In DIR/config, every other mount would want the same port. */
    g_autofree char *text = g_strdup_printf(
        "# For 'bulkhead local up'. The client's other settings are in ../config.\n" KEY " = %s\n",
        address);
    return bh_file_replace(path, text, error);
}

char *bh_local_metrics_provide(const struct bh_local_daemon *daemon)
{
    g_autofree char *old = bh_local_metrics_recorded(daemon);
    if (old && !bh_local_port_is_taken(old))
        return g_steal_pointer(&old);
    g_autofree char *address = NULL;
    struct bh_error reason;
    if (bh_local_port_choose(daemon->local, &address, &reason) < 0 ||
        record(daemon, address, &reason) < 0) {
        bh_report_warning("%s gets no address for its metrics: %s", daemon->name, reason.text);
        return NULL;
    }
    if (old)
        bh_report_warning("%s is in use, so %s now serves its metrics on %s", old, daemon->name,
                          address);
    return g_steal_pointer(&address);
}

void bh_local_metrics_publish(const struct bh_local *local)
{
    g_autoptr(json_t) groups = json_array();
    for (enum bh_local_kind kind = BH_LOCAL_MDS; kind <= BH_LOCAL_CLIENT; kind++) {
        for (unsigned i = 0; i < bh_local_count(local, kind); i++) {
            struct bh_local_daemon daemon = bh_local_daemon(local, kind, i);
            g_autofree char *address = bh_local_metrics_recorded(&daemon);
            if (address && bh_address_valid(address))
                json_array_append_new(groups,
                                      json_pack("{s[s] s{ss ss}}", "targets", address, "labels",
                                                "job", daemon.program, "daemon", daemon.name));
        }
    }
    char *list = json_dumps(groups, JSON_INDENT(2));
    g_autofree char *text = g_strconcat(list, "\n", NULL);
    free(list);

    g_autofree char *path = g_build_filename(local->directory, BH_LOCAL_METRICS_FILE, NULL);
    g_autofree char *old = NULL;
    g_autoptr(GError) problem = NULL;
    g_file_get_contents(path, &old, NULL, NULL);
    /* Prometheus runs as a user of its own. */
    if (g_strcmp0(old, text) != 0 &&
        !g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0644, &problem))
        bh_report_warning("%s", problem->message);
}
