/* The metadata servers of a local realm. */
#include "common/clock.h"
#include "common/config.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/local.h"
#include "tools/cli/mds.h"
#include "tools/cli/realm.h"

#include <inttypes.h>
#include <string.h>

#define SYNC_TIMEOUT_MS 60000
#define POLL_MS 50

static bool has_file(const struct bh_local_daemon *daemon, const char *file)
{
    g_autofree char *path = bh_local_path(daemon, file);
    return bh_file_exists(path);
}

static bool any_has_file(const struct bh_local *local, const char *file)
{
    for (unsigned i = 0; i < local->plan.mds; i++) {
        struct bh_local_daemon mds = bh_local_daemon(local, BH_LOCAL_MDS, i);
        if (has_file(&mds, file))
            return true;
    }
    return false;
}

static int check_survival(const struct bh_local *local, struct bh_error *error)
{
    struct bh_local_daemon first = bh_local_daemon(local, BH_LOCAL_MDS, 0);
    g_autofree char *data = bh_local_path(&first, "data");
    g_autofree char *authority = bh_local_path(&first, "authority");
    bool several = local->plan.mds > 1;
    bool has_data =
        several ? any_has_file(local, "data/realm") : !bh_directory_is_empty(data, NULL);
    if (!local->plan.complete || (has_data && bh_file_exists(authority)))
        return 0;
    return bh_fail(error, -ENOENT,
                   "%s is gone%s, and the realm cannot run without it: put it back as it last was "
                   "(an older copy is unsafe), or start again in a new directory",
                   has_data ? authority : data, several && !has_data ? " with all its copies" : "");
}

static char *address_of(const struct bh_local *local, unsigned index)
{
    struct bh_local_daemon mds = bh_local_daemon(local, BH_LOCAL_MDS, index);
    g_autofree char *config = bh_local_path(&mds, "config");
    char *advertised = bh_config_peek(config, "advertise");
    return advertised ? advertised : bh_local_port_recorded(&mds);
}

/* One that runs alone has to start again. */
static int give_etcd(const struct bh_local_daemon *mds, struct bh_error *error)
{
    g_autofree char *config = bh_local_path(mds, "config");
    g_autofree char *known = bh_config_peek(config, "etcd");
    if (known)
        return 0;
    struct bh_local_daemon etcd = bh_local_daemon(mds->local, BH_LOCAL_ETCD, 0);
    g_autofree char *address = bh_local_port_recorded(&etcd);
    g_autofree char *url = g_strconcat("http://", address, NULL);
    int rc = bh_local_stop(mds, 1, error);
    return rc < 0 ? rc : bh_file_set_key(config, "etcd", url, error);
}

static int write_others(const struct bh_local *local, struct bh_error *error)
{
    struct bh_local_daemon first = bh_local_daemon(local, BH_LOCAL_MDS, 0);
    g_autofree char *model = bh_local_path(&first, "config");
    int rc = give_etcd(&first, error);
    for (unsigned i = 1; rc == 0 && i < local->plan.mds; i++) {
        struct bh_local_daemon mds = bh_local_daemon(local, BH_LOCAL_MDS, i);
        if (has_file(&mds, "config"))
            continue;
        g_autofree char *home = bh_local_path(&mds, NULL);
        g_autofree char *address = NULL;
        rc = bh_local_port_choose(local, &address, error);
        if (rc == 0)
            rc = bh_mds_write_files(model, address, home, error);
    }
    return rc;
}

/* Running servers and clients read the new list when they next miss their MDS. */
static int publish_list(struct bh_local *local, struct bh_error *error)
{
    g_autoptr(GString) list = g_string_new(NULL);
    for (unsigned i = 0; i < local->plan.mds; i++) {
        g_autofree char *address = address_of(local, i);
        if (address)
            g_string_append_printf(list, "%s%s", list->len ? ", " : "", address);
    }
    int rc = bh_file_set_key(local->config, "mds", list->str, error);
    for (unsigned i = 0; rc == 0 && i < local->plan.servers; i++) {
        struct bh_local_daemon server = bh_local_daemon(local, BH_LOCAL_SERVER, i);
        g_autofree char *config = bh_local_path(&server, "config");
        if (bh_file_exists(config))
            rc = bh_file_set_key(config, "mds", list->str, error);
    }
    local->plan.mds_listed = local->plan.mds;
    return rc < 0 ? rc : bh_local_plan_store(local->directory, &local->plan, error);
}

