#include "common/transport.h"

#include "common/greeting.h"

#include <endian.h>

int bh_link_take_hello(struct bh_link *link, const struct bh_wire_hello *hello, uint64_t node,
                       struct bh_error *error)
{
    if (le32toh(hello->magic) != BH_WIRE_MAGIC)
        return bh_fail(error, -EPROTO, "another program answers at that address");
    struct bh_versions offer = {le16toh(hello->oldest_version), le16toh(hello->newest_version)};
    link->version = bh_versions_agree(bh_this_release.data, offer);
    if (!link->version)
        return bh_versions_refuse("the node", offer, "this program", bh_this_release.data, error);
    if (le64toh(hello->node) != node)
        return bh_fail(error, -ENXIO, "node %" G_GUINT64_FORMAT " answers at that address",
                       (uint64_t)le64toh(hello->node));
    return 0;
}

bool bh_link_take_notice(struct bh_link *link, const struct bh_wire_reply *reply)
{
    if (le16toh(reply->status) != BH_WIRE_HELD || le32toh(reply->magic) != BH_WIRE_MAGIC ||
        le16toh(reply->version) != link->version || reply->sequence || reply->unit_count)
        return false;
    link->notices++;
    return true;
}

bool bh_transfer_take_reply(struct bh_transfer *transfer, const struct bh_wire_reply *reply)
{
    int status = le16toh(reply->status);
    bool has_body = status == BH_WIRE_OK && transfer->request.op != BH_WIRE_WRITE;
    if (le32toh(reply->magic) != BH_WIRE_MAGIC || reply->version != transfer->request.version ||
        status == BH_WIRE_HELD ||
        reply->unit_count != (has_body ? transfer->request.unit_count : 0))
        return false;
    transfer->result = status;
    return true;
}
