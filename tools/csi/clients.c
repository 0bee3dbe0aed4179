#include "tools/csi/clients.h"

#include "common/log.h"
#include "tools/cli/files.h"
#include "tools/cli/launch.h"
#include "tools/csi/mounts.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WAIT_SEC 45
#define LOOK_MS 10
#define ERROR_MARK "error: "

/* Counted: its relay has a reference, and whoever waits for it. */
struct client {
    char *volume;
    char *pid_file; /* appears once it serves the mount */
    pid_t group;    /* of the supervisor and its daemon */
    FILE *output;

    /* Under `lock`. */
    bool served;
    bool stopping;
    bool ended; /* none of its processes has the pipe any more */
    struct bh_error last_words;
};

static GMutex lock;
static GCond client_ended;
static GSList *clients; /* under `lock`: those that have not ended */
static bool closed;     /* likewise */

static void clear_client(void *data)
{
    struct client *client = data;
    g_free(client->volume);
    g_free(client->pid_file);
}

typedef struct client client_t;
static void release(struct client *client)
{
    g_atomic_rc_box_release_full(client, clear_client);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(client_t, release)

/* Copies a client's log to ours, under the volume's name. */
static void *relay(void *data)
{
    g_autoptr(client_t) client = data;
    char line[1024];
    while (fgets(line, sizeof line, client->output)) {
        line[strcspn(line, "\n")] = '\0';
        fprintf(stderr, "%s: %s\n", client->volume, line);
        const char *mark = strstr(line, ERROR_MARK);
        g_mutex_lock(&lock);
        bh_error_set(&client->last_words, "%s", mark ? mark + strlen(ERROR_MARK) : line);
        g_mutex_unlock(&lock);
    }
    fclose(client->output);
    unlink(client->pid_file);
    g_mutex_lock(&lock);
    client->ended = true;
    clients = g_slist_remove(clients, client);
    g_cond_broadcast(&client_ended);
    g_mutex_unlock(&lock);
    return NULL;
}

static struct client *find(const char *volume)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (const GSList *at = clients; at; at = at->next)
        if (g_str_equal(((struct client *)at->data)->volume, volume))
            return g_atomic_rc_box_acquire(at->data);
    return NULL;
}

static GStrv command_for(const struct bh_csi_record *record, const char *program,
                         const char *pid_file)
{
    g_autofree char *config = g_build_filename(record->home, "config", NULL);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, program, "--config", config, "mount", "--take-over",
                            "--foreground", "--pid-file", pid_file, NULL);
    if (record->key_file)
        g_strv_builder_add_many(words, "--key-file", record->key_file, NULL);
    if (record->access.options & BH_CSI_READ_ONLY)
        g_strv_builder_add(words, "--read-only");
    if (record->access.options & BH_CSI_COMMIT_ON_CLOSE)
        g_strv_builder_add(words, "--commit-on-close");
    g_strv_builder_add_many(words, record->volume, record->path, NULL);
    return g_strv_builder_end(words);
}

static int start(const struct bh_csi_record *record, struct client **started,
                 struct bh_error *error)
{
    g_autofree char *program = NULL;
    if (bh_launch_find("bulkhead", &program, error) < 0)
        return -EIO;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (closed)
        return bh_fail(error, -EAGAIN, "the mounter is stopping: try again");
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return bh_fail(error, -EIO, "cannot start a client: %m; check the mounter's limits");

    /* The name is new, since the client that this one relieves has such a file too. */
    g_autofree char *unique = g_uuid_string_random();
    g_autoptr(client_t) client = g_atomic_rc_box_new0(struct client);
    client->volume = g_strdup(record->volume);
    client->pid_file = g_strdup_printf("%s/%s.pid", record->home, unique);
    bh_error_set(&client->last_words, "its client ended without a word: see the mounter's log");
    g_auto(GStrv) argv = command_for(record, program, client->pid_file);
    g_autofree char *log = g_strdup_printf("/proc/self/fd/%d", ends[1]);
    int rc = bh_launch_foreign(argv, log, &client->group, error);
    close(ends[1]);
    if (rc < 0) {
        close(ends[0]);
        return rc;
    }
    client->output = fdopen(ends[0], "r");
    bh_assert(client->output);
    clients = g_slist_prepend(clients, client);
    g_thread_unref(g_thread_new("relay", relay, g_atomic_rc_box_acquire(client)));
    *started = g_steal_pointer(&client);
    return 0;
}

static int await_service(struct client *client, struct bh_error *error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    gint64 deadline = g_get_monotonic_time() + WAIT_SEC * G_TIME_SPAN_SECOND;
    while (!client->ended && g_get_monotonic_time() < deadline) {
        client->served |= bh_file_exists(client->pid_file);
        if (client->served)
            return 0;
        g_cond_wait_until(&client_ended, &lock,
                          g_get_monotonic_time() + LOOK_MS * G_TIME_SPAN_MILLISECOND);
    }
    if (client->ended)
        return bh_fail(error, -EPERM, "cannot mount %s: %s", client->volume,
                       client->last_words.text);
    return bh_fail(error, -EAGAIN, "%s is not mounted yet: see the mounter's log, and try again",
                   client->volume);
}

/* Under `lock`. A group's number is not given out again while it has a process. */
static void ask_to_stop(struct client *client)
{
    if (!client->ended && !client->stopping)
        kill(-client->group, SIGTERM);
    client->stopping = true;
}

static int stop(struct client *client, struct bh_error *error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    ask_to_stop(client);
    gint64 deadline = g_get_monotonic_time() + WAIT_SEC * G_TIME_SPAN_SECOND;
    while (!client->ended)
        if (!g_cond_wait_until(&client_ended, &lock, deadline))
            return bh_fail(error, -EAGAIN,
                           "the client of %s is still committing its writes: see 'bulkhead "
                           "status', and try again",
                           client->volume);
    return 0;
}

static bool is_spent(const struct client *client, const struct bh_csi_record *record)
{
    g_mutex_lock(&lock);
    bool stopping = client->stopping;
    bool served = client->served;
    g_mutex_unlock(&lock);
    return stopping || (served && !bh_csi_mount_is_alive(record->path, record->volume));
}

int bh_csi_client_ensure(const struct bh_csi_record *record, struct bh_error *error)
{
    g_autoptr(client_t) client = find(record->volume);
    int rc = 0;
    if (client && is_spent(client, record)) {
        rc = stop(client, error);
        g_clear_pointer(&client, release);
    }
    if (rc == 0 && !client)
        rc = start(record, &client, error);
    return client ? await_service(client, error) : rc;
}

int bh_csi_client_stop(const char *volume, struct bh_error *error)
{
    g_autoptr(client_t) client = find(volume);
    return client ? stop(client, error) : 0;
}

void bh_csi_client_stop_all(void)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    closed = true;
    for (const GSList *at = clients; at; at = at->next)
        ask_to_stop(at->data);
    while (clients)
        g_cond_wait(&client_ended, &lock);
}
