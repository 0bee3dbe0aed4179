/* Publishing: a bind mount of the staged one for each pod. */
#include "common/log.h"
#include "tools/csi/mounter.h"
#include "tools/csi/mounts.h"
#include "tools/csi/record.h"

#include <unistd.h>

/* Adds the target to the record, if it goes with the staging and the other targets. */
static int admit(struct bh_csi_call *call, struct bh_csi_record *record, const char *target,
                 struct bh_csi_access access)
{
    bh_csi_record_prune(record);
    struct bh_csi_access known;
    if (bh_csi_record_target(record, target, &known))
        return bh_csi_access_equal(known, access)
                   ? 0
                   : bh_fail(&call->error, -EEXIST,
                             "%s is published at %s in another way: ask for the same, or unpublish "
                             "it",
                             record->volume, target);
    if (record->access.options & ~access.options & BH_CSI_READ_ONLY ||
        access.options & ~record->access.options & (BH_CSI_COMMIT_ON_CLOSE | BH_CSI_ROOT_SQUASH))
        return bh_fail(&call->error, -EPERM,
                       "%s is staged with other options: ask for the same, or stage it anew",
                       record->volume);
    const char *other = json_object_iter_key(json_object_iter(record->targets));
    if (other && bh_csi_record_target(record, other, &known) &&
        !(bh_csi_access_is_shared(known) && bh_csi_access_is_shared(access)))
        return bh_fail(&call->error, -EBUSY,
                       "%s is published at %s, and its access mode allows no second: unpublish it",
                       record->volume, other);
    if (json_object_size(record->targets) >= BH_CSI_MAX_TARGETS)
        return bh_fail(&call->error, -ENOSPC, "%s is published %d times here: use another node",
                       record->volume, BH_CSI_MAX_TARGETS);
    if (bh_csi_mount_find(target, record->volume) != BH_CSI_VACANT)
        return bh_fail(&call->error, -EPERM, "something is mounted at %s: unmount it first",
                       target);
    bh_csi_record_add_target(record, target, access);
    return bh_csi_record_save(record, &call->error);
}

/* A dead mount stays until its successor is ready: it fails writes that the bare directory takes.
 */
static int attach(struct bh_csi_call *call, const struct bh_csi_record *record, const char *target,
                  unsigned options)
{
    struct bh_error *error = &call->error;
    if (bh_csi_mount_is_alive(target, record->volume))
        return 0;
    int rc = bh_csi_mount_is_alive(record->path, record->volume)
                 ? 0
                 : bh_csi_mounter_ask(call->driver->run_directory, BH_CSI_MOUNTER_MOUNT,
                                      record->volume, error);
    rc = rc ?: bh_csi_mount_detach(target, record->volume, error)
            ?: bh_csi_mount_point_prepare(target, record->volume, error)
            ?: bh_csi_mount_bind(record->path, target, options, error);
    if (rc == 0)
        bh_log_info("published %s at %s", record->volume, target);
    return rc;
}

int bh_csi_publish(struct bh_csi_call *call)
{
    const Csi__NodePublishVolumeRequest *request = call->request;
    struct bh_csi_access access = {0};
    g_autofree char *target = NULL;
    int rc = bh_csi_require(call, "volume_id", *request->volume_id)
          ?: bh_csi_require(call, "target_path", *request->target_path)
          ?: bh_csi_access_read(call, request->volume_capability, &access)
          ?: bh_csi_path_resolve(request->target_path, &target, &call->error);
    if (rc != 0)
        return rc;
    if (bh_csi_require(call, "staging_target_path", *request->staging_target_path) < 0)
        return -EPERM;
    g_autofree char *staging = NULL;
    g_auto(bh_csi_record_t) record = {0};
    rc = bh_csi_path_resolve(request->staging_target_path, &staging, &call->error)
      ?: bh_csi_claim(call, request->volume_id)
      ?: bh_csi_record_load(call->driver->run_directory, request->volume_id, &record, &call->error);
    if (rc != 0)
        return rc;
    if (g_strcmp0(record.path, staging) != 0)
        return bh_fail(&call->error, -EPERM, "%s is not staged at %s: stage it first",
                       record.volume, staging);
    if (g_str_equal(target, staging))
        return bh_fail(&call->error, -EINVAL, "the target is the staging path: give another");
    access.options |= request->readonly ? BH_CSI_READ_ONLY : 0;
    return admit(call, &record, target, access) ?: attach(call, &record, target, access.options);
}

int bh_csi_unpublish(struct bh_csi_call *call)
{
    const Csi__NodeUnpublishVolumeRequest *request = call->request;
    g_autofree char *target = NULL;
    g_auto(bh_csi_record_t) record = {0};
    int rc = bh_csi_require(call, "volume_id", *request->volume_id)
          ?: bh_csi_require(call, "target_path", *request->target_path)
          ?: bh_csi_path_resolve(request->target_path, &target, &call->error)
          ?: bh_csi_claim(call, request->volume_id)
          ?: bh_csi_record_load(call->driver->run_directory, request->volume_id, &record,
                                &call->error);
    if (rc != 0 || g_strcmp0(record.path, target) == 0 ||
        bh_csi_mount_find(target, record.volume) == BH_CSI_SOMETHING_ELSE)
        return rc;
    rc = bh_csi_mount_detach(target, record.volume, &call->error);
    if (rc == 0 && rmdir(target) < 0 && errno != ENOENT)
        return bh_fail(&call->error, -EIO, "cannot remove %s: %m; move away what is in it", target);
    if (rc < 0 || json_object_del(record.targets, target) < 0)
        return rc;
    bh_log_info("unpublished %s at %s", record.volume, target);
    return bh_csi_record_save(&record, &call->error);
}
