#include "client/link.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 16

struct message {
    uint32_t version;
    uint32_t kind;
    uint64_t value;
    char text[512];
};

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(BH_LINK_MAX_FDS * sizeof(int))];
};

int bh_link_send(int link_fd, const struct bh_letter *letter)
{
    struct message message = {BH_LINK_VERSION, letter->kind, letter->value, ""};
    g_strlcpy(message.text, letter->says.text, sizeof message.text);
    size_t fd_bytes = letter->fd_count * sizeof(int);
    union rights rights = {.bytes = ""};
    rights.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), letter->fds, fd_bytes);
    struct iovec part = {&message, sizeof message};
    struct msghdr envelope = {.msg_iov = &part,
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = fd_bytes ? CMSG_SPACE(fd_bytes) : 0};
    return TEMP_FAILURE_RETRY(sendmsg(link_fd, &envelope, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int bh_link_say(int link_fd, enum bh_link_kind kind, uint64_t value, const char *text)
{
    struct bh_letter letter = {.kind = kind, .value = value};
    g_strlcpy(letter.says.text, text, sizeof letter.says.text);
    return bh_link_send(link_fd, &letter);
}

int bh_link_receive(int link_fd, struct bh_letter *letter)
{
    struct message message;
    union rights rights;
    struct iovec part = {&message, sizeof message};
    struct msghdr envelope = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    *letter = (struct bh_letter){0};
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(link_fd, &envelope, MSG_CMSG_CLOEXEC));
    if (length <= 0)
        return -EPIPE;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&envelope);
    if (header && header->cmsg_type == SCM_RIGHTS) {
        letter->fd_count = (uint32_t)((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(letter->fds, CMSG_DATA(header), letter->fd_count * sizeof(int));
    }
    if (length != sizeof message || message.version != BH_LINK_VERSION)
        bh_letter_close(letter);
    if (length != sizeof message)
        return -EPROTO;
    if (message.version != BH_LINK_VERSION) {
        bh_error_set(&letter->says,
                     "the other side speaks version %u of the supervisor's protocol, and this one "
                     "%d: mount again",
                     message.version, BH_LINK_VERSION);
        return 0;
    }
    letter->kind = message.kind;
    letter->value = message.value;
    bh_error_set(&letter->says, "%.*s", (int)sizeof message.text, message.text);
    return 0;
}

void bh_letter_close(struct bh_letter *letter)
{
    while (letter->fd_count)
        close(letter->fds[--letter->fd_count]);
}

char *bh_link_directory(void)
{
    const char *chosen = g_getenv("BULKHEAD_RUN_DIRECTORY");
    if (chosen && *chosen)
        return g_canonicalize_filename(chosen, NULL);
    return g_build_filename(geteuid() == 0 ? "/run" : g_get_user_runtime_dir(), "bulkhead", NULL);
}

char *bh_link_path(const char *directory, dev_t device)
{
    return g_strdup_printf("%s/mount-%u.%u", directory, major(device), minor(device));
}

static int open_socket(const char *path, int (*use)(int fd, const struct sockaddr_un *address))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path)
        return -ENAMETOOLONG;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (use(fd, &address) == 0)
        return fd;
    int rc = -errno;
    close(fd);
    return rc;
}

static int bind_and_listen(int fd, const struct sockaddr_un *address)
{
    unlink(address->sun_path);
    return bind(fd, (const struct sockaddr *)address, sizeof *address) ?: listen(fd, BACKLOG);
}

static int connect_to(int fd, const struct sockaddr_un *address)
{
    return connect(fd, (const struct sockaddr *)address, sizeof *address);
}

int bh_link_listen(const char *path)
{
    return open_socket(path, bind_and_listen);
}

int bh_link_connect(const char *path)
{
    return open_socket(path, connect_to);
}
