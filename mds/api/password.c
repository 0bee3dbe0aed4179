#include "mds/api/password.h"

#include <glib.h>
#include <string.h>

#define LEAST_CHARACTERS 12
#define MOST_BYTES 1024
#define PASSES crypto_pwhash_argon2id_OPSLIMIT_INTERACTIVE
#define MEMORY_BYTES crypto_pwhash_argon2id_MEMLIMIT_INTERACTIVE
#define MAX_RUNNING 2
#define MAX_IN_HAND 64

/* First come, first served. */
static struct {
    GMutex lock;
    GCond turn;
    uint64_t arrived, finished;
} queue;

static int refuse_busy(struct bh_error *error)
{
    return bh_fail(error, -EAGAIN, "the MDS is checking too many passwords: try again in a moment");
}

static int await_turn(struct bh_error *error)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&queue.lock);
    if (queue.arrived - queue.finished >= MAX_IN_HAND)
        return refuse_busy(error);
    uint64_t ticket = queue.arrived++;
    while (ticket >= queue.finished + MAX_RUNNING)
        g_cond_wait(&queue.turn, &queue.lock);
    return 0;
}

static void end_turn(void)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&queue.lock);
    queue.finished++;
    g_cond_broadcast(&queue.turn);
}

/* Keyboards differ in how they compose the same letter. */
static char *normalise(const char *password)
{
    char *text = g_utf8_normalize(password, -1, G_NORMALIZE_NFC);
    bh_assert(text);
    return text;
}

static void discard(char *text)
{
    sodium_memzero(text, strlen(text));
    g_free(text);
}

static int check_size(const char *password, struct bh_error *error)
{
    if (strlen(password) <= MOST_BYTES)
        return 0;
    return bh_fail(error, -EINVAL, "the password is too long: use at most %d bytes", MOST_BYTES);
}

int bh_password_check(const char *password, struct bh_error *error)
{
    if (g_utf8_strlen(password, -1) < LEAST_CHARACTERS)
        return bh_fail(error, -EINVAL, "the new password is too short: use at least %d characters",
                       LEAST_CHARACTERS);
    return check_size(password, error);
}

int bh_password_hash(const char *password, char hash[crypto_pwhash_STRBYTES],
                     struct bh_error *error)
{
    int status = await_turn(error);
    if (status < 0)
        return status;
    char *text = normalise(password);
    if (crypto_pwhash_argon2id_str(hash, text, strlen(text), PASSES, MEMORY_BYTES) != 0)
        status = refuse_busy(error);
    end_turn();
    discard(text);
    return status;
}

int bh_password_verify(const char *password, const char *hash, bool *matches,
                       struct bh_error *error)
{
    int status = check_size(password, error);
    if (status == 0)
        status = await_turn(error);
    if (status < 0)
        return status;
    char *text = normalise(password);
    if (hash[0]) {
        *matches = crypto_pwhash_argon2id_str_verify(hash, text, strlen(text)) == 0;
    } else {
        char unused[crypto_pwhash_STRBYTES];
        int failed G_GNUC_UNUSED =
            crypto_pwhash_argon2id_str(unused, text, strlen(text), PASSES, MEMORY_BYTES);
        *matches = false;
    }
    end_turn();
    discard(text);
    return 0;
}
