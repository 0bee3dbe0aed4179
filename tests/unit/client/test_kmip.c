/* What PyKMIP's server never sends. The cluster tests cover what it does. */
#include "client/crypto/kmip_message.h"
#include "client/crypto/ttlv.h"
#include "tests/unit/unit.h"

#include <string.h>

static uint8_t message[512];
static struct bh_ttlv_writer writer;
static struct bh_wrapping wrapping;
static struct bh_kmip_response response;

static void begin_response(enum bh_kmip_operation operation, uint32_t status)
{
    writer = (struct bh_ttlv_writer){.data = message, .size = sizeof message};
    bh_ttlv_begin(&writer, 0x42007b);
    bh_ttlv_begin(&writer, 0x42000f);
    bh_ttlv_put_enumeration(&writer, 0x42005c, operation);
    bh_ttlv_put_enumeration(&writer, 0x42007f, status);
    if (status == 0)
        bh_ttlv_begin(&writer, 0x42007c);
}

static bool answers(enum bh_kmip_operation operation)
{
    while (writer.depth)
        bh_ttlv_end(&writer);
    return bh_kmip_decode(&(struct bh_kmip_request){operation, "1", &wrapping}, message,
                          writer.length, &response);
}

START_TEST(nesting_and_lengths_are_bounded)
{
    struct bh_ttlv item;
    for (size_t depth = 1; depth <= BH_TTLV_MAX_DEPTH + 1; depth++) {
        for (size_t i = 0; i < depth; i++)
            memcpy(message + 8 * i,
                   (uint8_t[]){0x42, 0, 1, BH_TTLV_STRUCTURE, 0, 0, 0, 8 * (depth - 1 - i)}, 8);
        ck_assert(bh_ttlv_parse(message, 8 * depth, &item) == (depth <= BH_TTLV_MAX_DEPTH));
        ck_assert(!bh_ttlv_parse(message, 8 * depth - 1, &item));
        ck_assert(!bh_ttlv_parse(message, 8 * depth + 8, &item));
    }
    const uint8_t bad[][16] = {
        {0x42, 0, 1, BH_TTLV_INTEGER, 0, 0, 0, 8},
        {0x42, 0, 1, 11, 0, 0, 0, 8},
        {0x42, 0, 1, BH_TTLV_STRUCTURE, 0, 0, 0, 8, 0x42, 0, 1, BH_TTLV_TEXT, 0xff, 0xff, 0xff,
         0xff},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert(!bh_ttlv_parse(bad[i], sizeof bad[i], &item));
}
END_TEST

START_TEST(a_response_must_answer_the_request)
{
    begin_response(BH_KMIP_DESTROY, 0);
    ck_assert(answers(BH_KMIP_DESTROY) && !answers(BH_KMIP_REVOKE));
    begin_response(BH_KMIP_DESTROY, 2); /* pending */
    ck_assert(!answers(BH_KMIP_DESTROY));
    begin_response(BH_KMIP_DESTROY, 1);
    bh_ttlv_put_text(&writer, 0x42007d, "two\nlines");
    ck_assert(answers(BH_KMIP_DESTROY) && response.reason == BH_KMIP_GENERAL_FAILURE);
    ck_assert_str_eq(response.message, "two?lines");

    begin_response(BH_KMIP_CREATE, 0);
    bh_ttlv_put_text(&writer, 0x420094, "two\nlines");
    ck_assert(!answers(BH_KMIP_CREATE));
    begin_response(BH_KMIP_GET_ATTRIBUTES, 0);
    ck_assert(!answers(BH_KMIP_GET_ATTRIBUTES));
    begin_response(BH_KMIP_DECRYPT, 0);
    bh_ttlv_put_bytes(&writer, 0x4200c2, (uint8_t[33]){0}, 33);
    ck_assert(!answers(BH_KMIP_DECRYPT));
}
END_TEST

START_TEST(a_server_may_choose_the_nonce)
{
    begin_response(BH_KMIP_ENCRYPT, 0);
    bh_ttlv_put_bytes(&writer, 0x4200c2, (uint8_t[32]){1}, 32);
    bh_ttlv_put_bytes(&writer, 0x42003d, (uint8_t[12]){2}, 12);
    bh_ttlv_put_bytes(&writer, 0x4200ff, (uint8_t[16]){3}, 16);
    ck_assert(answers(BH_KMIP_ENCRYPT));
    ck_assert_mem_eq(&wrapping.envelope, (&(struct bh_envelope){{2}, {1}, {3}}),
                     sizeof wrapping.envelope);
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, nesting_and_lengths_are_bounded);
    tcase_add_test(tests, a_response_must_answer_the_request);
    tcase_add_test(tests, a_server_may_choose_the_nonce);
}
