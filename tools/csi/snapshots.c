/* The controller's calls on snapshots. */
#include "common/log.h"
#include "tools/cli/describe.h"
#include "tools/csi/session.h"

#include <string.h>

#define PAGE_MAX_ENTRIES 4096

struct entry {
    Csi__SnapshotEntry entry; /* first, so that an array of these pointers is a reply's list */
    Csi__Snapshot snapshot;
    Csi__Time time;
};

static struct entry *new_entry(const json_t *shown)
{
    const char *id = bh_text_of(shown, "name");
    g_autoptr(GDateTime) created = g_date_time_new_from_iso8601(bh_text_of(shown, "created"), NULL);
    struct entry *made = g_new(struct entry, 1);
    csi__snapshot_entry__init(&made->entry);
    csi__snapshot__init(&made->snapshot);
    csi__time__init(&made->time);
    made->entry.snapshot = &made->snapshot;
    made->snapshot.snapshot_id = g_strdup(id);
    made->snapshot.source_volume_id = g_strndup(id, strcspn(id, "@"));
    made->snapshot.size_bytes = (int64_t)bh_number_of(shown, "used_bytes");
    made->snapshot.creation_time = &made->time;
    made->snapshot.ready_to_use = true;
    made->time.seconds = created ? g_date_time_to_unix(created) : 0;
    return made;
}

static void free_entry(void *data)
{
    struct entry *entry = data;
    g_free(entry->snapshot.snapshot_id);
    g_free(entry->snapshot.source_volume_id);
    g_free(entry);
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(((const struct bh_volume_name *)one)->volume,
                  ((const struct bh_volume_name *)other)->volume);
}

/* Adds, in order of name, the tenant's volumes that can have snapshots and can be asked. */
static int list_volumes(struct bh_csi_session *session, const char *tenant, GArray *names)
{
    g_autofree char *path = bh_rest_path("/v1/tenants/%s/volumes?all=true", tenant);
    g_autoptr(json_t) volumes = NULL;
    int rc = bh_rest_list(&session->admin, path, &volumes, &session->call->error);
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i);
        struct bh_volume_name name;
        if ((bh_csi_volume_is(volume, "running") || bh_csi_volume_is(volume, "deleted")) &&
            bh_csi_volume_id_parse(bh_text_of(volume, "name"), &name, NULL) == 0)
            g_array_append_val(names, name);
    }
    g_array_sort(names, compare_names);
    return rc;
}

/*
 * In CSI a name belongs to one snapshot of any volume. Only a family knows its snapshots, so each
 * is asked; one that cannot answer does not hold up the others' snapshots.
 */
static int check_name_is_free(struct bh_csi_session *session, const struct bh_volume_name *name)
{
    g_autoptr(GArray) volumes = g_array_new(FALSE, FALSE, sizeof *name);
    int rc = list_volumes(session, name->tenant, volumes);
    for (guint i = 0; rc == 0 && i < volumes->len; i++) {
        struct bh_volume_name *other = &g_array_index(volumes, struct bh_volume_name, i);
        g_strlcpy(other->snapshot, name->snapshot, sizeof other->snapshot);
        if (g_str_equal(other->volume, name->volume))
            continue;
        int found = bh_csi_session_ask(session, "GET", other, "", NULL, NULL);
        if (found == 0)
            return bh_fail(&session->call->error, -EEXIST,
                           "the snapshot %s is of the volume %s/%s: choose another name",
                           name->snapshot, other->tenant, other->volume);
        if (found == -EHOSTUNREACH)
            break;
    }
    return rc;
}

int bh_csi_create_snapshot(struct bh_csi_call *call)
{
    const Csi__CreateSnapshotRequest *request = call->request;
    for (size_t i = 0; i < request->n_parameters; i++)
        if (!bh_csi_is_foreign_parameter(request->parameters[i]->key))
            return bh_fail(&call->error, -EINVAL, "a snapshot has no parameters: remove '%.100s'",
                           request->parameters[i]->key);
    struct bh_volume_name name;
    int rc = bh_csi_require(call, "name", *request->name)
          ?: bh_csi_require(call, "source_volume_id", *request->source_volume_id)
          ?: bh_csi_volume_id_parse(request->source_volume_id, &name, &call->error);
    if (rc != 0)
        return rc;
    bh_csi_name_fit(request->name, name.snapshot);
    g_autofree char *claim = g_strdup_printf("%s's snapshot %s", name.tenant, name.snapshot);
    g_auto(bh_csi_session_t) session = {0};
    g_autoptr(json_t) shown = NULL;
    rc = bh_csi_claim(call, claim)
      ?: bh_csi_claim(call, request->source_volume_id)
      ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
      ?: bh_csi_session_ask(&session, "GET", &name, "", NULL, &shown);
    if (rc == -ENOENT)
        rc = check_name_is_free(&session, &name)
                 ?: bh_csi_session_take_snapshot(&session, &name, &shown);
    if (rc < 0)
        return rc;
    struct entry *entry = new_entry(shown);
    bh_log_info("provided the snapshot %s", entry->snapshot.snapshot_id);
    Csi__CreateSnapshotResponse reply = CSI__CREATE_SNAPSHOT_RESPONSE__INIT;
    reply.snapshot = &entry->snapshot;
    bh_csi_reply(call, &reply.base);
    free_entry(entry);
    return 0;
}

