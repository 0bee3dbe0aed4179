#include "tools/cli/upkeep_survey.h"

#include "tools/cli/describe.h"

#define BATCH_CHUNKS 256
#define LISTED_FLAWS 1000
#define LOOKS 3 /* at a chunk with bad shards, while the map keeps changing */

struct survey {
    struct bh_prober prober;
    const struct bh_check *check;
    const struct bh_survey_options *options;
    GArray *batch;   /* of struct bh_check_shards */
    GArray *probes;  /* of the batch's shards, in order */
    GArray *damages; /* of struct bh_damage; not yet in `chunks` */
    json_t *flaws;
    uint64_t chunks[BH_VERDICT_COUNT];
};

const char *bh_verdict_name(enum bh_verdict verdict)
{
    static const char *const names[] = {"clean", "degraded", "unavailable", "damaged"};
    return names[verdict];
}

static uint32_t width_of(const struct bh_geometry *geometry)
{
    return (uint32_t)geometry->data_shards + geometry->parity_shards;
}

static uint64_t former_target(const struct survey *survey, const struct bh_probe *probe)
{
    const Bh__StripeGroup *group = bh_prober_group(&survey->prober, probe->geometry->group);
    for (size_t i = 0; group && i < group->n_rebuilds; i++) {
        if (group->rebuilds[i]->slot == probe->geometry->slots[probe->shard])
            return group->rebuilds[i]->former_target;
    }
    return 0;
}

/* While a slot is rebuilt, its former holder may have what the newcomer lacks. */
static int probe_former_holders(struct survey *survey)
{
    g_autoptr(GArray) again = g_array_new(FALSE, FALSE, sizeof(struct bh_probe));
    g_autoptr(GPtrArray) firsts = g_ptr_array_new();
    for (guint i = 0; i < survey->probes->len; i++) {
        struct bh_probe *first = &g_array_index(survey->probes, struct bh_probe, i);
        struct bh_probe probe = *first;
        probe.target = probe.state == BH_SHARD_GOOD ? 0 : former_target(survey, first);
        if (probe.target) {
            g_array_append_val(again, probe);
            g_ptr_array_add(firsts, first);
        }
    }
    int rc = bh_prober_run(&survey->prober, (struct bh_probe *)again->data, again->len,
                           survey->options->deep);
    for (guint i = 0; i < again->len; i++) {
        const struct bh_probe *probe = &g_array_index(again, struct bh_probe, i);
        struct bh_probe *first = firsts->pdata[i];
        if (probe->state != BH_SHARD_BAD)
            first->state = probe->state;
        for (size_t word = 0; word < BH_PROBE_WORDS; word++)
            first->bad_units[word] &= probe->bad_units[word];
    }
    return rc;
}

static int probe_batch(struct survey *survey)
{
    const struct bh_survey_options *options = survey->options;
    g_array_set_size(survey->probes, 0);
    for (guint i = 0; i < survey->batch->len; i++) {
        const struct bh_geometry *geometry =
            &g_array_index(survey->batch, struct bh_check_shards, i).geometry;
        for (uint32_t shard = 0; shard < width_of(geometry); shard++) {
            uint32_t slot = geometry->slots[shard];
            struct bh_probe probe = {.geometry = geometry, .shard = shard};
            if (options->locate)
                probe.target = options->locate(options->context, survey->prober.volume->family,
                                               geometry->group, slot);
            if (!probe.target)
                probe.target = bh_prober_target(&survey->prober, geometry->group, slot);
            g_array_append_val(survey->probes, probe);
        }
    }
    int rc = bh_prober_run(&survey->prober, (struct bh_probe *)survey->probes->data,
                           survey->probes->len, options->deep);
    return rc != 0 ? rc : probe_former_holders(survey);
}

static bool is_bad(const struct bh_probe *probe, uint32_t unit)
{
    return probe->bad_units[unit / 64] >> unit % 64 & 1;
}

