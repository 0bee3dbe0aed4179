#include "tools/cli/setup/etcd_files.h"

#include "common/credential.h"
#include "tools/cli/files.h"
#include "tools/cli/setup/hosts.h"

#include <string.h>
#include <unistd.h>

/* Not etcd's usual ports, which Debian's own service or Kubernetes may have. */
#define CLIENT_PORT "7402"
#define PEER_PORT "7403"
#define SCHEME "https://"

char *bh_etcd_files_urls(char *const *addresses)
{
    GString *urls = g_string_new(NULL);
    for (size_t i = 0; i < BH_ETCD_MEMBERS && addresses[i]; i++) {
        g_autofree char *host = bh_host_of(addresses[i]);
        g_string_append_printf(urls, "%s" SCHEME "%s:" CLIENT_PORT, i ? ", " : "", host);
    }
    return g_string_free(urls, FALSE);
}

char **bh_etcd_files_hosts(const char *urls)
{
    g_autoptr(GString) list = g_string_new(urls);
    g_string_replace(list, SCHEME, "", 0);
    g_auto(GStrv) hosts = NULL;
    if (bh_host_addresses(list->str, &hosts, NULL) != 0)
        return NULL;
    g_autofree char *again = bh_etcd_files_urls(hosts);
    return g_str_equal(again, urls) ? g_steal_pointer(&hosts) : NULL;
}

/* As the list spells it, or NULL. */
static const char *find_member(char *const *addresses, const char *own)
{
    for (size_t i = 0; i < BH_ETCD_MEMBERS && addresses[i]; i++) {
        if (bh_host_same(addresses[i], own))
            return addresses[i];
    }
    return NULL;
}

bool bh_etcd_files_is_member(char *const *addresses, const char *own)
{
    return find_member(addresses, own) != NULL;
}

static char *compose_environment(char *const *addresses, const char *own, const char *listen)
{
    g_autofree char *host = bh_host_of(own);
    g_autofree char *name = bh_host_bare(own);
    g_autofree char *bound = bh_host_of(listen);
    GString *text = g_string_new("# For bulkhead-etcd.service.\n");
    g_string_append_printf(text,
                           "ETCD_NAME=%s\n"
                           "ETCD_LISTEN_CLIENT_URLS=" SCHEME "%s:" CLIENT_PORT "\n"
                           "ETCD_ADVERTISE_CLIENT_URLS=" SCHEME "%s:" CLIENT_PORT "\n"
                           "ETCD_LISTEN_PEER_URLS=" SCHEME "%s:" PEER_PORT "\n"
                           "ETCD_INITIAL_ADVERTISE_PEER_URLS=" SCHEME "%s:" PEER_PORT "\n"
                           "ETCD_INITIAL_CLUSTER=",
                           name, bound, host, bound, host);
    for (size_t i = 0; i < BH_ETCD_MEMBERS && addresses[i]; i++) {
        g_autofree char *peer = bh_host_of(addresses[i]);
        g_autofree char *peer_name = bh_host_bare(addresses[i]);
        g_string_append_printf(text, "%s%s=" SCHEME "%s:" PEER_PORT, i ? "," : "", peer_name, peer);
    }
    g_string_append(text, "\n"
                          "ETCD_INITIAL_CLUSTER_TOKEN=bulkhead\n"
                          "ETCD_DATA_DIR=" BH_STATE_ETCD "\n"
                          "ETCD_CERT_FILE=" BH_ETCD_CERTIFICATE "\n"
                          "ETCD_KEY_FILE=" BH_ETCD_KEY "\n"
                          "ETCD_TRUSTED_CA_FILE=" BH_ETCD_TRUSTED "\n"
                          "ETCD_CLIENT_CERT_AUTH=true\n"
                          "ETCD_PEER_CERT_FILE=" BH_ETCD_CERTIFICATE "\n"
                          "ETCD_PEER_KEY_FILE=" BH_ETCD_KEY "\n"
                          "ETCD_PEER_TRUSTED_CA_FILE=" BH_ETCD_TRUSTED "\n"
                          "ETCD_PEER_CLIENT_CERT_AUTH=true\n"
                          "# A peer with several interfaces may call from any of its addresses.\n"
                          "ETCD_EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION=true\n"
                          "ETCD_AUTO_COMPACTION_RETENTION=1h\n"
                          "# So that a member that restarts does not depose the leader.\n"
                          "ETCD_PRE_VOTE=true\n"
                          "ETCD_LOGGER=zap\n");
    return g_string_free(text, FALSE);
}

/* The certificate comes last, so a key without one was never used. */
static int write_certificate(const struct bh_authority *authority, const char *own,
                             struct bh_error *error)
{
    g_autofree char *trusted = bh_authority_certificate(authority);
    int rc = bh_place_keep(BH_ETCD_TRUSTED, trusted, 0644, error);
    if (rc < 0 || bh_file_exists(BH_ETCD_CERTIFICATE))
        return rc;
    g_autofree char *host = bh_host_bare(own);
    g_autofree char *key = NULL;
    g_autofree char *certificate = NULL;
    bh_authority_issue_etcd(authority, (const char *[]){host, NULL}, &key, &certificate);
    unlink(BH_ETCD_KEY);
    rc = bh_place_keep(BH_ETCD_KEY, key, 0600, error);
    return rc < 0 ? rc : bh_place_keep(BH_ETCD_CERTIFICATE, certificate, 0644, error);
}

int bh_etcd_files_write(const struct bh_service_user *user, const char *authority,
                        char *const *addresses, const char *own, const char *listen,
                        struct bh_error *error)
{
    int rc = bh_place_settings(user, BH_ETC_ETCD, error);
    if (rc == 0 && authority)
        rc = bh_place_keep(BH_ETCD_AUTHORITY, authority, 0600, error);
    else if (rc == 0 && !bh_file_exists(BH_ETCD_AUTHORITY))
        rc = bh_authority_create(BH_ETCD_AUTHORITY, error);
    struct bh_authority *loaded = NULL;
    if (rc == 0)
        rc = bh_authority_load(BH_ETCD_AUTHORITY, &loaded, error);
    if (rc == 0)
        rc = write_certificate(loaded, own, error);
    bh_authority_free(loaded);
    if (rc == 0)
        rc = bh_place_share(user, BH_ETCD_KEY, error);

    const char *member = find_member(addresses, own);
    if (rc < 0 || !member)
        return rc;
    g_autofree char *environment = compose_environment(addresses, member, listen);
    rc = bh_place_data(user, BH_STATE_ETCD, error);
    return rc < 0 ? rc : bh_place_keep(BH_ETCD_ENVIRONMENT, environment, 0644, error);
}
