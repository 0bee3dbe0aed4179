#include "client/crypto/kmip_message.h"

#include "client/crypto/ttlv.h"

#include <string.h>

enum tag {
    ATTRIBUTE = 0x420008,
    ATTRIBUTE_NAME = 0x42000a,
    ATTRIBUTE_VALUE = 0x42000b,
    BATCH_COUNT = 0x42000d,
    BATCH_ITEM = 0x42000f,
    BLOCK_CIPHER_MODE = 0x420011,
    CRYPTOGRAPHIC_ALGORITHM = 0x420028,
    CRYPTOGRAPHIC_PARAMETERS = 0x42002b,
    IV_COUNTER_NONCE = 0x42003d,
    MAXIMUM_RESPONSE_SIZE = 0x420050,
    NAME_TYPE = 0x420054,
    NAME_VALUE = 0x420055,
    OBJECT_TYPE = 0x420057,
    OPERATION = 0x42005c,
    PROTOCOL_VERSION = 0x420069,
    PROTOCOL_VERSION_MAJOR = 0x42006a,
    PROTOCOL_VERSION_MINOR = 0x42006b,
    REQUEST_HEADER = 0x420077,
    REQUEST_MESSAGE = 0x420078,
    REQUEST_PAYLOAD = 0x420079,
    RESPONSE_MESSAGE = 0x42007b,
    RESPONSE_PAYLOAD = 0x42007c,
    RESULT_MESSAGE = 0x42007d,
    RESULT_REASON = 0x42007e,
    RESULT_STATUS = 0x42007f,
    REVOCATION_REASON = 0x420081,
    REVOCATION_REASON_CODE = 0x420082,
    TEMPLATE_ATTRIBUTE = 0x420091,
    UNIQUE_IDENTIFIER = 0x420094,
    DATA = 0x4200c2,
    TAG_LENGTH = 0x4200ce,
    ADDITIONAL_DATA = 0x4200fe,
    AUTHENTICATION_TAG = 0x4200ff,
};

#define ALGORITHM_AES 3
#define MODE_GCM 9
#define SYMMETRIC_KEY 2
#define USAGE_ENCRYPT_AND_DECRYPT 0x0c
#define NAME_IS_TEXT 1
#define CESSATION_OF_OPERATION 6
#define STATUS_SUCCESS 0
#define STATUS_FAILED 1

bool bh_kmip_id_valid(const char *id, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!g_ascii_isprint(id[i]))
            return false;
    return length && length <= BH_KMIP_ID_MAX_BYTES;
}

static void begin_attribute(struct bh_ttlv_writer *writer, const char *name)
{
    bh_ttlv_begin(writer, ATTRIBUTE);
    bh_ttlv_put_text(writer, ATTRIBUTE_NAME, name);
}

static void put_new_key(struct bh_ttlv_writer *writer, const char *name)
{
    bh_ttlv_put_enumeration(writer, OBJECT_TYPE, SYMMETRIC_KEY);
    bh_ttlv_begin(writer, TEMPLATE_ATTRIBUTE);
    begin_attribute(writer, "Cryptographic Algorithm");
    bh_ttlv_put_enumeration(writer, ATTRIBUTE_VALUE, ALGORITHM_AES);
    bh_ttlv_end(writer);
    begin_attribute(writer, "Cryptographic Length");
    bh_ttlv_put_integer(writer, ATTRIBUTE_VALUE, 8 * BH_KEY_BYTES);
    bh_ttlv_end(writer);
    begin_attribute(writer, "Cryptographic Usage Mask");
    bh_ttlv_put_integer(writer, ATTRIBUTE_VALUE, USAGE_ENCRYPT_AND_DECRYPT);
    bh_ttlv_end(writer);
    begin_attribute(writer, "Name");
    bh_ttlv_begin(writer, ATTRIBUTE_VALUE);
    bh_ttlv_put_text(writer, NAME_VALUE, name);
    bh_ttlv_put_enumeration(writer, NAME_TYPE, NAME_IS_TEXT);
    bh_ttlv_end(writer);
    bh_ttlv_end(writer);
    bh_ttlv_end(writer);
}

