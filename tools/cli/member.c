#include "tools/cli/member.h"

#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#define DRAIN_WAIT_MS 3000
#define SETTLE_WAIT_MS 3000
#define POLL_MS 50

char *bh_member_path(const struct bh_volume_name *name, const char *rest)
{
    g_autofree char *path =
        *name->snapshot ? bh_rest_path("/v1/tenants/%s/volumes/%s/snapshots/%s", name->tenant,
                                       name->volume, name->snapshot)
                        : bh_rest_path("/v1/tenants/%s/volumes/%s", name->tenant, name->volume);
    return g_strconcat(path, rest, NULL);
}

static bool is_settling(const json_t *shown)
{
    bool settling = bh_flag_of(shown, "settling");
    for (size_t i = 0; i < json_array_size(shown); i++)
        settling |= bh_flag_of(json_array_get(shown, i), "settling");
    return settling;
}

int bh_member_fetch_settled(struct bh_admin *admin, const char *path, uint64_t *deadline_ms,
                            json_t **reply, struct bh_error *error)
{
    for (;;) {
        int rc = bh_rest_pages(admin, path, reply, error);
        if (rc < 0 || !(is_settling(*reply) || is_settling(json_object_get(*reply, "snapshots"))))
            return rc;
        if (!*deadline_ms)
            *deadline_ms = bh_now_ms() + SETTLE_WAIT_MS;
        if (bh_now_ms() >= *deadline_ms)
            return 0;
        g_clear_pointer(reply, json_decref);
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}

void bh_member_warn_if_settling(const json_t *shown)
{
    if (is_settling(shown))
        bh_report_warning("who holds which space is still being worked out, so those figures may "
                          "change: ask again later");
}

static bool is_in_the_way(const json_t *client, const struct bh_volume_name *name,
                          enum bh_member_clients which)
{
    const char *snapshot = bh_text_of(client, "snapshot");
    if (which == BH_CLIENTS_WRITING)
        return !*snapshot && !bh_flag_of(client, "read_only");
    return which == BH_CLIENTS_ALL || g_str_equal(snapshot, name->snapshot);
}

void bh_member_await_unmount(struct bh_admin *admin, const struct bh_volume_name *name,
                             enum bh_member_clients which)
{
    g_autofree char *path =
        bh_rest_path("/v1/tenants/%s/volumes/%s/clients", name->tenant, name->volume);
    uint64_t deadline_ms = bh_now_ms() + DRAIN_WAIT_MS;
    for (;;) {
        g_autoptr(json_t) clients = NULL;
        struct bh_error ignored;
        bh_rest_list(admin, path, &clients, &ignored);
        bool busy = false;
        for (size_t i = 0; i < json_array_size(clients); i++)
            busy |= is_in_the_way(json_array_get(clients, i), name, which);
        if (!busy || bh_now_ms() >= deadline_ms)
            return;
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
}
