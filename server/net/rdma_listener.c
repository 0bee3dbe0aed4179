#include "server/net/rdma_listener.h"

#include "common/log.h"
#include "common/network.h"
#include "proto/wire.h"

#include <endian.h>
#include <fcntl.h>
#include <stdatomic.h>

#define RETRY_MS 1000

struct door {
    struct sockaddr_storage address;
    struct rdma_cm_id *id; /* NULL while it cannot be opened again */
};

struct bh_rdma_listener {
    uint8_t traffic_class;
    struct rdma_event_channel *channel;
    GMutex lock;      /* guards the doors, and changes to the devices */
    GPtrArray *doors; /* of struct door */
    GPtrArray *devices;
    GPtrArray *orphans; /* ids whose device has gone */
    GString *addresses;
};

static int check_device(const struct rdma_cm_id *id, struct bh_error *error)
{
    struct ibv_device_attr limits;
    int rc = bh_rdma_query(id, &limits, error);
    if (rc == 0 && (limits.max_srq < 1 || limits.max_srq_wr < BH_RDMA_MIN_QUEUE_DEPTH))
        return bh_fail(error, -ENOTSUP,
                       "the RDMA device %s has no shared receive queues, which a server needs: use "
                       "another, or the transport tcp",
                       ibv_get_device_name(id->verbs->device));
    return rc;
}

static void free_door(void *pointer)
{
    struct door *door = pointer;
    if (door->id)
        rdma_destroy_id(door->id);
    g_free(door);
}

static int open_door(struct bh_rdma_listener *listener, struct door *door, bool any_device,
                     struct bh_error *error)
{
    struct rdma_cm_id *id;
    if (rdma_create_id(listener->channel, &id, NULL, RDMA_PS_TCP) != 0)
        return bh_rdma_failure(errno, "make an endpoint", error);
    int rc = bh_rdma_set_traffic_class(id, listener->traffic_class, error);
    if (rc == 0)
        rc = bh_rdma_bind(id, &door->address, error);
    if (rc == 0 && !any_device && !g_ptr_array_find(listener->devices, id->verbs, NULL))
        rc = -EADDRNOTAVAIL;
    if (rc == 0)
        rc = check_device(id, error);
    if (rc == 0 && rdma_listen(id, SOMAXCONN) != 0)
        rc = bh_rdma_failure(errno, "listen", error);
    if (rc < 0) {
        rdma_destroy_id(id);
        return rc;
    }
    door->id = id;
    door->address = id->route.addr.src_storage;
    if (!g_ptr_array_find(listener->devices, id->verbs, NULL) &&
        listener->devices->len < BH_NODE_MAX_RDMA_ADDRESSES) {
        bh_assert(fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK) == 0);
        g_ptr_array_add(listener->devices, id->verbs);
    }
    return 0;
}

int bh_rdma_listener_open(const char *addresses, uint8_t traffic_class,
                          struct bh_rdma_listener **listener, struct bh_error *error)
{
    g_auto(GStrv) list = bh_address_split(addresses);
    bh_assert(list && g_strv_length(list) <= BH_NODE_MAX_RDMA_ADDRESSES);
    struct bh_rdma_listener *made = g_new(struct bh_rdma_listener, 1);
    *made = (struct bh_rdma_listener){.traffic_class = traffic_class,
                                      .doors = g_ptr_array_new_with_free_func(free_door),
                                      .devices = g_ptr_array_new(),
                                      .orphans = g_ptr_array_new(),
                                      .addresses = g_string_new(NULL)};
    g_mutex_init(&made->lock);
    int rc = bh_rdma_channel_open(&made->channel, error);
    for (char **each = list; rc == 0 && *each; each++) {
        struct door *door = g_new0(struct door, 1);
        g_ptr_array_add(made->doors, door);
        socklen_t length;
        rc = bh_address_resolve(*each, &door->address, &length, error);
        if (rc == 0)
            rc = open_door(made, door, true, error);
        g_autofree char *text = bh_address_format(&door->address);
        g_string_append_printf(made->addresses, "%s%s", each == list ? "" : ",", text);
    }
    if (rc < 0)
        bh_rdma_listener_close(made);
    else
        *listener = made;
    return rc;
}

void bh_rdma_listener_close(struct bh_rdma_listener *listener)
{
    if (!listener)
        return;
    g_ptr_array_unref(listener->doors);
    for (guint i = 0; i < listener->orphans->len; i++)
        rdma_destroy_id(listener->orphans->pdata[i]);
    g_ptr_array_unref(listener->orphans);
    if (listener->channel)
        rdma_destroy_event_channel(listener->channel);
    g_ptr_array_unref(listener->devices);
    g_string_free(listener->addresses, true);
    g_mutex_clear(&listener->lock);
    g_free(listener);
}

const char *bh_rdma_listener_addresses(const struct bh_rdma_listener *listener)
{
    return listener->addresses->str;
}

const GPtrArray *bh_rdma_listener_devices(const struct bh_rdma_listener *listener)
{
    return listener->devices;
}

static struct door *door_at(const struct bh_rdma_listener *listener, guint i)
{
    return listener->doors->pdata[i];
}

