#include "tests/unit/mds/support_upkeep.h"

GBytes *rig_download(struct bh_peer *peer, const Bh__Reply *opened)
{
    REQUIRE(!opened->error);
    GByteArray *bytes = g_byte_array_new();
    for (bool last = false; !last;) {
        Bh__Reply *reply =
            RIG_UPKEEP(peer, READ, .reader = opened->upkeep->reader, .offset = bytes->len);
        REQUIRE(!reply->error);
        g_byte_array_append(bytes, reply->upkeep->piece.data, (guint)reply->upkeep->piece.len);
        last = reply->upkeep->last;
    }
    return g_byte_array_free_to_bytes(bytes);
}

static void note_flaw(void *flaws, enum bh_flaw flaw, const char *text)
{
    REQUIRE(*text && bh_flaw_name(flaw));
    *(uint32_t *)flaws |= 1U << flaw;
}

uint32_t rig_flaws(GBytes *bytes)
{
    g_autoptr(bh_image_t) image = NULL;
    REQUIRE(bh_image_parse(bytes, RIG_FAMILY, &image) == 0);
    uint32_t flaws = 0;
    g_auto(bh_check_t) check = {.image = image, .report = note_flaw, .context = &flaws};
    bh_check_run(&check);
    return flaws;
}
