#include "common/address.h"
#include "common/clock.h"
#include "common/rdma/link.h"
#include "common/rdma/stock.h"
#include "common/tcp.h"
#include "tools/cli/describe.h"
#include "tools/cli/doctor.h"
#include "tools/cli/rest.h"

#include <inttypes.h>

#define SKEW_WARNING_MS 2000
#define SKEW_FAILURE_MS 60000
#define KNOCK_MS 10000
#define KNOCKS_AT_ONCE 64
#define TICK_MS 100

/* One address of one node, to which this host connects until the node says hello. */
struct knock {
    const struct bh_transport *transport;
    char *name;
    uint64_t node;
    char *address;
    struct bh_link *link;
    int result;
    struct bh_error fault;
};

static void free_knock(gpointer data)
{
    struct knock *knock = data;
    g_free(knock->name);
    g_free(knock->address);
    g_free(knock);
}

static void add_knock(GPtrArray *knocks, const struct bh_transport *transport, const char *name,
                      uint64_t node, const char *address)
{
    struct knock *knock = g_new(struct knock, 1);
    *knock = (struct knock){
        .transport = transport, .name = g_strdup(name), .node = node, .address = g_strdup(address)};
    g_ptr_array_add(knocks, knock);
}

static void add_node(struct bh_doctor *doctor, GPtrArray *knocks, const char *name, uint64_t node,
                     const char *address, const char *rdma_addresses)
{
    add_knock(knocks, &bh_tcp_transport, name, node, address);
    g_auto(GStrv) list = bh_address_split(rdma_addresses);
    for (char **each = list; doctor->has_rdma && each && *each; each++)
        add_knock(knocks, &bh_rdma_transport, name, node, *each);
    if (!list && doctor->fabric.transport.index == BH_TRANSPORT_RDMA)
        bh_doctor_note(doctor, "reach", BH_DOCTOR_FAILED,
                       "%s offers no RDMA: set rdma_listen there, or 'transport = auto' here",
                       name);
}

/* Returns whether it is still under way. */
static bool advance(struct knock *knock, bool overdue)
{
    if (!knock->link)
        return false;
    knock->result =
        knock->transport->progress(knock->link, POLLIN, &(GQueue)G_QUEUE_INIT, &knock->fault);
    if (knock->result == 0 && !knock->link->greeted && overdue)
        knock->result = bh_fail(&knock->fault, -ETIMEDOUT, "it does not answer");
    if (knock->result < 0 || knock->link->greeted)
        bh_link_discard(g_steal_pointer(&knock->link));
    return knock->link != NULL;
}

static void knock_together(const struct bh_doctor *doctor, struct knock **knocks, size_t count)
{
    struct bh_dial dial = {.stock = bh_rdma_stock_new(0),
                           .traffic_class = (uint8_t)doctor->fabric.traffic_class};
    for (size_t i = 0; i < count; i++) {
        dial.address = knocks[i]->address;
        dial.node = knocks[i]->node;
        knocks[i]->result =
            knocks[i]->transport->connect(&dial, &knocks[i]->link, &knocks[i]->fault);
    }
    uint64_t until_ms = bh_now_ms() + KNOCK_MS;
    for (nfds_t waiting = count; waiting > 0;) {
        struct pollfd fds[KNOCKS_AT_ONCE];
        waiting = 0;
        for (size_t i = 0; i < count; i++)
            if (advance(knocks[i], bh_now_ms() >= until_ms))
                fds[waiting++] = knocks[i]->transport->poll_for(knocks[i]->link);
        poll(fds, waiting, waiting ? TICK_MS : 0);
    }
    bh_rdma_stock_free(dial.stock);
}

static void report_knocks(struct bh_doctor *doctor, const GPtrArray *knocks,
                          const struct bh_transport *transport)
{
    bool rdma = transport == &bh_rdma_transport;
    unsigned tried = 0;
    unsigned answered = 0;
    for (guint i = 0; i < knocks->len; i++) {
        const struct knock *knock = knocks->pdata[i];
        if (knock->transport != transport)
            continue;
        tried++;
        answered += knock->result == 0;
        bool needed = rdma == (doctor->fabric.transport.index == BH_TRANSPORT_RDMA);
        if (knock->result < 0)
            bh_doctor_note(
                doctor, "reach", needed ? BH_DOCTOR_FAILED : BH_DOCTOR_WARNING,
                "%s at %s is out of reach over %s: %s; check its bulkhead-server, and %s",
                knock->name, knock->address, rdma ? "RDMA" : "TCP", knock->fault.text,
                rdma ? "the link, the route and UDP port 4791 for RoCE"
                     : "the route and any firewall");
    }
    if (answered)
        bh_doctor_note(doctor, "reach", BH_DOCTOR_OK,
                       "%u of %u addresses of storage nodes answer over %s", answered, tried,
                       rdma ? "RDMA" : "TCP");
}

