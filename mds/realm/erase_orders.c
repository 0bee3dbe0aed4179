/* Telling nodes and MDS what to purge, and recording what they have found. */
#include "mds/realm/erase_state.h"

#include "mds/store/remains.h"
#include "mds/store/store.h"

#define ORDERS_MAX 64
#define HELD_MAX 8192
#define FINDINGS_MAX 16384
#define MEMBERS_MAX 128

/* Returns whether it was news. */
static bool take_finding(Bh__ErasurePlace *place, const Bh__EraseFinding *finding, GPtrArray *arena)
{
    if (!place || place->verified_sec)
        return false;
    char *obstacle = finding->clean ? "" : bh_erasure_text(finding->obstacle, arena);
    bool news = finding->clean || strcmp(obstacle, place->obstacle) != 0;
    place->verified_sec = finding->clean ? time(NULL) : 0;
    place->obstacle = obstacle;
    return news;
}

static void order(Bh__EraseOrders *orders, uint64_t family)
{
    for (size_t i = 0; i < orders->n_purge; i++) {
        if (orders->purge[i] == family)
            return;
    }
    if (orders->n_purge < ORDERS_MAX)
        orders->purge[orders->n_purge++] = family;
}

static Bh__EraseOrders *new_orders(const struct bh_realm *realm, GPtrArray *arena)
{
    Bh__EraseOrders *orders = bh_arena_message(arena, &bh__erase_orders__descriptor);
    orders->purge = bh_arena_take(arena, ORDERS_MAX, sizeof(uint64_t));
    orders->barred =
        bh_arena_take(arena, (size_t)g_tree_nnodes(realm->erasures->open), sizeof(uint64_t));
    for (GTreeNode *at = g_tree_node_first(realm->erasures->open); at; at = g_tree_node_next(at))
        orders->barred[orders->n_barred++] = *(const uint64_t *)g_tree_node_key(at);
    return orders;
}

/* By its UUID, since a drive that the realm had forgotten comes back under a new id. */
static Bh__ErasurePlace *find_target(const Bh__ErasureRecord *record, ProtobufCBinaryData uuid)
{
    for (size_t i = 0; i < record->n_targets; i++) {
        Bh__ErasurePlace *place = record->targets[i];
        if (uuid.len == BH_TARGET_UUID_BYTES && place->uuid.len == uuid.len &&
            memcmp(place->uuid.data, uuid.data, uuid.len) == 0)
            return place;
    }
    return NULL;
}

/* A node speaks only for its own targets, and not for one that is in another's hands. */
static bool speaks_for(const struct bh_realm *realm, const struct bh_node *node,
                       const Bh__ErasurePlace *place)
{
    const struct bh_target *known = bh_model_target(realm, place->target);
    return bh_node_find_target(node, place->uuid) && (!known || known->node == node);
}

/* A failure to store is made good by the next report, which repeats the findings. */
static void take_node_findings(struct bh_realm *realm, const struct bh_node *node,
                               const Bh__EraseReport *report)
{
    size_t count = MIN(report->n_findings, FINDINGS_MAX);
    for (size_t first = 0, end = 0; first < count; first = end) {
        g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
        uint64_t family = report->findings[first]->family;
        Bh__ErasureRecord *record;
        bool found = bh_erasure_load(realm, family, arena, &record, NULL) == 0;
        bool news = false;
        for (; end < count && report->findings[end]->family == family; end++) {
            const Bh__EraseFinding *finding = report->findings[end];
            Bh__ErasurePlace *place = found ? find_target(record, finding->uuid) : NULL;
            if (place && speaks_for(realm, node, place))
                news |= take_finding(place, finding, arena);
        }
        if (news)
            bh_erasure_save(realm, record, &(struct bh_error){0});
    }
}

static bool awaits_node(const struct bh_open_erasure *open, const struct bh_node *node,
                        const Bh__NodeReport *report, bool hindered)
{
    if (!g_hash_table_contains(open->nodes, &node->record->id))
        return false;
    for (size_t i = 0; i < report->n_targets; i++) {
        const Bh__ErasurePlace *place = find_target(open->record, report->targets[i]->uuid);
        if (place && !place->verified_sec && !report->targets[i]->failed &&
            hindered == (place->obstacle[0] != '\0'))
            return true;
    }
    return false;
}

void bh_realm_erase_orders(struct bh_realm *realm, const struct bh_node *node,
                           const Bh__NodeReport *report, GPtrArray *arena, Bh__NodeOrders *orders)
{
    const Bh__EraseReport *found = report->erasures;
    if (found)
        take_node_findings(realm, node, found);
    orders->erasures = new_orders(realm, arena);
    /* Those that are stuck come last, so that they cannot crowd out the others. */
    for (int hindered = 0; hindered <= 1; hindered++) {
        for (GTreeNode *at = g_tree_node_first(realm->erasures->open); at;
             at = g_tree_node_next(at)) {
            const struct bh_open_erasure *open = g_tree_node_value(at);
            if (awaits_node(open, node, report, hindered))
                order(orders->erasures, open->record->family);
        }
    }
    for (size_t i = 0; found && i < MIN(found->n_held, HELD_MAX); i++) {
        Bh__ErasureRecord *record;
        if (orders->erasures->n_purge < ORDERS_MAX &&
            bh_erasure_load(realm, found->held[i], arena, &record, NULL) == 0)
            order(orders->erasures, record->family);
    }
}

