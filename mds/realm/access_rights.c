/* Who may see and make which users and tokens, and how many. */
#include "mds/realm/access_office.h"

#include "mds/realm/name.h"

#include <string.h>

#define PAGE_MAX_ITEMS 1000

enum need {
    NEVER,
    MAY,
    MUST
};

static const struct role {
    const char *name;
    enum need tenant;
    enum need volume;
} roles[] = {
    [BH__ROLE__REALM_ADMIN] = {"realm-admin", NEVER, NEVER},
    [BH__ROLE__OPERATOR] = {"operator", NEVER, NEVER},
    [BH__ROLE__TENANT_ADMIN] = {"tenant-admin", MUST, NEVER},
    [BH__ROLE__MOUNT_ONLY] = {"mount-only", MUST, MUST},
    [BH__ROLE__AUDITOR] = {"auditor", MAY, NEVER},
    [BH__ROLE__BILLING] = {"billing", MAY, NEVER},
};

const char *bh_access_role_name(Bh__Role role)
{
    return (uint32_t)role < G_N_ELEMENTS(roles) && roles[role].name ? roles[role].name : "none";
}

static bool is_manager(const Bh__Actor *actor)
{
    return actor->role == BH__ROLE__REALM_ADMIN ||
           (actor->role == BH__ROLE__TENANT_ADMIN && actor->tenant[0]);
}

int bh_access_check_manager(struct bh_access_call *call)
{
    if (is_manager(call->actor))
        return 0;
    return bh_fail(call->error, -EACCES,
                   "the role %s may not change users or tokens: ask a tenant or realm admin",
                   bh_access_role_name(call->actor->role));
}

int bh_access_check_reader(struct bh_access_call *call)
{
    if (is_manager(call->actor) || call->actor->role == BH__ROLE__AUDITOR)
        return 0;
    return bh_fail(call->error, -EACCES,
                   "the role %s may not see users or tokens: ask an admin or an auditor",
                   bh_access_role_name(call->actor->role));
}

bool bh_access_sees(const struct bh_access_call *call, const char *tenant)
{
    return !call->actor->tenant[0] || strcmp(call->actor->tenant, tenant) == 0;
}

static int refuse_other_tenant(struct bh_access_call *call)
{
    return bh_fail(call->error, -EACCES,
                   "you are confined to tenant %s: name that tenant, or ask a realm admin",
                   call->actor->tenant);
}

static int check_need(struct bh_access_call *call, const char *role, enum need need,
                      const char *noun, const char *name)
{
    if (need == MUST && !name[0])
        return bh_fail(call->error, -EINVAL, "the role %s holds in one %s: name it", role, noun);
    if (need == NEVER && name[0])
        return bh_fail(call->error, -EINVAL, "the role %s cannot be confined to a %s: name none",
                       role, noun);
    return name[0] ? bh_name_check(noun, name, call->error) : 0;
}

int bh_access_check_grant(struct bh_access_call *call, struct bh_scope scope)
{
    int status = bh_access_check_manager(call);
    if (status < 0)
        return status;
    if ((uint32_t)scope.role >= G_N_ELEMENTS(roles) || !roles[scope.role].name)
        return bh_fail(call->error, -EINVAL,
                       "the role is missing: give realm-admin, operator, tenant-admin, mount-only, "
                       "auditor or billing");
    /* Each role that a tenant can confine is within that tenant's admin's. */
    const struct role *role = &roles[scope.role];
    if (call->actor->tenant[0] && role->tenant == NEVER)
        return bh_fail(call->error, -EACCES,
                       "the role %s has rights that yours lacks: ask a realm admin", role->name);
    if (!bh_access_sees(call, scope.tenant))
        return refuse_other_tenant(call);
    status = check_need(call, role->name, role->tenant, "tenant", scope.tenant);
    if (status == 0)
        status = check_need(call, role->name, role->volume, "volume", scope.volume);
    if (status < 0)
        return status;
    if (scope.tenant[0] && !g_tree_lookup(call->realm->tenants, scope.tenant))
        return bh_fail(call->error, -ENOENT, "there is no tenant %s: see `bulkhead tenant list`",
                       scope.tenant);
    if (scope.volume[0] && !bh_model_volume(call->realm, scope.tenant, scope.volume))
        return bh_fail(call->error, -ENOENT, "there is no volume %s/%s: see `bulkhead volume list`",
                       scope.tenant, scope.volume);
    return 0;
}

