/* The sizes of directory trees. Names are sealed, and opaque here. */
#include "mds/api/shapes.h"

#define DU_PATH BH_API_VOLUME_PATH "/du"

/* clang-format off */
#define PLACE_FIELDS \
    {"snapshot", BH_API_TEXT, 0, "Its name; by default the volume itself"}, \
    {"snapshot_id", BH_API_ID, 0, "Or its id"}, \
    {"inode", BH_API_ID, 0, "By default the root", .source = "ino"}
/* clang-format on */

static const struct bh_api_field measure_query[] = {
    PLACE_FIELDS,
    {"depth", BH_API_NUMBER, 0, "Levels of directories to list below it; not for mount-only"},
    {"walk", BH_API_ID, 0, "From the last answer, to go on"},
    {0},
};

static const struct bh_api_field tree_fields[] = {
    {"inode", BH_API_ID, .source = "ino"},
    {"parent", BH_API_ID, BH_API_NULLABLE, "Null for the one that was asked for"},
    {"name", BH_API_BYTES, 0, "Sealed with the volume's key"},
    {"files", BH_API_NUMBER, 0, "All but directories; one with several names counts once"},
    {"directories", BH_API_NUMBER, 0, "With itself"},
    {"logical_bytes", BH_API_NUMBER, 0, "The sizes of regular files"},
    {"stored_bytes", BH_API_NUMBER, 0, "Their data without holes and parity, shared or not"},
    {0},
};

static const struct bh_api_field measured_fields[] = {
    {"walk", BH_API_ID, BH_API_NULLABLE, "Unless null, it is not done: ask again with this"},
    {"trees", BH_API_OBJECT, BH_API_ARRAY, "Largest first, each after its parent",
     .fields = tree_fields},
    {"omitted", BH_API_NUMBER, 0, "The smallest directories, beyond 2,000"},
    {0},
};

static const struct bh_api_field entry_query[] = {
    PLACE_FIELDS,
    {"name", BH_API_TEXT, BH_API_OWN, "Sealed, in base64"},
    {0},
};

static const struct bh_api_field entry_fields[] = {{"inode", BH_API_ID, .source = "ino"}, {0}};

static int ask(struct bh_api_call *call, Bh__Measure *request, const Bh__Measured **measured)
{
    Bh__Reply *reply = NULL;
    int status = bh_api_ask_volume(call, BH_API_REQUEST(MEASURE, measure, request), &reply);
    if (status != 0)
        return status;
    *measured = reply->measured;
    if (*measured && ((*measured)->walk || (*measured)->n_trees))
        return 0;
    bh_error_set(&call->error, "the volume's MDS is too old: upgrade it");
    return -EPROTO;
}

static int measure(struct bh_api_call *call)
{
    Bh__Measure request = BH__MEASURE__INIT;
    int status = bh_api_fill(call, &request.base);
    if (status != 0)
        return status;
    /* Its credential may be tied to a network, which the API is not. */
    if (request.depth && call->actor->role == BH__ROLE__MOUNT_ONLY)
        return bh_fail(
            &call->error, -EACCES,
            "only an admin or an auditor may list directories: ask for the totals, with no depth");
    const Bh__Measured *measured;
    status = ask(call, &request, &measured);
    if (status == 0)
        bh_api_answer(call, measured);
    return status;
}

static int find_entry(struct bh_api_call *call)
{
    Bh__Measure request = BH__MEASURE__INIT;
    g_autoptr(json_t) name = json_pack("{ss}", "name", bh_api_text(call, "name"));
    int status = bh_api_fill(call, &request.base)
                     ?: bh_message_from_json(name, &request.base, call->arena, &call->error);
    if (status != 0)
        return status;
    if (!request.name.len)
        return bh_fail(&call->error, -EINVAL, "'name' is missing: give a sealed name, in base64");
    const Bh__Measured *measured;
    status = ask(call, &request, &measured);
    if (status == 0 && measured->n_trees)
        bh_api_answer(call, measured->trees[0]);
    return status;
}

const struct bh_api_route bh_api_du_routes[] = {
    {"GET", DU_PATH, "Measure a directory tree, with every write that has returned",
     BH_API_ADMINS | BH_API_AUDITOR | BH_API_MOUNT_ONLY, measure, .query = measure_query,
     .reply = measured_fields},
    {"GET", DU_PATH "/entry", "Find a sealed name in a directory", BH_API_ADMINS | BH_API_AUDITOR,
     find_entry, .query = entry_query, .reply = entry_fields},
    {0},
};
