#include "client/core/past.h"

#include "client/core/call.h"
#include "client/core/notes.h"

#include <string.h>

#define TRUST_MS 1000
#define SIGHTINGS 64

struct bh_past {
    struct bh_aliases aliases;
    struct sighting {
        uint64_t snapshot;
        uint64_t until_ms;
    } sightings[SIGHTINGS]; /* by id; one that is pushed out costs a request */
};

void bh_past_init(struct bh_client *client)
{
    client->past = g_new0(struct bh_past, 1);
    bh_aliases_init(&client->past->aliases);
}

void bh_past_destroy(struct bh_client *client)
{
    bh_aliases_clear(&client->past->aliases);
    g_free(client->past);
}

void bh_past_skip_aliases(struct bh_client *client, uint64_t next_slot)
{
    client->past->aliases.next_slot = MAX(client->past->aliases.next_slot, next_slot);
}

bool bh_past_is_door(const struct bh_client *client, uint64_t parent, const char *name)
{
    return parent == BH_ROOT_INO && g_str_equal(name, BH_SNAPSHOTS_NAME) &&
           !strchr(client->options.volume, '@');
}

void bh_past_furnish(struct bh_inode *door)
{
    if (!bh_lease_grant(&door->lease, BH__LEASE_MODE__READ, 0))
        return;
    Bh__Attr *attr = &door->attr;
    bh__attr__init(attr);
    attr->ino = door->ino;
    attr->mode = S_IFDIR | 0555;
    attr->nlink = 1; /* tells find that the subdirectories are not counted */
    attr->atime_sec = attr->mtime_sec = attr->ctime_sec = time(NULL);
    attr->parent = BH_ROOT_INO;
    attr->entry_count = UINT64_MAX; /* so the cache never takes itself to know them all */
    attr->next_cookie = INT64_MAX;
}

static void note_sighting(struct bh_past *past, uint64_t snapshot)
{
    past->sightings[snapshot % SIGHTINGS] = (struct sighting){snapshot, bh_now_ms() + TRUST_MS};
}

struct survey {
    struct bh_call call;
    const char *name; /* NULL for all */
    uint64_t cookie;
    GArray *entries;
};

static int add_entry(struct bh_past *past, const Bh__MemberInfo *snapshot, GArray *entries)
{
    if (snapshot->name[0] == '.' || strchr(snapshot->name, '/') ||
        strlen(snapshot->name) > BH_NAME_MAX_BYTES || snapshot->id >= INT64_MAX - BH_FIRST_COOKIE)
        return -EIO;
    uint64_t root = bh_alias_of(&past->aliases, (struct bh_original){snapshot->id, BH_ROOT_INO});
    if (!root)
        return -EOVERFLOW;
    note_sighting(past, snapshot->id);
    struct bh_entry entry = {{root, snapshot->id + BH_FIRST_COOKIE, S_IFDIR},
                             g_strdup(snapshot->name)};
    g_array_append_val(entries, entry);
    return 0;
}

static int on_surveyed(struct bh_client *client, struct bh_call *call, const Bh__Reply *reply)
{
    const struct survey *survey = (struct survey *)call;
    const Bh__MemberReply *listing = reply->members;
    if (!listing)
        return -EIO;
    if (!call->request.list_snapshots->name[0]) {
        g_autoptr(GHashTable) existing = g_hash_table_new(g_int64_hash, g_int64_equal);
        for (size_t i = 0; i < listing->n_members; i++)
            g_hash_table_add(existing, &listing->members[i]->id);
        bh_aliases_keep(&client->past->aliases, existing);
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < listing->n_members; i++) {
        const Bh__MemberInfo *member = listing->members[i];
        if (survey->name ? g_str_equal(member->name, survey->name)
                         : member->name[0] && member->id + BH_FIRST_COOKIE >= survey->cookie)
            rc = add_entry(client->past, member, survey->entries);
    }
    bh_note_aliases(client, client->past->aliases.next_slot);
    return rc;
}

static int run_survey(struct bh_client *client, struct bh_caller *caller, struct survey survey)
{
    Bh__ListSnapshots body = BH__LIST_SNAPSHOTS__INIT;
    /* Only the whole list shows which aliases can go. */
    if (survey.name && !bh_aliases_are_crowded(&client->past->aliases))
        body.name = (char *)survey.name;
    survey.call = (struct bh_call)BH_CALL(LIST_SNAPSHOTS, list_snapshots, &body);
    survey.call.on_reply = on_surveyed;
    int rc;
    do
        rc = bh_call_run(client, caller, &survey.call);
    while (rc == -ESHUTDOWN);
    return rc == -ENOENT ? 0 : rc;
}

int bh_past_list(struct bh_client *client, struct bh_caller *caller, uint64_t cookie,
                 GArray *entries)
{
    return run_survey(client, caller, (struct survey){.cookie = cookie, .entries = entries});
}

int bh_past_find(struct bh_client *client, struct bh_caller *caller, const char *name,
                 struct bh_target *target)
{
    g_autoptr(GArray) found = bh_entries_new();
    int rc = run_survey(client, caller, (struct survey){.name = name, .entries = found});
    *target = found->len ? g_array_index(found, struct bh_entry, 0).target : (struct bh_target){0};
    return rc;
}

struct bh_original bh_past_original(const struct bh_client *client, uint64_t ino)
{
    return bh_is_alias(ino) ? bh_alias_original(&client->past->aliases, ino)
                            : (struct bh_original){0, ino};
}

uint64_t bh_past_real(const struct bh_client *client, uint64_t ino)
{
    return bh_past_original(client, ino).ino;
}

bool bh_past_in_doubt(const struct bh_client *client, uint64_t ino)
{
    if (!bh_is_alias(ino) || ino == BH_SNAPSHOTS_INO)
        return false;
    uint64_t snapshot = bh_past_original(client, ino).snapshot;
    const struct sighting *sighting = &client->past->sightings[snapshot % SIGHTINGS];
    return sighting->snapshot != snapshot || sighting->until_ms <= bh_now_ms();
}

int bh_past_aim(const struct bh_client *client, Bh__Request *request, uint64_t *ino)
{
    struct bh_original original = bh_past_original(client, *ino);
    if (bh_is_alias(*ino) && !original.snapshot)
        return -ESTALE;
    request->snapshot = original.snapshot;
    *ino = original.ino;
    return 0;
}

static bool disguise(struct bh_past *past, uint64_t snapshot, uint64_t *ino)
{
    *ino = bh_alias_of(&past->aliases, (struct bh_original){snapshot, *ino});
    return *ino;
}

int bh_past_translate(struct bh_client *client, Bh__View *view)
{
    if (!view || !view->snapshot)
        return 0;
    struct bh_past *past = client->past;
    note_sighting(past, view->snapshot);
    bool room = true;
    for (size_t i = 0; i < view->n_entries; i++)
        room &= disguise(past, view->snapshot, &view->entries[i]->ino);
    for (size_t i = 0; i < view->n_inodes; i++) {
        Bh__Attr *attr = view->inodes[i]->attr;
        if (!attr)
            continue;
        if (attr->ino == BH_ROOT_INO)
            attr->parent = BH_SNAPSHOTS_INO;
        else if (attr->parent)
            room &= disguise(past, view->snapshot, &attr->parent);
        room &= disguise(past, view->snapshot, &attr->ino);
    }
    bh_note_aliases(client, past->aliases.next_slot);
    return room ? 0 : -EOVERFLOW;
}
