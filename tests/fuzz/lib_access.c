/* The input is a mode, and then an ACL as an xattr holds it. */
#include "client/core/access.h"
#include "common/error.h"

#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct bh_user user = {1, 2, (gid_t[]){3}, .group_count = 1};
    const struct stat attr = {.st_mode = data[0] & 077, .st_uid = 9, .st_gid = data[0] >> 6};
    for (unsigned wanted = 1; wanted <= (R_OK | W_OK | X_OK); wanted++) {
        /* No ACL gives more than the mask or the bits for others do. */
        if (bh_user_may(&user, &attr, data + 1, size - 1, wanted))
            bh_assert(!(wanted & ~(attr.st_mode >> 3)) || !(wanted & ~attr.st_mode));
    }
    return 0;
}
