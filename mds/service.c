#include "mds/service.h"

#include "common/daemon.h"
#include "mds/dispatch.h"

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
    struct bh_listener *listener;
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

static int open_realm(struct bh_service *service, const char *directory, struct bh_error *error)
{
    service->lock_fd = bh_daemon_lock(directory, error);
    if (service->lock_fd < 0)
        return service->lock_fd;
    service->realm_directory = g_build_filename(directory, "realm", NULL);
    service->families_directory = g_build_filename(directory, "families", NULL);
    g_autoptr(GDir) families = g_dir_open(service->families_directory, 0, NULL);
    if (!families && (g_mkdir_with_parents(service->families_directory, 0700) < 0 ||
                      sync_directory(directory, ".") < 0 || sync_directory(directory, "..") < 0))
        return bh_fail(error, -EIO, "cannot make %s: %m; check its parents' owners and free space",
                       service->families_directory);
    /* A new realm would hand out the old families' ids, and make its own in their place. */
    bool may_create = !families || !g_dir_read_name(families);
    return bh_realm_open(service->realm_directory, may_create, service->authority,
                         &service->parts.realm, error);
}

static int start_parts(struct bh_service *service, const struct bh_service_options *options,
                       struct bh_error *error)
{
    struct bh_dispatch *parts = &service->parts;
    int status = load_identity(service, options, error);
    if (status == 0)
        status = open_realm(service, options->data_directory, error);
    if (status < 0)
        return status;
    service->link = bh_realm_link(parts->realm);
    struct bh_families_options families = {
        .directory = service->families_directory,
        .threads = options->threads,
        .lease_ms = options->lease_ms,
        .client_timeout_ms = options->client_timeout_ms,
    };
    status = bh_families_start(&families, &service->link, &parts->families, error);
    if (status == 0)
        status = bh_realm_load_families(parts->realm, parts->families, error);
    if (status == 0)
        parts->realm_thread = bh_realm_thread_start(parts->realm);
    return status;
}

int bh_service_start(int listen_fd, const struct bh_service_options *options,
                     struct bh_service **service, struct bh_error *error)
{
    struct bh_service *made = g_new0(struct bh_service, 1);
    made->lock_fd = -1;
    struct bh_listener_handler handler = bh_dispatch_handler(&made->parts);
    struct bh_listener_options limits = {
        .credential = &made->credential,
        .max_connections = MAX_CONNECTIONS,
        .max_handshakes = MAX_HANDSHAKES,
        .handshake_timeout_ms = HANDSHAKE_TIMEOUT_MS,
    };
    int status = start_parts(made, options, error);
    if (status == 0)
        status = bh_listener_start(listen_fd, &limits, &handler, &made->listener, error);
    else
        close(listen_fd);
    if (status < 0)
        bh_service_stop(made);
    else
        *service = made;
    return status;
}

void bh_service_stop(struct bh_service *service)
{
    bh_listener_stop(service->listener);
    if (service->parts.realm_thread)
        bh_realm_thread_stop(service->parts.realm_thread);
    if (service->parts.families)
        bh_families_stop(service->parts.families);
    bh_realm_close(service->parts.realm);
    bh_authority_free(service->authority);
    bh_credential_clear(&service->credential);
    if (service->lock_fd >= 0)
        close(service->lock_fd);
    g_free(service->realm_directory);
    g_free(service->families_directory);
    g_free(service);
}
