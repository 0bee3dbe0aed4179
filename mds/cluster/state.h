/* What the files of mds/cluster share. */
#pragma once

#include "common/channel.h"
#include "common/clock.h"
#include "common/log.h"
#include "mds/cluster/cluster.h"
#include "mds/cluster/formats.h"
#include "mds/cluster/wish.h"
#include "mds/family/arena.h"
#include "mds/replica/loan.h"

#include <inttypes.h>

#define BH_CLUSTER_MAX_MEMBERS 64
#define BH_COPIES_AT_ONCE 4
#define BH_PEER_CALL_MS 5000

/* An MDS, this one included. It stays until the cluster is freed. */
struct bh_member {
    struct bh_cluster *cluster;
    uint64_t id;
    GThread *link;
    /* Under the cluster's lock. */
    char *address;
    Bh__MdsState state;
    bool alive;
    bool
        superseded; /* another disk answers at its address, perhaps only until its own is mounted */
    uint64_t since_ms;           /* when `alive` last changed */
    struct bh_greeting greeting; /* on the last link to it; zeros before the first */

    GMutex send_lock;
    struct bh_channel *channel; /* send_lock; NULL while not connected */
};

struct bh_known_roster {
    uint64_t family;
    struct bh_roster roster;
};

struct bh_known_volume {
    uint64_t id;
    struct bh_volume_stats stats;
};

struct bh_known_stats {
    uint64_t family;
    uint64_t heard_ms;
    struct bh_family_stats stats;
    size_t volume_count;
    struct bh_known_volume volumes[];
};

struct bh_cluster {
    struct bh_cluster_options options;
    uint64_t self;
    char *prefix; /* of its keys in etcd */
    struct bh_etcd *etcd;
    struct bh_families *families;
    struct bh_shard **shards;
    struct bh_mirror *mirror;
    struct bh_purges *purges;
    GThreadPool *swappers; /* these three run struct bh_errand */
    GThreadPool *copiers;
    GThreadPool *clerks;
    _Atomic uint32_t copies; /* under way */
    GThread *watcher;
    GThread *realm_host; /* the first shard's */

    GMutex poll_lock;        /* one poll of etcd at a time; guards the next two */
    uint64_t revision;       /* of the last whole poll */
    _Atomic bool registered; /* any thread may read it */

    GMutex lock; /* guards the rest; nothing else is taken under it but a shard's queue */
    GCond changed;
    _Atomic bool stopping;
    bool poll_wanted;
    GPtrArray *members;
    GArray *candidates;  /* as last told to the shards */
    GHashTable *rosters; /* struct bh_known_roster, by family */
    GHashTable *stats;   /* struct bh_known_stats, by family, while the realm is served here */
    uint64_t hosted_ms;  /* since when it is */
    struct bh_error etcd_fault;
};

/* Work that waits, for one of the pools. It frees itself. */
struct bh_errand {
    void (*run)(struct bh_errand *errand);
};

/* cluster.c */

/* For g_free. */
char *bh_cluster_path(const struct bh_cluster *cluster, uint64_t family);
/* False if the cluster is stopping. */
bool bh_cluster_pause(struct bh_cluster *cluster, uint64_t time_ms);
/* Frees the request. `reply` counts only on success, and may be NULL. */
void bh_cluster_answer(struct bh_peer *peer, Bh__Request *request, int result,
                       Bh__ClusterReply *reply, const struct bh_error *error);

/* members.c */

/* With the lock. NULL if unknown. */
struct bh_member *bh_members_find(const struct bh_cluster *cluster, uint64_t id);
/* Adds or updates one, and links to it. */
void bh_members_note(struct bh_cluster *cluster, uint64_t id, const char *address,
                     Bh__MdsState state);
