/* The least FUSE file system that the module can stack on. */
#define FUSE_USE_VERSION 314
#include "tests/kmod/rig.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <glib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define VALID_SEC 1000.0

static struct stat attributes(fuse_ino_t ino)
{
    return (struct stat){
        .st_ino = ino,
        .st_mode = ino == RIG_INO ? S_IFREG | 0666 : S_IFDIR | 0755,
        .st_nlink = 1,
        .st_size = RIG_BYTES,
    };
}

static void look_up(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct fuse_entry_param entry = {
        .ino = parent == FUSE_ROOT_ID && strcmp(name, "file") == 0 ? RIG_INO : 0,
        .attr = attributes(RIG_INO),
        .attr_timeout = VALID_SEC,
        .entry_timeout = VALID_SEC,
    };
    fuse_reply_entry(request, &entry);
}

static void get_attributes(fuse_req_t request, fuse_ino_t ino,
                           G_GNUC_UNUSED struct fuse_file_info *info)
{
    struct stat status = attributes(ino);
    fuse_reply_attr(request, &status, VALID_SEC);
}

static void open_file(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t ino, struct fuse_file_info *info)
{
    rig->opens++;
    info->direct_io = 1;
    fuse_reply_open(request, info);
}

static void release_file(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t ino,
                         G_GNUC_UNUSED struct fuse_file_info *info)
{
    rig->opens--;
    fuse_reply_err(request, 0);
}

static void read_ticket(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t ino,
                        G_GNUC_UNUSED size_t length, G_GNUC_UNUSED off_t offset,
                        G_GNUC_UNUSED struct fuse_file_info *info)
{
    struct bh_kernel_ticket ticket = {.ticket = RIG_TICKET};
    fuse_reply_buf(request, (const char *)&ticket, sizeof(ticket));
}

static int serve(int device)
{
    static const struct fuse_lowlevel_ops operations = {
        .lookup = look_up,
        .getattr = get_attributes,
        .open = open_file,
        .release = release_file,
        .read = read_ticket,
    };
    struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){"fake_daemon"});
    struct fuse_session *session =
        fuse_session_new(&arguments, &operations, sizeof(operations), NULL);
    g_autofree char *name = g_strdup_printf("/dev/fd/%d", device);
    return !session || fuse_session_mount(session, name) || fuse_session_loop(session);
}

pid_t rig_serve_lower(const char *path)
{
    int device = open("/dev/fuse", O_RDWR);
    g_autofree char *options =
        g_strdup_printf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    ck_assert_int_eq(mount("fake", path, "fuse", 0, options), 0);
    pid_t server = fork();
    ck_assert_int_ge(server, 0);
    if (server == 0)
        _exit(serve(device));
    close(device);
    return server;
}
