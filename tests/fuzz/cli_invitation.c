/* The input as an invitation of each kind, and as the addresses that the set-up commands take. */
#include "tools/cli/describe.h"
#include "tools/cli/setup/etcd_files.h"
#include "tools/cli/setup/hosts.h"
#include "tools/cli/setup/invitation.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (enum bh_invitation_kind kind = BH_INVITATION_MDS; kind <= BH_INVITATION_CLIENT; kind++) {
        g_autoptr(json_t) invitation = NULL;
        struct bh_error error = {0};
        int rc = bh_invitation_parse((const char *)data, size, kind, &invitation, &error);
        const char *member = kind == BH_INVITATION_MDS ? "address" : "mds";
        bh_assert(rc < 0 ? error.text[0] && !invitation
                         : !strchr(bh_text_of(invitation, member), '\n'));
    }
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) addresses = NULL;
    if (bh_host_addresses(text, &addresses, NULL) == 0) {
        g_autofree char *urls = bh_etcd_files_urls(addresses);
        g_auto(GStrv) again = bh_etcd_files_hosts(urls);
        bh_assert(again && bh_host_same(again[0], addresses[0]) && !strpbrk(urls, "\n\"'$\\#"));
    }
    return 0;
}
