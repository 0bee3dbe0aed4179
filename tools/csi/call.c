#include "tools/csi/call.h"

#include <string.h>

static GMutex lock;
static GSList *claimed; /* under `lock`; the names belong to their calls */

void bh_csi_reply(struct bh_csi_call *call, const ProtobufCMessage *reply)
{
    uint8_t *bytes = g_malloc(protobuf_c_message_get_packed_size(reply) + 1);
    call->reply = g_bytes_new_take(bytes, protobuf_c_message_pack(reply, bytes));
}

static int compare(const void *one, const void *other)
{
    return strcmp(one, other);
}

int bh_csi_claim(struct bh_csi_call *call, const char *name)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (g_slist_find_custom(call->claims, name, compare))
        return 0;
    if (g_slist_find_custom(claimed, name, compare))
        return bh_fail(&call->error, -EINPROGRESS,
                       "another call is at work on %s: try again when it has ended", name);
    call->claims = g_slist_prepend(call->claims, g_strdup(name));
    claimed = g_slist_prepend(claimed, call->claims->data);
    return 0;
}

void bh_csi_release_claims(struct bh_csi_call *call)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (const GSList *claim = call->claims; claim; claim = claim->next)
        claimed = g_slist_remove(claimed, claim->data);
    g_slist_free_full(g_steal_pointer(&call->claims), g_free);
}

int bh_csi_require(struct bh_csi_call *call, const char *field, bool present)
{
    return present ? 0 : bh_fail(&call->error, -EINVAL, "the request lacks %s: set it", field);
}

bool bh_csi_is_foreign_parameter(const char *key)
{
    return g_str_has_prefix(key, "csi.storage.k8s.io/");
}
