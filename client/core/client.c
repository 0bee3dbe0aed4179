/* Starting and stopping a client. */
#include "client/core/call.h"
#include "client/core/gather.h"
#include "client/core/join.h"
#include "client/core/journal.h"
#include "client/core/notes.h"
#include "client/core/opens.h"
#include "client/core/outer_names.h"
#include "client/core/past.h"
#include "client/core/renewal.h"
#include "client/core/session.h"
#include "client/core/staging.h"
#include "client/core/succession.h"
#include "common/channel.h"

#include <sodium.h>

#define DRAIN_MS 300000
#define LEAVE_MS 2000

static struct bh_client *new_client(const struct bh_client_options *options)
{
    struct bh_client *client = g_new0(struct bh_client, 1);
    client->options = *options;
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ADAPTIVE_NP); /* it is held only briefly */
    pthread_mutex_init(&client->lock, &kind);
    pthread_mutexattr_destroy(&kind);
    pthread_cond_init(&client->changed, NULL);
    pthread_cond_init(&client->keeper_wake, NULL);
    client->session.calls = g_hash_table_new(g_int64_hash, g_int64_equal);
    client->session.releases = g_array_new(false, false, sizeof(Bh__Lease));
    client->session.process = (uint64_t)randombytes_random() << 32 | randombytes_random() | 1;
    client->losses.errors = g_hash_table_new(NULL, NULL);
    bh_cache_init(client);
    bh_opens_init(client);
    bh_past_init(client);
    return client;
}

static void free_client(struct bh_client *client)
{
    if (client->renewal)
        bh_renewal_free(client->renewal);
    if (client->heirlooms)
        g_array_unref(client->heirlooms);
    bh_opens_destroy(client);
    bh_cache_destroy(client);
    bh_past_destroy(client);
    g_hash_table_unref(client->losses.errors);
    g_array_unref(client->session.releases);
    g_hash_table_unref(client->session.calls);
    if (client->fleet)
        bh_fleet_free(client->fleet);
    bh_fabric_unref(client->fabric);
    if (client->cipher)
        bh_cipher_free(client->cipher);
    if (client->keys)
        bh_keys_free(client->keys);
    pthread_cond_destroy(&client->keeper_wake);
    pthread_cond_destroy(&client->changed);
    pthread_mutex_destroy(&client->lock);
    g_free(client);
}

/* Takes every step whatever fails, so that bh_client_stop can undo them all. */
static int start_parts(struct bh_client *client, struct bh_error *error)
{
    client->cipher = bh_cipher_new(client->keys);
    client->renewal = bh_renewal_new(client->options.settings);
    int rc = bh_stager_init(client);
    rc = bh_spans_init(client) ?: rc;
    rc = bh_readers_init(client) ?: rc;
    rc = bh_pages_init(client) ?: rc;
    rc = bh_outer_names_init(client) ?: rc;
    if (client->session.channel)
        rc = bh_session_start_threads(client) ?: rc;
    if (rc == -ENOMEM)
        return bh_fail(error, rc,
                       "cannot map the client's buffers: lower its memory limit, or raise "
                       "'ulimit -v'");
    if (rc < 0)
        return bh_fail(error, rc,
                       "cannot start the client's threads: %s; raise 'ulimit -u' or the "
                       "container's limit on processes",
                       g_strerror(-rc));
    return 0;
}

static void begin_ledger(struct bh_client *client)
{
    struct bh_ledger *ledger = client->ledger = client->options.ledger;
    struct bh_ledger_header *header = &ledger->file->header;
    memcpy(header->lineage, client->lineage, sizeof header->lineage);
    header->family = client->family;
    header->volume = client->volume;
    header->snapshot = client->snapshot;
    bh_note_session(client);
    bh_ledger_set_flag(ledger, BH_LEDGER_READ_ONLY, client->options.read_only);
    bh_ledger_set_flag(ledger, BH_LEDGER_ROOT_SQUASH, client->root_squash);
}

