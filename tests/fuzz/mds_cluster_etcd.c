/* What etcd answers and holds. Nothing here connects to it, or to a member's address. */
#include "mds/cluster/etcd.h"
#include "mds/cluster/formats.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Chance does not find valid JSON in a short run, so the input is also spliced into these. */
static const char *const samples[] = {
    "{\"version\":1,\"epoch\":3,\"change\":1,\"primary\":\"00000000000000a1\","
    "\"in_sync\":[\"00000000000000a1\",\"00000000000000b2\"]}",
    "{\"version\":1,\"address\":\"mds-1:7000\",\"state\":\"standby\"}",
    "{\"header\":{\"revision\":\"12\"},"
    "\"kvs\":[{\"key\":\"L2E=\",\"value\":\"e30=\",\"mod_revision\":\"7\"}]}",
};

static void parse_value(const char *text)
{
    struct bh_roster roster;
    if (bh_parse_roster(text, &roster) == 0) {
        g_autofree char *again = bh_format_roster(&roster);
        struct bh_roster same;
        bh_assert(bh_roster_valid(&roster) && bh_parse_roster(again, &same) == 0);
        bh_assert(same.epoch == roster.epoch && bh_members_same(&same.in_sync, &roster.in_sync));
    }
    g_autofree char *address = NULL;
    Bh__MdsState state;
    if (bh_parse_member(text, &address, &state) == 0)
        g_free(bh_format_member(address, state));
}

static void parse(const GString *text)
{
    parse_value(text->str);
    g_autoptr(GArray) pairs = NULL;
    if (bh_etcd_parse_list(text->str, text->len, &pairs, &(uint64_t){0}))
        return;
    for (guint i = 0; i < pairs->len; i++)
        parse_value(g_array_index(pairs, struct bh_etcd_pair, i).value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) text = g_string_new_len((const char *)data, (gssize)size);
    parse(text);
    for (size_t i = 0; size >= 2 && i < G_N_ELEMENTS(samples); i++) {
        g_string_assign(text, samples[i]);
        size_t at = data[0] % text->len;
        g_string_erase(text, (gssize)at, (gssize)(data[1] % (text->len - at)));
        parse(g_string_insert_len(text, (gssize)at, (const char *)data + 2, (gssize)size - 2));
    }
    return 0;
}
