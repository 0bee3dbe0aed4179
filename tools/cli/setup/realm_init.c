/* `realm init`. The MDS's config is written last, so a run that was cut off can be repeated. */
#include "common/address.h"
#include "common/config.h"
#include "common/credential.h"
#include "tools/cli/files.h"
#include "tools/cli/launch.h"
#include "tools/cli/realm.h"
#include "tools/cli/setup/commands.h"
#include "tools/cli/setup/etcd_files.h"
#include "tools/cli/setup/hosts.h"
#include "tools/cli/setup/mds_files.h"

#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADMIN_CONFIG BH_ETC "/config"
#define ADMIN_CREDENTIAL BH_ETC "/credential"
#define ADMIN_CERTIFICATE BH_ETC "/" BH_REALM_CERTIFICATE
#define ADMIN_STEP                                                                                 \
    "Then set up the host that you administer from, where volumes' keys are made:\n"               \
    "  bulkhead client invite --admin | ssh HOST bulkhead client join\n"

static int choose_addresses(const struct bh_call *call, char ***addresses, struct bh_error *error)
{
    const char *list = call->option[BH_OPTION_MDS];
    const char *listen = call->option[BH_OPTION_LISTEN];
    g_autofree char *own = listen ? bh_host_reachable(listen) : g_strdup(g_get_host_name());
    int rc = bh_host_addresses(list ?: own, addresses, error);
    if (rc == 0 && g_strv_length(*addresses) == 2)
        return bh_fail(error, -EINVAL,
                       "two MDS would stop when either does: name one host, or three or more");
    return rc;
}

static int check_unclaimed(struct bh_error *error)
{
    static const char *const paths[] = {ADMIN_CONFIG, ADMIN_CREDENTIAL, ADMIN_CERTIFICATE};
    for (size_t i = 0; !bh_file_exists(BH_MDS_AUTHORITY) && i < G_N_ELEMENTS(paths); i++) {
        if (bh_file_exists(paths[i]))
            return bh_fail(error, -EEXIST,
                           "%s belongs to a realm, and is kept: to be one of its MDS use 'bulkhead "
                           "mds join', or for a new realm move it away",
                           paths[i]);
    }
    return 0;
}

/* An admin who has taken the credential away, and left the config, gets no new one. */
static int write_admin(const char *list, struct bh_error *error)
{
    if (bh_file_exists(ADMIN_CONFIG))
        return 0;
    struct bh_authority *authority = NULL;
    int rc = bh_authority_load(BH_MDS_AUTHORITY, &authority, error);
    if (rc != 0)
        return rc;
    g_autofree char *certificate = bh_authority_certificate(authority);
    rc = bh_place_keep(ADMIN_CERTIFICATE, certificate, 0644, error);
    if (rc == 0 && !bh_file_exists(ADMIN_CREDENTIAL))
        rc = bh_authority_write_credential(authority, BH_ROLE_ADMIN, "admin", ADMIN_CREDENTIAL,
                                           error);
    bh_authority_free(authority);
    g_autofree char *text =
        g_strdup_printf("# For bulkhead. Paths start at this file. There is no key_directory,\n"
                        "# since volumes' keys do not belong on an MDS.\n"
                        "mds = %s\n"
                        "credential = credential\n",
                        list);
    return rc < 0 ? rc : bh_file_replace(ADMIN_CONFIG, text, error);
}

static void become(void *context)
{
    const struct bh_service_user *user = context;
    if (setgroups(0, NULL) < 0 || setgid(user->gid) < 0 || setuid(user->uid) < 0)
        _exit(EXIT_FAILURE);
}

/* One of several MDS never makes a realm by itself: an empty disk may be one that was lost. */
static int make_records(struct bh_service_user *user, const char *program, struct bh_error *error)
{
    if (bh_file_exists(BH_STATE_MDS "/member"))
        return 0;
    const char *draft = BH_MDS_DRAFT;
    const char *argv[] = {program, "--init", "--config", draft, NULL};
    g_autofree char *log = NULL;
    g_autoptr(GError) problem = NULL;
    int status;
    if (g_spawn_sync("/", (char **)argv, NULL, G_SPAWN_DEFAULT, become, user, NULL, &log, &status,
                     &problem) &&
        g_spawn_check_wait_status(status, &problem))
        return 0;
    return bh_fail(error, -EIO,
                   "bulkhead-mds failed as the user " BH_SERVICE_USER
                   ": %.350s; mend that, and run this again",
                   log && *log ? g_strchomp(log) : problem->message);
}

static void print_steps(char *const *addresses, const char *start)
{
    for (size_t i = 1; addresses[i]; i++) {
        g_autofree char *host = bh_host_bare(addresses[i]);
        printf("%s  bulkhead mds invite %s | ssh %s bulkhead mds join\n",
               i == 1 ? "Set up the other MDS:\n" : "", addresses[i], host);
    }
    printf("%s" ADMIN_STEP, start);
}

