/* The requests that list, make and delete snapshots and clones. */
#include "mds/family/calls.h"

#include "mds/family/admission.h"
#include "mds/family/flush.h"
#include "mds/family/kin.h"
#include "mds/family/pins.h"
#include "mds/family/shares.h"
#include "mds/family/write_once.h"
#include "mds/realm/name.h"
#include "mds/store/files.h"

#define TOKEN_BYTES 16
#define VERB(name) BH__MEMBER_REQUEST__VERB__##name

struct order {
    struct bh_family *family;
    struct bh_served_call *call;
    const Bh__MemberRequest *request;
    uint64_t volume;
    struct bh_branch *branch;              /* NULL if nothing is left of the volume */
    char title[2 * BH_NAME_MAX_BYTES + 2]; /* TENANT/VOLUME */
    struct bh_error *error;
};

static void describe_member(struct bh_arena *arena, const struct bh_member *member,
                            Bh__MemberReply *listing)
{
    Bh__MemberInfo info = BH__MEMBER_INFO__INIT;
    info.id = member->volume.id;
    if (member->name)
        info.name = bh_arena_text(arena, member->name);
    info.created_sec = (int64_t)member->record.created_sec;
    info.scheduled = member->record.scheduled != 0;
    info.used_bytes = member->volume.usage.live_units * BH_UNIT_BYTES;
    info.own_bytes = member->record.own_units * BH_UNIT_BYTES;
    info.inodes = member->volume.usage.inodes;
    info.clients = member->clients.length;
    BH_ARENA_APPEND(arena, listing, members, BH_ARENA_CLONE(arena, info));
}

/* Lists the snapshot of that name, if there is one; all members for "", and none for NULL. */
static void describe(struct bh_family *family, uint64_t volume, const char *name, Bh__Reply *reply)
{
    struct bh_arena *arena = &family->outbox.arena;
    const struct bh_branch *branch = bh_kin_branch(family, volume);
    Bh__MemberReply listing = BH__MEMBER_REPLY__INIT;
    listing.others = g_hash_table_size(family->branches) - (branch != NULL);
    listing.settling = bh_shares_settling(family);
    listing.held_bytes = bh_shares_held_units(family) * BH_UNIT_BYTES;
    if (branch) {
        listing.snapshots = branch->snapshots->len;
        listing.last_used_sec =
            branch->client_count ? time(NULL) : (int64_t)branch->record.last_used_sec;
    }
    if (branch && branch->head && name && !name[0])
        describe_member(arena, branch->head, &listing);
    for (guint i = 0; name && i < listing.snapshots; i++) {
        const struct bh_member *snapshot = branch->snapshots->pdata[i];
        if (!name[0] || g_str_equal(name, snapshot->name))
            describe_member(arena, snapshot, &listing);
    }
    reply->members = BH_ARENA_CLONE(arena, listing);
}

static int list(struct bh_family *family, struct bh_served_call *call, const char *name,
                Bh__Reply *reply)
{
    describe(family, call->session->volume, name, reply);
    return name[0] && !reply->members->n_members
               ? bh_kin_no_snapshot(family, call->session->volume, name, &call->error)
               : 0;
}

int bh_serve_list_snapshots(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    return list(family, call, call->request->list_snapshots->name, reply);
}

/* 1 if this very change was made before, 0 if not, or -EIO. */
static int find_receipt(const struct order *order)
{
    ProtobufCBinaryData token = order->request->request_token;
    uint8_t stored[TOKEN_BYTES];
    int result = token.len
                     ? bh_record_get(order->family->store, BH_STORE_FAMILY_DB,
                                     BH_KEY(BH_TAG_RECEIPT, token.data[0]), stored, sizeof stored)
                     : -ENOENT;
    if (result)
        return result == -ENOENT ? 0 : result;
    return memcmp(stored, token.data, sizeof stored) == 0;
}

static void put_receipt(const struct order *order)
{
    ProtobufCBinaryData token = order->request->request_token;
    if (token.len)
        bh_store_put(order->family->store, BH_STORE_FAMILY_DB,
                     BH_KEY(BH_TAG_RECEIPT, token.data[0]),
                     (struct bh_slice){token.data, token.len});
}

