#include "common/frame.h"
#include "proto/control.pb-c.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <glib.h>
#include <stdbool.h>

#define HEADER_BYTES sizeof(struct bh_frame_header)

static uint8_t *pack_key(size_t key_bytes, size_t *frame_bytes)
{
    g_autofree uint8_t *key = g_malloc0(key_bytes);
    Bh__StoreKey body = BH__STORE_KEY__INIT;
    body.wrapped_key = (ProtobufCBinaryData){key_bytes, key};
    Bh__Request request = BH__REQUEST__INIT;
    request.body_case = BH__REQUEST__BODY_STORE_KEY;
    request.store_key = &body;
    return bh_frame_pack(&request.base, frame_bytes);
}

START_TEST(has_a_fixed_layout)
{
    Bh__Request request = BH__REQUEST__INIT;
    request.id = 5;
    size_t size;
    g_autofree uint8_t *frame = bh_frame_pack(&request.base, &size);
    ck_assert_uint_eq(size, 14);
    ck_assert_mem_eq(frame, "BKHC\1\0\0\0\2\0\0\0\10\5", 14);
    for (size_t available = 0; available <= size; available++)
        ck_assert_int_eq(bh_frame_measure(frame, available), available < HEADER_BYTES ? 0 : 14);
}

START_TEST(refuses_bad_headers)
{
    static const struct {
        const char *header;
        int status;
    } cases[] = {
        {"BKHD\1\0\0\0\0\0\0\0", -EPROTO},     {"BKHC\0\0\0\0\0\0\0\0", -EPROTO},
        {"BKHC\1\0\1\0\0\0\0\0", -EPROTO},     {"BKHC\2\0\1\0\0\0\0\377", -EPROTONOSUPPORT},
        {"BKHC\1\0\0\0\1\0\100\0", -EMSGSIZE}, {"BKHC\1\0\0\0\377\377\377\377", -EMSGSIZE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        ck_assert_int_eq(bh_frame_measure((const uint8_t *)cases[i].header, HEADER_BYTES),
                         cases[i].status);
}

START_TEST(carries_the_longest_message_and_no_more)
{
    size_t longest = BH_MESSAGE_MAX_BYTES - 11;
    size_t size;
    ck_assert_ptr_null(pack_key(longest + 1, &size));
    g_autofree uint8_t *frame = pack_key(longest, &size);
    ck_assert_int_eq(bh_frame_measure(frame, size), HEADER_BYTES + BH_MESSAGE_MAX_BYTES);
    size_t cost_bytes;
    Bh__Request *got = (void *)bh_frame_unpack(&bh__request__descriptor, frame, size, &cost_bytes);
    ck_assert_uint_eq(got->store_key->wrapped_key.len, longest);
    ck_assert_uint_ge(cost_bytes, longest);
    bh__request__free_unpacked(got, NULL);
    ck_assert_ptr_null(bh_frame_unpack(&bh__request__descriptor, frame, size - 1, NULL));
}

static bool unpacks(const ProtobufCMessageDescriptor *type, const char *piece, size_t piece_bytes,
                    size_t repeats)
{
    g_autoptr(GByteArray) frame = g_byte_array_set_size(g_byte_array_new(), HEADER_BYTES);
    for (size_t i = 0; i < repeats; i++)
        g_byte_array_append(frame, (const uint8_t *)piece, piece_bytes);
    size_t cost_bytes;
    ProtobufCMessage *got = bh_frame_unpack(type, frame->data, frame->len, &cost_bytes);
    ck_assert_uint_le(cost_bytes, BH_UNPACKED_MAX_BYTES);
    bool unpacked = got != NULL;
    protobuf_c_message_free_unpacked(got, NULL);
    return unpacked;
}

START_TEST(bounds_what_a_message_may_allocate)
{
    const char empty_op[] = {0x12, 0};
    ck_assert(unpacks(&bh__commit__descriptor, empty_op, 2, 4096));
    ck_assert(!unpacks(&bh__commit__descriptor, empty_op, 2, 400000));
    const char unknown_field[] = {(char)0xf8, 0x7f, 0};
    ck_assert(unpacks(&bh__request__descriptor, unknown_field, 3, 100));
    ck_assert(!unpacks(&bh__request__descriptor, unknown_field, 3, 1000000));
    /* Each repeat of the list is merged with a copy of all the earlier ones. */
    const char list_of_one[] = {0x0a, 2, 0x10, 1};
    ck_assert(unpacks(&bh__ask_dead__descriptor, list_of_one, 4, 10));
    ck_assert(!unpacks(&bh__ask_dead__descriptor, list_of_one, 4, 100000));
}

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, has_a_fixed_layout);
    tcase_add_test(tests, refuses_bad_headers);
    tcase_add_test(tests, carries_the_longest_message_and_no_more);
    tcase_add_test(tests, bounds_what_a_message_may_allocate);
}