static int join_as_new(struct bh_client *client, struct bh_error *error)
{
    BH_LOCKED(client);
    int rc = bh_join(client, error);
    if (rc < 0)
        return rc;
    bh_log_info("joined %s/%s as client %" PRIu64, client->options.tenant, client->options.volume,
                client->session.client_id);
    if (client->options.ledger)
        begin_ledger(client);
    return 0;
}

static int start(const struct bh_client_options *options,
                 int (*reach)(struct bh_client *client, struct bh_error *error),
                 struct bh_client **result, struct bh_error *error)
{
    int rc = bh_settings_need_credential(options->settings, error);
    if (rc < 0)
        return rc;
    struct bh_client *client = new_client(options);
    rc = bh_fabric_new(&options->settings->fabric, true, &client->fabric, error);
    if (rc == 0)
        rc = reach(client, error);
    if (rc < 0) {
        free_client(client);
        return rc;
    }
    rc = start_parts(client, error);
    if (rc < 0) {
        bh_client_stop(client, NULL);
        return rc;
    }
    *result = client;
    return 0;
}

int bh_client_start(const struct bh_client_options *options, struct bh_client **result,
                    struct bh_error *error)
{
    return start(options, join_as_new, result, error);
}

int bh_client_prepare(const struct bh_client_options *options, struct bh_client **result,
                      struct bh_error *error)
{
    return start(options, bh_join_prepare, result, error);
}

bool bh_client_is_read_only(const struct bh_client *client)
{
    return client->options.read_only;
}

bool bh_client_squashes_root(const struct bh_client *client)
{
    return client->root_squash;
}

struct timed_caller {
    struct bh_caller caller;
    uint64_t until_ms;
};

static bool is_overdue(struct bh_caller *caller)
{
    return bh_now_ms() > ((struct timed_caller *)caller)->until_ms;
}

static int drain_and_leave(struct bh_client *client)
{
    BH_LOCKED(client);
    struct timed_caller timed = {{.gives_up = is_overdue}, bh_now_ms() + DRAIN_MS};
    int rc = bh_journal_commit(client, &timed.caller, client->journal.last_number);
    timed.until_ms = bh_now_ms() + LEAVE_MS;
    Bh__Opens *opens = bh_opens_last_batch(client, &timed.caller);
    client->leaving = true;
    if (rc == 0 && client->session.channel) {
        Bh__Leave leave = BH__LEAVE__INIT;
        leave.next_chunk = client->session.chunk_ids.next;
        leave.opens = opens;
        struct bh_call call = BH_CALL(LEAVE, leave, &leave);
        timed.until_ms = bh_now_ms() + (client->session.thread_count ? LEAVE_MS : 0);
        bh_call_run(client, &timed.caller, &call);
    }

    client->stopping = true;
    if (client->session.channel)
        bh_channel_shutdown(client->session.channel);
    bh_wake_all(client);
    bh_wake_keeper(client);
    return rc == 0 && !client->losses.any ? 0 : -EIO;
}

int bh_client_stop(struct bh_client *client, struct bh_error *error)
{
    /* A kernel that was cut off does not close what it has open. */
    while (client->handles.head)
        bh_client_close(client, client->handles.head->data);
    while (client->listings.head)
        bh_client_close_listing(client, client->listings.head->data);
    int rc = drain_and_leave(client);

    bh_session_join_threads(client);
    bh_lock(client);
    bh_session_abandon(client, -EIO);
    bh_unlock(client);
    bh_stager_stop(client);
    bh_pages_stop(client);
    bh_outer_names_stop(client);
    g_queue_clear(&client->recalls);
    g_queue_clear_full(&client->lingerers, g_free);
    bh_spans_destroy(client);
    bh_readers_destroy(client);
    bh_stager_destroy(client);
    free_client(client);
    if (rc < 0)
        return bh_fail(error, rc,
                       "some changes that were never synced are lost: the client's log names the "
                       "inodes and the cause");
    return 0;
}