static int find_snapshot(const struct order *order, struct bh_member **snapshot)
{
    const Bh__MemberRequest *request = order->request;
    *snapshot = bh_kin_snapshot(order->branch, request->name);
    if (*snapshot && (!request->id || request->id == (*snapshot)->volume.id))
        return 0;
    bh_kin_no_snapshot(order->family, order->volume, request->name, order->error);
    return -ENOENT;
}

static int check_head(const struct order *order)
{
    if (order->branch && order->branch->head)
        return 0;
    bh_error_set(order->error, "volume %s has been deleted: clone one of its snapshots instead",
                 order->title);
    return -ENOENT;
}

static int check_room(const struct order *order)
{
    if (g_tree_nnodes(order->family->members) >= BH_FAMILY_MAX_MEMBERS)
        return bh_fail(order->error, -ENOSPC,
                       "%s and its clones have %d snapshots and volumes: delete some first",
                       order->title, BH_FAMILY_MAX_MEMBERS);
    if (bh_files_nearly_full(order->family->setting->directory))
        return bh_fail(order->error, -ENOSPC,
                       "the MDS's disk is nearly full: make room there first");
    return 0;
}

static int take_snapshot(const struct order *order)
{
    const Bh__MemberRequest *request = order->request;
    int result = bh_name_check("snapshot", request->name, order->error) ?: check_head(order);
    if (result)
        return result;
    if (bh_kin_snapshot(order->branch, request->name))
        return bh_fail(order->error, -EEXIST,
                       "snapshot %s@%s already exists: choose another name, or delete it first",
                       order->title, request->name);
    if (order->branch->snapshots->len >= BH_VOLUME_MAX_SNAPSHOTS)
        return bh_fail(order->error, -ENOSPC, "a volume has at most %d snapshots: delete one first",
                       BH_VOLUME_MAX_SNAPSHOTS);
    result = check_room(order);
    if (result)
        return result;
    if (!bh_flush_writers(order->family, order->call, order->branch->head))
        return -EINPROGRESS;
    put_receipt(order);
    if (!request->scheduled)
        bh_kin_note_use(order->family, order->branch);
    return bh_kin_take_snapshot(order->family, order->branch->head, request->name,
                                request->scheduled)
               ? 0
               : -EIO;
}

static int check_unmounted(const struct order *order, const struct bh_member *member)
{
    const struct bh_tenant_client *client = g_queue_peek_head((GQueue *)&member->clients);
    if (!client)
        return 0;
    return bh_fail(order->error, -EBUSY,
                   "%s%s%s is mounted, on %.64s among %u: unmount it, or see `bulkhead client list "
                   "%s` and evict them",
                   order->title, member->name ? "@" : "", member->name ?: "",
                   client->identity->host, member->clients.length, order->title);
}

static int delete_snapshot(const struct order *order)
{
    struct bh_member *snapshot;
    int result = find_snapshot(order, &snapshot) ?: check_unmounted(order, snapshot);
    if (result)
        return result;
    put_receipt(order);
    bh_kin_dismiss(order->family, snapshot);
    bh_family_commit(order->family);
    return 0;
}

static int get_branch_record(const struct order *order, uint64_t volume,
                             struct bh_branch_record *record)
{
    return bh_record_get_words(order->family->store, BH_STORE_FAMILY_DB,
                               BH_KEY(BH_TAG_BRANCH, volume), record, sizeof *record);
}

static int clone_snapshot(const struct order *order)
{
    uint64_t volume = order->request->volume;
    if (!volume)
        return -EINVAL;
    struct bh_branch_record known;
    int result = get_branch_record(order, volume, &known);
    if (!result && !known.head)
        return bh_fail(order->error, -ECANCELED, "the clone was deleted meanwhile: make it again");
    if (result != -ENOENT)
        return result;
    struct bh_member *snapshot;
    result = find_snapshot(order, &snapshot) ?: check_room(order);
    if (result)
        return result;
    return bh_kin_clone(order->family, snapshot, volume) ? 0 : -EIO;
}

static int check_no_writer(const struct order *order)
{
    for (GList *link = order->branch->head->clients.head; link; link = link->next) {
        const Bh__Join *identity = ((struct bh_tenant_client *)link->data)->identity;
        if (!identity->read_only)
            return bh_fail(order->error, -EBUSY,
                           "%s is mounted for writing on %.64s: unmount each writer in `bulkhead "
                           "client list %s`, or clone the snapshot instead",
                           order->title, identity->host, order->title);
    }
    return 0;
}