/* Tells the shards if anything that bears on their wishes has changed. */
void bh_members_review(struct bh_cluster *cluster);
/* Never waits. A message to a member that is not connected is lost. */
void bh_members_send(struct bh_cluster *cluster, uint64_t to, const Bh__Request *request);
/* A connection of the caller's own. */
int bh_members_connect(struct bh_cluster *cluster, uint64_t to, struct bh_channel **channel,
                       struct bh_error *error);
void bh_members_stop(struct bh_cluster *cluster);
void bh_member_free(void *pointer);

/* rosters.c: etcd, and what is known of it. The first four wait. */

int bh_rosters_poll(struct bh_cluster *cluster, struct bh_error *error);
/* Zero if etcd has none. */
int bh_rosters_read(struct bh_cluster *cluster, uint64_t family, struct bh_roster *roster,
                    uint64_t *revision, struct bh_error *error);
/* `found` gets what etcd holds afterwards, if that is known. -EAGAIN if it did not hold `old`. */
int bh_rosters_swap(struct bh_cluster *cluster, uint64_t family, const struct bh_roster *old,
                    const struct bh_roster *proposed, struct bh_roster *found,
                    struct bh_error *error);
int bh_rosters_set_member(struct bh_cluster *cluster, uint64_t id, const char *address,
                          Bh__MdsState state, struct bh_error *error);
/* Also from etcd, later. */
void bh_rosters_delete(struct bh_cluster *cluster, uint64_t family);
/* Returns whether it was news. */
bool bh_rosters_note(struct bh_cluster *cluster, uint64_t family, const struct bh_roster *roster);
/* Zero if none is known. */
struct bh_roster bh_rosters_get(struct bh_cluster *cluster, uint64_t family);
void bh_rosters_hurry(struct bh_cluster *cluster);
void *bh_rosters_watch(void *context);

/* mirror.c: the realm's part in serving a family, kept on every MDS. None waits. */

struct bh_mirror *bh_mirror_new(struct bh_cluster *cluster);
void bh_mirror_start(struct bh_mirror *mirror);
void bh_mirror_stop(struct bh_mirror *mirror);
void bh_mirror_free(struct bh_mirror *mirror);
/* While there is a replica here, so that it learns of the family's deletion. */
void bh_mirror_track(struct bh_mirror *mirror, uint64_t family, bool tracked);
/* The family is served once the realm has described it. */
void bh_mirror_lend(struct bh_mirror *mirror, uint64_t family, struct bh_loan *loan);
void bh_mirror_recall(struct bh_mirror *mirror, uint64_t family);

/* purge.c: this MDS's part in erasures. None waits. */

struct bh_purges *bh_purges_new(void);
void bh_purges_free(struct bh_purges *purges);
/* May be NULL. */
Bh__EraseReport *bh_purges_describe(struct bh_cluster *cluster, struct bh_arena *arena);
void bh_purges_obey(struct bh_cluster *cluster, const Bh__EraseOrders *orders);
/* Whether the family was erased lately, so that no copy of it may be taken. */
bool bh_purges_bar(struct bh_purges *purges, uint64_t family);

/* realm_host.c: the realm's side. */

/* Serves the realm until the loan ends. */
void bh_realm_host_lend(struct bh_cluster *cluster, struct bh_loan *loan);

/* admin.c */

/* Takes a ClusterRequest or a PeerCall. */
void bh_admin_submit(struct bh_cluster *cluster, struct bh_peer *peer, Bh__Request *request);

/* rebuild.c. All wait. */

/* Fills `held`, an array of Bh__HeldCopy, with this MDS's copies from `first` on, in order. */
void bh_rebuild_inventory(struct bh_cluster *cluster, uint64_t first, GArray *held);
/* Likewise for the call's fences. -EAGAIN if a family is still being served. */
int bh_rebuild_fence(struct bh_cluster *cluster, const Bh__PeerCall *call, GArray *held);
int bh_rebuild_rosters(struct bh_cluster *cluster, uint32_t member_count, uint32_t *rebuilt,
                       struct bh_error *error);