static void put_wrapping(struct bh_ttlv_writer *writer, const struct bh_wrapping *wrapping,
                         bool encrypt)
{
    const struct bh_envelope *envelope = &wrapping->envelope;
    bh_ttlv_begin(writer, CRYPTOGRAPHIC_PARAMETERS);
    bh_ttlv_put_enumeration(writer, BLOCK_CIPHER_MODE, MODE_GCM);
    bh_ttlv_put_enumeration(writer, CRYPTOGRAPHIC_ALGORITHM, ALGORITHM_AES);
    bh_ttlv_put_integer(writer, TAG_LENGTH, sizeof envelope->tag);
    bh_ttlv_end(writer);
    bh_ttlv_put_bytes(writer, DATA, encrypt ? wrapping->key : envelope->key, BH_KEY_BYTES);
    bh_ttlv_put_bytes(writer, IV_COUNTER_NONCE, envelope->nonce, sizeof envelope->nonce);
    bh_ttlv_put_bytes(writer, ADDITIONAL_DATA, wrapping->bound, wrapping->bound_bytes);
    if (!encrypt)
        bh_ttlv_put_bytes(writer, AUTHENTICATION_TAG, envelope->tag, sizeof envelope->tag);
}

static void put_payload(struct bh_ttlv_writer *writer, const struct bh_kmip_request *request)
{
    if (request->operation == BH_KMIP_CREATE) {
        put_new_key(writer, request->subject);
        return;
    }
    bh_ttlv_put_text(writer, UNIQUE_IDENTIFIER, request->subject);
    if (request->operation == BH_KMIP_GET_ATTRIBUTES) {
        bh_ttlv_put_text(writer, ATTRIBUTE_NAME, "State");
        bh_ttlv_put_text(writer, ATTRIBUTE_NAME, "Unique Identifier");
    } else if (request->operation == BH_KMIP_REVOKE) {
        bh_ttlv_begin(writer, REVOCATION_REASON);
        bh_ttlv_put_enumeration(writer, REVOCATION_REASON_CODE, CESSATION_OF_OPERATION);
        bh_ttlv_end(writer);
    } else if (request->operation == BH_KMIP_ENCRYPT || request->operation == BH_KMIP_DECRYPT) {
        put_wrapping(writer, request->wrapping, request->operation == BH_KMIP_ENCRYPT);
    }
}

size_t bh_kmip_encode(const struct bh_kmip_request *request,
                      uint8_t message[BH_KMIP_MESSAGE_MAX_BYTES])
{
    struct bh_ttlv_writer writer = {.size = BH_KMIP_MESSAGE_MAX_BYTES};
    writer.data = message;
    bh_ttlv_begin(&writer, REQUEST_MESSAGE);
    bh_ttlv_begin(&writer, REQUEST_HEADER);
    bh_ttlv_begin(&writer, PROTOCOL_VERSION);
    bh_ttlv_put_integer(&writer, PROTOCOL_VERSION_MAJOR, 1);
    bh_ttlv_put_integer(&writer, PROTOCOL_VERSION_MINOR, 4);
    bh_ttlv_end(&writer);
    bh_ttlv_put_integer(&writer, MAXIMUM_RESPONSE_SIZE, BH_KMIP_MESSAGE_MAX_BYTES);
    bh_ttlv_put_integer(&writer, BATCH_COUNT, 1);
    bh_ttlv_end(&writer);
    bh_ttlv_begin(&writer, BATCH_ITEM);
    bh_ttlv_put_enumeration(&writer, OPERATION, request->operation);
    bh_ttlv_begin(&writer, REQUEST_PAYLOAD);
    put_payload(&writer, request);
    while (writer.depth)
        bh_ttlv_end(&writer);
    return writer.length;
}

static bool take_bytes(struct bh_ttlv payload, enum tag tag, uint8_t *bytes, size_t length)
{
    struct bh_ttlv item = bh_ttlv_find(payload, tag, BH_TTLV_BYTES);
    if (item.length == length)
        memcpy(bytes, item.value, length);
    return item.length == length;
}

