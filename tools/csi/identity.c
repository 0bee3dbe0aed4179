/* The calls in which the driver describes itself. */
#include "tools/csi/call.h"
#include "tools/csi/record.h"

#define DRIVER_NAME "bulkhead.csi"

int bh_csi_plugin_info(struct bh_csi_call *call)
{
    Csi__GetPluginInfoResponse reply = CSI__GET_PLUGIN_INFO_RESPONSE__INIT;
    reply.name = DRIVER_NAME;
    reply.vendor_version = BH_VERSION;
    bh_csi_reply(call, &reply.base);
    return 0;
}

/* They are the whole plugin's, so a node gives the same. */
int bh_csi_plugin_capabilities(struct bh_csi_call *call)
{
    Csi__PluginCapability__Service service = CSI__PLUGIN_CAPABILITY__SERVICE__INIT;
    service.type = CSI__PLUGIN_CAPABILITY__SERVICE__TYPE__CONTROLLER_SERVICE;
    Csi__PluginCapability__Expansion online = CSI__PLUGIN_CAPABILITY__EXPANSION__INIT;
    online.type = CSI__PLUGIN_CAPABILITY__EXPANSION__TYPE__ONLINE;
    Csi__PluginCapability controls = CSI__PLUGIN_CAPABILITY__INIT;
    controls.service = &service;
    Csi__PluginCapability expands = CSI__PLUGIN_CAPABILITY__INIT;
    expands.volume_expansion = &online;
    Csi__PluginCapability *list[] = {&controls, &expands};
    Csi__GetPluginCapabilitiesResponse reply = CSI__GET_PLUGIN_CAPABILITIES_RESPONSE__INIT;
    reply.capabilities = list;
    reply.n_capabilities = G_N_ELEMENTS(list);
    bh_csi_reply(call, &reply.base);
    return 0;
}

/* A failure would get this process restarted, which cures neither a realm nor a mounter. */
int bh_csi_probe(struct bh_csi_call *call G_GNUC_UNUSED)
{
    return 0;
}

int bh_csi_controller_capabilities(struct bh_csi_call *call)
{
    static const Csi__ControllerCapability__Rpc__Type types[] = {
        CSI__CONTROLLER_CAPABILITY__RPC__TYPE__CREATE_DELETE_VOLUME,
        CSI__CONTROLLER_CAPABILITY__RPC__TYPE__CREATE_DELETE_SNAPSHOT,
        CSI__CONTROLLER_CAPABILITY__RPC__TYPE__LIST_SNAPSHOTS,
        CSI__CONTROLLER_CAPABILITY__RPC__TYPE__CLONE_VOLUME,
        CSI__CONTROLLER_CAPABILITY__RPC__TYPE__EXPAND_VOLUME,
        CSI__CONTROLLER_CAPABILITY__RPC__TYPE__SINGLE_NODE_MULTI_WRITER,
    };
    Csi__ControllerCapability__Rpc rpcs[G_N_ELEMENTS(types)];
    Csi__ControllerCapability capabilities[G_N_ELEMENTS(types)];
    Csi__ControllerCapability *list[G_N_ELEMENTS(types)];
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        csi__controller_capability__rpc__init(&rpcs[i]);
        csi__controller_capability__init(&capabilities[i]);
        rpcs[i].type = types[i];
        capabilities[i].rpc = &rpcs[i];
        list[i] = &capabilities[i];
    }
    Csi__ControllerGetCapabilitiesResponse reply = CSI__CONTROLLER_GET_CAPABILITIES_RESPONSE__INIT;
    reply.capabilities = list;
    reply.n_capabilities = G_N_ELEMENTS(list);
    bh_csi_reply(call, &reply.base);
    return 0;
}

int bh_csi_node_capabilities(struct bh_csi_call *call)
{
    static const Csi__NodeCapability__Rpc__Type types[] = {
        CSI__NODE_CAPABILITY__RPC__TYPE__STAGE_UNSTAGE_VOLUME,
        CSI__NODE_CAPABILITY__RPC__TYPE__GET_VOLUME_STATS,
        CSI__NODE_CAPABILITY__RPC__TYPE__VOLUME_CONDITION,
        CSI__NODE_CAPABILITY__RPC__TYPE__SINGLE_NODE_MULTI_WRITER,
    };
    Csi__NodeCapability__Rpc rpcs[G_N_ELEMENTS(types)];
    Csi__NodeCapability capabilities[G_N_ELEMENTS(types)];
    Csi__NodeCapability *list[G_N_ELEMENTS(types)];
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        csi__node_capability__rpc__init(&rpcs[i]);
        csi__node_capability__init(&capabilities[i]);
        rpcs[i].type = types[i];
        capabilities[i].rpc = &rpcs[i];
        list[i] = &capabilities[i];
    }
    Csi__NodeGetCapabilitiesResponse reply = CSI__NODE_GET_CAPABILITIES_RESPONSE__INIT;
    reply.capabilities = list;
    reply.n_capabilities = G_N_ELEMENTS(list);
    bh_csi_reply(call, &reply.base);
    return 0;
}

int bh_csi_node_info(struct bh_csi_call *call)
{
    Csi__NodeGetInfoResponse reply = CSI__NODE_GET_INFO_RESPONSE__INIT;
    reply.node_id = (char *)call->driver->node_id;
    reply.max_volumes_per_node = BH_CSI_MAX_VOLUMES;
    bh_csi_reply(call, &reply.base);
    return 0;
}
