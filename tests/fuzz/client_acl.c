/* The input is an ACL as an xattr holds it. */
#include "client/core/acl.h"
#include "common/error.h"

#include <glib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint32_t mode = 0;
    int extended = bh_acl_to_mode(data, size, &mode);
    if (extended < 0)
        return 0;
    g_autofree void *acl = g_memdup2(data, size);
    bh_acl_from_mode(acl, size, 0751);
    bh_assert(bh_acl_to_mode(acl, size, &mode) == extended && mode == 0751);
    return 0;
}
