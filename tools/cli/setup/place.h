/*
 * The packages' paths, and files that the services can use there. Root owns the settings, which the
 * services' group may read, so a daemon that is broken into cannot change them.
 */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#define BH_SERVICE_USER "bulkhead"
#define BH_ETC "/etc/bulkhead"
#define BH_ETC_MDS BH_ETC "/mds"
#define BH_ETC_ETCD BH_ETC "/etcd"
#define BH_ETC_NODE BH_ETC "/node"
#define BH_STATE "/var/lib/bulkhead"
#define BH_STATE_MDS BH_STATE "/mds"
#define BH_STATE_ETCD BH_STATE "/etcd"
#define BH_STATE_NODE BH_STATE "/node"

struct bh_service_user {
    uid_t uid;
    gid_t gid;
};

/* Fails unless root asks. Sets the umask, since the user must get through what is made for it. */
int bh_place_find_user(struct bh_service_user *user, struct bh_error *error);
/* Makes a directory for settings, with its parents. */
int bh_place_settings(const struct bh_service_user *user, const char *path, struct bh_error *error);
/* Makes a directory that is the user's own. One that has another's files is refused. */
int bh_place_data(const struct bh_service_user *user, const char *path, struct bh_error *error);
/* Lets the user read a secret among the settings. */
int bh_place_share(const struct bh_service_user *user, const char *path, struct bh_error *error);

/* A small text file, for g_free. */
int bh_place_read(const char *path, char **text, struct bh_error *error);
/* Succeeds if there is no such file, or it holds just that. */
int bh_place_check(const char *path, const char *text, struct bh_error *error);
/* The same, and writes a file that is missing, atomically and durably. */
int bh_place_keep(const char *path, const char *text, mode_t mode, struct bh_error *error);
/* Gives a finished file its name, durably. A unit starts once its config has that. */
int bh_place_commit(const char *draft, const char *path, struct bh_error *error);

/* A secret that must be judged before it is stored, for functions that take a path. */
typedef struct bh_memory_file {
    int fd;
    char *path; /* NULL while there is none */
} bh_memory_file_t;

int bh_memory_file_open(struct bh_memory_file *file, const char *text, struct bh_error *error);
void bh_memory_file_close(struct bh_memory_file *file);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_memory_file_t, bh_memory_file_close)
