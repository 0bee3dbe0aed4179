#include "server/purge.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/order.h"
#include "server/service.h"

#include <inttypes.h>

#define JOBS_MAX 256
#define HELD_PAGE 4096
#define WRITES_PAUSE_MS 100
#define FAILURE_PAUSE_MS 5000
#define UNFINISHED 1

struct job {
    uint64_t family;
    struct {
        int result; /* UNFINISHED, or what bh_target_purge ended with */
        uint64_t due_ms;
    } targets[BH_SERVICE_MAX_TARGETS];
};

struct bh_purge {
    GPtrArray *targets;

    GMutex lock; /* guards this group */
    GArray *jobs;
    GArray *held;         /* families of which the realm has yet to hear */
    guint held_described; /* at its end */

    /* The reporter's own. */
    Bh__EraseReport report;
    GPtrArray *findings;
    GArray *described;
};

struct bh_purge *bh_purge_new(GPtrArray *targets)
{
    struct bh_purge *purge = g_new0(struct bh_purge, 1);
    purge->targets = targets;
    g_mutex_init(&purge->lock);
    purge->jobs = g_array_new(false, false, sizeof(struct job));
    purge->held = g_array_new(false, false, sizeof(uint64_t));
    purge->findings = g_ptr_array_new_with_free_func(g_free);
    purge->described = g_array_new(false, false, sizeof(uint64_t));
    bh_purge_survey(purge);
    return purge;
}

void bh_purge_free(struct bh_purge *purge)
{
    g_array_unref(purge->jobs);
    g_array_unref(purge->held);
    g_ptr_array_unref(purge->findings);
    g_array_unref(purge->described);
    g_mutex_clear(&purge->lock);
    g_free(purge);
}

void bh_purge_survey(struct bh_purge *purge)
{
    g_autoptr(GHashTable) families = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < purge->targets->len; i++)
        bh_target_families(purge->targets->pdata[i], families);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purge->lock);
    g_array_set_size(purge->held, 0);
    purge->held_described = 0;
    GHashTableIter items;
    g_hash_table_iter_init(&items, families);
    for (void *key; g_hash_table_iter_next(&items, &key, NULL);)
        g_array_append_vals(purge->held, &(uint64_t){GPOINTER_TO_SIZE(key)}, 1);
}

static const char *explain(int result)
{
    if (result == -EIO)
        return "the target has failed";
    return result == -ENOTEMPTY ? "some of the volume remains" : g_strerror(-result);
}

static void describe_job(struct bh_purge *purge, const struct job *job)
{
    bool unfinished = false;
    for (guint i = 0; i < purge->targets->len; i++) {
        int result = job->targets[i].result;
        unfinished |= result == UNFINISHED;
        if (result == UNFINISHED)
            continue;
        Bh__EraseFinding finding = BH__ERASE_FINDING__INIT;
        finding.family = job->family;
        finding.uuid = (ProtobufCBinaryData){
            BH_UUID_BYTES, (uint8_t *)bh_target_identity(purge->targets->pdata[i])->uuid};
        finding.clean = result == 0;
        if (result < 0)
            finding.obstacle = (char *)explain(result);
        g_ptr_array_add(purge->findings, g_memdup2(&finding, sizeof finding));
    }
    /* The realm may know of no other reason to repeat the order. */
    if (unfinished)
        g_array_append_val(purge->described, job->family);
}

Bh__EraseReport *bh_purge_describe(struct bh_purge *purge)
{
    g_ptr_array_set_size(purge->findings, 0);
    g_array_set_size(purge->described, 0);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purge->lock);
    for (guint i = 0; i < purge->jobs->len; i++)
        describe_job(purge, &g_array_index(purge->jobs, struct job, i));
    purge->held_described = MIN(purge->held->len, HELD_PAGE);
    for (guint i = purge->held->len - purge->held_described; i < purge->held->len; i++)
        g_array_append_val(purge->described, g_array_index(purge->held, uint64_t, i));

    bh__erase_report__init(&purge->report);
    purge->report.findings = (Bh__EraseFinding **)purge->findings->pdata;
    purge->report.n_findings = purge->findings->len;
    purge->report.held = (uint64_t *)(void *)purge->described->data;
    purge->report.n_held = purge->described->len;
    return &purge->report;
}

static struct job *find_job(const GArray *jobs, uint64_t family)
{
    for (guint i = 0; i < jobs->len; i++) {
        if (g_array_index(jobs, struct job, i).family == family)
            return &g_array_index(jobs, struct job, i);
    }
    return NULL;
}

static void bar(struct bh_purge *purge, const Bh__EraseOrders *orders)
{
    g_autoptr(GArray) barred = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(barred, orders->barred, orders->n_barred);
    g_array_append_vals(barred, orders->purge, orders->n_purge);
    g_array_sort(barred, bh_compare_u64);
    for (guint i = 0; i < purge->targets->len; i++)
        bh_target_bar(purge->targets->pdata[i], barred);
}

bool bh_purge_obey(struct bh_purge *purge, const Bh__EraseOrders *orders)
{
    static const Bh__EraseOrders none = BH__ERASE_ORDERS__INIT;
    orders = orders ? orders : &none;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purge->lock);
    bar(purge, orders);
    g_array_set_size(purge->held, purge->held->len - purge->held_described);
    purge->held_described = 0;

    g_autoptr(GArray) old = purge->jobs;
    purge->jobs = g_array_new(false, false, sizeof(struct job));
    bool news = false;
    for (size_t i = 0; i < MIN(orders->n_purge, JOBS_MAX); i++) {
        struct job fresh = {.family = orders->purge[i]};
        for (guint target = 0; target < purge->targets->len; target++)
            fresh.targets[target].result = UNFINISHED;
        const struct job *known = find_job(old, fresh.family);
        news |= !known;
        g_array_append_vals(purge->jobs, known ? known : &fresh, 1);
    }
    return news;
}

static bool find_work(struct bh_purge *purge, uint64_t *family, guint *target)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purge->lock);
    uint64_t now_ms = bh_now_ms();
    for (guint i = 0; i < purge->jobs->len; i++) {
        const struct job *job = &g_array_index(purge->jobs, struct job, i);
        *family = job->family;
        for (*target = 0; *target < purge->targets->len; ++*target) {
            if (job->targets[*target].result != 0 && job->targets[*target].due_ms <= now_ms)
                return true;
        }
    }
    return false;
}

bool bh_purge_step(struct bh_purge *purge)
{
    uint64_t family;
    guint index;
    if (!find_work(purge, &family, &index))
        return false;
    struct bh_target *target = purge->targets->pdata[index];
    int result = bh_target_purge(target, family);

    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&purge->lock);
    struct job *job = find_job(purge->jobs, family);
    if (!job)
        return true;
    if (result < 0)
        job->targets[index].due_ms =
            bh_now_ms() + (result == -EAGAIN ? WRITES_PAUSE_MS : FAILURE_PAUSE_MS);
    if (result == -EAGAIN || result == job->targets[index].result)
        return true;
    job->targets[index].result = result;
    if (result == 0)
        bh_log_info("%s has nothing of the erased family %016" PRIx64, bh_target_path(target),
                    family);
    else if (result < 0)
        bh_log_warning("cannot purge the erased family %016" PRIx64 " from %s: %s; check its drive",
                       family, bh_target_path(target), explain(result));
    return true;
}
