#include "mds/service.h"

#include "common/address.h"
#include "common/daemon.h"
#include "mds/api/api.h"
#include "mds/audit/sender.h"
#include "mds/dispatch.h"
#include "mds/janitor/janitor.h"
#include "mds/metrics/metrics.h"
#include "mds/network/agent.h"
#include "mds/turns/station.h"
#include "mds/upkeep/restore.h"

#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CONNECTIONS 16384
#define MAX_HANDSHAKES 1024
#define HANDSHAKE_TIMEOUT_MS 10000

struct bh_service {
    int lock_fd;
    char *realm_directory;
    char *families_directory;
    struct bh_credential credential;
    struct bh_authority *authority;
    struct bh_realm_link link;
    struct bh_dispatch parts;
    struct bh_gate *gate;
    struct bh_listener *listener;
    struct bh_api *api;
    struct bh_janitor *janitor;
    struct bh_station *station;
    struct bh_mds_metrics *metrics;
    char *own_address;
};

static int load_identity(struct bh_service *service, const struct bh_service_options *options,
                         struct bh_error *error)
{
    const char *path = options->credential_path;
    g_autofree char *trusted = NULL;
    int status = bh_credential_load(path, &service->credential, error);
    if (status == 0)
        status = bh_credential_authority(path, &trusted, error);
    if (status == 0)
        status = bh_authority_load(options->authority_path, &service->authority, error);
    if (status != 0)
        return status;
    if (service->credential.identity.role != BH_ROLE_MDS)
        return bh_fail(error, -EINVAL, "%s has the role %s: set `credential` to the MDS's own",
                       path, bh_role_name(service->credential.identity.role));
    g_autofree char *own = bh_authority_certificate(service->authority);
    if (strcmp(own, trusted) != 0)
        return bh_fail(error, -EINVAL, "%s was not issued by %s: use two files of the same realm",
                       path, options->authority_path);
    return 0;
}

static int sync_directory(const char *base, const char *relative)
{
    g_autofree char *path = g_build_filename(base, relative, NULL);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int status = fsync(fd);
    close(fd);
    return status;
}

static int open_directory(struct bh_service *service, const struct bh_service_options *options,
                          struct bh_error *error)
{
    const char *directory = options->data_directory;
    int status = load_identity(service, options, error);
    if (status < 0)
        return status;
    service->lock_fd = bh_daemon_lock(directory, error);
    if (service->lock_fd < 0)
        return service->lock_fd;
    service->realm_directory = g_build_filename(directory, "realm", NULL);
    service->families_directory = g_build_filename(directory, "families", NULL);
    if (access(service->families_directory, F_OK) < 0 &&
        (g_mkdir_with_parents(service->families_directory, 0700) < 0 ||
         sync_directory(directory, ".") < 0 || sync_directory(directory, "..") < 0))
        return bh_fail(error, -EIO, "cannot make %s: %m; check its parents' owners and free space",
                       service->families_directory);
    return 0;
}

static int open_realm(struct bh_service *service, struct bh_error *error)
{
    /* A new realm would hand out the old families' ids, and make its own in their place. */
    g_autoptr(GDir) families = g_dir_open(service->families_directory, 0, NULL);
    bool may_create = families && !g_dir_read_name(families);
    return bh_realm_open(service->realm_directory, may_create, service->authority,
                         &service->parts.realm, error);
}

static int start_alone(struct bh_service *service, const struct bh_families_options *families,
                       const char *directory, struct bh_error *error)
{
    struct bh_dispatch *parts = &service->parts;
    if (bh_cluster_owns(directory))
        return bh_fail(error, -EINVAL,
                       "%s is one of several copies, and may be out of date: set `etcd` again",
                       directory);
    int status = open_realm(service, error);
    if (status < 0)
        return status;
    service->link = bh_realm_link(parts->realm);
    status = bh_families_start(families, &service->link, &parts->families, error);
    if (status == 0)
        status = bh_realm_load_families(parts->realm, parts->families, error);
    if (status == 0)
        parts->realm_thread = bh_realm_thread_start(parts->realm);
    bh_janitor_set_on_duty(service->janitor, status == 0);
    return status;
}

