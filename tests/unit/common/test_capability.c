#include "common/capability.h"
#include "tests/unit/unit.h"

#include <sodium.h>
#include <string.h>

/* The answers come from Python's hashlib.blake2b. Every input is a run of counting bytes. */
START_TEST(a_signature_is_pinned_and_covers_every_byte)
{
    uint8_t counting[sizeof(struct bh_wire_request)];
    for (size_t i = 0; i < sizeof(counting); i++)
        counting[i] = (uint8_t)i;
    struct bh_wire_request request;
    memcpy(&request, counting, sizeof(request));
    struct bh_wire_capability capability;
    memcpy(&capability, counting + 24, sizeof(capability));

    char hex[65];
    uint8_t secret[BH_WIRE_SECRET_BYTES];
    bh_capability_secret(&capability, counting, secret);
    sodium_bin2hex(hex, sizeof(hex), secret, sizeof(secret));
    ck_assert_str_eq(hex, "f01992f66d43f1f69da217c813e8384652d886625dfdc7bdb6fac202c00102a3");
    bh_request_sign(&request, counting, secret);
    sodium_bin2hex(hex, sizeof(hex), request.mac, sizeof(request.mac));
    ck_assert_str_eq(hex, "d7dad6df3bab27b0b21a37614065e97e");

    ck_assert(bh_request_verify(&request, counting, secret));
    ck_assert(!bh_request_verify(&request, counting + 1, secret));
    ck_assert(!bh_request_verify(&request, counting, counting));
    for (size_t i = 0; i < sizeof(request); i++) {
        struct bh_wire_request changed = request;
        ((uint8_t *)&changed)[i] ^= 1;
        ck_assert(!bh_request_verify(&changed, counting, secret));
    }
}
END_TEST

void bh_unit_tests(TCase *tests)
{
    tcase_add_test(tests, a_signature_is_pinned_and_covers_every_byte);
}