static bool take_id(struct bh_ttlv item, struct bh_kmip_response *response)
{
    if (!bh_kmip_id_valid((const char *)item.value, item.length))
        return false;
    memcpy(response->id, item.value, item.length);
    response->id[item.length] = '\0';
    return true;
}

static bool take_attributes(struct bh_ttlv payload, struct bh_kmip_response *response)
{
    for (struct bh_ttlv member; bh_ttlv_next(&payload, &member);) {
        struct bh_ttlv name = bh_ttlv_find(member, ATTRIBUTE_NAME, BH_TTLV_TEXT);
        if (bh_ttlv_is_text(name, "State"))
            response->state =
                bh_ttlv_number(bh_ttlv_find(member, ATTRIBUTE_VALUE, BH_TTLV_ENUMERATION), 0);
        else if (bh_ttlv_is_text(name, "Unique Identifier") &&
                 !take_id(bh_ttlv_find(member, ATTRIBUTE_VALUE, BH_TTLV_TEXT), response))
            return false;
    }
    return response->state != 0;
}

static bool take_envelope(struct bh_ttlv payload, struct bh_envelope *envelope)
{
    return take_bytes(payload, DATA, envelope->key, sizeof envelope->key) &&
           take_bytes(payload, AUTHENTICATION_TAG, envelope->tag, sizeof envelope->tag) &&
           (!bh_ttlv_find(payload, IV_COUNTER_NONCE, BH_TTLV_BYTES).length ||
            take_bytes(payload, IV_COUNTER_NONCE, envelope->nonce, sizeof envelope->nonce));
}

static bool take_payload(const struct bh_kmip_request *request, struct bh_ttlv payload,
                         struct bh_kmip_response *response)
{
    switch (request->operation) {
    case BH_KMIP_CREATE:
        return take_id(bh_ttlv_find(payload, UNIQUE_IDENTIFIER, BH_TTLV_TEXT), response);
    case BH_KMIP_GET_ATTRIBUTES:
        return take_attributes(payload, response);
    case BH_KMIP_ENCRYPT:
        return take_envelope(payload, &request->wrapping->envelope);
    case BH_KMIP_DECRYPT:
        return take_bytes(payload, DATA, request->wrapping->opened, BH_KEY_BYTES);
    default:
        return true;
    }
}

static void take_failure(struct bh_ttlv item, struct bh_kmip_response *response)
{
    uint32_t reason = bh_ttlv_number(bh_ttlv_find(item, RESULT_REASON, BH_TTLV_ENUMERATION), 0);
    response->reason = reason ? reason : BH_KMIP_GENERAL_FAILURE;
    struct bh_ttlv text = bh_ttlv_find(item, RESULT_MESSAGE, BH_TTLV_TEXT);
    for (size_t i = 0; i < MIN(text.length, sizeof response->message - 1); i++)
        response->message[i] = (char)(g_ascii_isprint(text.value[i]) ? text.value[i] : '?');
}

bool bh_kmip_decode(const struct bh_kmip_request *request, const uint8_t *message, size_t length,
                    struct bh_kmip_response *response)
{
    *response = (struct bh_kmip_response){0};
    struct bh_ttlv whole;
    if (!bh_ttlv_parse(message, length, &whole) || whole.tag != RESPONSE_MESSAGE)
        return false;
    struct bh_ttlv item = bh_ttlv_find(whole, BATCH_ITEM, BH_TTLV_STRUCTURE);
    uint32_t status =
        bh_ttlv_number(bh_ttlv_find(item, RESULT_STATUS, BH_TTLV_ENUMERATION), UINT32_MAX);
    /* A server that could not read the request names no operation. */
    uint32_t operation =
        bh_ttlv_number(bh_ttlv_find(item, OPERATION, BH_TTLV_ENUMERATION), request->operation);
    if (operation != request->operation)
        return false;
    if (status == STATUS_FAILED) {
        take_failure(item, response);
        return true;
    }
    return status == STATUS_SUCCESS &&
           take_payload(request, bh_ttlv_find(item, RESPONSE_PAYLOAD, BH_TTLV_STRUCTURE), response);
}