static void host_realm(void *context, struct bh_realm *realm, struct bh_realm_thread *thread)
{
    struct bh_service *service = context;
    bh_dispatch_host_realm(&service->parts, realm, thread);
    bh_janitor_set_on_duty(service->janitor, realm != NULL);
}

static int start_member(struct bh_service *service, const struct bh_service_options *options,
                        const struct bh_families_options *families, struct bh_error *error)
{
    struct bh_dispatch *parts = &service->parts;
    struct bh_cluster_options member = {.data_directory = options->data_directory,
                                        .address = options->advertise,
                                        .credential_path = options->credential_path,
                                        .authority = service->authority,
                                        .etcd = options->etcd,
                                        .threads = options->threads,
                                        .failover_ms = options->failover_ms,
                                        .host_realm = host_realm,
                                        .context = service};
    int status = bh_cluster_new(&member, &parts->cluster, error);
    if (status < 0)
        return status;
    service->link = bh_cluster_link(parts->cluster);
    struct bh_families_cluster cluster = bh_cluster_families(parts->cluster);
    status =
        bh_families_start_replicated(families, &service->link, &cluster, &parts->families, error);
    return status < 0 ? status : bh_cluster_start(parts->cluster, parts->families, error);
}

static int start_parts(struct bh_service *service, const struct bh_service_options *options,
                       struct bh_error *error)
{
    int status = open_directory(service, options, error);
    if (status < 0)
        return status;
    struct bh_families_options families = {
        .directory = service->families_directory,
        .threads = options->threads,
        .lease_ms = options->lease_ms,
        .client_timeout_ms = options->client_timeout_ms,
        .station = service->station,
    };
    return options->etcd.endpoints
               ? start_member(service, options, &families, error)
               : start_alone(service, &families, options->data_directory, error);
}

static struct bh_service *new_service(void)
{
    struct bh_service *service = g_new0(struct bh_service, 1);
    service->lock_fd = -1;
    service->station = bh_station_new();
    g_mutex_init(&service->parts.lock);
    return service;
}

int bh_service_init(const struct bh_service_options *options, struct bh_error *error)
{
    struct bh_service *service = new_service();
    int status = open_directory(service, options, error);
    /* Records that are there are kept, and finished if their making was cut off. */
    if (status == 0 && bh_cluster_owns(options->data_directory))
        status = bh_fail(error, -EEXIST, "%s is already in use: start the MDS without --init",
                         options->data_directory);
    if (status == 0)
        status = open_realm(service, error);
    bh_service_stop(service);
    return status;
}

int bh_service_restore(const struct bh_service_options *options, const char *backup,
                       const char *volume, struct bh_error *error)
{
    struct bh_service *service = new_service();
    const char *directory = options->data_directory;
    int status = open_directory(service, options, error);
    if (status == 0)
        status =
            volume ? bh_restore_volume(backup, volume, directory, bh_cluster_owns(directory), error)
                   : bh_restore_realm(backup, directory, error);
    bh_service_stop(service);
    return status;
}

static void adopt_https(void *service, int fd)
{
    bh_api_adopt(((struct bh_service *)service)->api, fd);
}