/* Each position in the shards is decoded by itself, and a good data unit needs no decoding. */
static enum bh_verdict judge(const struct bh_probe *shards, struct bh_damage *damage)
{
    const struct bh_geometry *geometry = shards->geometry;
    uint32_t good = 0;
    uint32_t unreachable = 0;
    for (uint32_t shard = 0; shard < width_of(geometry); shard++) {
        good += shards[shard].state == BH_SHARD_GOOD;
        unreachable += shards[shard].state == BH_SHARD_UNREACHABLE;
    }
    if (good == width_of(geometry))
        return BH_VERDICT_CLEAN;
    enum bh_verdict verdict = BH_VERDICT_DEGRADED;
    uint32_t shard_units = bh_geometry_shard_units(geometry);
    for (uint32_t position = 0; position < shard_units; position++) {
        uint32_t bad = 0;
        for (uint32_t shard = 0; shard < width_of(geometry); shard++)
            bad += is_bad(&shards[shard], position);
        if (bad + unreachable > geometry->parity_shards)
            verdict = MAX(verdict, BH_VERDICT_UNAVAILABLE);
        if (bad <= geometry->parity_shards)
            continue;
        verdict = BH_VERDICT_DAMAGED;
        for (uint32_t unit = position; unit < geometry->units; unit += shard_units)
            damage->lost_units[unit / 64] |= (uint64_t)is_bad(&shards[unit / shard_units], position)
                                             << unit % 64;
    }
    damage->has_unreachable = unreachable;
    return verdict;
}

/* Counts the clean chunks, or with `final` all, and leaves the others in the batch. */
static void tally(struct survey *survey, const GArray *counted, bool final)
{
    g_autoptr(GArray) suspects = g_array_new(FALSE, FALSE, sizeof(struct bh_check_shards));
    guint next_counted = 0;
    for (guint place = 0, i = 0; place < survey->batch->len; place++) {
        const struct bh_check_shards *chunk =
            &g_array_index(survey->batch, struct bh_check_shards, place);
        const struct bh_probe *shards = &g_array_index(survey->probes, struct bh_probe, i);
        i += width_of(shards->geometry);
        if (next_counted == counted->len ||
            g_array_index(counted, uint64_t, next_counted) != shards->geometry->chunk)
            continue;
        next_counted++;
        struct bh_damage damage = {.chunk = chunk->chunk};
        enum bh_verdict verdict = judge(shards, &damage);
        if (verdict != BH_VERDICT_CLEAN && !final) {
            g_array_append_vals(suspects, chunk, 1);
            continue;
        }
        if (verdict == BH_VERDICT_DAMAGED)
            g_array_append_val(survey->damages, damage);
        else
            survey->chunks[verdict]++;
    }
    g_array_append_vals(g_array_set_size(survey->batch, 0), suspects->data, suspects->len);
}

/* A missing shard counts only if, after the probe, its chunk is still in use and has not moved. */
static int survey_batch(struct survey *survey)
{
    for (int look = 1; survey->batch->len; look++) {
        uint64_t epoch = survey->prober.map->epoch;
        int rc = probe_batch(survey);
        g_autoptr(GArray) counted = g_array_new(FALSE, FALSE, sizeof(uint64_t));
        for (guint i = 0; i < survey->batch->len; i++)
            g_array_append_val(
                counted, g_array_index(survey->batch, struct bh_check_shards, i).geometry.chunk);
        if (rc == 0)
            rc = bh_prober_ask(&survey->prober, survey->options->live ? counted : NULL);
        if (rc != 0)
            return rc;
        tally(survey, counted, look == LOOKS || survey->prober.map->epoch == epoch);
    }
    return 0;
}

static int survey_chunks(struct survey *survey, struct bh_check *check)
{
    struct bh_image_pair pair;
    for (BH_IMAGE_EACH(check->image, BH_STORE_FAMILY_DB, BH_BARE_KEY(BH_TAG_GEOMETRY), pair)) {
        struct bh_check_shards shards;
        if (!bh_check_shards(&pair, &shards) || !bh_check_is_used(check, shards.chunk))
            continue;
        g_array_append_val(survey->batch, shards);
        int rc = survey->batch->len == BATCH_CHUNKS ? survey_batch(survey) : 0;
        if (rc != 0)
            return rc;
    }
    return survey_batch(survey);
}

