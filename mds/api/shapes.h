/* What several tables of routes share. Each show_ returns a new object. */
#pragma once

#include "mds/api/route.h"

#define BH_API_VERB(name) BH__ADMIN_REQUEST__VERB__##name
#define BH_API_VOLUME_PATH "/v1/tenants/{tenant}/volumes/{volume}"
#define BH_API_SNAPSHOT_PATH BH_API_VOLUME_PATH "/snapshots/{snapshot}"
#define BH_API_FLEET_READERS (BH_API_OPERATORS | BH_API_AUDITOR)

extern const struct bh_api_field bh_api_node_fields[], bh_api_storageset_fields[],
    bh_api_volume_fields[], bh_api_credential_fields[], bh_api_credential_options[],
    bh_api_tenant_network_fields[];

json_t *bh_api_show_node(const Bh__NodeStatus *node);
json_t *bh_api_show_storageset(const Bh__StorageSetStatus *set);
/* As much of it as the call's actor may see. */
json_t *bh_api_show_volume(const struct bh_api_call *call, const Bh__VolumeStatus *volume);
/* The volume that the path names. */
int bh_api_find_volume(struct bh_api_call *call, const Bh__VolumeStatus **volume);
/* The network of the tenant that the path names; NULL if it has none. */
int bh_api_find_network(struct bh_api_call *call, const Bh__Network **network);

/* The row's verb, about the {node}, {storageset} or {volume} in the path, with the call's values.
 */
int bh_api_prepare(struct bh_api_call *call, Bh__AdminRequest *request);
/* Sends that. If it changes settings, `changes` names the body's fields. `reply` may be NULL. */
int bh_api_relay(struct bh_api_call *call, Bh__AdminReply **reply);
/* The same as a handler, for a verb that brings nothing. */
int bh_api_relay_only(struct bh_api_call *call);

/* clang-format off */
#define BH_API_PUBLIC_KEY_FIELD \
    {"public_key", BH_API_BYTES, 0, \
     "A DER SubjectPublicKeyInfo on P-256. Without it, the MDS makes the key pair"}
#define BH_API_ISSUE_FIELDS \
    {"certificate", BH_API_TEXT, BH_API_OWN, "PEM"}, \
    {"authority", BH_API_TEXT, BH_API_OWN, "The realm's certificate, as PEM"}, \
    {"pem", BH_API_TEXT, BH_API_OWN | BH_API_NULLABLE, \
     "The whole credential, with its private key; null if the caller gave public_key"}
#define BH_API_ADMISSION_FIELDS \
    BH_API_ISSUE_FIELDS, \
    {"credential", BH_API_OBJECT, .fields = bh_api_credential_fields}, \
    {"network", BH_API_OBJECT, BH_API_NULLABLE, "The tenant's, on which alone it mounts", \
     .fields = bh_api_tenant_network_fields}
/* clang-format on */

extern const struct bh_api_field bh_api_public_key_fields[], bh_api_issue_fields[];

/* Sends a request that brings a certificate, and puts BH_API_ISSUE_FIELDS in call->reply. */
int bh_api_certify(struct bh_api_call *call, Bh__AdminRequest *request, Bh__AdminReply **reply);
/* After that, for a mount's credential: adds the rest of BH_API_ADMISSION_FIELDS. */
void bh_api_show_admission(struct bh_api_call *call, const Bh__AdminReply *reply);
