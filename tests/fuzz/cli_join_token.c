/* The input as a join token, and as what such a token encodes. */
#include "tools/cli/fleet.h"

#include <sodium.h>

static void parse(const char *text)
{
    Bh__JoinToken *token = NULL;
    struct bh_error error = {0};
    int rc = bh_join_token_parse(text, &token, &error);
    bh_assert(rc < 0 ? error.text[0] && !token : !strchr(token->mds, '\n'));
    bh__join_token__free_unpacked(token, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    parse(text);
    size_t room = sodium_base64_encoded_len(size, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
    g_autofree char *encoded = g_malloc(room);
    sodium_bin2base64(encoded, room, data, size, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
    g_autofree char *token = g_strconcat("bulkhead-join-", encoded, NULL);
    parse(token);
    return 0;
}
