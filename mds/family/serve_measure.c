/* The chore behind `bulkhead du`. */
#include "mds/family/calls.h"

#include "common/metadata_ops.h"
#include "mds/family/flush.h"
#include "mds/family/kin.h"
#include "mds/family/measure.h"

#include <sys/stat.h>

#define MAX_PATIENCE_MS 10000 /* well within the time that a caller waits */
#define UNPAID_MS 10
#define NO_SUCH_FILE "there is no such file or directory in the volume: check the path"

struct progress {
    uint64_t walk;
    uint64_t until_ms;
};

static void free_progress(struct bh_family *family G_GNUC_UNUSED, void *progress)
{
    g_free(progress);
}

static struct bh_member *find_member(const struct bh_family *family, struct bh_served_call *call)
{
    const Bh__Measure *request = call->request->measure;
    struct bh_session place = *call->session;
    if (*request->snapshot) {
        struct bh_member *snapshot =
            bh_kin_snapshot(bh_kin_branch(family, place.volume), request->snapshot);
        if (!snapshot)
            bh_kin_no_snapshot(family, place.volume, request->snapshot, &call->error);
        return snapshot;
    }
    place.snapshot = request->snapshot_id ?: place.snapshot;
    return bh_kin_attached(family, &place, &call->error);
}

static int get_top(struct bh_served_call *call, struct bh_member *member, struct bh_inode *top)
{
    int result =
        bh_volume_get_inode(&member->volume, call->request->measure->ino ?: BH_ROOT_INO, top);
    return result == -ESTALE ? bh_fail(&call->error, -ENOENT, NO_SUCH_FILE) : result;
}

static int find_name(struct bh_family *family, struct bh_served_call *call,
                     struct bh_member *member, const Bh__Attr *directory, Bh__Measured *result)
{
    ProtobufCBinaryData name = call->request->measure->name;
    struct bh_entry entry;
    int found = S_ISDIR(directory->mode) && name.len <= BH_STORED_NAME_MAX_BYTES
                    ? bh_volume_get_entry(&member->volume, directory->ino, name, &entry)
                    : -ENOENT;
    if (found)
        return found == -ENOENT ? bh_fail(&call->error, -ENOENT, NO_SUCH_FILE) : found;
    struct bh_arena *arena = &family->outbox.arena;
    Bh__Tree tree = BH__TREE__INIT;
    tree.ino = entry.ino;
    BH_ARENA_APPEND(arena, result, trees, BH_ARENA_CLONE(arena, tree));
    return 0;
}

static int measure(struct bh_family *family, struct bh_served_call *call, struct bh_member *member,
                   Bh__Measured *result)
{
    const Bh__Measure *request = call->request->measure;
    struct progress *progress = call->state;
    struct bh_walk *walk = request->name.len
                               ? NULL
                               : bh_measure_find(family, progress->walk, member,
                                                 request->ino ?: BH_ROOT_INO, request->depth);
    if (!walk) {
        if (!bh_flush_writers(family, call, member))
            return -EINPROGRESS;
        struct bh_inode top;
        int found = get_top(call, member, &top);
        if (found || request->name.len)
            return found ?: find_name(family, call, member, &top.attr, result);
        walk = bh_measure_start(family, member, &top.attr, request->depth);
        if (!walk)
            return bh_fail(&call->error, -EBUSY,
                           "%d trees of this volume and its clones are being measured: try again "
                           "when one is done",
                           BH_FAMILY_MAX_WALKS);
        progress->walk = bh_measure_id(walk);
    }
    /* The request has paid for the first step, and each step pays for the next. */
    bool paid = !call->visit || bh_visit_is_paid(call->visit);
    int more = paid ? bh_measure_step(family, member, walk, result, &call->error) : 1;
    if (more <= 0)
        return more;
    if (family->now_ms >= progress->until_ms) {
        result->walk = progress->walk;
        return 0;
    }
    if (paid && call->visit)
        bh_visit_surcharge(call->visit, BH_MILLIOPS_PER_OP);
    call->again_ms = MAX(family->now_ms, 1) + (paid ? 0 : UNPAID_MS);
    return -EINPROGRESS;
}

int bh_serve_measure(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    const Bh__Measure *request = call->request->measure;
    struct bh_member *member = find_member(family, call);
    if (!member)
        return -ENOENT;
    if (!call->state) {
        uint64_t patience_ms = MIN(request->patience_ms ?: UINT32_MAX, MAX_PATIENCE_MS);
        struct progress progress = {.walk = request->walk,
                                    .until_ms = family->now_ms + patience_ms};
        call->state = g_memdup2(&progress, sizeof progress);
        call->end_state = free_progress;
    }
    Bh__Measured measured = BH__MEASURED__INIT;
    int result = measure(family, call, member, &measured);
    if (!result)
        reply->measured = BH_ARENA_CLONE(&family->outbox.arena, measured);
    return result;
}