static int make_realm(const struct bh_local *local, struct bh_error *error)
{
    struct bh_local_daemon first = bh_local_daemon(local, BH_LOCAL_MDS, 0);
    g_autofree char *config = bh_local_path(&first, "config");
    g_autofree char *log = bh_local_path(&first, "log");
    g_autofree char *program = NULL;
    struct bh_launch launch;
    int rc = bh_local_stop(&first, 1, error); /* that of a run that was cut off */
    if (rc < 0)
        return rc;
    rc = bh_launch_find(first.program, &program, error);
    if (rc == 0)
        rc = bh_launch_start((const char *[]){program, "--init", "--config", config, NULL}, log,
                             &launch, error);
    if (rc == 0)
        rc = bh_launch_finish(&launch, error);
    if (rc == 0)
        bh_launch_reap(launch.pid);
    return rc;
}

static int start_several(struct bh_local *local, struct bh_error *error)
{
    struct bh_local_daemon etcd = bh_local_daemon(local, BH_LOCAL_ETCD, 0);
    bool etcd_lost = any_has_file(local, "data/member") && !has_file(&etcd, "data/member");
    int rc = bh_local_etcd_configure(&etcd, error);
    if (rc == 0)
        rc = bh_local_start(&etcd, 1, error);
    if (rc == 0)
        rc = write_others(local, error);
    if (rc == 0 && local->plan.mds_listed < local->plan.mds)
        rc = publish_list(local, error);
    if (rc == 0 && !local->plan.complete && !any_has_file(local, "data/member"))
        rc = make_realm(local, error);
    if (rc == 0)
        rc = bh_local_start_all(local, BH_LOCAL_MDS, error);
    /* Only the admin knows whether there were more MDS than this directory has. */
    if (rc == 0 && etcd_lost)
        return bh_fail(error, -ENODATA,
                       "etcd has lost its data: run 'bulkhead --config %s mds rebuild-etcd "
                       "--members %" PRIu64 "', then this again",
                       local->config, local->plan.mds);
    return rc;
}

int bh_local_mds_start(struct bh_local *local, struct bh_error *error)
{
    struct bh_local_daemon first = bh_local_daemon(local, BH_LOCAL_MDS, 0);
    g_autofree char *address = bh_local_port_recorded(&first);
    int rc = check_survival(local, error);
    if (rc == 0 && !address)
        rc = bh_local_port_choose(local, &address, error);
    if (rc == 0)
        rc = bh_realm_write_files(local->directory, address, error);
    if (rc < 0)
        return rc;
    return local->plan.mds > 1 ? start_several(local, error) : bh_local_start(&first, 1, error);
}

static int check_sync(const struct bh_local *local, const json_t *survey, struct bh_error *error)
{
    if (*bh_text_of(survey, "etcd_fault"))
        return bh_fail(error, -EAGAIN, "%s", bh_text_of(survey, "etcd_fault"));
    for (unsigned i = 0; i < local->plan.mds; i++) {
        g_autofree char *address = address_of(local, i);
        if (!address || !bh_flag_of(bh_mds_find(survey, address), "up"))
            return bh_fail(error, -EAGAIN,
                           "mds-%u has not joined the others: see why in %s/mds-%u/log", i,
                           local->directory, i);
    }
    if (bh_number_of(survey, "short_families"))
        return bh_fail(error, -EAGAIN,
                       "the MDS are not yet in sync: see 'bulkhead mds list', and their logs");
    return 0;
}

int bh_local_mds_await_sync(const struct bh_local *local, struct bh_admin *admin,
                            struct bh_error *error)
{
    uint64_t deadline_ms = bh_now_ms() + SYNC_TIMEOUT_MS;
    while (local->plan.mds > 1) {
        g_autoptr(json_t) survey = NULL;
        int rc = bh_mds_survey(admin, &survey, error);
        if (rc == 0)
            rc = check_sync(local, survey, error);
        if (rc != -EAGAIN || bh_now_ms() >= deadline_ms)
            return rc;
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return 0;
}
