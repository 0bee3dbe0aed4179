/* The driver's end of the mounter's socket. */
#include "tools/csi/mounter.h"
#include "tools/csi/system.h"

#include <glib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The kubelet gives a call two minutes. */
#define REPLY_TIMEOUT_SEC 100
#define ERRNO_MAX 255

static int exchange(int fd, const struct sockaddr_un *address, const char *request,
                    struct bh_error *error)
{
    const struct timeval limit = {.tv_sec = REPLY_TIMEOUT_SEC};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) < 0)
        return bh_fail(error, errno == ENOENT || errno == ECONNREFUSED ? -ECONNREFUSED : -EAGAIN,
                       "cannot reach the mounter at %s: %m; run 'bulkhead-csi mounter' on this "
                       "node, with the same run directory",
                       address->sun_path);
    char reply[BH_CSI_MOUNTER_PACKET_BYTES] = "";
    if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(recv(fd, reply, sizeof reply - 1, 0)) <= 0)
        return bh_fail(error, -EAGAIN, "the mounter gave no answer: see its log, and try again");
    char *text;
    guint64 problem = g_ascii_strtoull(reply, &text, 10);
    if (text == reply || *text != ' ' || problem > ERRNO_MAX)
        return bh_fail(error, -EPROTO, "the mounter's answer is malformed: check its version");
    return problem ? bh_fail(error, -(int)problem, "%s", text + 1) : 0;
}

int bh_csi_mounter_ask(const char *run_directory, const char *verb, const char *volume,
                       struct bh_error *error)
{
    g_autofree char *path = g_build_filename(run_directory, BH_CSI_MOUNTER_SOCKET, NULL);
    g_autofree char *request = g_strjoin(" ", BH_CSI_MOUNTER_VERSION, verb, volume, NULL);
    struct sockaddr_un address;
    int rc = bh_csi_socket_address(path, &address, error);
    if (rc < 0)
        return rc;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return bh_fail(error, -EAGAIN, "cannot make a socket: %m; check the driver's limits");
    rc = exchange(fd, &address, request, error);
    close(fd);
    return rc;
}
