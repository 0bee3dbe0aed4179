#include "tests/unit/server/support_network.h"

#include <endian.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CALLERS 4
#define DEPTH 40

static void assert_serves(void)
{
    struct caller caller = caller_open();
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard_of(9000, 256)), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard_of(9000, 256)), BH_WIRE_OK);
    close(caller.fd);
}

START_TEST(answers_each_kind_of_request)
{
    node_start();
    struct caller caller = caller_open();
    struct shard shard = shard_of(1, 3);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard), BH_WIRE_NO_SHARD);
    struct bh_wire_request request = request_for(BH_WIRE_WRITE, shard);
    request.table_crc ^= 1;
    ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_BAD_CHECKSUM);
    request.target++;
    ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_NO_TARGET);

    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard_of(1, 4)), BH_WIRE_BAD_RANGE);
    ck_assert_int_eq(get(shard), 0);

    shard.variant++;
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard), BH_WIRE_CONFLICT);
    shard.family++;
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard), BH_WIRE_NO_SHARD);
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard_of(1, 3)), BH_WIRE_OK);
    close(caller.fd);
}

/* Every caller writes the same shards, so twins race across threads, with too few buffers. */
START_TEST(pipelines_under_back_pressure)
{
    node.limits.large_buffers = 1 + 7 * _i;
    node.limits.crowded_stall_ms = node.limits.stall_ms;
    node_start();
    struct caller callers[CALLERS];
    struct shard shards[DEPTH];
    uint64_t used_bytes = 0;
    for (int c = 0; c < CALLERS; c++)
        callers[c] = caller_open();
    for (uint32_t n = 0; n < DEPTH; n++) {
        shards[n] = shard_of(n, n % 10 == 9 ? 256 : 1 + n * n % 37);
        used_bytes += bh_record_bytes(shards[n].units);
        for (int c = 0; c < CALLERS; c++)
            send_request(&callers[c], request_for(BH_WIRE_WRITE, shards[n]), shards[n]);
    }
    for (int n = 0; n < CALLERS * DEPTH; n++)
        ck_assert_int_eq(receive_reply(&callers[n % CALLERS], shards, 1), BH_WIRE_OK);
    ck_assert_uint_eq(bh_target_usage(bench.target).used_bytes, used_bytes);

    for (int c = 0; c < CALLERS; c++) {
        for (uint32_t n = 0; n < DEPTH; n++)
            send_request(&callers[c], request_for(BH_WIRE_READ, shards[n]), shards[n]);
        for (uint32_t n = 0; n < DEPTH; n++)
            ck_assert_int_eq(receive_reply(&callers[c], shards, DEPTH + 1), BH_WIRE_OK);
        close(callers[c].fd);
    }
}

START_TEST(a_denial_leaves_the_connection_usable)
{
    node_start();
    struct caller caller = caller_open();
    struct shard shard = shard_of(1, 100);
    for (enum bh_wire_op op = BH_WIRE_READ; op <= BH_WIRE_WRITE; op++) {
        struct bh_wire_request request = request_for(op, shard);
        if (_i == 0)
            request.capability.expires_sec = htole32(time(NULL) - 1);
        if (_i == 1)
            request.capability.rights =
                htole16(op == BH_WIRE_READ ? BH_WIRE_MAY_WRITE : BH_WIRE_MAY_READ);
        if (_i == 2)
            request.capability.key_generation = htole16(KEY_GENERATION + 1);
        if (_i == 3)
            request.capability.family = htole64(FAMILY + (UINT64_C(1) << 32));
        ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_DENIED);
    }
    eventfd_t doubts;
    ck_assert_int_eq(eventfd_read(bh_service_doubt_fd(node.service), &doubts), _i >= 2 ? 0 : -1);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard), BH_WIRE_NO_SHARD);
    close(caller.fd);
}

START_TEST(a_withdrawn_key_stops_working_at_once)
{
    node_start();
    struct caller caller = caller_open();
    struct shard shard = shard_of(1, 1);
    struct bh_wire_request request = request_for(BH_WIRE_WRITE, shard);
    ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_OK);
    node_set_key(KEY_GENERATION + 1);
    ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_DENIED);
    request.capability.key_generation = htole16(KEY_GENERATION + 1);
    ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_OK);
    close(caller.fd);
}

static struct bh_wire_request malformed(int how)
{
    struct bh_wire_request request =
        request_for(how % 2 ? BH_WIRE_READ : BH_WIRE_WRITE, shard_of(1, 2));
    switch (how / 2) {
    case 0:
        request.magic++;
        break;
    case 1:
        request.version = htole16(BH_WIRE_VERSION + 1);
        break;
    case 2:
        request.op = 0;
        break;
    case 3:
        request.unit_count = htole32(257);
        request.chunk_units = htole32(4 * 257);
        break;
    case 4:
        request.first_unit = UINT32_MAX;
        break;
    case 5:
        request.unit_count = 0;
        break;
    case 6:
        request.data_shards = 0;
        break;
    case 7:
        request.shard = 6;
        break;
    case 8:
        request.slots[1] = request.slots[0];
        break;
    case 9:
        request.parity_shards = 255;
        break;
    default:
        request.reserved[sizeof request.reserved - 1] = 1;
    }
    return request;
}