/* Returns whether the clock is close enough. */
static bool check_skew(struct bh_doctor *doctor, const char *whose, int64_t ahead_ms)
{
    uint64_t skew_ms = ahead_ms < 0 ? -(uint64_t)ahead_ms : (uint64_t)ahead_ms;
    if (skew_ms >= SKEW_WARNING_MS)
        bh_doctor_note(
            doctor, "clock", skew_ms >= SKEW_FAILURE_MS ? BH_DOCTOR_FAILED : BH_DOCTOR_WARNING,
            "the clock of %s is %" PRIu64 " s %s the MDS's, and file times and the "
            "expiry of capabilities depend on it: run chrony or another NTP client on both",
            whose, skew_ms / 1000, ahead_ms < 0 ? "behind" : "ahead of");
    return skew_ms < SKEW_WARNING_MS;
}

/* The MDS read its clock at some moment of the call. */
static int call_and_compare(struct bh_doctor *doctor, struct bh_admin *admin, const char *path,
                            json_t **reply, struct bh_error *error)
{
    int64_t before_ms = g_get_real_time() / 1000;
    int rc = bh_rest_pages(admin, path, reply, error);
    int64_t after_ms = g_get_real_time() / 1000;
    if (rc < 0)
        return rc;
    bh_doctor_note(doctor, "reach", BH_DOCTOR_OK, "an MDS of %s answers", admin->settings.mds);
    int64_t clock_ms = json_integer_value(json_object_get(*reply, "clock_ms"));
    if (clock_ms > 0 &&
        check_skew(doctor, "this host", CLAMP(clock_ms, before_ms, after_ms) - clock_ms))
        bh_doctor_note(doctor, "clock", BH_DOCTOR_OK, "this host is within %d s of the MDS",
                       SKEW_WARNING_MS / 1000);
    return 0;
}

static int list_volume_nodes(struct bh_doctor *doctor, struct bh_admin *admin,
                             const struct bh_volume_name *volume, GPtrArray *knocks,
                             struct bh_error *error)
{
    g_autofree char *path =
        bh_rest_path("/v1/tenants/%s/volumes/%s/map", volume->tenant, volume->volume);
    g_autoptr(json_t) map = NULL;
    int rc = call_and_compare(doctor, admin, path, &map, error);
    const json_t *nodes = json_object_get(map, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        g_autofree char *name = g_strdup_printf("storage node %" PRIu64, bh_number_of(node, "id"));
        add_node(doctor, knocks, name, bh_number_of(node, "id"), bh_text_of(node, "address"),
                 bh_text_of(node, "rdma_addresses"));
    }
    return rc;
}

static int list_all_nodes(struct bh_doctor *doctor, struct bh_admin *admin, GPtrArray *knocks,
                          struct bh_error *error)
{
    g_autoptr(json_t) report = NULL;
    int rc = call_and_compare(doctor, admin, "/v1/nodes", &report, error);
    if (rc == -EACCES || rc == -EPERM)
        return bh_fail(error, rc, "%s; or name a volume: bulkhead doctor TENANT/VOLUME",
                       error->text);
    const json_t *nodes = json_object_get(report, "nodes");
    for (size_t i = 0; rc == 0 && i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (!*bh_text_of(node, "address"))
            continue;
        g_autofree char *name = g_strconcat("node ", bh_text_of(node, "name"), NULL);
        check_skew(doctor, name, json_integer_value(json_object_get(node, "clock_ahead_ms")));
        add_node(doctor, knocks, name, bh_number_of(node, "id"), bh_text_of(node, "address"),
                 bh_text_of(node, "rdma_addresses"));
    }
    return rc;
}

void bh_doctor_check_realm(struct bh_doctor *doctor, struct bh_admin *admin,
                           const struct bh_volume_name *volume)
{
    struct bh_error fault;
    g_autoptr(GPtrArray) knocks = g_ptr_array_new_with_free_func(free_knock);
    int rc = volume ? list_volume_nodes(doctor, admin, volume, knocks, &fault)
                    : list_all_nodes(doctor, admin, knocks, &fault);
    if (rc < 0)
        bh_doctor_note(doctor, "reach", BH_DOCTOR_FAILED, "%s", fault.text);
    for (guint first = 0; first < knocks->len; first += KNOCKS_AT_ONCE)
        knock_together(doctor, (struct knock **)knocks->pdata + first,
                       MIN(knocks->len - first, KNOCKS_AT_ONCE));
    report_knocks(doctor, knocks, &bh_tcp_transport);
    report_knocks(doctor, knocks, &bh_rdma_transport);
}
