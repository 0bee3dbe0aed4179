/*
 * What the gateway and the janitor ask of a volume's family, and the jobs that take the realm and a
 * family in turn. A job that is cut short leaves its intent in the realm, and can be repeated.
 * These block, and see to the audit log. What they bring lives as long as `replies` holds it.
 */
#pragma once

#include "common/route.h"

#include <glib.h>

struct bh_steps {
    struct bh_route *realm;  /* never attached */
    struct bh_route *volume; /* attached here, to whichever volume is next */
    struct bh_route_terms terms;
    Bh__Actor *actor;
    ProtobufCBinaryData request_token; /* of the job, for the realm; may be empty */
    GPtrArray *replies;                /* gets each Bh__Reply, and must free them */
    struct bh_error *error;

    bool reply_lost;     /* a change may have been made, whatever the result */
    const char *warning; /* the realm's latest, or NULL */
};

/*
 * For LIST, SNAPSHOT, DELETE_SNAPSHOT and ROLL_BACK; a change should have a token of its own. A
 * deleted volume goes for good with its last snapshot. `reply` may be NULL.
 */
int bh_steps_ask_members(struct bh_steps *steps, const Bh__VolumeStatus *volume,
                         Bh__MemberRequest *request, Bh__MemberReply **reply);

/* `begin` is as CLONE_BEGIN takes it; the verb and the token are set here. */
int bh_steps_clone(struct bh_steps *steps, Bh__AdminRequest *begin, const Bh__VolumeStatus **clone);

/* Likewise with DELETE_BEGIN. `snapshots`, which may be NULL, gets how many outlive the volume. */
int bh_steps_delete(struct bh_steps *steps, Bh__AdminRequest *begin, uint32_t *snapshots);

/*
 * Goes on with a volume that is CLONING or DELETING. One that is DELETED goes for good if it has no
 * snapshot left, and is READY again if a restore has brought it back.
 */
int bh_steps_resume(struct bh_steps *steps, const Bh__VolumeStatus *volume);
