/* Which volumes are tended, and when. Visits run on helpers, so that one that stalls is alone. */
#include "mds/janitor/janitor.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/workers.h"
#include "mds/janitor/visit.h"

#define VISITORS 32
#define SURVEY_MS 60000 /* while any volume is tended */
#define NUDGE_MS 250    /* gathers a series of changes into one survey */
#define RETRY_MIN_MS 500
#define RETRY_MAX_MS 300000

/* Under the janitor's lock, but for `ward`, which is its visitor's while it is busy. */
struct entry {
    struct bh_ward ward;
    char *terms;     /* what the last survey showed of all that decides its visits */
    uint64_t survey; /* the last that listed it */
    uint64_t due_ms;
    uint64_t retry_ms;
    bool busy;
    bool changed;             /* since its last visit began */
    struct bh_errand *errand; /* of the visit under way */
    char *complaint;          /* the last one logged */
};

struct bh_janitor {
    struct bh_janitor_options options;
    pthread_t thread;
    bool started;
    struct bh_workers *visitors;
    struct bh_errand errand; /* the thread's */

    GMutex lock; /* for the rest */
    GCond wake;
    bool on_duty;
    bool stopping;
    uint64_t survey;
    uint64_t survey_due_ms;
    uint64_t survey_retry_ms;
    uint64_t next_ms; /* when the thread wakes by itself */
    GHashTable *entries;
};

static guint hash_entry(const void *pointer)
{
    const struct bh_ward *ward = &((const struct entry *)pointer)->ward;
    return g_int64_hash(&ward->family) * 31 + (guint)ward->id;
}

static gboolean same_entry(const void *left, const void *right)
{
    const struct bh_ward *a = &((const struct entry *)left)->ward;
    const struct bh_ward *b = &((const struct entry *)right)->ward;
    return a->family == b->family && a->id == b->id;
}

static void free_entry(void *pointer)
{
    struct entry *entry = pointer;
    g_free(entry->ward.tenant);
    g_free(entry->ward.name);
    g_free(entry->terms);
    g_free(entry->complaint);
    g_free(entry);
}

static uint64_t longer(uint64_t retry_ms)
{
    return CLAMP(2 * retry_ms, RETRY_MIN_MS, RETRY_MAX_MS);
}

static void end_visit(struct bh_janitor *janitor, struct entry *entry, const char *complaint,
                      uint64_t wait_ms)
{
    if (complaint && !janitor->stopping && g_strcmp0(complaint, entry->complaint) != 0)
        bh_log_warning("cannot tend volume %s/%s just now: %s", entry->ward.tenant,
                       entry->ward.name, complaint);
    g_free(entry->complaint);
    entry->complaint = g_strdup(complaint);
    entry->retry_ms = complaint ? longer(entry->retry_ms) : 0;
    if (complaint)
        wait_ms = CLAMP(wait_ms, RETRY_MIN_MS, entry->retry_ms);
    entry->due_ms = bh_now_ms() + (entry->changed ? 0 : wait_ms);
    entry->busy = false;
    if (entry->due_ms < janitor->next_ms)
        g_cond_signal(&janitor->wake);
}

static void run_visit(void *job, void *context)
{
    struct entry *entry = job;
    struct bh_janitor *janitor = context;
    struct bh_errand errand;
    bh_errand_init(&errand, &janitor->options);
    uint64_t wait_ms = 0;
    int rc = 0;
    g_mutex_lock(&janitor->lock);
    if (janitor->on_duty && !janitor->stopping) {
        if (entry->changed)
            entry->ward.served_sec = 0;
        entry->changed = false;
        entry->errand = &errand;
        g_mutex_unlock(&janitor->lock);
        rc = bh_visit(&errand, &entry->ward, &wait_ms);
        g_mutex_lock(&janitor->lock);
        entry->errand = NULL;
    }
    end_visit(janitor, entry, rc < 0 ? errand.error.text : NULL, wait_ms);
    g_mutex_unlock(&janitor->lock);
    bh_errand_clear(&errand);
}

