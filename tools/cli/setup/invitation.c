#include "tools/cli/setup/invitation.h"

#include "common/address.h"
#include "common/config.h"
#include "common/text.h"
#include "tools/cli/describe.h"
#include "tools/cli/files.h"
#include "tools/cli/setup/hosts.h"
#include "tools/cli/setup/place.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define VERSION 1
#define MAX_BYTES 65536

const char *const bh_invitation_timings[] = {"lease_ms", "client_timeout_ms", "failover_ms", NULL};

/* Each is also the noun of its two commands. */
static const char *const kinds[] = {[BH_INVITATION_MDS] = "mds", [BH_INVITATION_CLIENT] = "client"};

static void forbid_core_dumps(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

int bh_invitation_begin(const struct bh_call *call, enum bh_invitation_kind kind,
                        json_t **invitation, struct bh_error *error)
{
    const char *out = call->option[BH_OPTION_OUT];
    g_autofree char *directory = out ? g_path_get_dirname(out) : NULL;
    if (out && bh_file_exists(out))
        return bh_fail(error, -EEXIST, "%s exists: give --out a new file", out);
    if (out && access(directory, W_OK | X_OK) < 0)
        return bh_fail(error, -EIO, "cannot write %s: %m; give --out another path", out);
    if (!out && isatty(STDOUT_FILENO))
        return bh_fail(error, -EINVAL,
                       "an invitation holds secrets, and is not shown: add '| ssh HOST bulkhead %s "
                       "join', or --out FILE",
                       kinds[kind]);
    forbid_core_dumps();
    *invitation = json_pack("{si ss}", "version", VERSION, "kind", kinds[kind]);
    return 0;
}

int bh_invitation_send(const struct bh_call *call, const json_t *invitation, struct bh_error *error)
{
    const char *out = call->option[BH_OPTION_OUT];
    g_autofree char *text = json_dumps(invitation, JSON_COMPACT);
    g_autofree char *line = g_strconcat(text, "\n", NULL);
    if (!out) {
        fputs(line, stdout);
        return 0;
    }
    int rc = bh_place_keep(out, line, 0600, error);
    if (rc == 0)
        printf("Wrote %s, which holds secrets. Move it safely to its host, and delete it after:\n"
               "  bulkhead %s join < FILE\n",
               out, bh_text_of(invitation, "kind"));
    return rc;
}

bool bh_invitation_key_name_valid(const char *name)
{
    for (const char *letter = name; *letter; letter++) {
        if (*letter == '/' || g_ascii_iscntrl(*letter))
            return false;
    }
    return *name && *name != '.' && strlen(name) <= NAME_MAX;
}

static bool suits_mds(const json_t *invitation)
{
    for (const char *const *key = bh_invitation_timings; *key; key++) {
        if (json_object_get(invitation, *key) &&
            !g_ascii_string_to_unsigned(bh_text_of(invitation, *key), 10, 1, UINT32_MAX, NULL,
                                        NULL))
            return false;
    }
    g_autofree char *address = NULL;
    g_auto(GStrv) hosts = NULL;
    return bh_host_address(bh_text_of(invitation, "address"), &address, NULL) == 0 &&
           g_str_equal(address, bh_text_of(invitation, "address")) &&
           bh_host_addresses(bh_text_of(invitation, "etcd_hosts"), &hosts, NULL) == 0;
}

static bool suits_client(const json_t *invitation)
{
    const char *mds = bh_text_of(invitation, "mds");
    g_auto(GStrv) addresses = bh_address_split(mds);
    struct bh_volume_name name;
    if (!addresses || !bh_config_can_hold(mds))
        return false;
    if (json_object_get(invitation, "volume") &&
        bh_spelling_volume(bh_text_of(invitation, "volume"), &name, NULL) != 0)
        return false;
    return !json_object_get(invitation, "key") ||
           (*bh_text_of(invitation, "key") &&
            bh_invitation_key_name_valid(bh_text_of(invitation, "key_name")));
}

int bh_invitation_damaged(enum bh_invitation_kind kind, struct bh_error *error)
{
    return bh_fail(error, -EINVAL,
                   "standard input has no whole invitation: give it all that 'bulkhead %s invite' "
                   "prints",
                   kinds[kind]);
}

int bh_invitation_parse(const char *text, size_t length, enum bh_invitation_kind kind,
                        json_t **invitation, struct bh_error *error)
{
    g_autoptr(json_t) read =
        length <= MAX_BYTES ? json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL) : NULL;
    if (bh_number_of(read, "version") > VERSION)
        return bh_fail(error, -EPROTONOSUPPORT,
                       "the invitation is of a newer version: upgrade bulkhead on this host");
    const char *other = kinds[kind == BH_INVITATION_MDS ? BH_INVITATION_CLIENT : BH_INVITATION_MDS];
    if (g_str_equal(bh_text_of(read, "kind"), other))
        return bh_fail(error, -EINVAL, "that invitation is for 'bulkhead %s join': run that",
                       other);
    if (bh_number_of(read, "version") != VERSION ||
        !g_str_equal(bh_text_of(read, "kind"), kinds[kind]) ||
        !(kind == BH_INVITATION_MDS ? suits_mds(read) : suits_client(read)))
        return bh_invitation_damaged(kind, error);
    *invitation = g_steal_pointer(&read);
    return 0;
}

int bh_invitation_receive(enum bh_invitation_kind kind, json_t **invitation, struct bh_error *error)
{
    forbid_core_dumps();
    if (isatty(STDIN_FILENO))
        return bh_invitation_damaged(kind, error);
    g_autofree char *text = NULL;
    int rc = bh_text_read(stdin, "standard input", MAX_BYTES, &text, error);
    return rc != 0 ? rc : bh_invitation_parse(text, strlen(text), kind, invitation, error);
}