START_TEST(a_malformed_request_closes_only_its_connection)
{
    node_start();
    struct caller bystander = caller_open();
    for (int how = 0; how < 22; how++) {
        struct caller caller = caller_open();
        struct bh_wire_request request = malformed(how);
        sign(&caller, &request);
        send_bytes(&caller, &request, sizeof request);
        assert_hung_up(caller.fd);
    }
    struct caller caller = caller_open();
    g_autoptr(GBytes) garbage = body_of(shard_of(1, 2));
    send_bytes(&caller, g_bytes_get_data(garbage, NULL), g_bytes_get_size(garbage));
    assert_hung_up(caller.fd);
    ck_assert_int_eq(call(&bystander, BH_WIRE_WRITE, shard_of(1, 2)), BH_WIRE_OK);
    close(bystander.fd);
}

START_TEST(an_unknown_op_is_refused_and_the_connection_goes_on)
{
    node_start();
    struct caller caller = caller_open();
    struct shard shard = shard_of(1, 2);
    struct bh_wire_request request = request_for(BH_WIRE_READ, shard);
    request.op = BH_WIRE_LIST + 1;
    request.unit_count = UINT32_MAX;
    request.reserved[0] = 1;
    ck_assert_int_eq(exchange(&caller, request, shard), BH_WIRE_UNSUPPORTED);
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard), BH_WIRE_OK);
    close(caller.fd);
}

START_TEST(only_nodes_list_and_a_stale_map_proves_no_absence)
{
    node_start();
    struct caller caller = caller_open();
    struct bh_wire_request list = request_for(BH_WIRE_LIST, shard_of(1, 1));
    list.map_epoch = list.fence_epoch = htole64(10);
    ck_assert_int_eq(exchange(&caller, list, shard_of(1, 1)), BH_WIRE_DENIED);
    list.capability.rights = htole16(BH_WIRE_MAY_LIST);
    ck_assert_int_eq(exchange(&caller, list, shard_of(1, 1)), BH_WIRE_NOT_YET);

    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard_of(1, 1)), BH_WIRE_OK);
    bh_target_fence(bench.target, bh_group_of(FAMILY, le32toh(list.group)), 10, 10);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard_of(1, 1)), BH_WIRE_OK);
    ck_assert_int_eq(call(&caller, BH_WIRE_READ, shard_of(2, 1)), BH_WIRE_STALE_MAP);
    ck_assert_int_eq(call(&caller, BH_WIRE_WRITE, shard_of(2, 1)), BH_WIRE_STALE_MAP);
    close(caller.fd);
}

START_TEST(an_altered_request_closes_its_connection)
{
    node_start();
    const size_t places[] = {
        offsetof(struct bh_wire_request, mac),
        offsetof(struct bh_wire_request, chunk),
        offsetof(struct bh_wire_request, capability.family),
        offsetof(struct bh_wire_request, capability.expires_sec),
        offsetof(struct bh_wire_request, capability.rights),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        struct caller caller = caller_open();
        struct bh_wire_request request = request_for(BH_WIRE_READ, shard_of(1, 1));
        ck_assert_int_eq(exchange(&caller, request, shard_of(1, 1)), BH_WIRE_NO_SHARD);
        sign(&caller, &request);
        ((uint8_t *)&request)[places[i]] ^= 2;
        send_bytes(&caller, &request, sizeof request);
        assert_hung_up(caller.fd);
    }
}

START_TEST(a_replay_closes_its_connection)
{
    node_start();
    struct caller first = caller_open();
    struct caller second = caller_open();
    struct bh_wire_request request = request_for(BH_WIRE_READ, shard_of(1, 1));
    sign(&first, &request);
    send_bytes(&first, &request, sizeof request);
    ck_assert_int_eq(receive_reply(&first, NULL, 1), BH_WIRE_NO_SHARD);
    send_bytes(&first, &request, sizeof request);
    assert_hung_up(first.fd);
    send_bytes(&second, &request, sizeof request);
    assert_hung_up(second.fd);
}

START_TEST(a_request_may_come_in_any_pieces)
{
    node_start();
    struct caller caller = caller_open();
    struct shard shard = shard_of(1, 5);
    struct bh_wire_request request = request_for(BH_WIRE_WRITE, shard);
    sign(&caller, &request);
    g_autoptr(GBytes) body = body_of(shard);
    g_autoptr(GByteArray) all = g_byte_array_new();
    g_byte_array_append(all, (const guint8 *)&request, sizeof request);
    g_byte_array_append(all, g_bytes_get_data(body, NULL), g_bytes_get_size(body));
    for (size_t done = 0, piece = 1; done < all->len; done += piece, piece += 7) {
        send_bytes(&caller, all->data + done, MIN(piece, all->len - done));
        g_usleep(500);
    }
    ck_assert_int_eq(receive_reply(&caller, NULL, 1), BH_WIRE_OK);
    ck_assert_int_eq(get(shard), 0);
    close(caller.fd);
}

