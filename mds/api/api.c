#include "mds/api/api.h"
#include <unistd.h>
#pragma GCC diagnostic ignored "-Wunused-parameter" /* PLACEHOLDER */
int bh_api_start(const struct bh_api_options *options, struct bh_api **api, struct bh_error *error)
{
    return 0;
}
void bh_api_stop(struct bh_api *api)
{
}
void bh_api_free(struct bh_api *api)
{
}
void bh_api_adopt(struct bh_api *api, int fd)
{
    close(fd);
}