static char *terms_of(const Bh__VolumeStatus *volume)
{
    GString *terms = g_string_new(NULL);
    bool used_again = volume->abandoned_sec && volume->last_used_sec >= volume->abandoned_sec;
    g_string_printf(terms, "%d %d %d %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT, (int)volume->state,
                    volume->protect, used_again, volume->abandon_after_sec,
                    volume->reclaim_after_sec);
    for (size_t i = 0; i < volume->n_schedule; i++)
        g_string_append_printf(terms, " %" G_GUINT64_FORMAT ":%u", volume->schedule[i]->every_sec,
                               volume->schedule[i]->keep);
    return g_string_free(terms, false);
}

static void note_volume(struct bh_janitor *janitor, const Bh__VolumeStatus *volume)
{
    struct entry wanted = {.ward = {.family = volume->family, .id = volume->id}};
    struct entry *entry = g_hash_table_lookup(janitor->entries, &wanted);
    if (!entry) {
        entry = g_memdup2(&wanted, sizeof wanted);
        entry->ward.tenant = g_strdup(volume->tenant);
        entry->ward.name = g_strdup(volume->name);
        g_hash_table_add(janitor->entries, entry);
    }
    g_autofree char *before = entry->terms;
    entry->terms = terms_of(volume);
    entry->survey = janitor->survey;
    if (g_strcmp0(before, entry->terms) != 0) {
        entry->changed = true;
        entry->due_ms = 0;
    }
}

static gboolean is_unlisted(void *key, void *value G_GNUC_UNUSED, void *janitor)
{
    const struct entry *entry = key;
    return !entry->busy && entry->survey != ((struct bh_janitor *)janitor)->survey;
}

/* Lets go of the lock meanwhile. */
static int read_pages(struct bh_janitor *janitor)
{
    g_autofree char *after = g_strdup("");
    do {
        Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
        request.verb = BH__ADMIN_REQUEST__VERB__VOLUME_LIST;
        request.which = BH__ADMIN_REQUEST__WHICH__TENDED;
        request.after = after;
        Bh__AdminReply *page = NULL;
        g_mutex_unlock(&janitor->lock);
        int rc = bh_errand_ask(&janitor->errand, &request, &page);
        g_mutex_lock(&janitor->lock);
        if (rc != 0)
            return rc;
        for (size_t i = 0; i < page->n_volumes; i++)
            note_volume(janitor, page->volumes[i]);
        g_free(after);
        after = g_strdup(page->next);
        g_ptr_array_set_size(janitor->errand.steps.replies, 0);
    } while (after[0]);
    return 0;
}

static void survey(struct bh_janitor *janitor)
{
    janitor->survey_due_ms = UINT64_MAX;
    janitor->survey++;
    int rc = read_pages(janitor);
    bh_errand_rest(&janitor->errand);
    if (rc == 0)
        g_hash_table_foreach_remove(janitor->entries, is_unlisted, janitor);
    janitor->survey_retry_ms = rc == 0 ? 0 : MIN(longer(janitor->survey_retry_ms), SURVEY_MS);
    if (janitor->survey_retry_ms == SURVEY_MS && !janitor->stopping)
        bh_log_warning("cannot list the volumes that have policies: %s",
                       janitor->errand.error.text);
    if (rc != 0 || g_hash_table_size(janitor->entries))
        janitor->survey_due_ms =
            MIN(janitor->survey_due_ms, bh_now_ms() + (janitor->survey_retry_ms ?: SURVEY_MS));
}

/* Returns when the next one is due. */
static uint64_t start_visits(struct bh_janitor *janitor)
{
    uint64_t now_ms = bh_now_ms();
    uint64_t next_ms = UINT64_MAX;
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, janitor->entries);
    for (struct entry *entry; g_hash_table_iter_next(&entries, (void **)&entry, NULL);) {
        if (entry->busy)
            continue;
        entry->busy = entry->due_ms <= now_ms;
        if (entry->busy)
            bh_workers_push(janitor->visitors, entry);
        else
            next_ms = MIN(next_ms, entry->due_ms);
    }
    return next_ms;
}