static int found(const struct bh_call *call, struct bh_service_user *user, char **addresses,
                 struct bh_error *error)
{
    bool several = addresses[1] != NULL;
    g_autofree char *list = g_strjoinv(", ", addresses);
    g_autofree char *listen = NULL;
    g_autofree char *program = NULL;
    int rc = bh_mds_files_listen(call, addresses[0], &listen, error);
    if (rc == 0)
        rc = bh_launch_find("bulkhead-mds", &program, error);
    if (rc == 0)
        rc = bh_mds_files_check_host(several, error);
    if (rc == 0)
        rc = check_unclaimed(error);
    if (rc == 0)
        rc = bh_mds_files_write(user, NULL, error);
    if (rc == 0)
        rc = bh_mds_files_draft(addresses[0], listen, error);
    if (rc == 0)
        rc = make_records(user, program, error);
    if (rc == 0 && several)
        rc = bh_etcd_files_write(user, NULL, addresses, addresses[0], listen, error);
    if (rc == 0 && several)
        rc = bh_mds_files_use_etcd(BH_MDS_DRAFT, addresses, error);
    if (rc == 0)
        rc = write_admin(list, error);
    if (rc == 0)
        rc = bh_place_commit(BH_MDS_DRAFT, BH_MDS_CONFIG, error);
    if (rc < 0)
        return rc;
    printf("Made a realm, with this host as the MDS %s.\n"
           "Back up " BH_ETC ", and guard it: mds/authority there signs every credential.\n",
           addresses[0]);
    print_steps(addresses, several ? "Start each MDS, this one too:\n" BH_MDS_START
                                   : "Start the MDS:\n" BH_MDS_START);
    return 0;
}

/* A lone MDS becomes the first of several. */
static int grow(const struct bh_call *call, const struct bh_service_user *user, char **addresses,
                struct bh_error *error)
{
    g_autofree char *list = g_strjoinv(", ", addresses);
    g_autofree char *known = bh_config_peek(ADMIN_CONFIG, "mds");
    g_autofree char *listen = NULL;
    int rc = bh_mds_files_listen(call, addresses[0], &listen, error);
    if (rc == 0)
        rc = bh_mds_files_check_host(true, error);
    if (rc == 0)
        rc = bh_etcd_files_write(user, NULL, addresses, addresses[0], listen, error);
    if (rc == 0 && known && g_str_equal(known, addresses[0]))
        rc = bh_file_set_key(ADMIN_CONFIG, "mds", list, error);
    if (rc == 0)
        rc = bh_mds_files_use_etcd(BH_MDS_CONFIG, addresses, error);
    if (rc < 0)
        return rc;
    printf("This MDS is now the first of several. In the config of every other host, write:\n"
           "  mds = %s\n",
           list);
    print_steps(addresses, "Start those, and then this one again:\n"
                           "  systemctl restart bulkhead-mds\n");
    return 0;
}

static int repeat(const struct bh_call *call, const struct bh_service_user *user, char **addresses,
                  struct bh_error *error)
{
    g_autofree char *list = g_strjoinv(", ", addresses);
    g_autofree char *etcd = bh_config_peek(BH_MDS_CONFIG, "etcd");
    g_autofree char *wanted = addresses[1] ? bh_etcd_files_urls(addresses) : NULL;
    int rc = bh_mds_files_check_address(addresses[0], error);
    /* Any of several can stand in for the first, whose host may be lost. */
    for (size_t i = 1; rc < 0 && etcd && addresses[i]; i++)
        rc = bh_mds_files_check_address(addresses[i], NULL);
    if (rc < 0)
        return rc;
    if (wanted && !etcd)
        return grow(call, user, addresses, error);
    if (g_strcmp0(etcd, wanted) != 0)
        return bh_fail(error, -EEXIST,
                       "this host's realm is kept, and has its etcd at %.300s: give --mds those "
                       "hosts first, or add an MDS with 'bulkhead mds invite'",
                       etcd);
    bool had_admin = bh_file_exists(ADMIN_CONFIG);
    rc = write_admin(list, error);
    if (rc < 0)
        return rc;
    puts(had_admin ? "Nothing to do: this host is an MDS of that realm already."
                   : "The realm is kept. Wrote " ADMIN_CONFIG " for its administrator.");
    fputs("Start each MDS that is not running:\n" BH_MDS_START ADMIN_STEP, stdout);
    return 0;
}

int bh_run_realm_init(const struct bh_call *call, struct bh_error *error)
{
    const char *directory = bh_call_argument(call, 0);
    const char *listen = call->option[BH_OPTION_LISTEN];
    if (listen && !bh_address_valid(listen))
        return bh_fail(error, -EINVAL, "'%s' is not an address: write HOST:PORT, as in mds1:7400",
                       listen);
    if (directory && call->option[BH_OPTION_MDS])
        return bh_fail(error, -EINVAL,
                       "'%s' does not go with --mds: put commas between the hosts, and give no DIR",
                       directory);
    if (directory && !listen)
        return bh_fail(error, -EINVAL,
                       "--listen is missing: write bulkhead realm init DIR --listen HOST:PORT");
    if (directory)
        return bh_realm_init_directory(directory, listen, error);

    struct bh_service_user user;
    g_auto(GStrv) addresses = NULL;
    int rc = choose_addresses(call, &addresses, error);
    if (rc == 0)
        rc = bh_place_find_user(&user, error);
    if (rc != 0)
        return rc;
    return bh_file_exists(BH_MDS_CONFIG) ? repeat(call, &user, addresses, error)
                                         : found(call, &user, addresses, error);
}