static void let_leases_be_granted(struct bh_family *family, void *state)
{
    struct bh_member *head = bh_kin_of_volume(family, *(uint64_t *)state, 0);
    if (head)
        head->rollbacks--;
    family->recheck_deferred = true;
    g_free(state);
}

static int roll_back(const struct order *order)
{
    struct bh_member *snapshot;
    int result = check_head(order) ?: find_snapshot(order, &snapshot);
    if (result)
        return result;
    if (order->branch->record.retention_sec)
        return bh_fail(order->error, -EPERM,
                       "%s is write-once, so it cannot go back: clone the snapshot instead",
                       order->title);
    result = check_no_writer(order) ?: check_room(order);
    if (result)
        return result;
    struct bh_served_call *call = order->call;
    if (!call->state) {
        call->state = g_memdup2(&order->volume, sizeof order->volume);
        call->end_state = let_leases_be_granted;
        order->branch->head->rollbacks++;
    }
    if (!bh_flush_leases(order->family, call, order->branch->head))
        return -EINPROGRESS;
    put_receipt(order);
    return bh_kin_roll_back(order->family, snapshot);
}

static int check_deletion(const struct order *order)
{
    const struct bh_branch *branch = order->branch;
    int64_t since_sec = order->request->unused_since_sec;
    if (since_sec && (branch->client_count || (int64_t)branch->record.last_used_sec > since_sec))
        return bh_fail(order->error, -EBUSY, "%s is in use again", order->title);
    int result = bh_write_once_check_free(branch, order->title, order->error);
    if (!result && branch->head)
        result = check_unmounted(order, branch->head);
    for (guint i = 0; !result && order->request->with_snapshots && i < branch->snapshots->len; i++)
        result = check_unmounted(order, branch->snapshots->pdata[i]);
    return result;
}

static int delete_volume(const struct order *order)
{
    struct bh_family *family = order->family;
    struct bh_branch *branch = order->branch;
    int result = branch ? check_deletion(order) : 0;
    if (result)
        return result;
    if (!branch) {
        bh_kin_save_branch(family, &(struct bh_branch){.id = order->volume});
    } else {
        /* The branch goes with the last of them. */
        struct bh_member *head = branch->head;
        for (guint left = order->request->with_snapshots ? branch->snapshots->len : 0; left; left--)
            bh_kin_dismiss(family, branch->snapshots->pdata[left - 1]);
        if (head)
            bh_kin_dismiss(family, head);
    }
    bh_family_commit(family);
    return 0;
}

static int change(const struct order *order)
{
    /* An admin may give up a held volume. Nobody can mount one, so it is not abandoned. */
    bool gives_up =
        order->request->verb == VERB(CLOSE) ||
        (order->request->verb == VERB(DELETE_VOLUME) && !order->request->unused_since_sec);
    if (order->family->upkeep->record.held && !gives_up)
        return bh_fail(order->error, -EBUSY, BH_UPKEEP_HELD);
    switch (order->request->verb) {
    case VERB(SNAPSHOT):
        return take_snapshot(order);
    case VERB(DELETE_SNAPSHOT):
        return delete_snapshot(order);
    case VERB(CLONE):
        return clone_snapshot(order);
    case VERB(ROLL_BACK):
        return roll_back(order);
    case VERB(DELETE_VOLUME):
        return delete_volume(order);
    case VERB(CLOSE):
        return bh_write_once_close(order->family, order->error);
    default:
        return bh_fail(order->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    }
}

int bh_serve_members(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__MemberRequest *request = call->request->members;
    uint64_t volume = call->session->volume;
    if (!volume)
        return bh_fail(&call->error, -EAGAIN, "the MDS has yet to hear of this volume: try again");
    if (request->verb == VERB(LIST))
        return list(family, call, request->name, reply);
    if (request->request_token.len && request->request_token.len != TOKEN_BYTES)
        return bh_fail(&call->error, -EINVAL, "a request's token has %d bytes", TOKEN_BYTES);
    struct order order = {family, call,        request, volume, bh_kin_branch(family, volume),
                          "",     &call->error};
    g_snprintf(order.title, sizeof order.title, "%s/%s",
               family->policy ? family->policy->tenant : "",
               bh_admission_rules(family, volume)->name);
    int result = find_receipt(&order) ?: change(&order);
    if (result < 0)
        return result;
    describe(family, volume, request->verb == VERB(SNAPSHOT) ? request->name : NULL, reply);
    return 0;
}
