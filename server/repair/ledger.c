#include "server/repair/ledger.h"

#define FIRST_WAIT_MS 500
#define LONGEST_WAIT_MS 600000
/* By then a write has failed, and its client has committed past its id. */
#define DOUBT_MS 12000
#define LINES_MAX (1 << 20) /* for the node; past this, each account keeps one */

struct line {
    struct bh_chunk_key key;
    uint64_t since_ms;
    bool counted;
    bool undecided;
};

struct account {
    struct bh_post post;
    bool kept;
    bool whole; /* its lines are not the whole story */
    GArray *lines;
    uint64_t counted;
    uint64_t undecided;
    uint64_t wait_ms;
    uint64_t due_ms;
};

struct bh_ledger {
    GMutex lock;
    GHashTable *accounts;
    size_t line_count;
    bool rechecking;
};

static guint hash_post(gconstpointer item)
{
    const struct bh_post *post = item;
    return (post->group.storageset * 31 + post->target) * 65537 + post->group.id;
}

static gboolean same_post(gconstpointer first, gconstpointer second)
{
    const struct bh_post *a = first;
    const struct bh_post *b = second;
    return a->target == b->target && a->group.storageset == b->group.storageset &&
           a->group.id == b->group.id && a->slot == b->slot;
}

static void free_account(gpointer account)
{
    g_array_unref(((struct account *)account)->lines);
    g_free(account);
}

struct bh_ledger *bh_ledger_new(void)
{
    struct bh_ledger *ledger = g_new0(struct bh_ledger, 1);
    ledger->accounts = g_hash_table_new_full(hash_post, same_post, free_account, NULL);
    return ledger;
}

void bh_ledger_free(struct bh_ledger *ledger)
{
    g_hash_table_unref(ledger->accounts);
    g_free(ledger);
}

static struct account *open_account(struct bh_ledger *ledger, const struct bh_post *post,
                                    uint64_t now_ms)
{
    struct account *account = g_hash_table_lookup(ledger->accounts, post);
    if (!account) {
        account = g_new(struct account, 1);
        *account = (struct account){.post = *post,
                                    .whole = true,
                                    .lines = g_array_new(false, false, sizeof(struct line)),
                                    .wait_ms = FIRST_WAIT_MS,
                                    .due_ms = now_ms + FIRST_WAIT_MS};
        g_hash_table_add(ledger->accounts, account);
    }
    return account;
}

void bh_ledger_open_empty(struct bh_ledger *ledger, const struct bh_post *post, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    if (!g_hash_table_contains(ledger->accounts, post))
        open_account(ledger, post, now_ms)->whole = false;
}

static gboolean is_unkept(gpointer item, gpointer value, gpointer context)
{
    (void)value;
    struct account *account = item;
    bool kept = account->kept;
    account->kept = false;
    if (!kept)
        ((struct bh_ledger *)context)->line_count -= account->lines->len;
    return !kept;
}

void bh_ledger_keep(struct bh_ledger *ledger, const GArray *posts, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    for (guint i = 0; i < posts->len; i++) {
        const struct bh_post *post = &g_array_index(posts, struct bh_post, i);
        struct account *account = open_account(ledger, post, now_ms);
        account->post = *post;
        account->kept = true;
        /* The new map may be a peer's return. */
        if (account->whole || account->undecided)
            account->due_ms = MIN(account->due_ms, now_ms + FIRST_WAIT_MS);
    }
    g_hash_table_foreach_remove(ledger->accounts, is_unkept, ledger);
}

static bool is_settled(const struct account *account)
{
    return !account->whole && account->lines->len == 0;
}

static struct line *line_at(const struct account *account, guint index)
{
    return &g_array_index(account->lines, struct line, index);
}

/* The first line from `index` on that is not before `key`. */
static guint seek(const struct account *account, guint index, struct bh_chunk_key key)
{
    for (guint end = account->lines->len; index < end;) {
        guint middle = index + (end - index) / 2;
        if (bh_chunk_key_before(line_at(account, middle)->key, key))
            index = middle + 1;
        else
            end = middle;
    }
    return index;
}

