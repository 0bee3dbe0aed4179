/* RFC 7512 URIs. A module cannot be interrupted, so it runs on a thread that we can give up on. */
#include "client/crypto/pkcs11_job.h"
#include "common/clock.h"
#include "common/config.h"
#include "common/workers.h"

#include <p11-kit/p11-kit.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCHEME "pkcs11:"
#define TURN_POLL_US 2000

typedef struct errand {
    struct bh_pkcs11_job job;
    pthread_mutex_t lock; /* of the next two */
    bool done;
    int result;
    pthread_cond_t finished;
} errand_t;

/* The process whose thread is in a module, or 0. A child of fork thus finds it free. */
static _Atomic pid_t turn;

static void clear_errand(void *context)
{
    struct errand *errand = context;
    g_free(errand->job.module);
    g_free(errand->job.token);
    g_free(errand->job.reference);
    g_free(errand->job.plain);
    bh_guarded_free(errand->job.pin);
    bh_guarded_free(errand->job.wrapping);
    p11_kit_uri_free(errand->job.uri);
    pthread_mutex_destroy(&errand->lock);
    pthread_cond_destroy(&errand->finished);
}

static void release(struct errand *errand)
{
    g_atomic_rc_box_release_full(errand, clear_errand);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(errand_t, release)

static struct errand *new_errand(enum bh_pkcs11_task task)
{
    struct errand *errand = g_atomic_rc_box_new0(struct errand);
    errand->job.task = task;
    errand->job.uri = p11_kit_uri_new();
    bh_assert(errand->job.uri);
    pthread_mutex_init(&errand->lock, NULL);
    pthread_cond_init(&errand->finished, NULL);
    return errand;
}

static void *run_errand(void *context)
{
    g_autoptr(errand_t) errand = context;
    int result = bh_pkcs11_job_run(&errand->job);
    bh_secret_wipe_stack();
    turn = 0;
    pthread_mutex_lock(&errand->lock);
    errand->result = result;
    errand->done = true;
    pthread_cond_signal(&errand->finished);
    pthread_mutex_unlock(&errand->lock);
    return NULL;
}

/* A module that hangs keeps the turn, so it costs one thread however often it is asked. */
static bool take_turn(uint64_t deadline_ms)
{
    while (atomic_exchange(&turn, getpid()) == getpid()) {
        if (bh_now_ms() >= deadline_ms)
            return false;
        g_usleep(TURN_POLL_US);
    }
    return true;
}

static bool await_thread(struct errand *errand, pthread_t thread, const struct timespec *until)
{
    pthread_mutex_lock(&errand->lock);
    while (!errand->done &&
           pthread_cond_clockwait(&errand->finished, &errand->lock, CLOCK_MONOTONIC, until) == 0)
        continue;
    bool done = errand->done;
    pthread_mutex_unlock(&errand->lock);
    if (done)
        pthread_join(thread, NULL);
    else
        pthread_detach(thread);
    return done;
}

static int run_in_time(struct errand *errand, uint64_t timeout_sec, struct bh_error *error)
{
    struct timespec until = bh_monotonic_after_ms(timeout_sec * 1000);
    if (take_turn(bh_now_ms() + timeout_sec * 1000)) {
        pthread_t thread;
        int rc = bh_thread_start(&thread, "pkcs11", run_errand, g_atomic_rc_box_acquire(errand));
        if (rc < 0) {
            turn = 0;
            release(errand);
            return bh_fail(error, -ENOMEM, "cannot start a thread for PKCS#11: raise 'ulimit -u'");
        }
        if (await_thread(errand, thread, &until))
            return errand->result < 0 ? bh_fail(error, errand->result, "%s", errand->job.error.text)
                                      : 0;
    }
    return bh_fail(
        error, -ETIMEDOUT,
        "the PKCS#11 token %s did not answer in %u s: check it, or raise key_timeout_sec",
        errand->job.token, (unsigned)timeout_sec);
}

/* Modules and PINs would be in the query, which is why there may be none. */
static bool parse(const char *text, P11KitUri *uri)
{
    return !strchr(text, '?') &&
           p11_kit_uri_parse(text, P11_KIT_URI_FOR_OBJECT_ON_TOKEN, uri) == P11_KIT_URI_OK &&
           !p11_kit_uri_any_unrecognized(uri) && !p11_kit_uri_get_pin_value(uri) &&
           !p11_kit_uri_get_pin_source(uri);
}

/* For g_free. Empty if the URI names none. */
static char *token_of(P11KitUri *uri)
{
    const CK_TOKEN_INFO *token = p11_kit_uri_get_token_info(uri);
    return g_strchomp(g_strndup((const char *)token->label, sizeof token->label));
}

static char *spell(const char *token, const void *label, size_t label_bytes)
{
    g_autofree char *escaped_token = g_uri_escape_string(token, NULL, FALSE);
    g_autofree char *escaped_label = g_uri_escape_bytes(label, label_bytes, NULL);
    return g_strconcat(SCHEME "token=", escaped_token, ";object=", escaped_label, NULL);
}

static int load_token(const struct bh_keyring *ring, struct bh_pkcs11_job *job,
                      struct bh_error *error)
{
    g_autofree char *wanted = token_of(job->uri);
    g_autofree char *pin_file = NULL;
    const struct bh_config_key keys[] = {
        {"token", BH_CONFIG_TEXT, true, &job->token, 0, 0},
        {"module", BH_CONFIG_PATH, true, &job->module, 0, 0},
        {"pin_file", BH_CONFIG_PATH, true, &pin_file, 0, 0},
    };
    const char *path;
    int rc = bh_provider_choose(ring->settings->pkcs11, "pkcs11", "token", wanted, &path, error);
    if (rc == 0)
        rc = bh_config_load(path, keys, G_N_ELEMENTS(keys), error);
    return rc < 0 ? rc : bh_secret_read(pin_file, "PIN", &job->pin, error);
}

static int take_reference(struct bh_pkcs11_job *job, const char *reference, struct bh_error *error)
{
    CK_OBJECT_CLASS secret_key = CKO_SECRET_KEY;
    bool parsed = parse(reference, job->uri);
    g_autofree char *token = token_of(job->uri);
    const CK_ATTRIBUTE *label = p11_kit_uri_get_attribute(job->uri, CKA_LABEL);
    const CK_ATTRIBUTE *class = p11_kit_uri_get_attribute(job->uri, CKA_CLASS);
    if (!parsed || !*token || (!label && !p11_kit_uri_get_attribute(job->uri, CKA_ID)) ||
        (class && memcmp(class->pValue, &secret_key, sizeof secret_key) != 0))
        return bh_fail(
            error, -EINVAL,
            "the key reference names no PKCS#11 key: write pkcs11:token=LABEL;object=LABEL, and "
            "leave the module and the PIN to this host's config");
    job->reference = g_strdup(reference);
    job->plain = label ? spell(token, label->pValue, label->ulValueLen) : NULL;
    p11_kit_uri_set_attribute(job->uri, &(CK_ATTRIBUTE){CKA_CLASS, &secret_key, sizeof secret_key});
    return 0;
}

static int visit(const struct bh_keyring *ring, const char *reference, struct errand *errand,
                 struct bh_error *error)
{
    errand->job.typed = ring->typed;
    int rc = take_reference(&errand->job, reference, error);
    if (rc == 0)
        rc = load_token(ring, &errand->job, error);
    return rc < 0 ? rc : run_in_time(errand, ring->settings->key_timeout_sec, error);
}

static int create(struct bh_keyring *ring, const char *place, const char *name, char **reference,
                  struct bh_error *error)
{
    g_autoptr(errand_t) errand = new_errand(BH_PKCS11_CREATE);
    struct bh_pkcs11_job *job = &errand->job;
    g_autofree char *text = g_strconcat(SCHEME, place, NULL);
    if (!parse(text, job->uri) || p11_kit_uri_get_attribute(job->uri, CKA_LABEL))
        return bh_fail(error, -EINVAL,
                       "that is no place for a key: write pkcs11 or pkcs11:token=LABEL");
    int rc = load_token(ring, job, error);
    if (rc < 0)
        return rc;
    g_autofree char *made = spell(job->token, name, strlen(name));
    rc = take_reference(job, made, error);
    if (rc == 0)
        rc = run_in_time(errand, ring->settings->key_timeout_sec, error);
    if (rc == 0)
        *reference = g_steal_pointer(&made);
    return rc;
}

static int check(struct bh_keyring *ring, const char *reference, enum bh_key_state *state,
                 struct bh_error *error)
{
    g_autoptr(errand_t) errand = new_errand(BH_PKCS11_CHECK);
    int rc = visit(ring, reference, errand, error);
    if (rc == 0)
        *state = errand->job.state;
    return rc;
}

static int destroy(struct bh_keyring *ring, const char *reference, struct bh_error *error)
{
    g_autoptr(errand_t) errand = new_errand(BH_PKCS11_DESTROY);
    return visit(ring, reference, errand, error);
}

static int transform(struct bh_keyring *ring, const char *reference, struct bh_wrapping *wrapping,
                     struct bh_error *error)
{
    g_autoptr(errand_t) errand = new_errand(BH_PKCS11_TRANSFORM);
    errand->job.wrapping = memcpy(bh_guarded_new(sizeof *wrapping), wrapping, sizeof *wrapping);
    int rc = visit(ring, reference, errand, error);
    if (rc == 0)
        *wrapping = *errand->job.wrapping;
    return rc;
}

/* Visits the token only if the reference has no label. Leaves `spelt` alone if it finds none. */
static int spell_by_label(struct bh_keyring *ring, struct errand *errand, char **spelt,
                          struct bh_error *error)
{
    struct bh_pkcs11_job *job = &errand->job;
    if (job->plain) {
        *spelt = g_strdup(job->plain);
        return 0;
    }
    int rc = load_token(ring, job, error);
    if (rc == 0)
        rc = run_in_time(errand, ring->settings->key_timeout_sec, error);
    if (rc == 0 && job->label_bytes)
        *spelt = spell(job->token, job->label, job->label_bytes);
    return rc;
}

static char *plain(struct bh_keyring *ring, const char *reference)
{
    g_autoptr(errand_t) errand = new_errand(BH_PKCS11_READ_LABEL);
    g_autofree char *spelt = NULL;
    struct bh_error ignored;
    if (take_reference(&errand->job, reference, &ignored) < 0 ||
        spell_by_label(ring, errand, &spelt, &ignored) < 0 || !spelt || !strcmp(spelt, reference))
        return NULL;
    /* What it leaves out may be what tells two keys or tokens apart. */
    enum bh_key_state state = BH_KEY_GONE;
    check(ring, spelt, &state, &ignored);
    return state == BH_KEY_PRESENT ? g_steal_pointer(&spelt) : NULL;
}

static int same(struct bh_keyring *ring, const char *plain, const char *other,
                struct bh_error *error)
{
    g_autoptr(errand_t) errand = new_errand(BH_PKCS11_READ_LABEL);
    if (take_reference(&errand->job, other, NULL) < 0)
        return 0;
    g_autofree char *token = token_of(errand->job.uri);
    g_autofree char *start = spell(token, "", 0);
    g_autofree char *spelt = NULL;
    int rc = g_str_has_prefix(plain, start) ? spell_by_label(ring, errand, &spelt, error) : 0;
    if (rc == -EINVAL || rc == -ENODEV) /* it matches several keys, or no token */
        return 0;
    return rc < 0 ? rc : g_strcmp0(spelt, plain) == 0;
}

const struct bh_provider bh_pkcs11_provider = {"pkcs11",  create, check, destroy,
                                               transform, plain,  same};
