#include "server/report.h"

#include <endian.h>

#define TIMEOUT_MS 10000

Bh__TargetReport *bh_report_add(struct bh_report *report, const char *path, const uint8_t *uuid)
{
    bh_assert(report->message.n_targets < BH_SERVICE_MAX_TARGETS);
    Bh__TargetReport *target = &report->targets[report->message.n_targets];
    report->pointers[report->message.n_targets++] = target;
    bh__target_report__init(target);
    target->uuid = (ProtobufCBinaryData){BH_UUID_BYTES, (uint8_t *)uuid};
    target->path = (char *)path;
    return target;
}

static bool has_path(const struct bh_report *report, const char *path)
{
    for (size_t i = 0; i < report->message.n_targets; i++)
        if (strcmp(report->targets[i].path, path) == 0)
            return true;
    return false;
}

void bh_report_make(struct bh_report *report, const struct bh_server_settings *settings,
                    const GPtrArray *targets)
{
    Bh__NodeReport *message = &report->message;
    bh__node_report__init(message);
    message->address = settings->advertise;
    if (settings->rack)
        message->rack = settings->rack;
    message->replace_targets = settings->replace_targets;
    message->targets = report->pointers;
    message->absent_paths = report->absent_paths;

    for (guint i = 0; i < targets->len; i++) {
        struct bh_target *target = targets->pdata[i];
        const struct bh_superblock *identity = bh_target_identity(target);
        struct bh_target_usage usage = bh_target_usage(target);
        Bh__TargetReport *added = bh_report_add(report, bh_target_path(target), identity->uuid);
        added->capacity_bytes = usage.capacity_bytes;
        added->free_bytes = usage.free_bytes;
        added->used_bytes = usage.used_bytes;
        added->reserve_bytes = usage.reserve_bytes;
        added->failed = usage.failed;
        if (identity->realm_bytes != 0)
            message->realm =
                (ProtobufCBinaryData){le32toh(identity->realm_bytes), (uint8_t *)identity->realm};
    }
    for (guint i = 0; i < settings->targets->len; i++)
        if (!has_path(report, settings->targets->pdata[i]))
            report->absent_paths[message->n_absent_paths++] = settings->targets->pdata[i];
}

int bh_report_send_within(struct bh_report *report, struct bh_uplink *uplink, int timeout_ms,
                          Bh__Reply **reply, struct bh_error *error)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_NODE_REPORT;
    request.node_report = &report->message;
    return bh_uplink_call(uplink, &request, timeout_ms, reply, error);
}

int bh_report_send(struct bh_report *report, struct bh_uplink *uplink, Bh__Reply **reply,
                   struct bh_error *error)
{
    return bh_report_send_within(report, uplink, TIMEOUT_MS, reply, error);
}
