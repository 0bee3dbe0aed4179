/* One MDS among several: its replicas, its links to the others, and its view of etcd. */
#pragma once

#include "common/credential.h"
#include "mds/cluster/etcd.h"
#include "mds/families.h"

#define BH_REALM_FAMILY 0

struct bh_arena;
struct bh_cluster;
struct bh_realm;
struct bh_realm_thread;

/* What the pointers lead to outlives the cluster. */
struct bh_cluster_options {
    const char *data_directory;
    const char *address; /* where the others reach this MDS */
    const char *credential_path;
    const struct bh_authority *authority;
    struct bh_etcd_options etcd;
    uint32_t threads;
    uint32_t failover_ms;
    /* The realm is served here, or with NULLs no longer. Returns once the old one is unused. */
    void (*host_realm)(void *context, struct bh_realm *realm, struct bh_realm_thread *thread);
    void *context;
};

/* Whether the directory is that of a member, and so no longer the only copy. */
bool bh_cluster_owns(const char *data_directory);

int bh_cluster_new(const struct bh_cluster_options *options, struct bh_cluster **cluster,
                   struct bh_error *error);
/* What the families are started with. */
struct bh_realm_link bh_cluster_link(struct bh_cluster *cluster);
struct bh_families_cluster bh_cluster_families(struct bh_cluster *cluster);
/* Opens the stores. Fails only for a newer format. */
int bh_cluster_start(struct bh_cluster *cluster, struct bh_families *families,
                     struct bh_error *error);
/* After the listener has stopped, and before the families do. */
void bh_cluster_stop(struct bh_cluster *cluster);
void bh_cluster_free(struct bh_cluster *cluster);

/* As a LIST is answered, but without asking etcd first. Any thread. */
void bh_cluster_describe(struct bh_cluster *cluster, struct bh_arena *arena,
                         Bh__ClusterReply *reply);

/* For the listener's thread. None waits. */

/* Takes a ClusterRequest, PeerCall, Replicate or CopyPiece. */
void bh_cluster_submit(struct bh_cluster *cluster, struct bh_peer *peer, Bh__Request *request);
void bh_cluster_note_report(struct bh_cluster *cluster, const Bh__MdsReport *report);
bool bh_cluster_serves(struct bh_cluster *cluster, uint64_t family);
/* For g_free: the address of its primary, or of the realm's if it is unknown; else empty. */
char *bh_cluster_locate(struct bh_cluster *cluster, uint64_t family);
/* As bh_realm_may_ask, for a family that is served here. */
int bh_cluster_may_ask(struct bh_cluster *cluster, const char *node_name,
                       ProtobufCBinaryData realm_id, uint64_t family, struct bh_error *error);
