/* The files of a write-once volume, through a mount. None of this calls the realm. */
#include "common/write_once.h"
#include "tools/cli/admin.h"
#include "tools/cli/command_table.h"
#include "tools/cli/describe.h"
#include "tools/cli/report.h"

#include <fcntl.h>
#include <limits.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define BLOCK_BYTES (1U << 20)
#define VALUE_MAX_BYTES 128

/* Does its job on an open file, and adds to the file's row. */
typedef int file_action(int fd, json_t *row, struct bh_error *error);

static int put_xattr(int fd, const char *name, json_t *row, const char *key, struct bh_error *error)
{
    char value[VALUE_MAX_BYTES + 1] = "";
    bool present = fgetxattr(fd, name, value, VALUE_MAX_BYTES) >= 0;
    if (!present && errno != ENODATA && errno != EOPNOTSUPP)
        return bh_fail(error, -EIO, "cannot read %s: %m; see the mount's log", name);
    json_object_set_new(row, key, present ? bh_describe_text(value) : json_null());
    return 0;
}

static int describe(int fd, json_t *row, struct bh_error *error)
{
    int rc = put_xattr(fd, BH_XATTR_STATE, row, "state", error)
                 ?: put_xattr(fd, BH_XATTR_RETAINED_UNTIL, row, "retained_until", error)
                 ?: put_xattr(fd, BH_XATTR_SHA256, row, "sha256", error);
    if (rc < 0)
        return rc;
    if (!*bh_text_of(row, "state"))
        return bh_fail(error, -EINVAL,
                       "it is not in a write-once volume: make one with `bulkhead volume create "
                       "--write-once`");
    struct stat status;
    if (fstat(fd, &status) < 0)
        return bh_fail(error, -EIO, "cannot stat it: %m; see the mount's log");
    json_object_set_new(row, "size_bytes", json_integer(status.st_size));
    return 0;
}

static const char *seal_cure(int code)
{
    switch (code) {
    case EPERM:
        return "only its owner and root may";
    case EBUSY:
        return "stop what keeps appending to it";
    case EROFS:
        return "use a mount that can write";
    case ENOSPC:
        return "remove some of its extended attributes";
    default:
        return "see the mount's log";
    }
}

static int seal(int fd, json_t *row, struct bh_error *error)
{
    if (fsetxattr(fd, BH_XATTR_SEAL, "1", 1, 0) < 0)
        return bh_fail(error, -EIO, "cannot seal it: %m; %s", seal_cure(errno));
    return describe(fd, row, error);
}

static int hash_content(int fd, char text[2 * EVP_MAX_MD_SIZE + 1], struct bh_error *error)
{
    g_autofree uint8_t *block = g_malloc(BLOCK_BYTES);
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok = digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL);
    ssize_t length = 0;
    while (ok && (length = read(fd, block, BLOCK_BYTES)) > 0)
        ok = EVP_DigestUpdate(digest, block, (size_t)length);
    int rc = length < 0 ? bh_fail(error, -EIO, "cannot read it: %m; see `bulkhead status`") : 0;
    uint8_t hash[EVP_MAX_MD_SIZE];
    unsigned hash_bytes = 0;
    ok = ok && EVP_DigestFinal_ex(digest, hash, &hash_bytes);
    bh_assert(ok);
    EVP_MD_CTX_free(digest);
    sodium_bin2hex(text, 2 * EVP_MAX_MD_SIZE + 1, hash, hash_bytes);
    return rc;
}

static int verify(int fd, json_t *row, struct bh_error *error)
{
    const char *recorded = bh_text_of(row, "sha256");
    if (!*recorded)
        return bh_fail(error, -ENODATA,
                       "it is not sealed, so it has no hash: see `bulkhead file seal`");
    char found[2 * EVP_MAX_MD_SIZE + 1];
    int rc = hash_content(fd, found, error);
    if (rc < 0)
        return rc;
    bh_put_text(row, "content_sha256", found);
    if (!g_str_equal(found, recorded))
        return bh_fail(error, -EBADMSG,
                       "its content is not what was sealed: tell the realm's admin, and keep the "
                       "volume as it is");
    return 0;
}

/* O_DIRECT, so that what is verified is what is stored, and not what the kernel remembers. */
static int visit(const char *path, file_action *act, json_t *row, struct bh_error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return bh_fail(error, -EINVAL, "it is not a regular file: name the files themselves");
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return bh_fail(error, -ENOENT, "cannot open it: %m; name a file that you may read");
    int rc = describe(fd, row, error);
    if (rc == 0 && fcntl(fd, F_SETFL, O_DIRECT) < 0)
        rc = bh_fail(error, -EIO, "cannot bypass the page cache: %m; name a file on a mount");
    if (rc == 0 && act)
        rc = act(fd, row, error);
    close(fd);
    return rc;
}

/* Goes on after a failure, and reports the first. */
static int visit_all(const struct bh_call *call, file_action *act, struct bh_error *error)
{
    static const struct bh_column columns[] = {{"path", "PATH"},
                                               {"state", "STATE"},
                                               {"size_bytes", "SIZE"},
                                               {"retained_until", "RETAINED UNTIL"},
                                               {"sha256", "SHA-256"},
                                               {"result", "RESULT"},
                                               {0}};
    g_autoptr(json_t) rows = json_array();
    const char *first_failed = NULL;
    struct bh_error first_cause = {""};
    unsigned failures = 0;
    for (guint i = 0; i < call->arguments->len; i++) {
        const char *path = bh_call_argument(call, i);
        json_t *row = json_pack("{so}", "path", bh_describe_text(path));
        json_array_append_new(rows, row);
        struct bh_error cause = {""};
        int rc = visit(path, act, row, &cause);
        bh_put_text(row, "result", rc == 0 ? "ok" : rc == -EBADMSG ? "mismatch" : "failed");
        json_object_set_new(row, "cause", rc < 0 ? bh_describe_text(cause.text) : json_null());
        if (rc < 0 && failures++ == 0) {
            first_failed = path;
            first_cause = cause;
        }
    }
    bh_report_list(call, rows, columns);
    if (failures > 1)
        return bh_fail(error, -EIO, "%u files failed, first %.200s: %s", failures, first_failed,
                       first_cause.text);
    return failures ? bh_fail(error, -EIO, "%.200s: %s", first_failed, first_cause.text) : 0;
}

static int run_show(const struct bh_call *call, struct bh_error *error)
{
    return visit_all(call, NULL, error);
}

static int run_seal(const struct bh_call *call, struct bh_error *error)
{
    return visit_all(call, seal, error);
}

static int run_verify(const struct bh_call *call, struct bh_error *error)
{
    return visit_all(call, verify, error);
}

const struct bh_command bh_seal_commands[] = {
    {"file", "show", "PATH...", 1, UINT_MAX, 0, BH_OPTION_BIT(JSON), run_show,
     "Show the state, retention and hash of files in a write-once volume"},
    {"file", "seal", "PATH...", 1, UINT_MAX, 0, BH_OPTION_BIT(JSON), run_seal,
     "End appends to files for good, and record their SHA-256"},
    {"file", "verify", "PATH...", 1, UINT_MAX, 0, BH_OPTION_BIT(JSON), run_verify,
     "Read sealed files again, and compare them with their recorded SHA-256"},
    {0},
};