void bh_ledger_settle(struct bh_ledger *ledger, const struct bh_post *post,
                      const struct bh_window *window, const GArray *flaws, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    struct account *account = open_account(ledger, post, now_ms);
    guint first = seek(account, 0, window->from);
    guint end = seek(account, first, window->end);
    ledger->line_count -= end - first;
    g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct line));
    for (guint i = 0; i < flaws->len; i++) {
        const struct bh_flaw *flaw = &g_array_index(flaws, struct bh_flaw, i);
        guint old = seek(account, first, flaw->key);
        struct line line = {.key = flaw->key, .since_ms = now_ms};
        if (ledger->line_count >= LINES_MAX &&
            account->lines->len - (end - first) + lines->len > 0) {
            account->whole = true;
            break;
        }
        if (old < end && !bh_chunk_key_before(flaw->key, line_at(account, old)->key)) {
            line = *line_at(account, old);
        } else {
            account->wait_ms = FIRST_WAIT_MS;
            account->due_ms = is_settled(account) ? now_ms + FIRST_WAIT_MS
                                                  : MIN(account->due_ms, now_ms + FIRST_WAIT_MS);
        }
        line.counted |= flaw->kind == BH_FLAW_CERTAIN ||
                        (flaw->kind == BH_FLAW_DOUBTFUL && now_ms >= line.since_ms + DOUBT_MS);
        line.undecided = !line.counted && flaw->kind == BH_FLAW_UNDECIDED;
        account->counted += line.counted;
        account->undecided += line.undecided;
        ledger->line_count++;
        g_array_append_val(lines, line);
    }
    for (guint i = first; i < end; i++) {
        account->counted -= line_at(account, i)->counted;
        account->undecided -= line_at(account, i)->undecided;
    }
    if (end > first)
        g_array_remove_range(account->lines, first, end - first);
    g_array_insert_vals(account->lines, first, lines->data, lines->len);
}

void bh_ledger_doubt(struct bh_ledger *ledger, const struct bh_post *post, uint64_t now_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    struct account *account = open_account(ledger, post, now_ms);
    account->whole = true;
    account->due_ms = MAX(account->due_ms, now_ms + FIRST_WAIT_MS);
}

bool bh_ledger_take_due(struct bh_ledger *ledger, uint64_t now_ms, struct bh_recheck *recheck,
                        uint64_t *next_ms)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    GHashTableIter cursor;
    g_hash_table_iter_init(&cursor, ledger->accounts);
    for (gpointer item; g_hash_table_iter_next(&cursor, &item, NULL);) {
        struct account *account = item;
        if (is_settled(account) || account->post.rebuild_epoch)
            continue;
        if (account->due_ms > now_ms) {
            *next_ms = MIN(*next_ms, account->due_ms);
            continue;
        }
        *recheck = (struct bh_recheck){
            account->post, bh_chunk_key_first(account->post.group.storageset), BH_CHUNK_KEY_END};
        if (!account->whole) {
            recheck->first = line_at(account, 0)->key;
            recheck->last = line_at(account, account->lines->len - 1)->key;
        }
        account->whole = false;
        account->wait_ms = MIN(2 * account->wait_ms, LONGEST_WAIT_MS);
        account->due_ms = now_ms + account->wait_ms;
        ledger->rechecking = true;
        return true;
    }
    return false;
}

void bh_ledger_rechecked(struct bh_ledger *ledger)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    ledger->rechecking = false;
}

uint64_t bh_ledger_damaged(struct bh_ledger *ledger, uint32_t target)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    uint64_t count = 0;
    GHashTableIter cursor;
    g_hash_table_iter_init(&cursor, ledger->accounts);
    for (gpointer item; g_hash_table_iter_next(&cursor, &item, NULL);) {
        const struct account *account = item;
        count += account->post.target == target ? account->counted : 0;
    }
    return count;
}

bool bh_ledger_is_unsettled(struct bh_ledger *ledger, uint32_t target)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&ledger->lock);
    GHashTableIter cursor;
    g_hash_table_iter_init(&cursor, ledger->accounts);
    for (gpointer item; g_hash_table_iter_next(&cursor, &item, NULL);) {
        const struct account *account = item;
        if (account->post.target == target && (account->whole || account->undecided))
            return true;
    }
    return ledger->rechecking;
}
