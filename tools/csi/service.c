#include "tools/csi/service.h"

#include "common/size.h"

#include <malloc.h>
#include <string.h>

#define UNPACKED_MAX_BYTES BH_MIB

const struct bh_csi_method bh_csi_methods[] = {
    {"Identity", "GetPluginInfo", bh_csi_plugin_info, NULL},
    {"Identity", "GetPluginCapabilities", bh_csi_plugin_capabilities, NULL},
    {"Identity", "Probe", bh_csi_probe, NULL},
    {"Controller", "ControllerGetCapabilities", bh_csi_controller_capabilities, NULL},
    {"Controller", "CreateVolume", bh_csi_create_volume, &csi__create_volume_request__descriptor},
    {"Controller", "DeleteVolume", bh_csi_delete_volume, &csi__delete_volume_request__descriptor},
    {"Controller", "ControllerExpandVolume", bh_csi_expand_volume,
     &csi__controller_expand_volume_request__descriptor},
    {"Controller", "ValidateVolumeCapabilities", bh_csi_validate_capabilities,
     &csi__validate_volume_capabilities_request__descriptor},
    {"Controller", "CreateSnapshot", bh_csi_create_snapshot,
     &csi__create_snapshot_request__descriptor},
    {"Controller", "DeleteSnapshot", bh_csi_delete_snapshot,
     &csi__delete_snapshot_request__descriptor},
    {"Controller", "ListSnapshots", bh_csi_list_snapshots,
     &csi__list_snapshots_request__descriptor},
    {"Node", "NodeGetCapabilities", bh_csi_node_capabilities, NULL},
    {"Node", "NodeGetInfo", bh_csi_node_info, NULL},
    {"Node", "NodeStageVolume", bh_csi_stage, &csi__node_stage_volume_request__descriptor},
    {"Node", "NodeUnstageVolume", bh_csi_unstage, &csi__node_unstage_volume_request__descriptor},
    {"Node", "NodePublishVolume", bh_csi_publish, &csi__node_publish_volume_request__descriptor},
    {"Node", "NodeUnpublishVolume", bh_csi_unpublish,
     &csi__node_unpublish_volume_request__descriptor},
    {"Node", "NodeGetVolumeStats", bh_csi_statistics,
     &csi__node_get_volume_stats_request__descriptor},
    {0},
};

const struct bh_csi_method *bh_csi_method_find(const struct bh_csi_driver *driver, const char *path)
{
    for (const struct bh_csi_method *method = bh_csi_methods; method->service; method++) {
        g_autofree char *own = g_strdup_printf("/csi.v1.%s/%s", method->service, method->name);
        if (g_str_equal(own, path))
            return g_str_equal(method->service, driver->is_node ? "Controller" : "Node") ? NULL
                                                                                         : method;
    }
    return NULL;
}

static enum bh_grpc_code code_of(int rc)
{
    switch (-rc) {
    case 0:
        return BH_GRPC_OK;
    case EINVAL:
    case ENAMETOOLONG:
        return BH_GRPC_INVALID_ARGUMENT;
    case ETIMEDOUT:
        return BH_GRPC_DEADLINE_EXCEEDED;
    case ENOENT:
        return BH_GRPC_NOT_FOUND;
    case EEXIST:
        return BH_GRPC_ALREADY_EXISTS;
    case EACCES:
        return BH_GRPC_PERMISSION_DENIED;
    case ENOSPC:
    case EDQUOT:
        return BH_GRPC_RESOURCE_EXHAUSTED;
    case EBUSY:
    case EPERM:
    case ENOTEMPTY:
    case ENOKEY:
    case EROFS:
        return BH_GRPC_FAILED_PRECONDITION;
    case EINPROGRESS:
    case ECANCELED:
    case ESTALE:
        return BH_GRPC_ABORTED;
    case ERANGE:
        return BH_GRPC_OUT_OF_RANGE;
    case EHOSTUNREACH:
    case ECONNREFUSED:
    case EAGAIN:
        return BH_GRPC_UNAVAILABLE;
    case EKEYREJECTED:
        return BH_GRPC_UNAUTHENTICATED;
    default:
        return BH_GRPC_INTERNAL;
    }
}

static void *take_memory(void *left_bytes, size_t size_bytes)
{
    size_t *left = left_bytes;
    if (size_bytes > *left)
        return NULL;
    *left -= size_bytes;
    return g_malloc(MAX(size_bytes, 1));
}

/* Requests hold Secrets. */
static void wipe_memory(void *left_bytes G_GNUC_UNUSED, void *memory)
{
    explicit_bzero(memory, malloc_usable_size(memory));
    g_free(memory);
}

void bh_csi_serve(const struct bh_csi_driver *driver, const struct bh_csi_method *method,
                  GBytes *message, struct bh_csi_answer *answer)
{
    size_t left_bytes = UNPACKED_MAX_BYTES;
    ProtobufCAllocator allocator = {take_memory, wipe_memory, &left_bytes};
    size_t length;
    const uint8_t *bytes = g_bytes_get_data(message, &length);
    ProtobufCMessage *request = protobuf_c_message_unpack(
        method->request ?: &csi__empty__descriptor, &allocator, length, bytes);
    struct bh_csi_call call = {.driver = driver, .request = request};
    int rc = request
                 ? method->handler(&call)
                 : bh_fail(&call.error, -EINVAL,
                           "the request is malformed, or has too many parts: send one of CSI 1");
    bh_csi_release_claims(&call);
    protobuf_c_message_free_unpacked(request, &allocator);
    *answer = (struct bh_csi_answer){.code = code_of(rc), .error = call.error, .reply = call.reply};
}
