/* A realm on this machine: its directory and its daemons. `local up` and `down` share this. */
#pragma once

#include "tools/cli/admin.h"
#include "tools/cli/launch.h"
#include "tools/cli/local_plan.h"
#include "tools/cli/process.h"

#define BH_LOCAL_TENANT "demo"
#define BH_LOCAL_VOLUME "data"
#define BH_LOCAL_METRICS_FILE "metrics.json"

struct bh_local {
    char *directory; /* absolute, with links resolved */
    char *config;
    char *mount_point;
    int lock_fd;
    struct bh_local_plan plan;
};

/* Locks an existing directory, after any other run has finished with it. Leaves `plan` alone. */
int bh_local_open(struct bh_local *local, const char *directory, struct bh_error *error);
void bh_local_close(struct bh_local *local);

/* Reads `plan`, if the realm belongs to this user. */
int bh_local_load_plan(struct bh_local *local, struct bh_error *error);

/* In the order in which they start. */
enum bh_local_kind {
    BH_LOCAL_ETCD,
    BH_LOCAL_MDS,
    BH_LOCAL_SERVER,
    BH_LOCAL_CLIENT,
};

struct bh_local_daemon {
    const struct bh_local *local;
    enum bh_local_kind kind;
    const char *program;
    char name[32];
};

/* How many of them the plan has. */
unsigned bh_local_count(const struct bh_local *local, enum bh_local_kind kind);

struct bh_local_daemon bh_local_daemon(const struct bh_local *local, enum bh_local_kind kind,
                                       unsigned index);

/* DIR/NAME/file, for g_free; DIR/NAME if `file` is NULL. */
char *bh_local_path(const struct bh_local_daemon *daemon, const char *file);

/* The daemon's process, or NULL. The pid file is only a hint, and is put right. */
struct bh_process *bh_local_find(const struct bh_local_daemon *daemon);

/* Starts, all at once, those that are not running, and waits until they are ready. */
int bh_local_start(const struct bh_local_daemon *daemons, size_t count, struct bh_error *error);
int bh_local_start_all(const struct bh_local *local, enum bh_local_kind kind,
                       struct bh_error *error);

/* Ends those that are running with SIGTERM, all at once, and waits for them. */
int bh_local_stop(const struct bh_local_daemon *daemons, size_t count, struct bh_error *error);
int bh_local_stop_all(const struct bh_local *local, enum bh_local_kind kind,
                      struct bh_error *error);

/*
 * Waits for a client that is not mounted to exit. -EAGAIN if it turns out to be mounting, and
 * -ECANCELED if it has exited without committing everything.
 */
int bh_local_await_drain(const struct bh_process *client, const char *mount_point,
                         struct bh_error *error);

/* Both are for g_free. The address in the daemon's config file, or NULL. */
char *bh_local_port_recorded(const struct bh_local_daemon *daemon);
/* A loopback address that is free, and that none of the realm's daemons has recorded. */
int bh_local_port_choose(const struct bh_local *local, char **address, struct bh_error *error);
bool bh_local_port_is_taken(const char *address);
/* Fails if another program has taken the daemon's address. */
int bh_local_port_check(const struct bh_local_daemon *daemon, struct bh_error *error);

/* Both are for g_free, and may be NULL. The address of /metrics in the daemon's config file. */
char *bh_local_metrics_recorded(const struct bh_local_daemon *daemon);
/* The same for one that is about to start, which gets a new one if it has none or that is taken. */
char *bh_local_metrics_provide(const struct bh_local_daemon *daemon);
/* Lists the addresses in BH_LOCAL_METRICS_FILE, for Prometheus's file_sd_configs. */
void bh_local_metrics_publish(const struct bh_local *local);

/* `asked` is the value of --transport, or NULL. The second needs every server's config file. */
int bh_local_transport_check(const char *asked, struct bh_error *error);
int bh_local_transport_set(const struct bh_local *local, const char *asked, struct bh_error *error);

/* Writes what the MDS lack, and starts them. Makes the realm only if there never was one. */
int bh_local_mds_start(struct bh_local *local, struct bh_error *error);
/* Until all of them are up, and every family has its copies. */
int bh_local_mds_await_sync(const struct bh_local *local, struct bh_admin *admin,
                            struct bh_error *error);

/* The program's path, for g_free. */
int bh_local_etcd_find(char **path, struct bh_error *error);
/* Chooses its ports, once. */
int bh_local_etcd_configure(const struct bh_local_daemon *etcd, struct bh_error *error);
/* Returns when it listens. */
int bh_local_etcd_launch(const struct bh_local_daemon *etcd, pid_t *pid, struct bh_error *error);
