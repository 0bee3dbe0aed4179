/* Reads of a snapshot by a client of its volume, which takes no lease for them. */
#include "mds/family/calls.h"

#include "mds/family/kin.h"

static bh_handler *handler_of(const Bh__Request *request)
{
    switch (request->body_case) {
    case BH__REQUEST__BODY_ACQUIRE:
        return request->acquire->mode == BH__LEASE_MODE__READ ? bh_serve_acquire : NULL;
    case BH__REQUEST__BODY_LOOKUP:
        return bh_serve_lookup;
    case BH__REQUEST__BODY_LIST:
        return bh_serve_list;
    case BH__REQUEST__BODY_GET_EXTENTS:
        return bh_serve_get_extents;
    default:
        return NULL;
    }
}

int bh_serve_past(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    uint64_t snapshot = call->request->snapshot;
    bh_handler *handler = handler_of(call->request);
    if (!handler)
        return -EROFS;
    if (!bh_kin_of_volume(family, call->session->volume, snapshot))
        return -ESTALE;
    int result = handler(family, call, reply);
    if (!result)
        reply->view->snapshot = snapshot;
    return result;
}
