#include "tests/unit/mds/support_site.h"

#include "common/address.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

struct bh_authority *bh_site_authority;
static char *directory;

void bh_site_enter(void)
{
    directory = g_dir_make_tmp("bulkhead-site-XXXXXX", NULL);
    ck_assert_int_eq(chdir(directory), 0);
    ck_assert_int_eq(bh_authority_create("authority", NULL), 0);
    ck_assert_int_eq(bh_authority_load("authority", &bh_site_authority, NULL), 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void bh_site_leave(void)
{
    bh_authority_free(bh_site_authority);
    ck_assert_int_eq(nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    g_free(directory);
}

void bh_site_credential(enum bh_role role, const char *name)
{
    ck_assert_int_eq(bh_authority_write_credential(bh_site_authority, role, name, name, NULL), 0);
}

int bh_site_listen(char address[32])
{
    int fd = bh_address_listen("127.0.0.1:0", NULL);
    struct sockaddr_in bound = {0};
    socklen_t length = sizeof(bound);
    ck_assert_int_eq(getsockname(fd, (struct sockaddr *)&bound, &length), 0);
    snprintf(address, 32, "127.0.0.1:%d", ntohs(bound.sin_port));
    return fd;
}

struct bh_channel *bh_site_connect(const char *address, const char *credential)
{
    struct bh_channel *channel = NULL;
    struct bh_error error;
    int status = bh_channel_connect(address, credential, BH_SITE_TIMEOUT_MS, &channel, &error);
    ck_assert_msg(status == 0, "%s", error.text);
    return channel;
}
