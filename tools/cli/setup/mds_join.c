/*
 * One more MDS. It needs the realm's signing key, which the API never gives out, and the realm does
 * not serve until a second MDS is there. So the invitation comes from another MDS's own files.
 */
#include "common/address.h"
#include "common/config.h"
#include "common/credential.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/report.h"
#include "tools/cli/setup/commands.h"
#include "tools/cli/setup/etcd_files.h"
#include "tools/cli/setup/hosts.h"
#include "tools/cli/setup/invitation.h"
#include "tools/cli/setup/mds_files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *member;
    const char *path;
} secrets[] = {{"authority", BH_MDS_AUTHORITY}, {"etcd_authority", BH_ETCD_AUTHORITY}};

static int find_etcd_hosts(char ***hosts, struct bh_error *error)
{
    if (access(BH_MDS_CONFIG, R_OK) < 0)
        return bh_fail(error, -ENOENT,
                       "cannot read " BH_MDS_CONFIG ": %m; run this as root on an MDS");
    g_autofree char *urls = bh_config_peek(BH_MDS_CONFIG, "etcd");
    if (!urls)
        return bh_fail(error, -EINVAL,
                       "this MDS runs alone: first run 'bulkhead realm init --mds' with this host "
                       "and two more");
    *hosts = bh_etcd_files_hosts(urls);
    if (!*hosts)
        return bh_fail(error, -EINVAL,
                       "this MDS uses an etcd that 'realm init' did not set up: use 'bulkhead mds "
                       "add " BH_MDS_CONFIG "'");
    return 0;
}

/* A host without a port has the one that `realm init` was given for it. */
static int choose_address(const char *given, char **address, struct bh_error *error)
{
    int rc = bh_host_address(given, address, error);
    if (rc != 0)
        return rc;
    g_autofree char *list = bh_config_peek(BH_ETC "/config", "mds");
    g_auto(GStrv) known = list && !g_str_equal(given, *address) ? bh_address_split(list) : NULL;
    for (size_t i = 0; known && known[i]; i++) {
        if (bh_host_same(known[i], *address)) {
            g_free(*address);
            *address = g_strdup(known[i]);
        }
    }
    if (bh_mds_files_check_address(*address, NULL) == 0)
        return bh_fail(error, -EINVAL, "%s is this MDS: name another host", *address);
    return 0;
}

int bh_run_mds_invite(const struct bh_call *call, struct bh_error *error)
{
    g_autofree char *address = NULL;
    g_auto(GStrv) hosts = NULL;
    g_autoptr(json_t) invitation = NULL;
    int rc = choose_address(bh_call_argument(call, 0), &address, error);
    if (rc == 0)
        rc = find_etcd_hosts(&hosts, error);
    if (rc == 0)
        rc = bh_invitation_begin(call, BH_INVITATION_MDS, &invitation, error);
    for (size_t i = 0; rc == 0 && i < G_N_ELEMENTS(secrets); i++) {
        g_autofree char *text = NULL;
        rc = bh_place_read(secrets[i].path, &text, error);
        bh_put_text(invitation, secrets[i].member, text);
    }
    if (rc != 0)
        return rc;
    g_autofree char *list = g_strjoinv(", ", hosts);
    bh_put_text(invitation, "address", address);
    bh_put_text(invitation, "etcd_hosts", list);
    for (const char *const *key = bh_invitation_timings; *key; key++) {
        g_autofree char *value = bh_config_peek(BH_MDS_CONFIG, *key);
        bh_put_text(invitation, *key, value);
    }
    if (!bh_etcd_files_is_member(hosts, address))
        bh_report_warning("%s will run no etcd, since it is not one of %s", address, list);
    return bh_invitation_send(call, invitation, error);
}

static int check_secrets(const json_t *invitation, struct bh_error *error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++) {
        const char *text = bh_text_of(invitation, secrets[i].member);
        g_auto(bh_memory_file_t) file = {0};
        struct bh_authority *authority = NULL;
        int rc = bh_memory_file_open(&file, text, error);
        if (rc < 0)
            return rc;
        if (bh_authority_load(file.path, &authority, NULL) < 0)
            return bh_invitation_damaged(BH_INVITATION_MDS, error);
        bh_authority_free(authority);
        if (bh_place_check(secrets[i].path, text, NULL) < 0)
            return bh_fail(
                error, -EEXIST,
                "%s is another realm's, and is kept: check the host, or if that realm is "
                "unwanted, move " BH_ETC " and " BH_STATE " away",
                secrets[i].path);
    }
    return 0;
}

static int write_files(const struct bh_call *call, const struct bh_service_user *user,
                       const json_t *invitation, struct bh_error *error)
{
    const char *address = bh_text_of(invitation, "address");
    g_auto(GStrv) hosts = NULL;
    g_autofree char *listen = NULL;
    int rc = bh_host_addresses(bh_text_of(invitation, "etcd_hosts"), &hosts, error);
    if (rc == 0)
        rc = bh_mds_files_listen(call, address, &listen, error);
    if (rc == 0)
        rc = bh_mds_files_check_host(bh_etcd_files_is_member(hosts, address), error);
    if (rc == 0)
        rc = bh_mds_files_write(user, bh_text_of(invitation, "authority"), error);
    if (rc == 0)
        rc = bh_etcd_files_write(user, bh_text_of(invitation, "etcd_authority"), hosts, address,
                                 listen, error);
    if (rc == 0)
        rc = bh_mds_files_draft(address, listen, error);
    if (rc == 0)
        rc = bh_mds_files_use_etcd(BH_MDS_DRAFT, hosts, error);
    for (const char *const *key = bh_invitation_timings; rc == 0 && *key; key++) {
        if (json_object_get(invitation, *key))
            rc = bh_file_set_key(BH_MDS_DRAFT, *key, bh_text_of(invitation, *key), error);
    }
    return rc < 0 ? rc : bh_place_commit(BH_MDS_DRAFT, BH_MDS_CONFIG, error);
}

int bh_run_mds_join(const struct bh_call *call, struct bh_error *error)
{
    struct bh_service_user user;
    g_autoptr(json_t) invitation = NULL;
    int rc = bh_invitation_receive(BH_INVITATION_MDS, &invitation, error);
    if (rc == 0)
        rc = bh_place_find_user(&user, error);
    if (rc == 0)
        rc = check_secrets(invitation, error);
    if (rc != 0)
        return rc;
    const char *address = bh_text_of(invitation, "address");
    bool joined = bh_file_exists(BH_MDS_CONFIG);
    if (joined && !bh_file_exists(BH_MDS_AUTHORITY))
        return bh_fail(error, -EEXIST,
                       BH_MDS_CONFIG " was written in another way, and is kept: move it away");
    rc = joined ? bh_mds_files_check_address(address, error)
                : write_files(call, &user, invitation, error);
    if (rc == 0)
        printf(
            "%s the MDS %s. Start it:\n" BH_MDS_START
            "If the configs of the nodes and clients lack that address, add it to their 'mds'.\n",
            joined ? "Nothing to do: this host is already" : "This host is now", address);
    return rc;
}