static void *run(void *context)
{
    struct bh_janitor *janitor = context;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&janitor->lock);
    while (!janitor->stopping) {
        if (janitor->on_duty && bh_now_ms() >= janitor->survey_due_ms) {
            survey(janitor);
            continue;
        }
        uint64_t visit_ms = janitor->on_duty ? start_visits(janitor) : UINT64_MAX;
        janitor->next_ms = janitor->on_duty ? MIN(visit_ms, janitor->survey_due_ms) : UINT64_MAX;
        uint64_t now_ms = bh_now_ms();
        if (janitor->next_ms == UINT64_MAX)
            g_cond_wait(&janitor->wake, &janitor->lock);
        else if (janitor->next_ms > now_ms)
            g_cond_wait_until(&janitor->wake, &janitor->lock,
                              g_get_monotonic_time() + (int64_t)(janitor->next_ms - now_ms) * 1000);
    }
    return NULL;
}

struct bh_janitor *bh_janitor_new(const struct bh_janitor_options *options)
{
    struct bh_janitor *janitor = g_new0(struct bh_janitor, 1);
    janitor->options = *options;
    janitor->visitors = bh_workers_new("visitor", VISITORS, run_visit, janitor);
    bh_errand_init(&janitor->errand, &janitor->options);
    g_mutex_init(&janitor->lock);
    g_cond_init(&janitor->wake);
    janitor->entries = g_hash_table_new_full(hash_entry, same_entry, free_entry, NULL);
    return janitor;
}

int bh_janitor_start(struct bh_janitor *janitor)
{
    int rc = bh_workers_start(janitor->visitors)
                 ?: bh_thread_start(&janitor->thread, "janitor", run, janitor);
    janitor->started = rc == 0;
    return rc;
}

void bh_janitor_stop(struct bh_janitor *janitor)
{
    if (!janitor)
        return;
    g_mutex_lock(&janitor->lock);
    janitor->stopping = true;
    bh_errand_cancel(&janitor->errand);
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, janitor->entries);
    for (struct entry *entry; g_hash_table_iter_next(&entries, (void **)&entry, NULL);)
        if (entry->errand)
            bh_errand_cancel(entry->errand);
    g_cond_signal(&janitor->wake);
    g_mutex_unlock(&janitor->lock);
    if (janitor->started)
        pthread_join(janitor->thread, NULL);
    bh_workers_free(janitor->visitors);
}

void bh_janitor_free(struct bh_janitor *janitor)
{
    if (!janitor)
        return;
    g_hash_table_unref(janitor->entries);
    bh_errand_clear(&janitor->errand);
    g_cond_clear(&janitor->wake);
    g_mutex_clear(&janitor->lock);
    g_free(janitor);
}

void bh_janitor_set_on_duty(struct bh_janitor *janitor, bool on_duty)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&janitor->lock);
    janitor->on_duty = on_duty;
    janitor->survey_due_ms = janitor->survey_retry_ms = 0;
    g_cond_signal(&janitor->wake);
}

bool bh_janitor_cares(const Bh__Request *request)
{
    if (request->body_case != BH__REQUEST__BODY_ADMIN)
        return false;
    const Bh__AdminRequest *admin = request->admin;
    switch (admin->verb) {
    case BH__ADMIN_REQUEST__VERB__VOLUME_SET:
    case BH__ADMIN_REQUEST__VERB__CLONE_BEGIN:
    case BH__ADMIN_REQUEST__VERB__CLONE_FINISH:
    case BH__ADMIN_REQUEST__VERB__DELETE_BEGIN:
    case BH__ADMIN_REQUEST__VERB__DELETE_CANCEL:
        return true;
    default:
        return admin->n_schedule || admin->abandon_after_sec;
    }
}

void bh_janitor_nudge(struct bh_janitor *janitor)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&janitor->lock);
    janitor->survey_due_ms = MIN(janitor->survey_due_ms, bh_now_ms() + NUDGE_MS);
    g_cond_signal(&janitor->wake);
}
