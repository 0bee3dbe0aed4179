/* The controller's calls on a volume that has been made. */
#include "common/log.h"
#include "tools/cli/describe.h"
#include "tools/csi/access.h"
#include "tools/csi/settings.h"

#include <inttypes.h>

static int drop_if_bridge(struct bh_csi_session *session, const char *id)
{
    struct bh_volume_name name;
    if (bh_csi_snapshot_id_parse(id, &name, NULL) < 0 || !bh_csi_name_is_bridge(name.snapshot))
        return 0;
    return bh_csi_session_drop_snapshot(session, &name);
}

/* Those that a cloning from or to this volume left, when it was cut short and never repeated. */
static int drop_bridges(struct bh_csi_session *session, const struct bh_volume_name *name,
                        const json_t *volume)
{
    if (!bh_csi_volume_is(volume, "running"))
        return bh_csi_volume_is(volume, "cloning")
                   ? drop_if_bridge(session, bh_text_of(volume, "origin"))
                   : 0;
    g_autoptr(json_t) snapshots = NULL;
    int rc = drop_if_bridge(session, bh_text_of(volume, "origin"))
                 ?: bh_csi_session_list_snapshots(session, name, &snapshots);
    for (size_t i = 0; rc == 0 && i < json_array_size(snapshots); i++)
        rc = drop_if_bridge(session, bh_text_of(json_array_get(snapshots, i), "name"));
    return rc;
}

int bh_csi_delete_volume(struct bh_csi_call *call)
{
    const Csi__DeleteVolumeRequest *request = call->request;
    struct bh_volume_name name;
    g_auto(bh_csi_session_t) session = {0};
    g_autoptr(json_t) volume = NULL;
    int rc = bh_csi_require(call, "volume_id", *request->volume_id)
          ?: bh_csi_volume_id_parse(request->volume_id, &name, &call->error)
          ?: bh_csi_claim(call, request->volume_id)
          ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
          ?: bh_csi_session_ask(&session, "GET", &name, "", NULL, &volume);
    if (rc < 0 || bh_csi_volume_is(volume, "deleted"))
        return rc == -ENOENT ? 0 : rc;
    /* It can tell of neither its mounts nor its snapshots, and `force` would give up all. */
    if (bh_csi_volume_is(volume, "stopped"))
        return bh_fail(&call->error, -EBUSY,
                       "the volume %s is stopped, and may have snapshots: cure it as 'bulkhead "
                       "status' says, or give it up with 'bulkhead volume delete'",
                       request->volume_id);
    g_autoptr(json_t) remains = NULL;
    rc = drop_bridges(&session, &name, volume)
             ?: bh_csi_session_ask(&session, "DELETE", &name, "?force=true", NULL, &remains);
    const char *reference = bh_text_of(volume, "key_reference");
    if (rc == 0)
        bh_log_info("deleted the volume %s, which leaves %" PRIu64 " snapshots%s%s",
                    request->volume_id, bh_number_of(remains, "snapshots"),
                    *reference ? " and the key " : "", reference);
    return rc == -ENOENT ? 0 : rc;
}

int bh_csi_expand_volume(struct bh_csi_call *call)
{
    const Csi__ControllerExpandVolumeRequest *request = call->request;
    uint64_t wanted_bytes = bh_csi_capacity_wanted(request->capacity_range);
    if (bh_csi_require(call, "volume_id", *request->volume_id) < 0 ||
        bh_csi_require(call, "capacity_range", wanted_bytes > 0) < 0 ||
        bh_csi_capacity_check(call, request->capacity_range) < 0 ||
        (request->volume_capability &&
         bh_csi_access_check_all(call, &request->volume_capability, 1) < 0))
        return -EINVAL;
    struct bh_volume_name name;
    g_auto(bh_csi_session_t) session = {0};
    uint64_t quota_bytes = 0;
    int rc = bh_csi_volume_id_parse(request->volume_id, &name, &call->error)
          ?: bh_csi_claim(call, request->volume_id)
          ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
          ?: bh_csi_capacity_raise(&session, &name, request->capacity_range, &quota_bytes);
    if (rc < 0)
        return rc;
    Csi__ControllerExpandVolumeResponse reply = CSI__CONTROLLER_EXPAND_VOLUME_RESPONSE__INIT;
    reply.capacity_bytes = (int64_t)(quota_bytes ?: wanted_bytes);
    bh_csi_reply(call, &reply.base);
    return 0;
}

/* protobuf-c would send such fields back, as if they had been checked. */
static int refuse_unknown_fields(struct bh_csi_call *call, const Csi__VolumeCapability *capability)
{
    if (capability->base.n_unknown_fields || capability->mount->base.n_unknown_fields ||
        capability->access_mode->base.n_unknown_fields)
        return bh_fail(&call->error, -EPERM, "a capability has an unknown field: leave it out");
    return 0;
}

int bh_csi_validate_capabilities(struct bh_csi_call *call)
{
    const Csi__ValidateVolumeCapabilitiesRequest *request = call->request;
    Csi__VolumeCapability **capabilities = request->volume_capabilities;
    size_t count = request->n_volume_capabilities;
    if (bh_csi_require(call, "volume_id", *request->volume_id) < 0 ||
        bh_csi_access_check_all(call, capabilities, count) == -EINVAL)
        return -EINVAL;
    struct bh_volume_name name;
    g_auto(bh_csi_session_t) session = {0};
    g_autoptr(json_t) volume = NULL;
    int rc = bh_csi_volume_id_parse(request->volume_id, &name, &call->error)
          ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
          ?: bh_csi_session_find_volume(&session, &name, &volume);
    if (rc < 0)
        return rc;

    g_autoptr(json_t) settings = json_object();
    rc = bh_csi_access_check_all(call, capabilities, count)
      ?: bh_csi_settings_read(call, BH_CSI_PAIRS(request, parameters), settings)
      ?: bh_csi_settings_compare(call, settings, volume);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = refuse_unknown_fields(call, capabilities[i]);
    Csi__Confirmed confirmed = CSI__CONFIRMED__INIT;
    confirmed.volume_capabilities = capabilities;
    confirmed.n_volume_capabilities = count;
    confirmed.parameters = request->parameters;
    confirmed.n_parameters = request->n_parameters;
    g_autofree char *message = g_utf8_make_valid(rc < 0 ? call->error.text : "", -1);
    Csi__ValidateVolumeCapabilitiesResponse reply =
        CSI__VALIDATE_VOLUME_CAPABILITIES_RESPONSE__INIT;
    reply.confirmed = rc == 0 ? &confirmed : NULL;
    reply.message = message;
    bh_csi_reply(call, &reply.base);
    return 0;
}