int bh_csi_delete_snapshot(struct bh_csi_call *call)
{
    const Csi__DeleteSnapshotRequest *request = call->request;
    struct bh_volume_name name;
    int rc = bh_csi_require(call, "snapshot_id", *request->snapshot_id)
                 ?: bh_csi_snapshot_id_parse(request->snapshot_id, &name, &call->error);
    if (rc != 0)
        return rc == -ENOENT ? 0 : rc;
    g_autofree char *claim = g_strdup_printf("%s's snapshot %s", name.tenant, name.snapshot);
    g_auto(bh_csi_session_t) session = {0};
    rc = bh_csi_claim(call, claim)
      ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
      ?: bh_csi_session_drop_snapshot(&session, &name);
    if (rc == 0)
        bh_log_info("deleted the snapshot %s", request->snapshot_id);
    return rc;
}

/* A token is VOLUME@NUMBER, the place of the next entry, so changes meanwhile shift no other. */
struct page {
    const Csi__ListSnapshotsRequest *request;
    bh_csi_name_t first_volume;
    guint64 first_number;
    GPtrArray *entries;
    char *next_token;
};

static int read_token(struct bh_csi_call *call, const char *token, struct page *page)
{
    if (!*token)
        return 0;
    size_t length = strcspn(token, "@");
    if (length >= sizeof page->first_volume || !token[length] ||
        !g_ascii_string_to_unsigned(token + length + 1, 10, 0, UINT64_MAX, &page->first_number,
                                    NULL))
        return bh_fail(&call->error, -ESTALE, "starting_token is not the driver's: start over");
    memcpy(page->first_volume, token, length);
    return 0;
}

static int fill_page(struct bh_csi_session *session, const struct bh_volume_name *volume,
                     struct page *page)
{
    const Csi__ListSnapshotsRequest *request = page->request;
    int order = strcmp(volume->volume, page->first_volume);
    g_autoptr(json_t) snapshots = NULL;
    int rc = order < 0 ? 0 : bh_csi_session_list_snapshots(session, volume, &snapshots);
    guint room = MIN(request->max_entries ?: PAGE_MAX_ENTRIES, PAGE_MAX_ENTRIES);
    for (size_t i = 0; i < json_array_size(snapshots) && !page->next_token; i++) {
        const json_t *shown = json_array_get(snapshots, i);
        const char *id = bh_text_of(shown, "name");
        const char *number = bh_text_of(shown, "id");
        struct bh_volume_name name;
        if (bh_csi_snapshot_id_parse(id, &name, NULL) < 0 || bh_csi_name_is_bridge(name.snapshot) ||
            (*request->snapshot_id && !g_str_equal(id, request->snapshot_id)) ||
            (order == 0 && g_ascii_strtoull(number, NULL, 10) < page->first_number))
            continue;
        if (page->entries->len < room)
            g_ptr_array_add(page->entries, new_entry(shown));
        else
            page->next_token = g_strconcat(volume->volume, "@", number, NULL);
    }
    return rc == -ENOENT ? 0 : rc;
}

static int choose_volumes(struct bh_csi_session *session, const Csi__ListSnapshotsRequest *request,
                          GArray *volumes)
{
    struct bh_volume_name name = {0};
    if (!*request->snapshot_id && !*request->source_volume_id)
        return bh_csi_session_tenant(session, name.tenant)
                   ?: list_volumes(session, name.tenant, volumes);
    int rc = *request->source_volume_id
                 ? bh_csi_volume_id_parse(request->source_volume_id, &name, NULL)
                 : bh_csi_snapshot_id_parse(request->snapshot_id, &name, NULL);
    name = bh_csi_volume_of(&name);
    if (rc == 0)
        g_array_append_val(volumes, name);
    return 0;
}

int bh_csi_list_snapshots(struct bh_csi_call *call)
{
    const Csi__ListSnapshotsRequest *request = call->request;
    if (request->max_entries < 0)
        return bh_fail(&call->error, -EINVAL, "max_entries is negative: give 0 for no limit");
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(free_entry);
    g_autoptr(GArray) volumes = g_array_new(FALSE, FALSE, sizeof(struct bh_volume_name));
    g_auto(bh_csi_session_t) session = {0};
    struct page page = {.request = request, .entries = entries};
    int rc = read_token(call, request->starting_token, &page)
          ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
          ?: choose_volumes(&session, request, volumes);
    for (guint i = 0; rc == 0 && i < volumes->len && !page.next_token; i++)
        rc = fill_page(&session, &g_array_index(volumes, struct bh_volume_name, i), &page);
    Csi__ListSnapshotsResponse reply = CSI__LIST_SNAPSHOTS_RESPONSE__INIT;
    reply.entries = (Csi__SnapshotEntry **)entries->pdata;
    reply.n_entries = entries->len;
    reply.next_token = page.next_token ?: "";
    if (rc == 0)
        bh_csi_reply(call, &reply.base);
    g_free(page.next_token);
    return rc;
}
