#include "tools/cli/bench/scratch.h"

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>

struct name {
    char text[24];
};

static struct name name_of(enum bh_file_kind kind, unsigned index)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s-%u", kind == BH_FILES_RANKS ? "rank" : "sample",
             index);
    return name;
}

static uint64_t identity_of(const struct bh_bench_job *job, unsigned index)
{
    return (uint64_t)index * BH_FILE_KINDS + job->workload->kind;
}

int bh_scratch_make(struct bh_scratch *scratch, const struct bh_bench_store_volume *volume,
                    const char *parent, uint64_t seed, const atomic_int *stop,
                    struct bh_error *error)
{
    *scratch = (struct bh_scratch){.stop = stop};
    bh_pattern_init(&scratch->pattern, seed);
    g_autofree char *name =
        g_strdup_printf("bulkhead-bench-%08x%08x", g_random_int(), g_random_int());
    return volume ? bh_bench_store_on_library(volume, parent, name, &scratch->store, error)
                  : bh_bench_store_on_path(parent, name, &scratch->store, error);
}

int bh_scratch_remove(struct bh_scratch *scratch, struct bh_error *error)
{
    struct bh_bench_store *store = g_steal_pointer(&scratch->store);
    g_autofree char *directory = g_strdup(store->directory);
    int rc = 0;
    for (int kind = 0; kind < BH_FILE_KINDS; kind++) {
        for (unsigned i = 0; i < scratch->made[kind] && (rc == 0 || rc == -ENOENT); i++)
            rc = store->ops->unlink(store, name_of(kind, i).text);
    }
    int destroyed = store->ops->destroy(store);
    if (destroyed == 0 || destroyed == -ENOENT)
        return 0;
    rc = rc == 0 || rc == -ENOENT ? destroyed : rc;
    return bh_fail(error, rc, "cannot remove %.300s: %s; remove it by hand", directory,
                   g_strerror(-rc));
}

int bh_scratch_fail(const struct bh_scratch *scratch, const struct bh_bench_job *job,
                    unsigned index, int code, const char *verb, struct bh_error *error)
{
    return bh_bench_store_fail(error, code, verb, scratch->store->directory,
                               name_of(job->workload->kind, index).text);
}

int bh_scratch_clear(struct bh_scratch *scratch, const struct bh_bench_job *job,
                     struct bh_error *error)
{
    enum bh_file_kind kind = job->workload->kind;
    for (; scratch->made[kind] > 0; scratch->made[kind]--) {
        unsigned index = scratch->made[kind] - 1;
        int rc = scratch->store->ops->unlink(scratch->store, name_of(kind, index).text);
        if (rc < 0)
            return bh_scratch_fail(scratch, job, index, rc, "remove", error);
    }
    return 0;
}

int bh_scratch_open(struct bh_scratch *scratch, const struct bh_bench_job *job, unsigned index,
                    struct bh_bench_store_file *file, struct bh_error *error)
{
    const struct bh_workload *workload = job->workload;
    bool creates = workload->access == BH_ACCESS_CREATE;
    if (creates) {
        atomic_uint *made = &scratch->made[workload->kind];
        unsigned seen = *made;
        while (seen <= index && !atomic_compare_exchange_weak(made, &seen, index + 1))
            ;
    }
    *file = (struct bh_bench_store_file){.access = workload->access,
                                         .size_bytes = job->files.file_bytes};
    int rc = scratch->store->ops->open(scratch->store, name_of(workload->kind, index).text, file);
    return rc < 0 ? bh_scratch_fail(scratch, job, index, rc, creates ? "create" : "open", error)
                  : 0;
}

int bh_scratch_chill(struct bh_scratch *scratch, const struct bh_bench_job *job,
                     struct bh_error *error)
{
    struct bh_bench_store *store = scratch->store;
    int rc = store->ops->chill(store, error);
    if (rc < 0)
        return rc;
    int warmth = BH_WARMTH_COLD;
    for (unsigned i = 0; i < job->files.count; i++) {
        if (*scratch->stop)
            return -EINTR;
        rc = store->ops->chill_file(store, name_of(job->workload->kind, i).text,
                                    job->files.file_bytes);
        if (rc < 0)
            return bh_scratch_fail(scratch, job, i, rc, "sync", error);
        warmth = MAX(warmth, rc);
    }
    return warmth;
}

void bh_scratch_fill(const struct bh_scratch *scratch, const struct bh_bench_job *job,
                     const struct bh_place *place, void *buffer)
{
    bh_pattern_fill(&scratch->pattern, identity_of(job, place->file), place->offset, buffer,
                    place->length);
}

int bh_scratch_check(const struct bh_scratch *scratch, const struct bh_bench_job *job,
                     const struct bh_place *place, const void *buffer, struct bh_error *error)
{
    uint64_t good_bytes = bh_pattern_check(&scratch->pattern, identity_of(job, place->file),
                                           place->offset, buffer, place->length);
    if (good_bytes == place->length)
        return 0;
    return bh_fail(error, -EILSEQ,
                   "%.300s/%s gave wrong data in the 4K at offset %" PRIu64
                   ": unless another program changed it, check this file system and its drives",
                   scratch->store->directory, name_of(job->workload->kind, place->file).text,
                   place->offset + good_bytes);
}