json_t *bh_survey_title(const struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                        const struct bh_check *check)
{
    const struct bh_check_member *member = check->member;
    if (!member)
        return bh_describe_text(volume->name);
    const char *name = NULL;
    for (guint i = 0; !name && i < keeper->all->len; i++) {
        const struct bh_listed_volume *listed =
            &g_array_index(keeper->all, struct bh_listed_volume, i);
        if (listed->family == volume->family && listed->id == member->record.volume)
            name = listed->name;
    }
    g_autofree char *title =
        name ? g_strconcat(name, member->name[0] ? "@" : "", member->name, NULL)
             : g_strdup_printf("%s (member %" PRIu64 " of its family)", volume->name, member->id);
    return bh_describe_text(title);
}

static void list_flaw(void *context, enum bh_flaw flaw, const char *text)
{
    const struct survey *survey = context;
    if (json_array_size(survey->flaws) < LISTED_FLAWS)
        json_array_append_new(
            survey->flaws,
            json_pack("{ss so ss}", "kind", bh_flaw_name(flaw), "volume",
                      bh_survey_title(survey->prober.keeper, survey->prober.volume, survey->check),
                      "text", text));
}

static void tally_damages(struct survey *survey)
{
    for (guint i = 0; i < survey->damages->len; i++) {
        const struct bh_damage *damage = &g_array_index(survey->damages, struct bh_damage, i);
        /* With flaws, the extents cannot be trusted to show that nothing is lost. */
        if (damage->felt || survey->check->flaws)
            survey->chunks[BH_VERDICT_DAMAGED]++;
        else
            survey
                ->chunks[damage->has_unreachable ? BH_VERDICT_UNAVAILABLE : BH_VERDICT_DEGRADED]++;
    }
}

static json_t *summarise(const struct survey *survey, enum bh_verdict *verdict)
{
    const struct bh_check *check = survey->check;
    const struct bh_listed_volume *volume = survey->prober.volume;
    uint64_t total = 0;
    *verdict = check->flaws ? BH_VERDICT_DAMAGED : BH_VERDICT_CLEAN;
    for (enum bh_verdict each = 0; each < BH_VERDICT_COUNT; each++) {
        total += survey->chunks[each];
        if (survey->chunks[each])
            *verdict = MAX(*verdict, each);
    }
    json_t *names = bh_upkeep_names(survey->prober.keeper, volume->family);
    return json_pack("{so so sI sI ss sI sI sI sI sI sI sO}", "name",
                     bh_describe_text(volume->name), "family_volumes", names, "volume_count",
                     (json_int_t)json_array_size(names), "snapshots",
                     (json_int_t)check->snapshot_count, "state", bh_verdict_name(*verdict),
                     "inodes", (json_int_t)check->inode_count, "chunks", (json_int_t)total,
                     "degraded_chunks", (json_int_t)survey->chunks[BH_VERDICT_DEGRADED],
                     "unavailable_chunks", (json_int_t)survey->chunks[BH_VERDICT_UNAVAILABLE],
                     "damaged_chunks", (json_int_t)survey->chunks[BH_VERDICT_DAMAGED], "flaw_count",
                     (json_int_t)check->flaws, "flaws", survey->flaws);
}

int bh_survey_volume(struct bh_upkeeper *keeper, const struct bh_listed_volume *volume,
                     const struct bh_image *image, const struct bh_survey_options *options,
                     json_t **report, enum bh_verdict *verdict)
{
    g_autoptr(json_t) flaws = json_array();
    g_autoptr(json_t) files = json_object();
    g_autoptr(GArray) batch = g_array_new(FALSE, FALSE, sizeof(struct bh_check_shards));
    g_autoptr(GArray) probes = g_array_new(FALSE, FALSE, sizeof(struct bh_probe));
    g_autoptr(GArray) damages = g_array_new(FALSE, FALSE, sizeof(struct bh_damage));
    struct survey survey = {
        .options = options, .batch = batch, .probes = probes, .damages = damages, .flaws = flaws};
    g_auto(bh_check_t) check = {.image = image, .report = list_flaw, .context = &survey};
    survey.check = &check;
    int rc = bh_prober_open(&survey.prober, keeper, volume);
    if (rc == 0) {
        bh_check_run(&check);
        rc = survey_chunks(&survey, &check)
                 ?: bh_damage_describe(keeper, volume, &check, damages, files);
    }
    if (rc == 0) {
        tally_damages(&survey);
        *report = summarise(&survey, verdict);
        json_object_update(*report, files);
    }
    bh_prober_clear(&survey.prober);
    return rc;
}