static struct caller stall_sending(uint64_t chunk)
{
    struct caller caller = caller_open();
    struct bh_wire_request request = request_for(BH_WIRE_WRITE, shard_of(chunk, 256));
    sign(&caller, &request);
    send_bytes(&caller, &request, sizeof request);
    send_bytes(&caller, "half", 4);
    return caller;
}

static struct caller stall_receiving(struct shard shard)
{
    struct caller caller = caller_open();
    for (int n = 0; n < 100; n++)
        send_request(&caller, request_for(BH_WIRE_READ, shard), shard);
    return caller;
}

START_TEST(stalled_peers_starve_nobody)
{
    ck_assert_int_eq(put(shard_of(1, 256)), 0);
    node.limits.threads = 1;
    node.limits.large_buffers = 1;
    node.limits.stall_ms = 600000;
    node.limits.crowded_stall_ms = 1000;
    node_start();

    struct caller stalled = _i ? stall_receiving(shard_of(1, 256)) : stall_sending(2);
    g_usleep(300000);
    assert_serves();
    close(stalled.fd);
    ck_assert_int_eq(get(shard_of(2, 256)), -ENOENT);
}

START_TEST(strangers_and_stallers_are_dropped_but_idlers_stay)
{
    node.limits.authenticate_ms = 1000;
    node.limits.stall_ms = 300;
    node_start();
    struct shard shard = shard_of(1, 1);
    struct caller idler = caller_open();
    ck_assert_int_eq(call(&idler, BH_WIRE_READ, shard), BH_WIRE_NO_SHARD);
    struct caller silent = caller_open();
    struct caller expired = caller_open();
    struct bh_wire_request request = request_for(BH_WIRE_READ, shard);
    request.capability.expires_sec = 0;
    ck_assert_int_eq(exchange(&expired, request, shard), BH_WIRE_DENIED);

    assert_hung_up(stall_sending(2).fd);
    assert_hung_up(silent.fd);
    assert_hung_up(expired.fd);
    ck_assert_int_eq(call(&idler, BH_WIRE_READ, shard), BH_WIRE_NO_SHARD);
    close(idler.fd);
}

START_TEST(connections_are_bounded)
{
    node.limits.connections = 2;
    node_start();
    struct caller callers[] = {caller_open(), caller_open()};
    assert_hung_up(dial());
    for (int c = 0; c < 2; c++) {
        ck_assert_int_eq(call(&callers[c], BH_WIRE_WRITE, shard_of(c, 1)), BH_WIRE_OK);
        close(callers[c].fd);
    }
}

START_TEST(leaving_or_stopping_in_mid_request_harms_nothing)
{
    node_start();
    assert_serves();
    for (uint64_t chunk = 0; chunk < 8; chunk++) {
        struct caller caller = caller_open();
        send_request(&caller, request_for(BH_WIRE_WRITE, shard_of(chunk, 64)), shard_of(chunk, 64));
        close(caller.fd);
        close(stall_sending(chunk + 100).fd);
        close(stall_receiving(shard_of(9000, 256)).fd);
    }
    assert_serves();
    struct caller sender = stall_sending(200);
    struct caller receiver = stall_receiving(shard_of(9000, 256));
    bh_network_stop(g_steal_pointer(&node.network));
    assert_hung_up(sender.fd);
    close(receiver.fd);
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, node_set_up, node_tear_down);
    tcase_add_test(tests, answers_each_kind_of_request);
    tcase_add_loop_test(tests, pipelines_under_back_pressure, 0, 2);
    tcase_add_loop_test(tests, a_denial_leaves_the_connection_usable, 0, 4);
    tcase_add_test(tests, a_withdrawn_key_stops_working_at_once);
    tcase_add_test(tests, a_malformed_request_closes_only_its_connection);
    tcase_add_test(tests, an_unknown_op_is_refused_and_the_connection_goes_on);
    tcase_add_test(tests, only_nodes_list_and_a_stale_map_proves_no_absence);
    tcase_add_test(tests, an_altered_request_closes_its_connection);
    tcase_add_test(tests, a_replay_closes_its_connection);
    tcase_add_test(tests, a_request_may_come_in_any_pieces);
    tcase_add_loop_test(tests, stalled_peers_starve_nobody, 0, 2);
    tcase_add_test(tests, strangers_and_stallers_are_dropped_but_idlers_stay);
    tcase_add_test(tests, connections_are_bounded);
    tcase_add_test(tests, leaving_or_stopping_in_mid_request_harms_nothing);
}
