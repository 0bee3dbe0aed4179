#include "client/core/state.h"

#define CALLER_POLL_MS 100

struct bh_client *bh_lock(struct bh_client *client)
{
    pthread_mutex_lock(&client->lock);
    return client;
}

void bh_unlock(struct bh_client *client)
{
    pthread_mutex_unlock(&client->lock);
}

void bh_sleep_on(struct bh_client *client, pthread_cond_t *condition, uint64_t timeout_ms)
{
    struct timespec until = bh_monotonic_after_ms(timeout_ms);
    pthread_cond_clockwait(condition, &client->lock, CLOCK_MONOTONIC, &until);
}

static int wait_briefly(struct bh_client *client, struct bh_caller *caller,
                        pthread_cond_t *condition, uint64_t timeout_ms)
{
    if (client->volume_gone || client->stopping)
        return -EIO;
    if (caller && caller->gives_up(caller))
        return -EINTR;
    bh_sleep_on(client, condition, MIN(timeout_ms, CALLER_POLL_MS));
    return 0;
}

int bh_wait_on(struct bh_client *client, struct bh_caller *caller, pthread_cond_t *condition)
{
    return wait_briefly(client, caller, condition, CALLER_POLL_MS);
}

int bh_wait(struct bh_client *client, struct bh_caller *caller)
{
    return bh_wait_on(client, caller, &client->changed);
}

int bh_pause(struct bh_client *client, struct bh_caller *caller, uint64_t time_ms)
{
    uint64_t until_ms = bh_now_ms() + time_ms;
    int rc = 0;
    for (uint64_t now_ms; rc == 0 && (now_ms = bh_now_ms()) < until_ms;)
        rc = wait_briefly(client, caller, &client->changed, until_ms - now_ms);
    return rc;
}

void bh_wake_all(struct bh_client *client)
{
    pthread_cond_broadcast(&client->changed);
}

void bh_wake_keeper(struct bh_client *client)
{
    client->keeper_woken = true;
    pthread_cond_signal(&client->keeper_wake);
}

bool bh_live(const struct bh_client *client)
{
    return bh_term_left_ms(&client->session.term, bh_now_ms()) > 0;
}

int bh_wait_live(struct bh_client *client, struct bh_caller *caller)
{
    int rc = 0;
    while (rc == 0 && !bh_live(client))
        rc = bh_wait(client, caller);
    return rc;
}
