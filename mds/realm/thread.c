#include "mds/realm/thread.h"

#include "common/clock.h"
#include "mds/realm/audit.h"
#include "mds/realm/backup.h"
#include "mds/realm/metering.h"
#include "mds/realm/qos.h"

struct job {
    struct bh_peer *peer;
    struct bh_session session;
    Bh__Request *request;
    uint64_t arrived_ms;
};

struct bh_realm_thread {
    struct bh_realm *realm;
    GAsyncQueue *jobs;
    GThread *thread;
    struct job stop;
    struct bh_readers readers;
};

static void free_job(void *pointer)
{
    struct job *job = pointer;
    if (job->request)
        bh_peer_request_free(job->peer, job->request);
    g_free(job);
}

static const struct bh_office *office_for(const Bh__Request *request)
{
    const struct bh_office *const *office = bh_offices;
    while (*office && (*office)->kind != request->body_case)
        office++;
    return *office;
}

static void answer(struct bh_realm_thread *thread, const struct job *job)
{
    struct bh_realm *realm = thread->realm;
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__Reply reply = BH__REPLY__INIT;
    Bh__AdminReply admin = BH__ADMIN_REPLY__INIT;
    Bh__NodeOrders orders = BH__NODE_ORDERS__INIT;
    Bh__MdsOrders mds_orders = BH__MDS_ORDERS__INIT;
    Bh__UpkeepReply upkeep = BH__UPKEEP_REPLY__INIT;
    struct bh_error error;
    const struct bh_office *office = office_for(job->request);
    bh_realm_audit_begin(realm, job->request);
    int status = bh_realm_audit_admit(realm, &error);
    if (status < 0) {
        /* Nothing is done that could not be recorded. */
    } else if (office) {
        status =
            office->serve(&(struct bh_office_call){realm, job->request, arena, &reply, &error});
    } else if (job->request->body_case == BH__REQUEST__BODY_ADMIN) {
        status = bh_realm_admin(realm, job->request->admin, arena, &admin, &error);
        reply.admin = status < 0 ? NULL : &admin;
        reply.clock_ms = g_get_real_time() / 1000;
    } else if (job->request->body_case == BH__REQUEST__BODY_MDS_REPORT) {
        status = bh_realm_mds_report(realm, job->request->mds_report, arena, &mds_orders, &error);
        reply.mds_orders = status < 0 ? NULL : &mds_orders;
    } else if (job->request->body_case == BH__REQUEST__BODY_PULSE) {
        reply.qos_orders = bh_realm_qos_orders(realm, NULL, job->request->pulse->qos, arena);
        reply.traffic_orders =
            bh_realm_traffic_orders(realm, NULL, job->request->pulse->traffic, arena);
    } else if (job->request->body_case == BH__REQUEST__BODY_UPKEEP) {
        status =
            bh_realm_upkeep(realm, &thread->readers, job->request->upkeep, arena, &upkeep, &error);
        reply.upkeep = status < 0 ? NULL : &upkeep;
    } else if (job->request->body_case != BH__REQUEST__BODY_NODE_REPORT) {
        status =
            bh_fail(&error, -EOPNOTSUPP, "the realm does not know this request: upgrade the MDS");
    } else {
        status = bh_realm_report(realm, job->session.identity.name, job->session.connection,
                                 job->request->node_report, arena, &orders, &error);
        reply.orders = status < 0 ? NULL : &orders;
        bh_realm_note_release(realm, job->session.identity.name, job->session.connection,
                              bh_peer_origin(job->peer)->greeting.release);
    }
    bh_realm_audit_end(realm, status, &error);
    reply.id = job->request->id;
    if (status < 0) {
        reply.error = (uint32_t)-status;
        reply.message = error.text;
    }
    if (!bh_realm_confirm(realm))
        bh_peer_close(job->peer);
    else if (reply.id)
        bh_peer_send(job->peer, &reply);
}

static struct job *next_job(struct bh_realm_thread *thread)
{
    struct job *job = g_async_queue_try_pop(thread->jobs);
    while (!job) {
        uint64_t now_ms = bh_now_ms();
        uint64_t wake_ms = bh_realm_advance(thread->realm, now_ms);
        uint64_t readers_ms = bh_readers_expire(&thread->readers, now_ms);
        wake_ms = MIN(wake_ms, readers_ms);
        for (const struct bh_office *const *office = bh_offices; *office; office++) {
            uint64_t due_ms =
                (*office)->advance ? (*office)->advance(thread->realm, now_ms) : UINT64_MAX;
            wake_ms = MIN(wake_ms, MAX(due_ms, now_ms));
        }
        job = wake_ms == UINT64_MAX
                  ? g_async_queue_pop(thread->jobs)
                  : g_async_queue_timeout_pop(thread->jobs, (wake_ms - now_ms) * 1000);
    }
    return job;
}

static void *run(void *argument)
{
    struct bh_realm_thread *thread = argument;
    struct job *job;
    while ((job = next_job(thread)) != &thread->stop) {
        /* By arrival, so that a slow disk here does not make the nodes look silent. */
        bh_realm_advance(thread->realm, job->arrived_ms);
        if (job->request)
            answer(thread, job);
        else
            bh_realm_disconnected(thread->realm, job->session.identity.name,
                                  job->session.connection);
        free_job(job);
    }
    return NULL;
}

struct bh_realm_thread *bh_realm_thread_start(struct bh_realm *realm)
{
    struct bh_realm_thread *thread = g_new0(struct bh_realm_thread, 1);
    thread->realm = realm;
    thread->jobs = g_async_queue_new_full(free_job);
    thread->thread = g_thread_new("realm", run, thread);
    return thread;
}

void bh_realm_thread_stop(struct bh_realm_thread *thread)
{
    g_async_queue_push_front(thread->jobs, &thread->stop);
    g_thread_join(thread->thread);
    for (struct job *job; (job = g_async_queue_try_pop(thread->jobs)); free_job(job)) {
        if (job->peer)
            bh_peer_close(job->peer);
    }
    bh_readers_clear(&thread->readers);
    g_async_queue_unref(thread->jobs);
    g_free(thread);
}

void bh_realm_thread_submit(struct bh_realm_thread *thread, struct bh_peer *peer,
                            const struct bh_session *session, Bh__Request *request)
{
    struct job *job = g_new(struct job, 1);
    *job = (struct job){peer, *session, request, bh_now_ms()};
    g_async_queue_push(thread->jobs, job);
}