/* To connect to a wildcard address is to connect to this host. */
static char *find_own_address(int listen_fd)
{
    struct sockaddr_storage address = {0};
    getsockname(listen_fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return bh_address_format(&address);
}

static int join_networks(struct bh_service *service, int listen_fd,
                         const struct bh_service_options *options, struct bh_error *error)
{
    service->gate = bh_gate_new(listen_fd);
    if (!service->gate)
        return bh_fail(error, -EIO, "cannot start listening: %m; raise the limit on open files");
    struct bh_network_agent_options agent = {
        .own_address = service->own_address,
        .advertised = options->advertise ? options->advertise : service->own_address,
        .credential_path = options->credential_path,
        .parent = options->network_parent,
        .alone = !service->parts.cluster,
        .gate = service->gate};
    return bh_network_agent_start(&agent, &service->parts.networks, error);
}

static int serve_metrics(struct bh_service *service, const struct bh_service_options *options,
                         struct bh_error *error)
{
    struct bh_mds_metrics_options metrics = {.listen = options->metrics_listen,
                                             .own_address = service->own_address,
                                             .credential_path = options->credential_path,
                                             .data_directory = options->data_directory,
                                             .parts = &service->parts,
                                             .traffic = bh_station_traffic(service->station)};
    return bh_mds_metrics_start(&metrics, &service->metrics, error);
}

static void on_request(void *context, struct bh_peer *peer, struct bh_session *session,
                       Bh__Request *request)
{
    struct bh_service *service = context;
    bool gives_work = bh_janitor_cares(request);
    bh_dispatch_handler(&service->parts).request(&service->parts, peer, session, request);
    if (gives_work)
        bh_janitor_nudge(service->janitor);
}

static void on_closed(void *context, struct bh_peer *peer, const struct bh_session *session)
{
    struct bh_service *service = context;
    bh_dispatch_handler(&service->parts).closed(&service->parts, peer, session);
}

int bh_service_start(int listen_fd, const struct bh_service_options *options,
                     struct bh_service **service, struct bh_error *error)
{
    struct bh_service *made = new_service();
    struct bh_listener_handler handler = {made, on_request, on_closed};
    struct bh_listener_options limits = {
        .credential = &made->credential,
        .max_connections = MAX_CONNECTIONS,
        .max_handshakes = MAX_HANDSHAKES,
        .handshake_timeout_ms = HANDSHAKE_TIMEOUT_MS,
        .stranger = adopt_https,
        .stranger_context = made,
    };
    made->own_address = find_own_address(listen_fd);
    struct bh_api_options api = {.address = made->own_address,
                                 .advertised = options->advertise,
                                 .credential_path = options->credential_path,
                                 .names = options->api_names};
    made->janitor = bh_janitor_new(&(struct bh_janitor_options){
        .address = made->own_address,
        .credential_path = options->credential_path,
        .lease_ms = options->lease_ms,
        .patience_ms = options->client_timeout_ms,
    });
    bh_audit_start(made->own_address, options->credential_path);
    int status = start_parts(made, options, error);
    api.authority = made->authority;
    if (status == 0)
        status = bh_api_start(&api, &made->api, error);
    if (status == 0)
        status = join_networks(made, listen_fd, options, error);
    if (status == 0)
        status = serve_metrics(made, options, error);
    limits.gate = made->gate;
    if (status == 0)
        status = bh_listener_start(listen_fd, &limits, &handler, &made->listener, error);
    else
        close(listen_fd);
    if (status == 0)
        bh_station_start(made->station, made->own_address, options->credential_path);
    if (status == 0 && bh_janitor_start(made->janitor) < 0)
        status = bh_fail(error, -EAGAIN, "cannot start a thread: raise 'ulimit -u' or pids.max");
    if (status < 0)
        bh_service_stop(made);
    else
        *service = made;
    return status;
}

void bh_service_stop(struct bh_service *service)
{
    bh_mds_metrics_stop(service->metrics);
    bh_api_stop(service->api);
    bh_janitor_stop(service->janitor);
    bh_station_shut(service->station);
    if (service->parts.families)
        bh_families_settle(service->parts.families);
    bh_station_stop(service->station);
    if (service->own_address)
        bh_audit_stop();
    bh_network_agent_stop(service->parts.networks);
    bh_listener_stop(service->listener);
    bh_network_agent_free(service->parts.networks);
    bh_gate_free(service->gate);
    bh_api_free(service->api);
    if (service->parts.cluster)
        bh_cluster_stop(service->parts.cluster);
    if (service->parts.realm_thread)
        bh_realm_thread_stop(service->parts.realm_thread);
    if (service->parts.families)
        bh_families_stop(service->parts.families);
    if (service->parts.cluster)
        bh_cluster_free(service->parts.cluster);
    bh_realm_close(service->parts.realm);
    bh_janitor_free(service->janitor);
    bh_station_free(service->station);
    g_mutex_clear(&service->parts.lock);
    bh_authority_free(service->authority);
    bh_credential_clear(&service->credential);
    if (service->lock_fd >= 0)
        close(service->lock_fd);
    g_free(service->own_address);
    g_free(service->realm_directory);
    g_free(service->families_directory);
    g_free(service);
}
