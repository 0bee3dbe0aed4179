#include "mds/api/router.h"

#include "mds/realm/name.h"

#include <string.h>

const struct bh_api_route *const bh_api_tables[] = {
    bh_api_realm_routes,      bh_api_node_routes,     bh_api_storageset_routes,
    bh_api_mds_routes,        bh_api_tenant_routes,   bh_api_volume_routes,
    bh_api_credential_routes, bh_api_client_routes,   bh_api_keys_routes,
    bh_api_network_routes,    bh_api_access_routes,   bh_api_audit_routes,
    bh_api_erase_routes,      bh_api_snapshot_routes, bh_api_du_routes,
    bh_api_usage_routes,      bh_api_activity_routes, NULL,
};

/* -1 unless it matches; else higher for literal steps that come earlier. */
static int match(const char *pattern, const char *path)
{
    int rank = 0;
    while (*pattern == '/' && *path == '/') {
        size_t wanted = strcspn(++pattern, "/");
        size_t given = strcspn(++path, "/");
        bool literal = *pattern != '{';
        if (!given || (literal && (wanted != given || memcmp(pattern, path, given) != 0)))
            return -1;
        rank = 2 * rank + literal;
        pattern += wanted;
        path += given;
    }
    return *pattern || *path ? -1 : rank;
}

static bool is_one_line(const char *text)
{
    while (*text && !g_ascii_iscntrl(*text))
        text++;
    return !*text;
}

static int take_parameters(struct bh_api_call *call, const char *path)
{
    g_auto(GStrv) names = g_strsplit(call->route->path, "/", 0);
    g_auto(GStrv) steps = g_strsplit(path, "/", 0);
    for (size_t i = 0; names[i]; i++) {
        if (names[i][0] != '{')
            continue;
        const char *name = g_strdelimit(names[i] + 1, "}", '\0');
        g_autofree char *value = g_uri_unescape_string(steps[i], NULL);
        if (!value || !is_one_line(value) ||
            json_object_set_new(call->path, name, json_string(value)) < 0)
            return bh_fail(&call->error, -EINVAL,
                           "the %s in the path is malformed: give one line of escaped UTF-8", name);
        bool confines = g_str_equal(name, "tenant") || g_str_equal(name, "volume");
        if (confines && bh_name_check(name, value, &call->error) < 0)
            return -EINVAL;
    }
    call->tenant = bh_api_text(call, "tenant");
    call->volume = bh_api_text(call, "volume");
    return 0;
}

int bh_api_find_route(struct bh_api_call *call, const char *method, const char *path,
                      GString *allowed)
{
    int best = -1;
    for (const struct bh_api_route *const *table = bh_api_tables; *table; table++) {
        for (const struct bh_api_route *route = *table; route->method; route++) {
            int rank = match(route->path, path);
            if (rank >= 0 && !strstr(allowed->str, route->method))
                g_string_append_printf(allowed, "%s%s", allowed->len ? ", " : "", route->method);
            if (rank > best && strcmp(route->method, method) == 0) {
                best = rank;
                call->route = route;
            }
        }
    }
    if (call->route)
        return take_parameters(call, path);
    call->status = allowed->len ? 405 : 404;
    if (allowed->len)
        return bh_fail(&call->error, -EOPNOTSUPP, "that path lacks the method: use %s",
                       allowed->str);
    return bh_fail(&call->error, -EOPNOTSUPP, "there is no such route: see /v1/openapi.json");
}

const char *bh_api_role_name(unsigned role)
{
    static const char *const names[] = {"none",       "realm_admin", "operator", "tenant_admin",
                                        "mount_only", "auditor",     "billing",  "unknown",
                                        "join",       "certificate", "anyone"};
    return names[MIN((size_t)g_bit_nth_lsf(role, -1), G_N_ELEMENTS(names) - 1)];
}

bool bh_api_admits_confined(const struct bh_api_route *route, const char *parameter)
{
    unsigned flags = BH_API_CONFINES_VOLUME;
    if (g_str_equal(parameter, "{tenant}"))
        flags |= BH_API_CONFINES_TENANT;
    return strstr(route->path, parameter) || route->flags & flags || route->roles & BH_API_ANYONE;
}

static bool stays_within(const struct bh_api_route *route, const char *parameter, const char *own,
                         const char *named)
{
    return !*own || (*named ? strcmp(own, named) == 0 : bh_api_admits_confined(route, parameter));
}

int bh_api_authorise(struct bh_api_call *call, unsigned standing)
{
    const struct bh_api_route *route = call->route;
    const Bh__Actor *actor = call->actor;
    unsigned role = (uint32_t)actor->role <= BH__ROLE__BILLING ? 1U << actor->role : 1;
    if (route->roles & (BH_API_ANYONE | standing))
        return 0;
    if (!(route->roles & role))
        return bh_fail(&call->error, -EACCES,
                       "the role %s may not do this: use a token or credential of the role %s",
                       bh_api_role_name(role), bh_api_role_name(route->roles));
    /* These two roles mean nothing without their bounds. */
    bool unbounded = (role & (BH_API_TENANT_ADMIN | BH_API_MOUNT_ONLY) && !*actor->tenant) ||
                     (role & BH_API_MOUNT_ONLY && !*actor->volume);
    if (unbounded || !stays_within(route, "{tenant}", actor->tenant, call->tenant) ||
        !stays_within(route, "{volume}", actor->volume, call->volume))
        return bh_fail(
            &call->error, -EACCES,
            "this token or credential is only for %s%s%s: check the name, or use another",
            actor->tenant, *actor->volume ? "/" : "", actor->volume);
    if (route->flags & BH_API_TOKENS_ONLY && role & BH_API_MOUNT_ONLY && !call->bearer)
        return bh_fail(&call->error, -EACCES, "a mount's credential may not do this: use a token");
    return 0;
}
