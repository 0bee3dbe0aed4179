/*
 * Takes the place of mds/peer.c and the audit's sender in the one file of a test program that
 * includes it. In the support library it would do so for the listener's tests too.
 */
#pragma once

#include "mds/audit/sender.h"
#include "tests/unit/mds/support_family.h"

void bh_audit_post(const Bh__AuditEvent *event)
{
    g_async_queue_push(rig.audited, rig_copy_message(&event->base));
}

const struct bh_peer_origin *bh_peer_origin(const struct bh_peer *peer)
{
    return &peer->origin;
}

struct bh_peer *bh_peer_ref(struct bh_peer *peer)
{
    peer->references++;
    return peer;
}

void bh_peer_unref(struct bh_peer *peer)
{
    bh_assert(peer->references-- > 0);
}

void bh_peer_send(struct bh_peer *peer, const Bh__Reply *reply)
{
    if (!peer->closed)
        g_async_queue_push(peer->arrived, rig_copy_message(&reply->base));
}

void bh_peer_close(struct bh_peer *peer)
{
    peer->closed = true;
}

void bh_peer_request_free(struct bh_peer *peer G_GNUC_UNUSED, Bh__Request *request)
{
    bh__request__free_unpacked(request, NULL);
}