int bh_access_horizon(struct bh_access_call *call, int64_t *expires_sec,
                      const Bh__TokenRecord **token)
{
    const char *name = call->actor->name;
    bool by_token = g_str_has_prefix(name, "token:"), by_user = g_str_has_prefix(name, "user:");
    const Bh__UserRecord *user = by_user ? bh_access_user(call, name + strlen("user:")) : NULL;
    *token = by_token ? bh_access_token(call, name + strlen("token:")) : NULL;
    /* It was authenticated a moment ago, and what it made now would escape its revocation. */
    if ((by_token && !*token) || (by_user && !(user && user->user->enrolled)))
        return bh_fail(call->error, -EKEYREJECTED,
                       "your token has just expired or been revoked: get a new one");
    *expires_sec = *token ? (*token)->token->expires_sec : user ? user->user->expires_sec : 0;
    return 0;
}

/* The part of a record that may be shown. */
struct face {
    void *message;
    const char *tenant;
    int64_t expires_sec;
};

static struct face face_of(const ProtobufCMessage *record)
{
    if (record->descriptor == &bh__user_record__descriptor) {
        Bh__User *user = ((const Bh__UserRecord *)record)->user;
        return (struct face){user, user->tenant, user->expires_sec};
    }
    Bh__Token *token = ((const Bh__TokenRecord *)record)->token;
    return (struct face){token, token->tenant, token->expires_sec};
}

int bh_access_check_room(struct bh_access_call *call, GTree *tree, const char *tenant)
{
    bool users = tree == call->access->users;
    const char *noun = users ? "users" : "tokens";
    int tenant_limit = users ? 256 : 1024, realm_limit = users ? 16384 : 65536;
    int count = 0;
    for (GTreeNode *at = g_tree_node_first(tree); at; at = g_tree_node_next(at))
        count += strcmp(face_of(g_tree_node_value(at)).tenant, tenant) == 0;
    if (count >= tenant_limit)
        return bh_fail(call->error, -ENOSPC, "%s has at most %d %s of its own: delete one first",
                       tenant[0] ? "a tenant" : "the realm", tenant_limit, noun);
    /* Tenants cannot crowd out the realm's own. */
    if (tenant[0] && g_tree_nnodes(tree) >= realm_limit)
        return bh_fail(call->error, -ENOSPC, "a realm has at most %d %s: delete one first",
                       realm_limit, noun);
    return 0;
}

int bh_access_page(struct bh_access_call *call, GTree *tree, void ***items, size_t *count)
{
    const Bh__AccessRequest *request = call->request;
    if (request->tenant[0] && !bh_access_sees(call, request->tenant))
        return refuse_other_tenant(call);
    const char *tenant = request->tenant[0] ? request->tenant : call->actor->tenant;
    size_t limit = request->limit ? MIN(request->limit, PAGE_MAX_ITEMS) : PAGE_MAX_ITEMS;
    *items = bh_arena_take(call->arena, limit, sizeof(void *));
    char *last = NULL;
    for (GTreeNode *at = g_tree_upper_bound(tree, request->after); at; at = g_tree_node_next(at)) {
        struct face face = face_of(g_tree_node_value(at));
        if ((tenant[0] && strcmp(face.tenant, tenant) != 0) ||
            bh_access_is_past(face.expires_sec, call->now_sec))
            continue;
        if (*count == limit) {
            call->reply->next = last;
            break;
        }
        (*items)[(*count)++] = face.message;
        last = g_tree_node_key(at);
    }
    return 0;
}