static Bh__ErasurePlace *find_server(Bh__ErasurePlace *const *places, size_t count, uint64_t member)
{
    for (size_t i = 0; i < count; i++) {
        if (places[i]->member == member)
            return places[i];
    }
    return NULL;
}

static bool knows_members(const Bh__ErasureRecord *record, const Bh__EraseReport *report)
{
    for (size_t i = 0; i < report->n_members; i++) {
        if (!find_server(record->servers, record->n_servers, report->members[i]->member))
            return false;
    }
    for (size_t i = 0; i < record->n_servers; i++) {
        const Bh__ErasurePlace *place = record->servers[i];
        bool listed = find_server(report->members, report->n_members, place->member) != NULL;
        if (!place->verified_sec && (bool)place->removed == listed)
            return false;
    }
    return true;
}

/* Each MDS adds all that it knows, so whoever gave a copy to another has named that one. */
static void take_members(Bh__ErasureRecord *record, const Bh__EraseReport *report, GPtrArray *arena)
{
    Bh__ErasurePlace **known = record->servers;
    record->servers = bh_arena_take(arena, record->n_servers + report->n_members, sizeof(void *));
    for (size_t i = 0; i < record->n_servers; i++) {
        record->servers[i] = known[i];
        known[i]->removed = !find_server(report->members, report->n_members, known[i]->member);
    }
    for (size_t i = 0; i < report->n_members; i++) {
        if (find_server(record->servers, record->n_servers, report->members[i]->member))
            continue;
        Bh__ErasurePlace *place = bh_arena_message(arena, &bh__erasure_place__descriptor);
        place->member = report->members[i]->member;
        place->name = bh_erasure_text(report->members[i]->name, arena);
        record->servers[record->n_servers++] = place;
    }
}

static const Bh__EraseFinding *find_finding(const Bh__EraseReport *report, uint64_t family)
{
    for (size_t i = 0; i < MIN(report->n_findings, ORDERS_MAX); i++) {
        if (report->findings[i]->family == family)
            return report->findings[i];
    }
    return NULL;
}

/* Returns whether that MDS has yet to verify. It may free `current`. */
static bool hear_server(struct bh_realm *realm, const Bh__ErasureRecord *current,
                        const Bh__EraseReport *report)
{
    const Bh__ErasurePlace *own = find_server(current->servers, current->n_servers, report->member);
    bool awaited = own && !own->verified_sec;
    if (!awaited && !bh_erasure_awaits_servers(current))
        return false;
    const Bh__EraseFinding *finding = find_finding(report, current->family);
    bool news = !knows_members(current, report);
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__ErasureRecord *record;
    if ((!news && !finding) || bh_erasure_load(realm, current->family, arena, &record, NULL) < 0)
        return awaited;
    take_members(record, report, arena);
    Bh__ErasurePlace *place = find_server(record->servers, record->n_servers, report->member);
    news |= finding && take_finding(place, finding, arena);
    if (news && bh_erasure_save(realm, record, &(struct bh_error){0}) < 0)
        return true;
    return place && !place->verified_sec;
}

static GArray *list_open(const struct bh_realm *realm)
{
    GArray *families = g_array_new(false, false, sizeof(uint64_t));
    for (GTreeNode *at = g_tree_node_first(realm->erasures->open); at; at = g_tree_node_next(at))
        g_array_append_vals(families, g_tree_node_key(at), 1);
    return families;
}

static const Bh__ErasureRecord *open_record(const struct bh_realm *realm, const uint64_t *family)
{
    return ((struct bh_open_erasure *)g_tree_lookup(realm->erasures->open, family))->record;
}

Bh__EraseOrders *bh_realm_erase_mds_orders(struct bh_realm *realm, const Bh__EraseReport *report,
                                           GPtrArray *arena)
{
    Bh__EraseOrders *orders = new_orders(realm, arena);
    if (!report || report->n_members == 0 || report->n_members > MEMBERS_MAX)
        return orders;
    for (size_t i = 0; i < orders->n_barred; i++) {
        if (hear_server(realm, open_record(realm, &orders->barred[i]), report))
            order(orders, orders->barred[i]);
    }
    return orders;
}

void bh_erasures_purge_here(struct bh_realm *realm)
{
    if (realm->loan)
        return;
    g_autofree char *directory = g_path_get_dirname(bh_store_directory(realm->store));
    Bh__ErasurePlace self = BH__ERASURE_PLACE__INIT;
    self.name = (char *)g_get_host_name();
    struct bh_error obstacle = {""};
    Bh__EraseFinding finding = BH__ERASE_FINDING__INIT;
    finding.obstacle = obstacle.text;
    Bh__EraseReport report = BH__ERASE_REPORT__INIT;
    report.members = (Bh__ErasurePlace *[]){&self};
    report.findings = (Bh__EraseFinding *[]){&finding};
    report.n_members = report.n_findings = 1;

    g_autoptr(GArray) families = list_open(realm);
    for (guint i = 0; i < families->len; i++) {
        finding.family = g_array_index(families, uint64_t, i);
        const Bh__ErasureRecord *record = open_record(realm, &finding.family);
        if (!bh_erasure_awaits_servers(record))
            continue;
        bh_families_erase(realm->families, finding.family);
        finding.clean = bh_remains_purge(directory, finding.family, &obstacle) == 0;
        hear_server(realm, record, &report);
    }
}