static int open_tenant_door(void *context, struct bh_ip address, struct bh_error *error)
{
    struct bh_rdma_listener *listener = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&listener->lock);
    struct door door = {bh_ip_with_port(address, bh_network_port(listener->addresses->str)), NULL};
    int rc = open_door(listener, &door, false, error);
    if (rc == -EADDRNOTAVAIL)
        return bh_fail(error, rc,
                       "TCP only, since %s is on no RDMA device that this node serves: add an "
                       "address of network_parent to rdma_listen",
                       bh_ip_format(address).text);
    if (rc == 0)
        g_ptr_array_add(listener->doors, g_memdup2(&door, sizeof door));
    return rc;
}

static void close_tenant_door(void *context, struct bh_ip address)
{
    struct bh_rdma_listener *listener = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&listener->lock);
    for (guint i = listener->doors->len; i-- > 0;) {
        struct bh_ip own = bh_ip_of(&door_at(listener, i)->address);
        if (own.family == address.family && own.number == address.number) {
            g_ptr_array_remove_index(listener->doors, i);
            return;
        }
    }
}

struct bh_berth_door bh_rdma_listener_tenant_door(struct bh_rdma_listener *listener)
{
    return (struct bh_berth_door){listener, open_tenant_door, close_tenant_door};
}

size_t bh_rdma_listener_fds(const struct bh_rdma_listener *listener, struct pollfd *fds)
{
    fds[0] = (struct pollfd){listener->channel->fd, POLLIN, 0};
    for (guint i = 0; i < listener->devices->len; i++) {
        const struct ibv_context *verbs = listener->devices->pdata[i];
        fds[1 + i] = (struct pollfd){verbs->async_fd, POLLIN, 0};
    }
    return 1 + listener->devices->len;
}

int bh_rdma_listener_timeout_ms(struct bh_rdma_listener *listener)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&listener->lock);
    for (guint i = 0; i < listener->doors->len; i++)
        if (!door_at(listener, i)->id)
            return RETRY_MS;
    return -1;
}

static void take_device_event(const char *device, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        /* The queue pair cannot be destroyed before this event is acknowledged. */
        if (event->element.qp->qp_context)
            *(atomic_bool *)event->element.qp->qp_context = true;
        break;
    case IBV_EVENT_PORT_ERR:
        bh_log_warning("port %d of the RDMA device %s is down: check its link",
                       event->element.port_num, device);
        break;
    case IBV_EVENT_PORT_ACTIVE:
        bh_log_info("port %d of the RDMA device %s is up", event->element.port_num, device);
        break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        bh_log_error("the RDMA device %s has failed: %s; restart this server", device,
                     ibv_event_type_str(event->event_type));
        break;
    default:
        break;
    }
}

/* False once the device is gone. */
static bool serve_device(struct ibv_context *verbs)
{
    struct ibv_async_event event;
    for (errno = 0; ibv_get_async_event(verbs, &event) == 0; errno = 0) {
        take_device_event(ibv_get_device_name(verbs->device), &event);
        ibv_ack_async_event(&event);
    }
    return errno == EAGAIN || errno == EINTR;
}

static bool is_knock(const struct rdma_conn_param *offer)
{
    struct bh_wire_rdma_knock knock = {0};
    if (offer->private_data && offer->private_data_len >= sizeof knock)
        memcpy(&knock, offer->private_data, sizeof knock);
    return le32toh(knock.magic) == BH_WIRE_MAGIC && offer->initiator_depth > 0;
}

/*
 * A bond has moved the address, or its device has gone, so it is bound anew. librdmacm frees a
 * device that has gone along with its last id, and the loops still refer to it, so that id is kept.
 */
static void shut_door(struct bh_rdma_listener *listener, struct rdma_cm_id *id, bool orphaned)
{
    for (guint i = 0; i < listener->doors->len; i++) {
        if (door_at(listener, i)->id != id)
            continue;
        door_at(listener, i)->id = NULL;
        if (orphaned)
            g_ptr_array_add(listener->orphans, id);
        else
            rdma_destroy_id(id);
        return;
    }
}

bool bh_rdma_listener_serve(struct bh_rdma_listener *listener, struct bh_rdma_arrival *arrival)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&listener->lock);
    for (struct rdma_cm_event *event; rdma_get_cm_event(listener->channel, &event) == 0;) {
        enum rdma_cm_event_type type = event->event;
        bool welcome = type == RDMA_CM_EVENT_CONNECT_REQUEST && is_knock(&event->param.conn);
        /* The kernel has turned the client's figures around already. */
        *arrival = (struct bh_rdma_arrival){event->id, event->param.conn.initiator_depth};
        rdma_ack_cm_event(event);
        if (welcome)
            return true;
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
            bh_rdma_refuse(arrival->id);
        else if (type == RDMA_CM_EVENT_ADDR_CHANGE || type == RDMA_CM_EVENT_DEVICE_REMOVAL)
            shut_door(listener, arrival->id, type == RDMA_CM_EVENT_DEVICE_REMOVAL);
    }
    for (guint i = listener->devices->len; i-- > 0;)
        if (!serve_device(listener->devices->pdata[i]))
            g_ptr_array_remove_index(listener->devices, i);
    for (guint i = 0; i < listener->doors->len; i++)
        if (!door_at(listener, i)->id)
            open_door(listener, door_at(listener, i), true, NULL);
    return false;
}

void bh_rdma_refuse(struct rdma_cm_id *id)
{
    rdma_reject(id, NULL, 0);
    rdma_destroy_id(id);
}
