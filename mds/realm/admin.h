/* What the files that carry out admins' changes share. */
#pragma once

#include "mds/realm/model.h"

typedef int bh_admin_step(struct bh_admin_call *call);

/* admin.c */

/* Stores the counters and a receipt along with the change. Either record may be NULL. */
int bh_admin_commit(struct bh_admin_call *call, const ProtobufCMessage *remove,
                    const ProtobufCMessage *put);
int bh_admin_check_new(struct bh_admin_call *call, GTree *tree, int limit, const char *noun,
                       const char *name);
/* Certifies the request's key, in the reply. */
int bh_admin_issue(struct bh_admin_call *call, enum bh_role role, const char *name);
int bh_admin_issue_for(struct bh_admin_call *call, enum bh_role role, const char *name,
                       uint32_t life_sec);
/* After a change: acts on it in the node's StorageSets. What fails is tried again later. */
void bh_admin_tend(struct bh_admin_call *call, uint64_t node);
void bh_admin_warn(struct bh_admin_call *call, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* admin_volumes.c */

bh_admin_step bh_admin_create_tenant, bh_admin_set_tenant, bh_admin_delete_tenant;
bh_admin_step bh_admin_create_volume, bh_admin_set_volume, bh_admin_delete_volume;
bh_admin_step bh_admin_reserve_key, bh_admin_set_key;

/* Whether the request's volume could be made, once its tenant exists. */
int bh_admin_check_volume(struct bh_admin_call *call);
/* After that check. `credential` is NULL, or has the id 1. */
int bh_admin_make_volume(struct bh_admin_call *call, Bh__Credential *credential);
int bh_admin_check_unprotected(const Bh__VolumeRecord *volume, struct bh_error *error);

/* admin_credentials.c */

bh_admin_step bh_admin_add_credential, bh_admin_answer_credential, bh_admin_list_credentials;
bh_admin_step bh_admin_revoke_credential, bh_admin_identify_credential, bh_admin_renew,
    bh_admin_onboard;

/* admin_join.c */

bh_admin_step bh_admin_add_node, bh_admin_answer_node, bh_admin_set_node;
bh_admin_step bh_admin_invite_node, bh_admin_answer_invitation;
bh_admin_step bh_admin_join_node, bh_admin_answer_join;

/* admin_nodes.c */

bh_admin_step bh_admin_drain_node, bh_admin_resume_node, bh_admin_replace_node;
bh_admin_step bh_admin_maintain_node, bh_admin_delete_node, bh_admin_check_node;
bh_admin_step bh_admin_scrub_nodes;
bh_admin_step bh_admin_drain_target, bh_admin_resume_target, bh_admin_replace_target;
bh_admin_step bh_admin_delete_target, bh_admin_check_target;

/* admin_storagesets.c */

bh_admin_step bh_admin_create_storageset, bh_admin_answer_storageset, bh_admin_delete_storageset;
bh_admin_step bh_admin_set_storageset, bh_admin_grow_storageset, bh_admin_shrink_storageset;

/* Adds a node that is fit to be a member. */
int bh_admin_add_member(struct bh_admin_call *call, struct bh_draft *draft, const char *name);
/* Fails unless all that leaves the draft has somewhere to go: `node` and `target` too, unless 0. */
int bh_admin_check_drain(struct bh_admin_call *call, struct bh_draft *draft, uint64_t node,
                         uint64_t target);
