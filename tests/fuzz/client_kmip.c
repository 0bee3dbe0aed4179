/* A KMIP server's responses: the input as a whole message, and as the payload of a sound one. */
#include "client/crypto/kmip_message.h"
#include "client/crypto/ttlv.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const enum bh_kmip_operation operations[] = {
    BH_KMIP_CREATE, BH_KMIP_GET_ATTRIBUTES, BH_KMIP_DESTROY, BH_KMIP_ENCRYPT, BH_KMIP_DECRYPT};

static void decode(const uint8_t *message, size_t length)
{
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++) {
        struct bh_wrapping wrapping = {0};
        struct bh_kmip_request request = {operations[i], "1", &wrapping};
        struct bh_kmip_response response;
        if (!bh_kmip_decode(&request, message, length, &response))
            continue;
        bh_assert(strlen(response.message) < sizeof response.message);
        if (operations[i] != BH_KMIP_CREATE || response.reason)
            continue;
        uint8_t next[BH_KMIP_MESSAGE_MAX_BYTES];
        struct bh_ttlv parsed;
        request = (struct bh_kmip_request){BH_KMIP_DECRYPT, response.id, &wrapping};
        bh_assert(bh_ttlv_parse(next, bh_kmip_encode(&request, next), &parsed));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode(data, size);
    size -= size % 8;
    struct bh_ttlv_writer writer = {.data = g_malloc(40 + size), .size = 40 + size};
    bh_ttlv_begin(&writer, 0x42007b);
    bh_ttlv_begin(&writer, 0x42000f);
    bh_ttlv_put_enumeration(&writer, 0x42007f, 0);
    bh_ttlv_begin(&writer, 0x42007c);
    if (size)
        memcpy(writer.data + writer.length, data, size);
    writer.length += size;
    while (writer.depth)
        bh_ttlv_end(&writer);
    decode(writer.data, writer.length);
    g_free(writer.data);
    return 0;
}
