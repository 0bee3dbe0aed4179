#include "mds/cluster/etcd.h"
#include "mds/cluster/formats.h"
#include "mds/store/files.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdio.h>

#define ID "\"00000000000000a1\""
#define ROSTER(epoch, primary, in_sync)                                                            \
    "{\"version\":1,\"change\":0,\"epoch\":" epoch ",\"primary\":" primary ",\"in_sync\":" in_sync \
    "}"

static const struct bh_roster sample = {9, 4, UINT64_MAX, {3, {1, UINT64_MAX, 0xa1}}};

static void assert_is_sample(const struct bh_roster *roster)
{
    ck_assert(roster->epoch == sample.epoch && roster->change == sample.change);
    ck_assert(roster->primary == sample.primary);
    ck_assert(bh_members_same(&roster->in_sync, &sample.in_sync));
}

START_TEST(a_roster_comes_back_or_is_refused)
{
    struct bh_roster roster;
    g_autofree char *text = bh_format_roster(&sample);
    ck_assert_int_eq(bh_parse_roster(text, &roster), 0);
    assert_is_sample(&roster);
    ck_assert_int_eq(bh_parse_roster(ROSTER("1", ID, "[" ID "]"), &roster), 0);

    static const char *const malformed[] = {
        "",
        "[]",
        "{\"version\":1}",
        ROSTER("0", ID, "[" ID "]"),
        ROSTER("-1", ID, "[" ID "]"),
        ROSTER("1", ID, "[]"),
        ROSTER("1", ID, ID),
        ROSTER("1", "\"a1\"", "[" ID "]"),
        ROSTER("1", ID, "[" ID ",\"0000000000000000\"]"),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(malformed); i++)
        ck_assert_msg(bh_parse_roster(malformed[i], &roster) == -EPROTO, "%s", malformed[i]);
    ck_assert_int_eq(bh_parse_roster("{\"version\":2}", &roster), -EPROTONOSUPPORT);
    ck_assert_int_eq(bh_parse_roster(ROSTER("1", ID, "[" ID "],\"more\":1"), &roster),
                     -EPROTONOSUPPORT);
}
END_TEST

START_TEST(a_member_comes_back_or_is_refused)
{
    g_autofree char *text = bh_format_member("mds-1:7000", _i);
    g_autofree char *address = NULL;
    Bh__MdsState state;
    ck_assert_int_eq(bh_parse_member(text, &address, &state), 0);
    ck_assert_str_eq(address, "mds-1:7000");
    ck_assert_int_eq(state, _i);

    static const char *const malformed[] = {
        "{\"version\":1,\"address\":\"mds-1\",\"state\":\"active\"}",
        "{\"version\":1,\"address\":\"mds-1:7000\",\"state\":\"asleep\"}",
        "{\"address\":\"mds-1:7000\",\"state\":\"active\"}",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(malformed); i++)
        ck_assert_int_eq(bh_parse_member(malformed[i], &address, &state), -EPROTO);
}
END_TEST

START_TEST(damage_to_a_stored_number_shows)
{
    g_autofree char *directory = g_dir_make_tmp("bulkhead-number-XXXXXX", NULL);
    g_autofree char *path = g_build_filename(directory, "epoch", NULL);
    uint64_t number = 1;
    ck_assert(bh_number_read(directory, "epoch", &number, NULL) == 0 && number == 0);
    ck_assert_int_eq(bh_number_write(directory, "epoch", 0x1234, NULL), 0);
    ck_assert(bh_number_read(directory, "epoch", &number, NULL) == 0 && number == 0x1234);

    g_autofree char *text = NULL;
    gsize length;
    ck_assert(g_file_get_contents(path, &text, &length, NULL));
    for (gsize i = 0; i < 2 * length; i++) {
        g_autofree char *damaged = g_strdup(text);
        damaged[i / 2] ^= 1;
        ck_assert_int_eq(remove(path), 0);
        ck_assert(g_file_set_contents_full(path, damaged, i % 2 ? length : i / 2, 0, 0600, NULL));
        ck_assert_int_lt(bh_number_read(directory, "epoch", &number, NULL), 0);
    }
    ck_assert_int_eq(bh_files_remove_tree(directory), 0);
}
END_TEST

static bool take_part(Bh__Replicate *wire, uint32_t offset, struct bh_assembly *assembly,
                      struct bh_replica_message *message)
{
    wire->part_offset = offset;
    wire->part = (ProtobufCBinaryData){2, (uint8_t *)&"abcdef"[offset]};
    return bh_replicate_take(wire, assembly, message);
}

START_TEST(an_entry_is_made_only_of_its_own_parts_in_order)
{
    g_autoptr(GBytes) entry = g_bytes_new_static("abcdef", 6);
    struct bh_replica_message sent = {
        BH_REPLICA_APPEND, 9, 10, 11, {12, 8}, entry, 7, true, true, 5, sample};
    Bh__Roster roster;
    Bh__Replicate wire;
    bh_replicate_fill(&sent, &roster, &wire);
    struct bh_assembly assembly = {0};
    struct bh_replica_message got;
    ck_assert(!take_part(&wire, 2, &assembly, &got) && !take_part(&wire, 0, &assembly, &got));
    ck_assert(!take_part(&wire, 4, &assembly, &got) && !take_part(&wire, 2, &assembly, &got));
    Bh__Replicate others[] = {wire, wire, wire};
    others[0].from++;
    others[1].epoch++;
    others[2].serial++;
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        ck_assert(!take_part(&others[i], 4, &assembly, &got));

    ck_assert(take_part(&wire, 4, &assembly, &got) && g_bytes_equal(got.entry, entry));
    g_bytes_unref(got.entry);
    ck_assert(got.kind == sent.kind && got.epoch == 9 && got.serial == 10 && got.stamp_ms == 11);
    ck_assert(bh_position_same(got.position, sent.position) && got.entry_epoch == 7);
    ck_assert(got.has_copy && got.gap && got.released_index == 5);
    assert_is_sample(&got.roster);

    wire.entry_bytes = BH_TAIL_ENTRY_MAX_BYTES + 1;
    ck_assert(!take_part(&wire, 0, &assembly, &got) && !assembly.bytes);
}
END_TEST

START_TEST(a_listing_from_etcd_is_decoded)
{
    const char *body = "{\"header\":{\"revision\":\"12\"},\"kvs\":["
                       "{\"key\":\"L2E=\",\"value\":\"e30=\",\"mod_revision\":\"7\"}]}";
    g_autoptr(GArray) pairs = NULL;
    uint64_t revision;
    ck_assert_int_eq(bh_etcd_parse_list(body, strlen(body) - 1, &pairs, &revision), -EPROTO);
    ck_assert_int_eq(bh_etcd_parse_list(body, strlen(body), &pairs, &revision), 0);
    const struct bh_etcd_pair *pair = &g_array_index(pairs, struct bh_etcd_pair, 0);
    ck_assert(revision == 12 && pairs->len == 1 && pair->revision == 7);
    ck_assert_str_eq(pair->key, "/a");
    ck_assert_str_eq(pair->value, "{}");
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, a_roster_comes_back_or_is_refused);
    tcase_add_loop_test(tests, a_member_comes_back_or_is_refused, 0,
                        BH__MDS_STATE__MDS_REMOVED + 1);
    tcase_add_test(tests, damage_to_a_stored_number_shows);
    tcase_add_test(tests, an_entry_is_made_only_of_its_own_parts_in_order);
    tcase_add_test(tests, a_listing_from_etcd_is_decoded);
}
