/* What a failure means: for one file, for the pass, or that the pass must begin again. */
#include "common/mount_xattrs.h"
#include "tools/cli/import/import.h"

#include <stdatomic.h>
#include <string.h>

bool bh_import_stopping(const struct bh_import_pass *pass)
{
    return *pass->import->interrupted || pass->void_session || pass->fatal;
}

bool bh_import_session_holds(struct bh_import_pass *pass)
{
    uint64_t session[G_N_ELEMENTS(pass->session)];
    if (bh_ask_mount(pass->top_fd, BH_XATTR_SESSION, session, G_N_ELEMENTS(session)) < 0 ||
        memcmp(session, pass->session, sizeof session) != 0)
        pass->void_session = true;
    return !pass->void_session;
}

int bh_import_abort(struct bh_import_pass *pass, int code, const char *text)
{
    int none = 0;
    if (atomic_compare_exchange_strong(&pass->fatal, &none, code))
        bh_error_set(&pass->error, "%s", text);
    return code;
}

int bh_import_fail(struct bh_import_directory *directory, const char *name, int code,
                   const char *what)
{
    directory->incomplete = true;
    if (!bh_import_session_holds(directory->pass))
        return code;
    g_autofree char *path = g_build_filename(directory->path, name, NULL);
    g_autofree char *text =
        code == -ECANCELED ? g_strdup(what) : g_strdup_printf("%s: %s", what, g_strerror(-code));
    bh_meter_fail(&directory->pass->import->meter, *path ? path : ".", text);
    return code;
}

static const char *fatal_text(int code)
{
    switch (code) {
    case -EDQUOT:
        return "the quota is full: raise it or remove files, then run this again to go on";
    case -ENOSPC:
        return "the StorageSet is full: free some space, then run this again to go on";
    default:
        return NULL;
    }
}

int bh_import_fail_writing(struct bh_import_directory *directory, const char *name, int code,
                           const char *what)
{
    return fatal_text(code) ? bh_import_abort(directory->pass, code, fatal_text(code))
                            : bh_import_fail(directory, name, code, what);
}

/* An fsync of any directory commits all that the client holds. */
bool bh_import_commit(struct bh_import_pass *pass)
{
    int rc = pass->void_session ? -ECANCELED : fsync(pass->top_fd) < 0 ? -errno : 0;
    if (fatal_text(rc))
        bh_import_abort(pass, rc, fatal_text(rc));
    if (!bh_import_session_holds(pass))
        return false;
    if (rc < 0) {
        g_autofree char *text = g_strdup_printf(
            "cannot make the copies durable: %s; see the mount's log, then run this again to go on",
            g_strerror(-rc));
        bh_import_abort(pass, rc, text);
    }
    return rc == 0;
}
