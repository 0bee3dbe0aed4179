#include "tests/rdma/peer.h"

#include <endian.h>
#include <rdma/rdma_verbs.h>

static struct peer *new_peer(void)
{
    ck_assert_msg(node.rdma, "run this through `tools/test rdma`");
    struct peer *peer = g_new0(struct peer, 1);
    peer->memory = g_malloc0(sizeof *peer->memory);
    ck_assert_int_eq(bh_rdma_channel_open(&peer->channel, NULL), 0);
    return peer;
}

static void pause_or_turn(struct bh_link *link)
{
    if (link)
        ck_assert_int_eq(link_turn(link), 0);
    else
        g_usleep(2000);
}

/* For rdma_ack_cm_event. */
static struct rdma_cm_event *next_event(struct peer *peer, struct bh_link *link)
{
    struct rdma_cm_event *event;
    while (rdma_get_cm_event(peer->channel, &event) != 0)
        pause_or_turn(link);
    return event;
}

static void expect_event(struct peer *peer, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event = next_event(peer, NULL);
    ck_assert_int_eq(event->event, type);
    rdma_ack_cm_event(event);
}

static void equip(struct peer *peer, unsigned receives)
{
    peer->sends = ibv_create_cq(peer->id->verbs, 4, NULL, NULL, 0);
    peer->receives = ibv_create_cq(peer->id->verbs, PEER_RECEIVES, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {.send_cq = peer->sends,
                                      .recv_cq = peer->receives,
                                      .cap = {4, PEER_RECEIVES, 1, 1, 0},
                                      .qp_type = IBV_QPT_RC,
                                      .sq_sig_all = 1};
    ck_assert_int_eq(rdma_create_qp(peer->id, NULL, &wanted), 0);
    peer->region =
        ibv_reg_mr(peer->id->pd, peer->memory, sizeof *peer->memory,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    ck_assert(peer->region);
    for (unsigned i = 0; i < receives; i++) {
        struct bh_wire_request *slot = &peer->memory->inbox[i];
        ck_assert_int_eq(rdma_post_recv(peer->id, slot, slot, sizeof *slot, peer->region), 0);
    }
}

static struct sockaddr_storage resolve(const char *text)
{
    struct sockaddr_storage address;
    ck_assert_int_eq(bh_address_resolve(text, &address, &(socklen_t){0}, NULL), 0);
    return address;
}

struct peer *peer_connect(uint32_t magic, unsigned receives)
{
    struct peer *peer = new_peer();
    struct sockaddr_storage address = resolve(bh_rdma_listener_addresses(node.rdma));
    ck_assert_int_eq(rdma_create_id(peer->channel, &peer->id, NULL, RDMA_PS_TCP), 0);
    ck_assert_int_eq(rdma_resolve_addr(peer->id, NULL, (struct sockaddr *)&address, 10000), 0);
    expect_event(peer, RDMA_CM_EVENT_ADDR_RESOLVED);
    ck_assert_int_eq(rdma_resolve_route(peer->id, 10000), 0);
    expect_event(peer, RDMA_CM_EVENT_ROUTE_RESOLVED);
    equip(peer, receives);
    struct bh_wire_rdma_knock knock = {.magic = htole32(magic)};
    struct rdma_conn_param offer = {.private_data = &knock,
                                    .private_data_len = sizeof knock,
                                    .responder_resources = 1,
                                    .initiator_depth = 1,
                                    .retry_count = 1,
                                    .rnr_retry_count = 7};
    ck_assert_int_eq(rdma_connect(peer->id, &offer), 0);
    struct rdma_cm_event *event = next_event(peer, NULL);
    bool welcome = event->event == RDMA_CM_EVENT_ESTABLISHED;
    if (welcome) {
        const struct bh_wire_rdma_welcome *answer = event->param.conn.private_data;
        memcpy(peer->caller.nonce, answer->hello.nonce, sizeof peer->caller.nonce);
    }
    rdma_ack_cm_event(event);
    if (!welcome)
        peer_free(g_steal_pointer(&peer));
    return peer;
}

struct peer *peer_serve(uint64_t id, uint32_t credits, struct bh_link *sibling,
                        struct bh_link **link)
{
    struct peer *peer = new_peer();
    g_autofree char *any_port = rdma_test_address();
    struct sockaddr_storage address = resolve(any_port);
    ck_assert_int_eq(rdma_create_id(peer->channel, &peer->listener, NULL, RDMA_PS_TCP), 0);
    ck_assert_int_eq(bh_rdma_bind(peer->listener, &address, NULL), 0);
    ck_assert_int_eq(rdma_listen(peer->listener, 1), 0);
    g_autofree char *text = bh_address_format(&peer->listener->route.addr.src_storage);
    *link = link_open_to(text, id, sibling);

    struct rdma_cm_event *event = next_event(peer, *link);
    ck_assert_int_eq(event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
    peer->id = event->id;
    rdma_ack_cm_event(event);
    uint8_t timeout = 15; /* 134 ms */
    ck_assert_int_eq(
        rdma_set_option(peer->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1), 0);
    equip(peer, PEER_RECEIVES);
    struct bh_wire_rdma_welcome welcome = {.hello = {htole32(BH_WIRE_MAGIC),
                                                     htole16(BH_WIRE_VERSION),
                                                     htole16(BH_WIRE_VERSION), htole64(id)},
                                           .credits = htole32(credits)};
    struct rdma_conn_param answer = {
        .private_data = &welcome, .private_data_len = sizeof welcome, .initiator_depth = 1};
    ck_assert_int_eq(rdma_accept(peer->id, &answer), 0);
    return peer;
}

void peer_free(struct peer *peer)
{
    rdma_destroy_qp(peer->id);
    ibv_dereg_mr(peer->region);
    ibv_destroy_cq(peer->sends);
    ibv_destroy_cq(peer->receives);
    rdma_destroy_id(peer->id);
    if (peer->listener)
        rdma_destroy_id(peer->listener);
    rdma_destroy_event_channel(peer->channel);
    g_free(peer->memory);
    g_free(peer);
}

static struct ibv_wc await_completion(struct ibv_cq *queue, struct bh_link *link)
{
    struct ibv_wc completion;
    while (ibv_poll_cq(queue, 1, &completion) == 0)
        pause_or_turn(link);
    return completion;
}

enum ibv_wc_status peer_send(struct peer *peer, const void *message, uint32_t length)
{
    memcpy(peer->memory->outbox, message, length);
    ck_assert_int_eq(rdma_post_send(peer->id, NULL, peer->memory->outbox, length, peer->region, 0),
                     0);
    return await_completion(peer->sends, NULL).status;
}

enum ibv_wc_status peer_rdma(struct peer *peer, enum ibv_wr_opcode opcode, uint64_t address,
                             uint32_t key, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t)peer->memory->body, length, peer->region->lkey};
    struct ibv_send_wr work = {
        .sg_list = &piece, .num_sge = 1, .opcode = opcode, .wr.rdma = {address, key}};
    struct ibv_send_wr *refused;
    ck_assert_int_eq(ibv_post_send(peer->id->qp, &work, &refused), 0);
    return await_completion(peer->sends, NULL).status;
}

const void *peer_receive(struct peer *peer, struct bh_link *link)
{
    struct ibv_wc completion = await_completion(peer->receives, link);
    ck_assert_int_eq(completion.status, IBV_WC_SUCCESS);
    return (const void *)(uintptr_t)completion.wr_id;
}

void peer_await_hang_up(struct peer *peer)
{
    expect_event(peer, RDMA_CM_EVENT_DISCONNECTED);
}
