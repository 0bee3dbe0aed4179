/* NodeGetVolumeStats. It changes nothing, so it claims nothing and holds up no other call. */
#include "tools/csi/mounts.h"
#include "tools/csi/record.h"

static char *describe_condition(int rc)
{
    if (rc == 0)
        return "the mount answers";
    if (rc == -ENOTCONN)
        return "the mount has lost its client: check the mounter on this node; the next publish "
               "mends it, and the pod's containers must then start again";
    if (rc == -ETIMEDOUT)
        return "the mount does not answer: see the mounter's log, and 'bulkhead status'";
    return "the mount fails, perhaps since its credential was revoked: see the mounter's log, and "
           "delete this node's pods that use it";
}

static Csi__Usage usage_of(Csi__Usage__Unit unit, uint64_t total, uint64_t unused,
                           uint64_t available)
{
    Csi__Usage usage = CSI__USAGE__INIT;
    usage.unit = unit;
    usage.total = (int64_t)MIN(total, INT64_MAX);
    usage.used = (int64_t)MIN(total - unused, INT64_MAX);
    usage.available = (int64_t)MIN(available, INT64_MAX);
    return usage;
}

int bh_csi_statistics(struct bh_csi_call *call)
{
    const Csi__NodeGetVolumeStatsRequest *request = call->request;
    g_auto(bh_csi_record_t) record = {0};
    int rc = bh_csi_require(call, "volume_id", *request->volume_id)
          ?: bh_csi_require(call, "volume_path", *request->volume_path)
          ?: bh_csi_record_load(call->driver->run_directory, request->volume_id, &record,
                                &call->error);
    if (rc != 0)
        return rc;
    g_autofree char *path = NULL;
    if (bh_csi_path_resolve(request->volume_path, &path, NULL) < 0 ||
        (g_strcmp0(record.path, path) != 0 && !json_object_get(record.targets, path)))
        return bh_fail(&call->error, -ENOENT, "%s is not at %.300s: give where it is published",
                       record.volume, request->volume_path);

    /* A mount that fails gives zeros, since the kubelet drops a reply that has no usage. */
    struct statfs status = {0};
    rc = bh_csi_mount_find(path, record.volume) == BH_CSI_THIS_VOLUME
             ? bh_csi_mount_probe(path, &status)
             : -ENOTCONN;
    uint64_t unit = (uint64_t)status.f_frsize;
    Csi__Usage bytes = usage_of(CSI__USAGE__UNIT__BYTES, status.f_blocks * unit,
                                status.f_bfree * unit, status.f_bavail * unit);
    Csi__Usage inodes =
        usage_of(CSI__USAGE__UNIT__INODES, status.f_files, status.f_ffree, status.f_ffree);
    Csi__Usage *usages[] = {&bytes, &inodes};
    Csi__Condition condition = CSI__CONDITION__INIT;
    condition.abnormal = rc < 0;
    condition.message = describe_condition(rc);
    Csi__NodeGetVolumeStatsResponse reply = CSI__NODE_GET_VOLUME_STATS_RESPONSE__INIT;
    reply.usage = usages;
    reply.n_usage = G_N_ELEMENTS(usages);
    reply.volume_condition = &condition;
    bh_csi_reply(call, &reply.base);
    return 0;
}
