#include "common/network_gate.h"

#include "common/address.h"

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

struct bh_gate {
    int own_fd;
    int epoll_fd;
    GMutex lock; /* guards the pins, and keeps a socket from closing during an accept */
    GArray *pins;
};

static int watch(const struct bh_gate *gate, int fd)
{
    return epoll_ctl(gate->epoll_fd, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

struct bh_gate *bh_gate_new(int listen_fd)
{
    struct bh_gate *gate = g_new0(struct bh_gate, 1);
    gate->own_fd = listen_fd;
    gate->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    g_mutex_init(&gate->lock);
    gate->pins = g_array_new(false, false, sizeof(struct bh_gate_pin));
    if (gate->epoll_fd >= 0 && fcntl(listen_fd, F_SETFL, O_NONBLOCK) == 0 &&
        watch(gate, listen_fd) == 0)
        return gate;
    bh_gate_free(gate);
    return NULL;
}

void bh_gate_free(struct bh_gate *gate)
{
    if (!gate)
        return;
    if (gate->epoll_fd >= 0)
        close(gate->epoll_fd);
    g_array_unref(gate->pins);
    g_mutex_clear(&gate->lock);
    g_free(gate);
}

static struct sockaddr_storage local_address(int fd)
{
    struct sockaddr_storage local = {0};
    getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    return local;
}

/* The port has the same place in both families. */
static in_port_t port_of(const struct sockaddr_storage *address)
{
    struct sockaddr_in start;
    memcpy(&start, address, sizeof start);
    return start.sin_port;
}

static bool own_socket_covers(const struct bh_gate *gate, const struct sockaddr_storage *address)
{
    struct sockaddr_storage own = local_address(gate->own_fd);
    int only_six = 1;
    getsockopt(gate->own_fd, IPPROTO_IPV6, IPV6_V6ONLY, &only_six, &(socklen_t){sizeof only_six});
    return bh_ip_of(&own).number == 0 && port_of(&own) == port_of(address) &&
           (own.ss_family == address->ss_family || !only_six);
}

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

int bh_gate_open(struct bh_gate *gate, const struct sockaddr_storage *address, int device, int *fd)
{
    *fd = -1;
    if (own_socket_covers(gate, address))
        return 0;
    int made = bh_address_socket(address->ss_family, SOCK_NONBLOCK);
    if (made < 0)
        return -errno;
    /* A new IPv6 address is tentative for a moment, or for as long as its link is down. */
    if (set_option(made, IPPROTO_IP, IP_FREEBIND, 1) == 0 &&
        set_option(made, SOL_SOCKET, SO_REUSEADDR, 1) == 0 &&
        set_option(made, SOL_SOCKET, SO_BINDTOIFINDEX, device) == 0 &&
        bind(made, (const struct sockaddr *)address, sizeof *address) == 0 &&
        listen(made, SOMAXCONN) == 0 && watch(gate, made) == 0) {
        *fd = made;
        return 0;
    }
    int rc = -errno;
    close(made);
    return rc;
}

void bh_gate_close(struct bh_gate *gate, int fd)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&gate->lock);
    epoll_ctl(gate->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    close(fd);
}

void bh_gate_set_pins(struct bh_gate *gate, GArray *pins)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&gate->lock);
    g_array_unref(gate->pins);
    gate->pins = pins;
}

void bh_gate_add_pin(struct bh_gate *gate, struct bh_gate_pin pin)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&gate->lock);
    g_array_append_val(gate->pins, pin);
}

int bh_gate_fd(const struct bh_gate *gate)
{
    return gate->epoll_fd;
}

static int apply_pin(const struct bh_gate *gate, int fd)
{
    struct sockaddr_storage address = local_address(fd);
    struct bh_ip local = bh_ip_of(&address);
    for (guint i = gate->pins->len; i-- > 0;) {
        const struct bh_gate_pin *pin = &g_array_index(gate->pins, struct bh_gate_pin, i);
        if (bh_subnet_has(pin->subnet, local))
            return set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, pin->device);
    }
    return 0;
}

int bh_gate_accept(struct bh_gate *gate, struct sockaddr_storage *remote, int flags)
{
    g_mutex_lock(&gate->lock);
    struct epoll_event event = {0};
    int fd = -1;
    errno = EAGAIN;
    if (epoll_wait(gate->epoll_fd, &event, 1, 0) == 1)
        fd = accept4(event.data.fd, (struct sockaddr *)remote, &(socklen_t){sizeof *remote}, flags);
    int cause = errno;
    if (fd >= 0 && event.data.fd == gate->own_fd && apply_pin(gate, fd) < 0) {
        close(fd);
        fd = -1;
        cause = ECONNABORTED;
    }
    g_mutex_unlock(&gate->lock);
    errno = cause;
    return fd;
}
