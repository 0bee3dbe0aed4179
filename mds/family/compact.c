/* PLACEHOLDER */
#include "mds/family/compact.h"

#include "mds/family/calls.h"

int bh_compact_load(struct bh_family *family G_GNUC_UNUSED)
{
    return 0;
}
void bh_compact_unload(struct bh_family *family G_GNUC_UNUSED)
{
}
bool bh_compact_chunk_is_open(const struct bh_family *family G_GNUC_UNUSED,
                              uint64_t chunk G_GNUC_UNUSED)
{
    return false;
}
void bh_compact_note_chunk(struct bh_family *family G_GNUC_UNUSED, uint64_t chunk G_GNUC_UNUSED,
                           const struct bh_geometry_record *record G_GNUC_UNUSED)
{
}
void bh_compact_note_change(struct bh_family *family G_GNUC_UNUSED,
                            struct bh_member *member G_GNUC_UNUSED)
{
}
uint64_t bh_compact_step(struct bh_family *family G_GNUC_UNUSED)
{
    return UINT64_MAX;
}
int bh_serve_compact(struct bh_family *family G_GNUC_UNUSED,
                     struct bh_served_call *call G_GNUC_UNUSED, Bh__Reply *reply G_GNUC_UNUSED)
{
    return -EOPNOTSUPP;
}
