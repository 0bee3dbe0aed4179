#include "client/core/renewal.h"

#include "common/clock.h"
#include "common/credential.h"
#include "common/log.h"
#include "common/route.h"
#include "common/workers.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#define REREAD_MS 3600000 /* the file may be replaced, and the clock set */
#define RETRY_MIN_MS 250
#define RETRY_MAX_MS 60000
#define CALL_TIMEOUT_MS 15000

struct bh_renewal {
    const struct bh_settings *settings;
    struct bh_workers *worker;
    _Atomic uint64_t due_ms; /* UINT64_MAX during an attempt */
    _Atomic bool stopping;

    /* The worker's. */
    struct bh_route route;
    uint64_t retry_ms;
    struct bh_error complaint; /* the last one logged */
};

struct term {
    struct bh_identity identity;
    int64_t life_ms;
    int64_t wait_ms; /* until it should be renewed */
};

static int read_term(const char *path, struct term *term, struct bh_error *error)
{
    struct bh_credential credential;
    int rc = bh_credential_load(path, &credential, error);
    if (rc < 0)
        return rc;
    int64_t issued_sec;
    int64_t expires_sec;
    bh_credential_life(&credential, &issued_sec, &expires_sec);
    term->identity = credential.identity;
    term->life_ms = MAX(expires_sec - issued_sec, 1) * 1000;
    term->wait_ms = credential.identity.role == BH_ROLE_MOUNT
                        ? issued_sec * 1000 + term->life_ms / 2 - g_get_real_time() / 1000
                        : REREAD_MS;
    bh_credential_clear(&credential);
    return 0;
}

/* Mounts that share the file wake at different times, and the later ones find the work done. */
static uint64_t pause_ms(const struct term *term)
{
    uint32_t spread_ms = (uint32_t)MIN(term->life_ms / 20, RETRY_MAX_MS);
    return (uint64_t)CLAMP(term->wait_ms, 0, REREAD_MS) + randombytes_uniform(spread_ms);
}

/* The file behind any links, for g_free. Asked first, so that the realm is not troubled in vain. */
static int find_file(const char *path, char **target, struct stat *status, struct bh_error *error)
{
    *target = realpath(path, NULL);
    if (!*target || stat(*target, status) < 0)
        return bh_fail(error, -EIO, "cannot find %s: %m; put it back", path);
    if (geteuid() != 0 && geteuid() != status->st_uid)
        return bh_fail(error, -EPERM, "%s is another user's: have that user mount with it", path);
    g_autofree char *directory = g_path_get_dirname(*target);
    if (eaccess(directory, W_OK) < 0)
        return bh_fail(error, -EACCES, "cannot write in %s: %m; allow it, or replace %s in time",
                       directory, path);
    return 0;
}

/* Whoever could read the old file must be able to read the new one. */
static int replace_file(const char *path, const struct stat *old, const struct bh_key_pair *pair,
                        const char *certificate, struct bh_error *error)
{
    g_autofree char *authority = NULL;
    int rc = bh_credential_authority(path, &authority, error)
                 ?: bh_credential_write(path, pair, certificate, authority, error);
    if (rc == 0 && (lchown(path, old->st_uid, old->st_gid) < 0 ||
                    fchmodat(AT_FDCWD, path, old->st_mode & 0666, AT_SYMLINK_NOFOLLOW) < 0))
        bh_log_warning("cannot give %s its old owner and mode: %m; set them by hand", path);
    return rc;
}

static int renew(struct bh_renewal *renewal, const struct bh_identity *identity,
                 struct bh_error *error)
{
    g_autofree char *path = NULL;
    struct stat old = {0};
    int rc = find_file(renewal->settings->credential, &path, &old, error);
    if (rc < 0)
        return rc;
    struct bh_key_pair *pair = bh_key_pair_new();
    g_autofree char *name = g_strconcat(bh_role_name(identity->role), ":", identity->name, NULL);
    Bh__AdminRequest admin = BH__ADMIN_REQUEST__INIT;
    admin.verb = BH__ADMIN_REQUEST__VERB__CREDENTIAL_RENEW;
    admin.name = name;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &admin.public_key.len);
    admin.public_key.data = public_key;
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_ADMIN;
    request.admin = &admin;
    struct bh_route_terms terms = {.timeout_ms = CALL_TIMEOUT_MS, .vacancy_ms = CALL_TIMEOUT_MS};
    Bh__Reply *reply = NULL;
    rc = bh_route_call(&renewal->route, &request, terms, &reply, error);
    bh_route_close(&renewal->route);

    /* Another credential that was put there meanwhile stays. */
    struct bh_identity present;
    if (rc == 0)
        rc = bh_credential_identity(path, &present, error);
    if (rc == 0 && g_str_equal(present.name, identity->name))
        rc = replace_file(path, &old, pair, reply->admin ? reply->admin->certificate : "", error);
    bh__reply__free_unpacked(reply, NULL);
    bh_key_pair_free(pair);
    return rc;
}

/* Returns how long to wait for the next. */
static uint64_t attempt(struct bh_renewal *renewal)
{
    const char *path = renewal->settings->credential;
    struct bh_error error;
    struct term term;
    int rc = read_term(path, &term, &error);
    if (rc == 0 && term.wait_ms > 0)
        return pause_ms(&term);
    if (rc == 0) {
        renewal->retry_ms = (uint64_t)CLAMP(term.life_ms / 40, RETRY_MIN_MS, RETRY_MAX_MS);
        rc = renew(renewal, &term.identity, &error);
    }
    if (rc == 0) {
        bh_log_info("renewed the certificate in %s", path);
        renewal->complaint.text[0] = '\0';
        /* A clock that runs ahead would find the new one due at once. */
        return (uint64_t)MIN(term.life_ms / 4, REREAD_MS);
    }
    if (!renewal->stopping && !g_str_equal(renewal->complaint.text, error.text))
        bh_log_warning("cannot renew the certificate, and once it expires this mount cannot "
                       "reconnect: %s",
                       error.text);
    renewal->complaint = error;
    return renewal->retry_ms;
}

static void run(void *job, G_GNUC_UNUSED void *context)
{
    struct bh_renewal *renewal = job;
    uint64_t wait_ms = attempt(renewal);
    renewal->due_ms = bh_now_ms() + wait_ms;
}

struct bh_renewal *bh_renewal_new(const struct bh_settings *settings)
{
    struct bh_renewal *renewal = g_new0(struct bh_renewal, 1);
    renewal->settings = settings;
    renewal->worker = bh_workers_new("renewal", 1, run, NULL);
    renewal->retry_ms = RETRY_MAX_MS;
    bh_route_init(&renewal->route, settings->mds, settings->credential, settings->path);
    struct bh_error error;
    struct term term;
    if (read_term(settings->credential, &term, &error) == 0)
        renewal->due_ms = bh_now_ms() + pause_ms(&term);
    return renewal;
}

void bh_renewal_free(struct bh_renewal *renewal)
{
    renewal->stopping = true;
    bh_route_cancel(&renewal->route);
    bh_workers_free(renewal->worker);
    g_free(renewal);
}

uint64_t bh_renewal_tick(struct bh_renewal *renewal, uint64_t now_ms)
{
    uint64_t due_ms = renewal->due_ms;
    if (now_ms < due_ms)
        return due_ms == UINT64_MAX ? now_ms + RETRY_MIN_MS : due_ms;
    renewal->due_ms = UINT64_MAX;
    if (!bh_workers_offer(renewal->worker, renewal))
        renewal->due_ms = now_ms + RETRY_MIN_MS;
    return now_ms + RETRY_MIN_MS;
}
