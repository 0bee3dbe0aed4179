/* What the files that carry out admins' changes share. */
#pragma once

#include "mds/realm/model.h"

#define BH_STOPPED_WRITE_ONCE                                                                      \
    "volume %s/%s is write-once and stopped, so it may hold retained files: cure the cause, or "   \
    "restore it from a backup"

typedef int bh_admin_step(struct bh_admin_call *call);

/* admin.c */

/* Stores the counters and a receipt along with the change. Either record may be NULL. */
int bh_admin_commit(struct bh_admin_call *call, const ProtobufCMessage *remove,
                    const ProtobufCMessage *put);
/* For the steps of a clone or a deletion: whether the job with this token has been finished. */
bool bh_admin_already_applied(const struct bh_realm *realm, const Bh__AdminRequest *request);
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
bh_admin_step bh_admin_create_volume, bh_admin_set_volume;

bool bh_admin_changes(const Bh__AdminRequest *request, const char *field);
/* Whether the request's tenant, which need not exist, can have one more volume, of that name. */
int bh_admin_check_volume_name(struct bh_admin_call *call);
/* Whether the request's volume could be made, once its tenant exists. */
int bh_admin_check_volume(struct bh_admin_call *call);
/* After that check. `credential` is NULL, or has the id 1. */
int bh_admin_make_volume(struct bh_admin_call *call, Bh__Credential *credential);
/* If the family has several volumes: that they share `what`. */
void bh_admin_warn_of_sharing(struct bh_admin_call *call, const struct bh_ledger *ledger,
                              const char *what);

/* admin_settings.c */

bh_admin_step bh_admin_mark_volume;

/* Checks and takes all of the request's, or for VOLUME_SET those that it names. */
int bh_admin_read_settings(struct bh_admin_call *call, Bh__VolumeRecord *volume);
bool bh_admin_has_settings(const Bh__AdminRequest *request, const Bh__VolumeRecord *volume);

/* admin_qos.c: each that takes a record to change gives it messages from the call's arena. */

/* Checks and takes the request's QoS settings for a new volume, or for a clone of `origin`. */
int bh_admin_first_qos(struct bh_admin_call *call, const struct bh_storageset *set,
                       const Bh__VolumeRecord *origin, Bh__VolumeRecord *volume);
/* Likewise for `volume`, which is a copy of `old`. */
int bh_admin_change_qos(struct bh_admin_call *call, const Bh__VolumeRecord *old,
                        Bh__VolumeRecord *volume);
/* Of those that the request gives. */
bool bh_admin_has_qos(const Bh__AdminRequest *request, const Bh__VolumeRecord *volume);
/* For a volume that is deleted, since its snapshots can still be read. */
void bh_admin_keep_only_caps(struct bh_admin_call *call, Bh__VolumeRecord *volume);
int bh_admin_read_default_qos(struct bh_admin_call *call, Bh__TenantRecord *tenant);
/* -EBUSY if its volumes are guaranteed more than that. */
int bh_admin_check_throughput(struct bh_admin_call *call, const struct bh_storageset *set,
                              const Bh__Throughput *throughput);

/* admin_keys.c */

bh_admin_step bh_admin_check_cipher, bh_admin_reserve_key, bh_admin_set_key;

/* admin_clones.c */

bh_admin_step bh_admin_begin_clone, bh_admin_finish_clone, bh_admin_cancel_clone;

/* admin_deletion.c */

bh_admin_step bh_admin_begin_deletion, bh_admin_finish_deletion, bh_admin_cancel_deletion;
bh_admin_step bh_admin_give_up_volume;

int bh_admin_check_unprotected(const Bh__VolumeRecord *volume, struct bh_error *error);
/* -EBUSY while a backup needs the record of a volume that has been emptied. */
int bh_admin_check_unheld(struct bh_realm *realm, const Bh__VolumeRecord *volume,
                          struct bh_error *error);
/* Whether only its family can tell that it has no retained files. */
bool bh_admin_may_retain(const Bh__VolumeRecord *volume);
/* Adds to the pending change the removal of the family and all its volumes, and its tombstone. */
void bh_admin_stage_tombstone(struct bh_realm *realm, const struct bh_ledger *ledger);

/* describe_volumes.c */

/* As bh_admin_find. Without names, the request's. */
Bh__VolumeRecord *bh_admin_find_volume(struct bh_admin_call *call);
Bh__VolumeRecord *bh_admin_find_named_volume(struct bh_admin_call *call, const char *tenant,
                                             const char *name);
/* The volume that has the request's names and ids too. Only the second sets the error. */
Bh__VolumeRecord *bh_admin_same_volume(const struct bh_admin_call *call);
Bh__VolumeRecord *bh_admin_find_same_volume(struct bh_admin_call *call);
/* That one, if it is left. */
bh_admin_step bh_describe_same_volume;

/* The rest of a sentence about a volume that is not READY, with the way forward. */
char *bh_volume_advice(const Bh__VolumeRecord *volume, GPtrArray *arena);
/* Returns `status`, with that sentence. */
int bh_admin_refuse_state(struct bh_admin_call *call, const Bh__VolumeRecord *volume, int status);
/* -EBUSY, for deleting `set`, or without one the tenant `name`, while that has volumes. */
int bh_admin_refuse_occupied(struct bh_admin_call *call, const char *noun, const char *name,
                             const struct bh_storageset *set);
/* -EBUSY while it is half made or half deleted, and while it is stopped, respectively. */
int bh_admin_check_settled(struct bh_admin_call *call, const Bh__VolumeRecord *volume);
int bh_admin_check_served(struct bh_admin_call *call, const Bh__VolumeRecord *volume);

/* Whether the request's `which` takes it in. */
bool bh_describe_lists_volume(struct bh_admin_call *call, const Bh__VolumeRecord *volume);
Bh__VolumeStatus *bh_describe_volume(struct bh_admin_call *call, const Bh__VolumeRecord *volume);
/* Counts its volumes, and each of its families once. */
void bh_describe_tenant_usage(struct bh_admin_call *call, Bh__TenantStatus *status);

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
